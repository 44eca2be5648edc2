// How the team kernels divide their work. The defaults are portable; a backend derives from this to set its
// own sizes and to supply intrinsics. No size that can be tuned changes the bits of a result.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/detail/math/elementary.hpp>

namespace kmlip {

struct DefaultSchedule : detail::PortableMath {
  /// Runs the GPU form of a kernel on a host space too, so that it can be tested without a GPU.
  static constexpr bool tiles_on_host = false;
  /// A kernel's registers are capped so that so many teams of `thread_limit` threads could share a multiprocessor. No
  /// launch needs them to fit. The product of the two must not exceed 1,024.
  static constexpr int thread_limit = 256;
  static constexpr int envsum_resident = 2;
  static constexpr int sensesum_resident = 2;
  static constexpr int featsum_resident = 2;
  static constexpr int count_resident = 2;
  static constexpr int nearest_resident = 2;
  static constexpr int search_thread_limit = 320;
  static constexpr int search_resident = 2;
  static constexpr int aev_thread_limit = 64;
  /// For float32, its second derivative, float64, and its second derivative.
  static constexpr int aev_values_resident[4] = {4, 2, 2, 1};
  static constexpr int aev_gradients_resident[4] = {4, 2, 2, 1};
  /// The pairs that a thread of the search writes at a time.
  static constexpr int search_in_flight = 2;

  int team_granule = 64;  ///< Teams are a multiple of this many threads.
  /// With what Kokkos adds to it, two teams fit in the 64 KiB of an AMD compute unit or of a T4's multiprocessor.
  int scratch_bytes = 28 * 1024;
  /// Of prefix sums and of the parameters' gradients. This size alone can change the last bits of those gradients.
  int reduction_threads = 256;

  int grouping_threads = 256;
  int search_threads = search_thread_limit;
  int search_atoms_by_row = 1 << 14;  ///< Up to so many atoms, a thread takes a row of bins and not a plane.
  int nearest_threads = 128;
  int envsum_threads = 128;
  int envsum_sensitivities = 128;  ///< The most that one team takes.
  int envsum_packs = 32;           ///< The most 16-byte packs of features that one team takes.
  int sensesum_threads = 128;
  int sensesum_sensitivities = 64;
  int featsum_threads = 128;
  int featsum_packs = 32;
  int env_threads = 128;
  int aev_threads = 64;  ///< For one atom.
  /// On a CPU, the most SIMD vectors across a tile. The number of registers caps them too.
  int envsum_vectors = 5;
  int featsum_vectors = 5;

  /// Tells the compiler that a pointer leads to scratch, which it cannot see through Kokkos.
  template <class Type>
  KOKKOS_FORCEINLINE_FUNCTION static Type* known_scratch(Type* pointer) {
    return pointer;
  }

  /// Starts a copy from global memory to scratch. Both addresses are aligned to the size of Unit.
  template <class Unit>
  KOKKOS_FORCEINLINE_FUNCTION static void start_copy(Unit* scratch, const Unit* global) {
    *scratch = *global;
  }

  /// Returns once the copies that this thread started have arrived.
  KOKKOS_FORCEINLINE_FUNCTION static void finish_copies() {}
};

}  // namespace kmlip
