// The norms of HIP-NN-TS and their derivatives, in one pass over the tensors: the arithmetic, and the GPU form.
// interaction_arrays.hpp has the formula.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/interaction/parameter_sums.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/interaction_arrays.hpp>

namespace kmlip::detail {

/// The number of rows that one work item takes.
inline constexpr int norms_chunk = 4;

/// The norms of one tensor's vector and quadrupole, and what follows from them.
template <class Scalar, class Number, int Order>
struct Norms {
  Number vector, quad{};

  KOKKOS_FORCEINLINE_FUNCTION Norms(const Number (&t)[9], Scalar epsilon)
      : vector(square_root(t[1] * t[1] + t[2] * t[2] + t[3] * t[3] + epsilon)) {
    const Number quad_square = t[4] * t[4] + t[5] * t[5] + t[6] * t[6] + t[7] * t[7] + t[8] * t[8] + t[4] * t[7];
    if constexpr (Order == 2) quad = square_root(quad_square * Scalar(2) + epsilon);
  }

  KOKKOS_FORCEINLINE_FUNCTION Scalar total(const Number (&t)[9], Number vector_scale, Number quad_scale) const {
    return stored_part(t[0] + vector_scale * vector + quad_scale * quad);
  }

  /// Calls write(k, gradient) for each component.
  template <class Write>
  KOKKOS_FORCEINLINE_FUNCTION void gradients(const Number (&t)[9], Number vector_scale, Number quad_scale,
                                             Scalar weight, const Write& write) const {
    const Number v = vector_scale * reciprocal(vector) * weight;
    const Number q = quad_scale * reciprocal(quad) * weight;
    const Number twice = q * Scalar(2);
    const Number all[9] = {
        Number{} + weight,       v * t[1],    v * t[2], v * t[3], twice * t[4] + q * t[7], twice * t[5], twice * t[6],
        twice * t[7] + q * t[4], twice * t[8]};
    for (int k = 0; k < (Order + 1) * (Order + 1); ++k) write(k, stored_part(all[k]));
  }
};

/// Writes whichever of the norms and gradients are not null. A work item is one column of a chunk of rows, and leaves
/// that chunk's share of the scales' gradients in `sums`.
template <class Scalar, class Number, int Order>
struct NormsKernel : TensorNorms<Scalar> {
  static constexpr int n_components = (Order + 1) * (Order + 1);
  ParameterSums<Scalar> sums;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int64_t width = this->n_columns;
    const std::int64_t chunk = item / width;
    const int column = int(item - chunk * width);
    const auto epsilon = Scalar(this->epsilon);
    const auto vector_scale = load<Number>(this->vector_scales, column);
    const Number quad_scale = Order == 2 ? load<Number>(this->quad_scales, column) : Number{};
    Number grad_scales[2] = {};
    for (std::int64_t row = chunk * norms_chunk; row < smaller(this->n_rows, (chunk + 1) * norms_chunk); ++row) {
      const std::int64_t start = row * n_components * width + column;
      const Scalar weight = gradient_at(this->norms, row * width + column);
      Number t[9] = {};
      for (int k = 0; k < n_components; ++k) t[k] = load<Number>(this->tensors, start + k * width);
      const Norms<Scalar, Number, Order> found(t, epsilon);
      if (this->norms.value != nullptr)
        this->norms.value[row * width + column] = found.total(t, vector_scale, quad_scale);
      grad_scales[0] += found.vector * weight;
      grad_scales[1] += found.quad * weight;
      if (this->tensors.gradient == nullptr) continue;
      found.gradients(t, vector_scale, quad_scale, weight,
                      [&](int k, Scalar gradient) { this->tensors.gradient[start + k * width] = gradient; });
    }
    for (int which = 0; which < Order && sums.wanted(); ++which)
      sums.at(which, column, chunk) = stored_part(grad_scales[which]);
  }
};

}  // namespace kmlip::detail
