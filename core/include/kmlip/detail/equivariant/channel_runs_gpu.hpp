// How the GPU forms of the convolution and the contraction divide channels among threads.
#pragma once

#include <kmlip/detail/common/thread_groups.hpp>
#include <type_traits>

namespace kmlip::detail {

/// The adjacent channels of one thread.
template <class Scalar, int Lanes>
struct ChannelRun {
  int first;
  bool exists;  // A thread beyond the last channel gets the first ones, and must write nothing.

  KOKKOS_FORCEINLINE_FUNCTION Pack<Scalar, Lanes> of(const Scalar* row) const { return pack_at<Lanes>(row + first); }
  KOKKOS_FORCEINLINE_FUNCTION void store(Scalar* row, const Pack<Scalar, Lanes>& values) const {
    pack_at<Lanes>(row + first) = values;
  }
};

/// A warp takes the channels in blocks. If they are few, it takes several atoms side by side.
template <class Scalar, int Lanes>
struct ChannelRuns {
  static constexpr int most_atoms = 4;
  int n_channels;
  int thread_bits;  // An atom has 2^thread_bits threads.
  int n_blocks;

  explicit ChannelRuns(int n_channels)
      : n_channels(n_channels),
        thread_bits(ceil_log2(smaller(larger(n_channels / Lanes, warp_size / most_atoms), warp_size))),
        n_blocks(divide_up(n_channels / Lanes, n_threads())) {}

  KOKKOS_FORCEINLINE_FUNCTION int n_threads() const { return 1 << thread_bits; }
  KOKKOS_FORCEINLINE_FUNCTION int n_atoms() const { return warp_size >> thread_bits; }
  KOKKOS_FORCEINLINE_FUNCTION int atom_of(int thread) const { return thread >> thread_bits; }

  KOKKOS_FORCEINLINE_FUNCTION ChannelRun<Scalar, Lanes> of(int block, int thread) const {
    const int first = ((block << thread_bits) + (thread & (n_threads() - 1))) * Lanes;
    return {first < n_channels ? first : 0, first < n_channels};
  }
};

/// Calls run(lanes), where `lanes` is a std::integral_constant: `Lanes` if the arrays allow it, and otherwise 1.
template <int Lanes, class Run>
void with_channel_lanes(bool in_packs, const Run& run) {
  in_packs ? run(std::integral_constant<int, Lanes>{}) : run(std::integral_constant<int, 1>{});
}

}  // namespace kmlip::detail
