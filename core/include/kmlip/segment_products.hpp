// The three sums of message_passing.hpp, where each item has its own row of features and so needs no sender. With a(p)
// the id of item p:
//
//     segment_outer:  blocks[a, k, f] = sum over p with a(p) = a of  weights[p, k] * rows[p, f]
//     segment_dot:    weights[p, k]   = sum over f of  blocks[a(p), k, f] * rows[p, f]
//     segment_mix:    rows[p, f]      = sum over k of  blocks[a(p), k, f] * weights[p, k]
//
// The derivatives of each are the other two. HIP-NN's tensor interaction uses two of them. With Q the features times
// the layer's weights, the messages are m = segment_mix(Q, sensitivities) over pairs.by_second, and the tensors are
// segment_outer(harmonics, m) over pairs.by_first.
#pragma once

#include <kmlip/message_passing.hpp>

namespace kmlip {

/// Sums, for each segment, the outer products of its items' weights and rows.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void segment_outer(const Space& space, Argument<Space, const Scalar**> weights, Argument<Space, const Scalar**> rows,
                   const Segments<Space>& segments, View<Space, Scalar***> blocks, const Schedule& schedule = {}) {
  detail::run_envsum(space, detail::checked_product<Space, Scalar>(blocks, weights, rows, segments, blocks.data()),
                     schedule);
}

/// Multiplies, for each item, its segment's block by its row, which gives its weights.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void segment_dot(const Space& space, Argument<Space, const Scalar***> blocks, Argument<Space, const Scalar**> rows,
                 const Segments<Space>& segments, View<Space, Scalar**> weights, const Schedule& schedule = {}) {
  detail::run_sensesum(space, detail::checked_product<Space, Scalar>(blocks, weights, rows, segments, weights.data()),
                       schedule);
}

/// Adds up, for each item, the rows of its segment's block, scaled by the item's weights.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void segment_mix(const Space& space, Argument<Space, const Scalar***> blocks, Argument<Space, const Scalar**> weights,
                 const Segments<Space>& segments, View<Space, Scalar**> rows, const Schedule& schedule = {}) {
  const auto problem = detail::checked_product<Space, Scalar>(blocks, weights, rows, segments, rows.data());
  if (rows.size() == 0) return;
  if constexpr (detail::uses_gpu_form<Space, Schedule>) {
    detail::pair_rows_gpu(space, problem, rows.data(), schedule);
  } else {
    detail::launch_sum_cpu<detail::PairRowsCpu>("kmlip::segment_mix::simd", space, problem, schedule.featsum_vectors);
  }
}

}  // namespace kmlip
