// Checks the calls of the banded kernels, and launches either form of them.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/interaction/banded_cpu.hpp>
#include <kmlip/detail/interaction/banded_gpu.hpp>
#include <kmlip/detail/interaction/environments_cpu.hpp>
#include <kmlip/detail/interaction/environments_gpu.hpp>
#include <kmlip/detail/interaction/find_bands.hpp>
#include <stdexcept>

namespace kmlip::detail {

template <class Scalar>
void expect_valid(const GaussianPairs<Scalar>& terms, std::int64_t n_pairs) {
  expect_size("the number of components", terms.n_components, most_banded_components);
  expect_size("the number of sensitivities", terms.n_sensitivities, max_channels);
  if (!(terms.cutoff > 0)) throw std::invalid_argument("kmlip: cutoff must be positive");
  if (n_pairs == 0) return;
  if ((terms.lengths.value == nullptr) == (terms.vectors.value == nullptr))
    throw std::invalid_argument("kmlip: one of lengths and vectors must be given, and not both");
  if (terms.harmonics.value == nullptr && terms.n_components > 1)
    throw std::invalid_argument("kmlip: harmonics.value is required for more than one component");
}

/// Leaves out the arrays that this derivative does not write, and those of an input that is not given. Returns whether
/// any gradient is left.
template <class Scalar>
bool keep_results_of(Derivative derivative, GaussianPairs<Scalar>& terms, Input<Scalar>& rows, Output<Scalar>& output) {
  if (derivative == Derivative::first) output.value = nullptr;
  for (Input<Scalar>* input : {&terms.lengths, &terms.vectors, &terms.harmonics}) {
    if (input->value == nullptr) *input = {};
  }
  bool has_gradients = false;
  for (Input<Scalar>* input : {&terms.lengths, &terms.vectors, &terms.harmonics, &terms.mu, &terms.sigma, &rows}) {
    if (derivative == Derivative::none) input->gradient = nullptr;
    has_gradients = has_gradients || input->gradient != nullptr;
  }
  return has_gradients;
}

/// What the kernels of a call do with the gradients.
struct GradientWork {
  bool sums_by_sender;  // Whether they leave a share of those of mu and sigma for each sender, or for each receiver.
  bool visits_pairs;    // Whether they write those of the real pairs at all.
};

/// Finds the bands, calls run(gaussians, zero), and totals the gradients of mu and sigma.
template <class Space, class Scalar, class Schedule, class Run>
void with_gaussians(const Space& space, const GaussianPairs<Scalar>& terms, const PairGroups& groups, GradientWork work,
                    Derivative derivative, Workspace<Space> workspace, const Schedule& schedule, const Run& run) {
  const auto layout =
      lay_out<GaussianLayout<Scalar>>(workspace, groups.receivers.n_items, groups.senders.n_segments, terms);
  const ParameterSums<Scalar> sums{layout.parameter_sums,
                                   {terms.mu.gradient, terms.sigma.gradient},
                                   (work.sums_by_sender ? groups.senders : groups.receivers).n_segments,
                                   int(terms.n_sensitivities)};
  with_number<Scalar>(derivative, [&](auto zero) {
    const Gaussians<Scalar, decltype(zero)> gaussians{
        terms, groups.receivers, groups.senders, layout, sums, Scalar(Kokkos::numbers::pi / 2 / terms.cutoff)};
    const FindBands<Scalar, decltype(zero), uses_gpu_form<Space, Schedule>> find_bands{gaussians, work.visits_pairs};
    launch_range<SmallBlocks>("kmlip::find_bands", space, find_bands.size(), find_bands);
    run(gaussians, zero);
  });
  sums.finish("kmlip::banded_sums::parameters", space, schedule);
}

template <class Space, class Scalar, class Schedule>
void run_banded_messages(const Space& space, BandedMessages<Scalar> arrays, const Pairs<Space>& pairs,
                         Derivative derivative, Workspace<Space> workspace, const Schedule& schedule) {
  expect_valid(arrays.terms, pairs.by_first.n_items());
  expect_size("the number of columns", arrays.n_columns, max_channels);
  const bool has_gradients = keep_results_of(derivative, arrays.terms, arrays.weighted, arrays.tensors);
  const auto run = [&](const auto& gaussians, auto zero) {
    using Number = decltype(zero);
    if constexpr (uses_gpu_form<Space, Schedule>) {
      const BandedGpu<Scalar, Number> problem{gaussians, arrays.weighted, arrays.tensors, arrays.n_columns};
      banded_messages_gpu(space, problem, has_gradients, schedule);
    } else {
      const BandedCpu<Scalar, Number> problem{{gaussians}, arrays.weighted, arrays.tensors, arrays.n_columns};
      launch_solo_teams("kmlip::banded_messages::values", space,
                        arrays.tensors.value != nullptr ? space.concurrency() : 0,
                        BandedValuesCpu<Scalar, Number>{problem});
      launch_solo_teams("kmlip::banded_messages::gradients", space, has_gradients ? space.concurrency() : 0,
                        BandedGradientsCpu<Scalar, Number>{problem});
    }
  };
  with_gaussians(space, arrays.terms, groups_of(pairs, arrays.n_atoms, has_gradients),
                 {true, arrays.tensors.gradient != nullptr && arrays.n_columns > 0}, derivative, workspace, schedule,
                 run);
}

template <class Space, class Scalar, class Schedule>
void run_banded_environments(const Space& space, BandedEnvironments<Scalar> arrays, const Pairs<Space>& pairs,
                             Derivative derivative, Workspace<Space> workspace, const Schedule& schedule) {
  expect_valid(arrays.terms, pairs.by_first.n_items());
  expect_size("the number of features", arrays.n_features, max_channels);
  const bool has_gradients = keep_results_of(derivative, arrays.terms, arrays.features, arrays.environments);
  const bool by_sender = arrays.features.gradient != nullptr;
  const auto run = [&](const auto& gaussians, auto zero) {
    using Number = decltype(zero);
    if constexpr (uses_gpu_form<Space, Schedule>) {
      const EnvironmentsGpu<Scalar, Number> problem{gaussians, arrays.features, arrays.environments, arrays.n_features};
      banded_environments_gpu(space, problem, schedule);
    } else {
      const EnvironmentsCpu<Scalar, Number> problem{
          {gaussians}, arrays.features, arrays.environments, arrays.n_features};
      launch_solo_teams("kmlip::banded_environments::values", space,
                        arrays.environments.value != nullptr ? space.concurrency() : 0,
                        EnvironmentValuesCpu<Scalar, Number>{problem});
      launch_solo_teams("kmlip::banded_environments::gradients", space, has_gradients ? space.concurrency() : 0,
                        EnvironmentGradientsCpu<Scalar, Number>{problem});
    }
  };
  with_gaussians(space, arrays.terms, groups_of(pairs, arrays.n_atoms, by_sender),
                 {by_sender && !uses_gpu_form<Space, Schedule>, arrays.environments.gradient != nullptr}, derivative,
                 workspace, schedule, run);
}

}  // namespace kmlip::detail
