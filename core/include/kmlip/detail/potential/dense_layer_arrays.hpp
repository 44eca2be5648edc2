// The arguments of a dense layer of training, and of its weights' gradient. Needs no Kokkos.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/potential/packed_model.hpp>

namespace kmlip::detail {

/// output = (bias + input weights + addend) * softplus'(slopes_at), and activated = softplus(output). Of the last two
/// it takes at most one. The columns are whole panels, and all arrays but the weights start at multiples of 16 bytes.
template <class Scalar>
struct DenseLayer {
  const Scalar *input, *weights;
  const Scalar *bias, *addend, *slopes_at;  // These may be null, and so may `activated`.
  Scalar *output, *activated;
  Scalar* packed;  // A workspace of n_packed() scalars.
  std::int64_t n_rows, depth, n_columns;
  std::int64_t depth_step, column_step;  // The strides of the weights.

  std::int64_t n_packed() const { return in_whole_panels(depth) * n_columns; }
};

/// The sum of `parts` over its first axis is the transpose of `left` times `right`. Both have whole panels of columns.
template <class Scalar>
struct TransposedProduct {
  const Scalar* left;   // (n_rows, n_left)
  const Scalar* right;  // (n_rows, n_right)
  Scalar* parts;        // (n_parts(), n_left, n_right)
  std::int64_t n_rows, n_left, n_right;

  static constexpr std::int64_t block_height = 64, block_width = 128;

  std::int64_t blocks_across() const { return (n_right + block_width - 1) / block_width; }
  std::int64_t n_blocks() const { return (n_left + block_height - 1) / block_height * blocks_across(); }
  /// A small result has too few blocks for many threads, so its rows are divided into long runs too.
  std::int64_t n_parts() const {
    constexpr std::int64_t enough_work_items = 128, shortest_run = 256;
    return std::max<std::int64_t>(std::min(n_rows / shortest_run, enough_work_items / n_blocks()), 1);
  }
};

}  // namespace kmlip::detail
