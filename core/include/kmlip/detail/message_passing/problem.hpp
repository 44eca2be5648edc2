// The checked arguments of envsum, sensesum or featsum.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/views.hpp>

namespace kmlip::detail {

template <class Scalar>
struct SumProblem {
  Groups receivers;
  Groups senders;
  const Scalar* env;
  const Scalar* sense;
  const Scalar* features;
  Scalar* output;  // One of the three above.
  int n_sensitivities;
  int n_features;

  KOKKOS_FORCEINLINE_FUNCTION std::int64_t env_offset(int receiver, int sensitivity) const {
    return (wide_product(receiver, n_sensitivities) + sensitivity) * n_features;
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t sense_offset(int pair) const { return wide_product(pair, n_sensitivities); }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t features_offset(int row) const { return wide_product(row, n_features); }

  /// Writes this worker's share of the output's rows that belong to padding.
  KOKKOS_FORCEINLINE_FUNCTION void blank_padding(int width, int worker, int n_workers, int lane, int n_lanes) const {
    const Slots padding = receivers.padding();
    for (std::int64_t slot = std::int64_t{padding.begin} + worker; slot < padding.end; slot += n_workers) {
      Scalar* row = output + wide_product(receivers.item(int(slot)), width);
      for (int k = lane; k < width; k += n_lanes) row[k] = receivers.blank<Scalar>();
    }
  }
};

template <class Space, class Scalar>
SumProblem<Scalar> problem_for(View<Space, const Scalar***> env, View<Space, const Scalar**> sense,
                               View<Space, const Scalar**> features, const PairGroups& groups, Scalar* output) {
  const std::int64_t n_sensitivities = extent(sense, 1);
  const std::int64_t n_features = extent(features, 1);
  expect_size("the number of sensitivities", n_sensitivities, max_channels);
  expect_size("the number of features", n_features, max_channels);
  expect_shape("sense", sense, groups.receivers.n_items, n_sensitivities);
  expect_shape("env", env, groups.receivers.n_segments, n_sensitivities, n_features);
  return {groups.receivers, groups.senders, env.data(),           sense.data(),
          features.data(),  output,         int(n_sensitivities), int(n_features)};
}

template <class Space, class Scalar>
SumProblem<Scalar> sum_problem(View<Space, const Scalar***> env, View<Space, const Scalar**> sense,
                               View<Space, const Scalar**> features, const Pairs<Space>& pairs, bool by_sender,
                               Scalar* output) {
  return problem_for<Space, Scalar>(env, sense, features, groups_of(pairs, extent(features, 0), by_sender), output);
}

/// Each item is its own sender.
template <class Space, class Scalar>
SumProblem<Scalar> product_problem(View<Space, const Scalar***> blocks, View<Space, const Scalar**> weights,
                                   View<Space, const Scalar**> rows, const Segments<Space>& segments, Scalar* output) {
  const Groups groups = groups_of(segments);
  expect_shape("rows", rows, groups.n_items, extent(rows, 1));
  const Groups items{nullptr, nullptr, nullptr, groups.status, groups.n_items, groups.n_items};
  return problem_for<Space, Scalar>(blocks, weights, rows, {groups, items}, output);
}

}  // namespace kmlip::detail
