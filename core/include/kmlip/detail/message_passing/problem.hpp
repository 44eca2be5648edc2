// The checked arguments of envsum, sensesum and featsum, and of the segment products. Shared by the CPU and GPU forms.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/status.hpp>
#include <kmlip/views.hpp>

namespace kmlip::detail {

/// All three sums take the same three arrays. They differ in which one they write.
template <class Scalar>
struct SumProblem {
  Groups receivers;
  Groups senders;
  const Scalar* env;
  const Scalar* sense;
  const Scalar* features;
  Scalar* output;  // Points to whichever of the three arrays above is the result.
  int n_sensitivities;
  int n_features;

  KOKKOS_FORCEINLINE_FUNCTION std::int64_t env_offset(int receiver, int sensitivity) const {
    return (wide_product(receiver, n_sensitivities) + sensitivity) * n_features;
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t sense_offset(int pair) const { return wide_product(pair, n_sensitivities); }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t features_offset(int row) const { return wide_product(row, n_features); }

  /// For an output with a row per pair, fills the rows of padding pairs with 0, or with NaN after a fault. The rows are
  /// divided among `n_workers` teams, and the `width` columns among a team's `n_lanes` threads.
  KOKKOS_FORCEINLINE_FUNCTION void blank_padding(int width, int worker, int n_workers, int lane, int n_lanes) const {
    const Slots padding = receivers.padding();
    for (std::int64_t slot = std::int64_t{padding.begin} + worker; slot < padding.end; slot += n_workers) {
      Scalar* row = output + wide_product(receivers.item(int(slot)), width);
      for (int k = lane; k < width; k += n_lanes) row[k] = receivers.blank<Scalar>();
    }
  }
};

/// Checks the shapes of the arrays against each other and against the pairs.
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

/// The problem of a sum over pairs. `by_sender` says that the pairs must be grouped by sender too, as featsum needs.
template <class Space, class Scalar>
SumProblem<Scalar> sum_problem(View<Space, const Scalar***> env, View<Space, const Scalar**> sense,
                               View<Space, const Scalar**> features, const Pairs<Space>& pairs, bool by_sender,
                               Scalar* output) {
  return problem_for<Space, Scalar>(env, sense, features, groups_of(pairs, extent(features, 0), by_sender), output);
}

/// The problem of a segment product. Each item acts as a pair whose sender is the item itself, so `rows` takes the
/// place of the features.
template <class Space, class Scalar>
SumProblem<Scalar> product_problem(View<Space, const Scalar***> blocks, View<Space, const Scalar**> weights,
                                   View<Space, const Scalar**> rows, const Segments<Space>& segments, Scalar* output) {
  const Groups groups = groups_of(segments);
  expect_shape("rows", rows, groups.n_items, extent(rows, 1));
  const Groups items{nullptr, nullptr, nullptr, groups.status, groups.n_items, groups.n_items};
  return problem_for<Space, Scalar>(blocks, weights, rows, {groups, items}, output);
}

}  // namespace kmlip::detail
