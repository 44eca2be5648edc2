// HIP-NN's three sums. With i(p) the receiver of pair p and j(p) its sender:
//
//     envsum:   env[a, v, f]   = sum over p with i(p) = a of  sense[p, v] * features[j(p), f]
//     sensesum: sense[p, v]    = sum over f of  env[i(p), v, f] * features[j(p), f]
//     featsum:  features[a, f] = sum over p with j(p) = a, and over v, of  env[i(p), v, f] * sense[p, v]
//
// They are the partial derivatives of one trilinear form, so the derivatives of each are the other two. Pairs
// may be unsorted, repeated, one-way or of an atom with itself. Padding adds nothing and gets zeros.
//
// env is (receivers, sensitivities, features), sense is (pairs, sensitivities), and features is (atoms, features).
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/message_passing/checked_views.hpp>
#include <kmlip/detail/message_passing/envsum_gpu.hpp>
#include <kmlip/detail/message_passing/featsum_gpu.hpp>
#include <kmlip/detail/message_passing/problem.hpp>
#include <kmlip/detail/message_passing/sensesum_gpu.hpp>
#include <kmlip/detail/message_passing/sums_cpu.hpp>
#include <kmlip/schedule.hpp>
#include <kmlip/views.hpp>

namespace kmlip {
namespace detail {

template <class Space, class Scalar, class Schedule>
void run_envsum(const Space& space, const SumProblem<Scalar>& problem, const Schedule& schedule) {
  if (problem.env_offset(problem.receivers.n_segments, 0) == 0) return;
  if constexpr (uses_gpu_form<Space, Schedule>) {
    envsum_gpu(space, problem, schedule);
  } else {
    launch_sum_cpu<EnvsumCpu>("kmlip::envsum::simd", space, problem, schedule.envsum_vectors);
  }
}

template <class Space, class Scalar, class Schedule>
void run_sensesum(const Space& space, const SumProblem<Scalar>& problem, const Schedule& schedule) {
  if (problem.sense_offset(problem.receivers.n_items) == 0) return;
  if constexpr (uses_gpu_form<Space, Schedule>) {
    sensesum_gpu(space, problem, schedule);
  } else {
    launch_sum_cpu<SensesumCpu>("kmlip::sensesum::simd", space, problem);
  }
}

}  // namespace detail

/// Sums, for each receiver, the outer products of its pairs' sensitivities and their senders' features.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void envsum(const Space& space, Argument<Space, const Scalar**> sense, Argument<Space, const Scalar**> features,
            const Pairs<Space>& pairs, View<Space, Scalar***> env, const Schedule& schedule = {}) {
  detail::run_envsum(space, detail::checked_sum<Space, Scalar>(env, sense, features, pairs, false, env.data()),
                     schedule);
}

/// Multiplies, for each pair, its receiver's env by its sender's features. This is envsum's gradient for `sense`.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void sensesum(const Space& space, Argument<Space, const Scalar***> env, Argument<Space, const Scalar**> features,
              const Pairs<Space>& pairs, View<Space, Scalar**> sense, const Schedule& schedule = {}) {
  detail::run_sensesum(space, detail::checked_sum<Space, Scalar>(env, sense, features, pairs, false, sense.data()),
                       schedule);
}

/// Returns the bytes of workspace that featsum needs: a row of features per pair on a GPU, and none on a CPU.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
std::int64_t featsum_workspace(std::int64_t n_pairs, std::int64_t n_features) {
  return detail::uses_gpu_form<Space, Schedule> ? n_pairs * n_features * std::int64_t{sizeof(Scalar)} : 0;
}

/// Sums, for each sender, the products of its pairs' sensitivities and their receivers' env. This is envsum's gradient
/// for `features`. The pairs must be grouped by second too.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void featsum(const Space& space, Argument<Space, const Scalar***> env, Argument<Space, const Scalar**> sense,
             const Pairs<Space>& pairs, View<Space, Scalar**> features, Workspace<Space> workspace,
             const Schedule& schedule = {}) {
  const auto problem = detail::checked_sum<Space, Scalar>(env, sense, features, pairs, true, features.data());
  detail::expect_workspace(workspace,
                           featsum_workspace<Space, Scalar, Schedule>(problem.receivers.n_items, problem.n_features));
  if (features.size() == 0) return;
  if constexpr (detail::uses_gpu_form<Space, Schedule>) {
    detail::featsum_gpu(space, problem, reinterpret_cast<Scalar*>(workspace.data()), schedule);
  } else {
    detail::launch_sum_cpu<detail::FeatsumCpu>("kmlip::featsum::simd", space, problem, schedule.featsum_vectors);
  }
}

}  // namespace kmlip
