// Equivariant message passing. <kmlip/equivariant/arrays.hpp> has the formulas. Each function has two derivatives.
#pragma once

#include <kmlip/equivariant/layout.hpp>
#include <kmlip/torch/pairs.hpp>

namespace kmlip::ops {

/// From (rows, 3) to (rows, (max_degree + 1)²), in e3nn's convention.
KMLIP_API at::Tensor spherical_harmonics(const at::Tensor& vectors, std::int64_t max_degree);

/// From (rows) to (rows, n_functions), with the polynomial envelope of that exponent.
KMLIP_API at::Tensor bessel_basis(const at::Tensor& lengths, std::int64_t n_functions, double cutoff,
                                  std::int64_t exponent = 6);

/// Gives (centers, layout.n_results()). Blocks have their channels last. With `both_ways`, a half list gives the result
/// of the full one.
KMLIP_API at::Tensor equivariant_convolution(const at::Tensor& features, const at::Tensor& harmonics,
                                             const at::Tensor& weights, const ConvolutionLayout& layout,
                                             const Pairs& pairs, bool both_ways = false);

/// From features of (atoms, inputs, channels) and coefficients of (elements, terms, channels) to
/// (atoms, n_outputs, channels). Each row of `terms` holds an output and three inputs, of which the last may be -1.
KMLIP_API at::Tensor symmetric_contraction(const at::Tensor& features, const at::Tensor& coefficients,
                                           const at::Tensor& terms, std::int64_t n_outputs, const Segments& elements);

}  // namespace kmlip::ops
