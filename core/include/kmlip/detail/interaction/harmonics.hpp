// HIP-NN-TS's functions of a pair's direction, on a CPU or a GPU. interaction_arrays.hpp has the formulas.
#pragma once

#include <Kokkos_Core.hpp>

namespace kmlip::detail {

template <class Scalar, class Number>
KOKKOS_FORCEINLINE_FUNCTION void harmonics_of(Number x, Number y, Number z, Number (&harmonics)[9]) {
  const Number third = (x * x + y * y + z * z) * Scalar(1.0 / 3);
  const Number values[9] = {Number{} + Scalar(1), x, y, z, x * x - third, x * y, x * z, y * y - third, y * z};
  for (int k = 0; k < 9; ++k) harmonics[k] = values[k];
}

/// Turns the gradient `g` of the harmonics into that of the unit vector. It does not read g[0].
template <class Scalar, class Number>
KOKKOS_FORCEINLINE_FUNCTION void gradient_of_harmonics(const Number (&unit)[3], const Scalar (&g)[9],
                                                       Number (&grad_unit)[3]) {
  const Scalar trace = (g[4] + g[7]) * Scalar(2.0 / 3);
  grad_unit[0] = unit[0] * (2 * g[4] - trace) + unit[1] * g[5] + unit[2] * g[6] + g[1];
  grad_unit[1] = unit[0] * g[5] + unit[1] * (2 * g[7] - trace) + unit[2] * g[8] + g[2];
  grad_unit[2] = unit[0] * g[6] + unit[1] * g[8] - unit[2] * trace + g[3];
}

}  // namespace kmlip::detail
