// Checks the views of the interaction's kernels against their sizes, and turns them into pointers.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/view_checks.hpp>
#include <kmlip/interaction_arrays.hpp>
#include <kmlip/views.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

inline void expect_order_or_degree(const char* name, int value, int lowest, int highest) {
  if (value < lowest || value > highest) {
    throw std::invalid_argument(std::string("kmlip: ") + name + " must be from " + std::to_string(lowest) + " to " +
                                std::to_string(highest) + "; got " + std::to_string(value));
  }
}

constexpr int component_count(int order) { return (order + 1) * (order + 1); }

template <class Scalar, class Space>
PairGeometry<Scalar> checked_pointers(const PairGeometry<Scalar, Space>& views, Derivative derivative) {
  expect_order_or_degree("order", views.order, 0, 2);
  const std::int64_t n_pairs = views.n_pairs;
  const std::int64_t n_columns = views.n_sensitivities;
  const bool needs_vectors =
      is_left_out(views.lengths.value) || !is_left_out(views.harmonics.value) || !is_left_out(views.harmonics.gradient);
  const bool needs_known = (derivative != Derivative::none && !is_left_out(views.sensitivities.gradient)) ||
                           (derivative == Derivative::second && !is_left_out(views.sensitivities.value));
  if (needs_vectors) required_data("vectors", views.vectors, n_pairs, 3);
  if (needs_known) required_data("known_sensitivities", views.known_sensitivities, n_pairs, n_columns);
  return {optional_data("lengths", views.lengths, n_pairs),
          optional_data("vectors", views.vectors, n_pairs, 3),
          required_data("mu", views.mu, n_columns),
          required_data("sigma", views.sigma, n_columns),
          optional_data("sensitivities", views.sensitivities, n_pairs, n_columns),
          optional_data("harmonics", views.harmonics, n_pairs, component_count(views.order)),
          optional_data("known_sensitivities", views.known_sensitivities, n_pairs, n_columns),
          n_pairs,
          n_columns,
          views.cutoff,
          views.order};
}

template <class Scalar, class Space>
GaussianPairs<Scalar> checked_pointers(const GaussianPairs<Scalar, Space>& views, std::int64_t n_pairs) {
  return {optional_data("lengths", views.lengths, n_pairs),
          optional_data("vectors", views.vectors, n_pairs, 3),
          optional_data("harmonics", views.harmonics, n_pairs, views.n_components),
          required_data("mu", views.mu, views.n_sensitivities),
          required_data("sigma", views.sigma, views.n_sensitivities),
          views.n_components,
          views.n_sensitivities,
          views.cutoff};
}

template <class Scalar, class Space>
BandedMessages<Scalar> checked_pointers(const BandedMessages<Scalar, Space>& views, const Pairs<Space>& pairs) {
  const auto& terms = views.terms;
  return {checked_pointers(terms, pairs.by_first.n_items()),
          required_data("weighted", views.weighted, views.n_atoms, terms.n_sensitivities, views.n_columns),
          optional_data("tensors", views.tensors, pairs.by_first.n_segments(), terms.n_components, views.n_columns),
          views.n_atoms, views.n_columns};
}

template <class Scalar, class Space>
BandedEnvironments<Scalar> checked_pointers(const BandedEnvironments<Scalar, Space>& views, const Pairs<Space>& pairs) {
  const auto& terms = views.terms;
  return {checked_pointers(terms, pairs.by_first.n_items()),
          required_data("features", views.features, views.n_atoms, views.n_features),
          optional_data("environments", views.environments, pairs.by_first.n_segments(), terms.n_components,
                        views.n_features, terms.n_sensitivities),
          views.n_atoms, views.n_features};
}

template <class Scalar, class Space>
TensorNorms<Scalar> checked_pointers(const TensorNorms<Scalar, Space>& views) {
  expect_order_or_degree("order", views.order, 1, 2);
  if (views.order == 2) required_data("quad_scales", views.quad_scales, views.n_columns);
  return {required_data("tensors", views.tensors, views.n_rows, component_count(views.order), views.n_columns),
          required_data("vector_scales", views.vector_scales, views.n_columns),
          optional_data("quad_scales", views.quad_scales, views.n_columns),
          optional_data("norms", views.norms, views.n_rows, views.n_columns),
          views.n_rows,
          views.n_columns,
          views.epsilon,
          views.order};
}

template <class Scalar, class Space>
TensorInvariants<Scalar> checked_pointers(const TensorInvariants<Scalar, Space>& views) {
  expect_order_or_degree("order", views.order, 0, 3);
  expect_order_or_degree("degree", views.degree, 1, 4);
  const int n_invariants = invariant_count(views.order, views.degree);
  return {required_data("tensors", views.tensors, views.n_rows, component_count(views.order), views.n_columns),
          optional_data("invariants", views.invariants, views.n_rows, n_invariants, views.n_columns),
          views.n_rows,
          views.n_columns,
          views.order,
          views.degree};
}

}  // namespace kmlip::detail
