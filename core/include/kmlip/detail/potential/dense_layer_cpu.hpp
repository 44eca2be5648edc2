// What training's dense layers add to dense_cpu.hpp: packing the weights, and the product that gives their gradients.
// Each sum has one thread and an order that depends on the shapes alone.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/potential/dense_cpu.hpp>
#include <kmlip/detail/potential/dense_layer_arrays.hpp>

namespace kmlip::detail {

/// Writes one square of the weights in the layout of a Matrix.
template <class Scalar>
struct PackWeightsCpu : DenseLayer<Scalar> {
  void operator()(std::int64_t square) const {
    const std::int64_t squares_in_panel = divide_up(this->depth, panel_width);
    const std::int64_t first = square % squares_in_panel * panel_width;
    const Scalar* source =
        this->weights + first * this->depth_step + square / squares_in_panel * panel_width * this->column_step;
    Scalar* target = this->packed + square * panel_width * panel_width;
    const std::int64_t step = this->column_step;
    for (std::int64_t k = first; k < smaller(first + panel_width, this->depth); ++k) {
      for_lanes<panel_width>([&](int c) KMLIP_INLINE { target[c] = source[c * step]; });
      source += this->depth_step;
      target += panel_width;
    }
  }
};

/// A work item writes one block of one part.
template <class Scalar>
struct TransposedProductCpu : TransposedProduct<Scalar> {
  using Rows = Simd<Scalar, DenseCpu<Scalar>::lanes>;
  using Arrays = TransposedProduct<Scalar>;
  /// So many rows of both factors' blocks fit in the first-level cache.
  static constexpr int pass_rows = 48;

  /// Copies `count` rows, and prefetches those of the next pass. In place, the rows of a wide array would compete for a
  /// few sets of the cache, and lie too far apart for the hardware's prefetcher.
  template <std::size_t Width>
  static void stage(Scalar (&copy)[pass_rows][Width], const Scalar* rows, std::int64_t step, int width, int count,
                    int n_after) {
    for (int k = 0; k < count; ++k) {
      const Scalar* const row = rows + k * step;
      for (int c = 0; c < width; c += DenseCpu<Scalar>::lanes) {
        Rows::store(copy[k] + c, Rows::load(row + c));
        if (k < n_after) __builtin_prefetch(row + count * step + c, 0, 2);
      }
    }
  }

  template <class Team>
  void operator()(const Team& team) const {
    const std::int64_t part = team.league_rank() / this->n_blocks();
    const std::int64_t block = team.league_rank() % this->n_blocks();
    const std::int64_t top = block / this->blocks_across() * Arrays::block_height;
    const int height = int(smaller(Arrays::block_height, this->n_left - top));
    const std::int64_t column = block % this->blocks_across() * Arrays::block_width;
    const int width = int(smaller(Arrays::block_width, this->n_right - column));
    Scalar* const result = this->parts + (part * this->n_left + top) * this->n_right + column;
    for (int row = 0; row < height; ++row) std::fill_n(result + row * this->n_right, width, Scalar(0));

    const Rows simd(width);
    alignas(64) Scalar left[pass_rows][Arrays::block_height];
    alignas(64) Scalar right[pass_rows][Arrays::block_width];
    const std::int64_t end = this->n_rows * (part + 1) / this->n_parts();
    for (std::int64_t first = this->n_rows * part / this->n_parts(); first < end; first += pass_rows) {
      const int count = int(smaller<std::int64_t>(pass_rows, end - first));
      const int n_after = int(end - first - count);
      stage(left, this->left + first * this->n_left + top, this->n_left, height, count, n_after);
      stage(right, this->right + first * this->n_right + column, this->n_right, width, count, n_after);
      for (int row = 0; row < height; row += Rows::tile_rows) {
        simd.template combine_rows<true>(
            Rows::tile_rows, count, [&](int r, int k) { return left[k][row + r]; }, [&](int k) { return right[k]; },
            [&](int r) { return result + (row + r) * this->n_right; });
      }
    }
  }
};

template <class Space, class Scalar>
void transposed_product(const Space& space, const TransposedProduct<Scalar>& arrays) {
  launch_solo_teams("kmlip::transposed_product", space, arrays.n_parts() * arrays.n_blocks(),
                    TransposedProductCpu<Scalar>{arrays});
}

}  // namespace kmlip::detail
