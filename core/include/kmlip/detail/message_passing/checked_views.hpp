// Checks the views of a sum or a segment product, under the names that its caller knows them by.
#pragma once

#include <kmlip/detail/common/view_checks.hpp>
#include <kmlip/detail/message_passing/problem.hpp>
#include <kmlip/detail/segments/sender_count.hpp>

namespace kmlip::detail {

template <class Space, class Scalar>
SumProblem<Scalar> checked_sum(View<Space, const Scalar***> env, View<Space, const Scalar**> sense,
                               View<Space, const Scalar**> features, const Pairs<Space>& pairs, bool by_sender,
                               Scalar* output) {
  expect_row_per_sender("features", extent(features, 0), pairs);
  expect_contiguous("env", env);
  expect_contiguous("sense", sense);
  expect_contiguous("features", features);
  return sum_problem<Space, Scalar>(env, sense, features, pairs, by_sender, output);
}

template <class Space, class Scalar>
SumProblem<Scalar> checked_product(View<Space, const Scalar***> blocks, View<Space, const Scalar**> weights,
                                   View<Space, const Scalar**> rows, const Segments<Space>& segments, Scalar* output) {
  const Groups groups = groups_of(segments);
  expect_shape("rows", rows, groups.n_items, extent(rows, 1));
  expect_shape("weights", weights, groups.n_items, extent(weights, 1));
  expect_shape("blocks", blocks, groups.n_segments, extent(weights, 1), extent(rows, 1));
  expect_contiguous("blocks", blocks);
  expect_contiguous("weights", weights);
  expect_contiguous("rows", rows);
  return product_problem<Space, Scalar>(blocks, weights, rows, segments, output);
}

}  // namespace kmlip::detail
