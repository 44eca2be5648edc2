// The arguments of a dense layer of training. Needs no Kokkos.
#pragma once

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

}  // namespace kmlip::detail
