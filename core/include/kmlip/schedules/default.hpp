// The portable schedule, which runs on any execution space. The tuned schedules derive from it to set their own sizes
// and to supply intrinsics. Of the sizes, only reduction_threads can change the bits of a result.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/detail/math/elementary.hpp>

namespace kmlip {

struct DefaultSchedule : detail::PortableMath {
  /// Runs the GPU form of each kernel on a CPU too, so that it can be tested without a GPU.
  static constexpr bool tiles_on_host = false;

  // Caps on registers. A kernel gets few enough registers for `*_resident` teams of `*thread_limit` threads to share a
  // multiprocessor, though it also launches where they do not fit. The product of the two must not exceed 1,024.
  static constexpr int thread_limit = 256;
  static constexpr int envsum_resident = 2;
  static constexpr int sensesum_resident = 2;
  static constexpr int featsum_resident = 2;
  static constexpr int count_resident = 2;
  static constexpr int nearest_resident = 2;
  static constexpr int search_thread_limit = 320;
  static constexpr int search_resident = 2;
  static constexpr int aev_thread_limit = 64;
  /// The four entries are for float32, its second derivative, float64, and its second derivative.
  static constexpr int aev_values_resident[4] = {4, 2, 2, 1};
  static constexpr int aev_gradients_resident[4] = {4, 2, 2, 1};
  /// Resident warps are counted in steps of one for each execution unit, which on AMD holds two warps of 32.
  static constexpr int resident_warp_step = 8;
  /// The highest degree of features for which the convolution's second derivative takes whole packs.
  static constexpr int whole_dual_degree = 1;
  /// The rows of sums that a thread keeps in the largest float32 tile of a dense layer: 4 or 8.
  static constexpr int dense_thread_rows = 8;
  /// Whether the schedule has add_tile_product and are_tile_products_fast.
  static constexpr bool has_tile_products = false;
  /// The number of pairs that a thread of the search writes at a time.
  static constexpr int search_in_flight = 2;

  // The sizes below are read at run time. Each `*_threads` is the size of a kernel's teams on a GPU. They are direct
  // members, in a fixed order, so that a program can write DefaultSchedule{.envsum_threads = 256}.

  // Sizes that all families share.
  int team_granule = 64;  ///< Teams are rounded up to a multiple of this many threads: a warp or a wavefront.
  /// The most scratch that a team takes. With what Kokkos adds, two teams fit in the 64 KiB of an AMD compute unit or
  /// of a T4's multiprocessor.
  int scratch_bytes = 28 * 1024;
  /// The team size of prefix sums and of the sums that give parameters' gradients. It can change the last bits of those
  /// gradients.
  int reduction_threads = 256;

  // Grouping and the neighbour search.
  int grouping_threads = 256;
  int search_threads = search_thread_limit;
  /// With up to this many atoms, a thread searches one row of the bins around an atom, and with more a whole plane.
  /// This is the only size that changes a workspace, so search_workspace must be given the same value as the search.
  int search_atoms_by_row = 1 << 14;
  int nearest_threads = 128;

  // Message passing and the segment products.
  int envsum_threads = 128;
  int envsum_sensitivities = 128;  ///< The most sensitivities that one team takes.
  int envsum_packs = 32;           ///< The most 16-byte packs of features that one team takes.
  int sensesum_threads = 128;
  int sensesum_sensitivities = 64;
  int featsum_threads = 128;
  int featsum_packs = 32;

  // The environment matrix and the AEV.
  int env_threads = 128;
  int aev_threads = 64;  ///< One team computes the AEV of one atom.

  // The kernels in which each warp works alone: the interaction's banded sums, and the equivariant ones.
  int band_threads = 128;
  int equivariant_threads = 64;

  // Message passing on a CPU: the most SIMD vectors across a tile of features. The CPU's registers also limit them.
  int envsum_vectors = 5;
  int featsum_vectors = 5;

  /// Returns `pointer`, which leads to scratch. An override tells the compiler so, since Kokkos hides that from it.
  template <class Type>
  KOKKOS_FORCEINLINE_FUNCTION static Type* known_scratch(Type* pointer) {
    return pointer;
  }

  /// Starts a copy from global memory to scratch. Both addresses are aligned to the size of Unit.
  template <class Unit>
  KOKKOS_FORCEINLINE_FUNCTION static void start_copy(Unit* scratch, const Unit* global) {
    *scratch = *global;
  }

  /// Asks for memory to be brought into a cache, where the GPU has an instruction for that.
  KOKKOS_FORCEINLINE_FUNCTION static void prefetch(const void* /*global*/) {}

  /// Loads what no kernel will read again soon. An override lets the cache drop it first.
  template <class Unit>
  KOKKOS_FORCEINLINE_FUNCTION static Unit load_once(const Unit* global) {
    return *global;
  }

  /// Stores what this kernel will not read again. An override keeps it from pushing other data out of the cache.
  template <class Unit>
  KOKKOS_FORCEINLINE_FUNCTION static void store_for_later(Unit* global, const Unit& value) {
    *global = value;
  }

  /// Returns once the copies that this thread started have arrived.
  KOKKOS_FORCEINLINE_FUNCTION static void finish_copies() {}
};

}  // namespace kmlip
