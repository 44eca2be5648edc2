// How a team's threads share the product of two staged tiles: with fused multiply-adds, or on tensor cores. Either way
// a thread keeps the sums of the rows down + r * threads_down, and of the packs across + p * threads_across.
//
// Both round a row alike in every place and shape of a tile, so the size of a chunk changes no bit.
#pragma once

#include <kmlip/detail/common/thread_groups.hpp>
#include <kmlip/detail/math/split_products.hpp>
#include <kmlip/detail/potential/packed_model.hpp>

namespace kmlip::detail {

/// The team's threads across the tile, a thread's rows and packs, and the panels of depth that are staged at a time.
template <int Across, int Rows, int Packs, int Panels>
struct DenseTile {
  static constexpr int n_threads = 128, threads_across = Across, threads_down = n_threads / Across;
  static constexpr int resident = Rows > 2 ? 3 : 4;
  static constexpr int thread_rows = Rows, thread_packs = Packs, run_depth = Panels * panel_width;
};

template <class Scalar, class Tile>
struct FusedThreads : Tile {
  using Unit = Pack<Scalar>;
  static constexpr int lanes = pack_lanes<Scalar>;

  // Threads that are 1 apart share their columns, and those 2 apart their rows. Scratch serves both at twice the rate.
  KOKKOS_FORCEINLINE_FUNCTION static int across(int thread) { return thread / 2 % Tile::threads_across; }
  KOKKOS_FORCEINLINE_FUNCTION static int down(int thread) {
    return thread / (2 * Tile::threads_across) * 2 + thread % 2;
  }
  /// Where a pack of the weights' row `k` is staged.
  KOKKOS_FORCEINLINE_FUNCTION static int place_of(int /*k*/, int pack) { return pack; }

  template <class Run>
  KOKKOS_FORCEINLINE_FUNCTION static void multiply(const Run& run, int thread,
                                                   Unit (&sums)[Tile::thread_rows][Tile::thread_packs]) {
    KMLIP_UNROLL
    for (int pack = 0; pack < Tile::run_depth / lanes; ++pack) {
      Unit rows[Tile::thread_rows];
      KMLIP_UNROLL
      for (int r = 0; r < Tile::thread_rows; ++r) rows[r] = run.input[down(thread) + r * Tile::threads_down][pack];
      KMLIP_UNROLL
      for (int k = 0; k < lanes; ++k) {
        KMLIP_UNROLL
        for (int p = 0; p < Tile::thread_packs; ++p) {
          const Unit weights = run.weights[pack * lanes + k][across(thread) + p * Tile::threads_across];
          KMLIP_UNROLL
          for (int r = 0; r < Tile::thread_rows; ++r) {
            for (int c = 0; c < lanes; ++c)
              sums[r][p].lane[c] = Kokkos::fma(rows[r].lane[k], weights.lane[c], sums[r][p].lane[c]);
          }
        }
      }
    }
  }
};

/// The rows and columns of split_product's tiles are assigned so that a thread loads adjacent scalars.
template <class Tile, class Schedule>
struct SplitThreads : Tile {
  using Unit = Pack<float>;
  static constexpr int n_tiles = 2 * Tile::thread_packs;
  static_assert(Tile::threads_across == 2 * quad && panel_width == split_depth);

  // A team is two warps across by two down. Adjacent quads take rows that are 4 apart, and so use different banks.
  KOKKOS_FORCEINLINE_FUNCTION static int across(int thread) { return thread / warp_size % 2 * quad + thread % quad; }
  KOKKOS_FORCEINLINE_FUNCTION static int down(int thread) {
    return thread / (2 * warp_size) * 8 + thread / quad % 2 * 4 + thread / (2 * quad) % 4;
  }
  /// This order spreads over the banks the packs that a warp loads together.
  KOKKOS_FORCEINLINE_FUNCTION static int place_of(int k, int pack) {
    return pack ^ (k / quad % quad * 2) ^ (pack / Tile::threads_across);
  }

  template <class Run>
  KOKKOS_FORCEINLINE_FUNCTION static void multiply(const Run& run, int thread,
                                                   Unit (&sums)[Tile::thread_rows][Tile::thread_packs]) {
    // Of the two quads that load a thread's columns of the weights, each takes one half.
    const int half = thread / quad % 2 * n_tiles;
    const int pack = thread / warp_size % 2 * quad + thread / (2 * quad) % quad + half / quad * Tile::threads_across;
    KMLIP_UNROLL
    for (int panel = 0; panel < Tile::run_depth; panel += panel_width) {
      const int depth = panel + thread % quad * quad;
      SplitFloat weights[n_tiles][quad];
      KMLIP_UNROLL
      for (int k = 0; k < quad; ++k) {
        const auto row = pack_at<n_tiles>(run.weights[depth + k][place_of(depth, pack)].lane + half % quad);
        for (int t = 0; t < n_tiles; ++t) weights[t][k] = SplitFloat::of(row.lane[t]);
      }
      KMLIP_UNROLL
      for (int r = 0; r < Tile::thread_rows; r += 2) {
        constexpr int n_rows = smaller(Tile::thread_rows, 2);
        SplitFloat rows[2][quad] = {};
        for (int i = 0; i < n_rows; ++i) {
          const Unit row = run.input[down(thread) + (r + i) * Tile::threads_down][depth / quad];
          for (int k = 0; k < quad; ++k) rows[i][k] = SplitFloat::of(row.lane[k]);
        }
        KMLIP_UNROLL
        for (int t = 0; t < n_tiles; ++t) {
          const Unit product = split_product<Schedule>(rows, weights[t]);
          KMLIP_UNROLL
          for (int k = 0; k < 2 * n_rows; ++k) {
            const int column = k % 2 * n_tiles + t;
            sums[r + k / 2][column / quad].lane[column % quad] += product.lane[k];
          }
        }
      }
    }
  }
};

}  // namespace kmlip::detail
