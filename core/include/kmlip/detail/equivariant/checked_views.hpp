// Checks the views of the equivariant kernels against their sizes, and turns them into pointers.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/view_checks.hpp>
#include <kmlip/equivariant/arrays.hpp>
#include <kmlip/views.hpp>

namespace kmlip::detail {

template <class Scalar, class Space>
SphericalHarmonics<Scalar> checked_pointers(const SphericalHarmonics<Scalar, Space>& views) {
  expect_size("max_degree", views.max_degree, max_harmonic_degree);
  return {required_data("vectors", views.vectors, views.n_rows, 3),
          optional_data("harmonics", views.harmonics, views.n_rows, (views.max_degree + 1) * (views.max_degree + 1)),
          views.n_rows, views.max_degree};
}

template <class Scalar, class Space>
BesselBasis<Scalar> checked_pointers(const BesselBasis<Scalar, Space>& views) {
  return {required_data("lengths", views.lengths, views.n_rows),
          optional_data("basis", views.basis, views.n_rows, views.n_functions),
          views.n_rows,
          views.n_functions,
          views.cutoff,
          views.exponent};
}

template <class Scalar, class Space>
Convolution<Scalar> checked_pointers(const Convolution<Scalar, Space>& views, const ConvolutionLayout& layout,
                                     const Pairs<Space>& pairs) {
  const std::int64_t n_pairs = pairs.by_first.n_items();
  return {required_data("features", views.features, views.n_atoms, layout.n_features()),
          required_data("harmonics", views.harmonics, n_pairs, views.n_harmonics),
          required_data("weights", views.weights, n_pairs, layout.n_weights()),
          optional_data("result", views.result, pairs.by_first.n_segments(), layout.n_results()),
          views.n_atoms,
          views.n_harmonics,
          views.both_ways};
}

template <class Scalar, class Space>
SymmetricContraction<Scalar> checked_pointers(const SymmetricContraction<Scalar, Space>& views,
                                              const Segments<Space>& elements) {
  return {required_data("features", views.features, elements.n_items(), views.n_inputs, views.n_channels),
          required_data("coefficients", views.coefficients, elements.n_segments(), views.n_terms, views.n_channels),
          optional_data("result", views.result, elements.n_items(), views.n_outputs, views.n_channels),
          required_data("terms", views.terms, views.n_terms, 4),
          views.n_inputs,
          views.n_outputs,
          views.n_terms,
          views.n_channels};
}

/// Leaves out the arrays that a derivative does not write, so that a kernel can go by their pointers alone.
template <class Scalar, class... Inputs>
void keep_results_of(Derivative derivative, Output<Scalar>& output, Inputs&... inputs) {
  if (derivative == Derivative::first) output.value = nullptr;
  if (derivative == Derivative::none) ((inputs.gradient = nullptr), ..., (output.gradient = nullptr));
}

}  // namespace kmlip::detail
