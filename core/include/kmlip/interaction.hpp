// The parts of a HIP-NN interaction: the geometry of the pairs, the sums of their messages, and the invariants of the
// tensors. interaction_arrays.hpp has the formulas. segment_products.hpp has the sums for any
// sensitivities.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/interaction/banded.hpp>
#include <kmlip/detail/interaction/checked_views.hpp>
#include <kmlip/detail/interaction/invariants.hpp>
#include <kmlip/detail/interaction/norms.hpp>
#include <kmlip/detail/interaction/norms_cpu.hpp>
#include <kmlip/detail/interaction/pair_geometry.hpp>
#include <kmlip/interaction_arrays.hpp>
#include <kmlip/schedule.hpp>
#include <kmlip/views.hpp>

namespace kmlip {

/// Returns the bytes of workspace that pair_geometry needs. That is 0 unless mu or sigma has a gradient.
template <class Scalar, class Space>
std::int64_t pair_geometry_workspace(const PairGeometry<Scalar, Space>& arrays) {
  return pair_geometry_workspace(detail::checked_pointers(arrays, Derivative::none));
}

/// Computes the sensitivities and harmonics of each pair, or a derivative of them.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void pair_geometry(const Space& space, const PairGeometry<Scalar, Space>& arrays, Derivative derivative,
                   Workspace<Space> workspace, const Schedule& schedule = {}) {
  pair_geometry(space, detail::checked_pointers(arrays, derivative), derivative, workspace, schedule);
}

/// Returns the bytes of workspace that banded_messages and banded_environments need.
template <class Scalar, class Space>
std::int64_t banded_workspace(const GaussianPairs<Scalar, Space>& terms, std::int64_t n_pairs, std::int64_t n_atoms) {
  return banded_workspace(detail::checked_pointers(terms, n_pairs), n_pairs, n_atoms);
}

/// Sums the messages of each receiver, or computes a derivative of that. For gradients, the pairs must also be grouped
/// by sender. On a GPU, `weighted` and `tensors` must start at a multiple of 16 bytes. It is fastest where the columns
/// are a multiple of 16.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void banded_messages(const Space& space, const BandedMessages<Scalar, Space>& arrays, const Pairs<Space>& pairs,
                     Derivative derivative, Workspace<Space> workspace, const Schedule& schedule = {}) {
  banded_messages(space, detail::checked_pointers(arrays, pairs), pairs, derivative, workspace, schedule);
}

/// Sums the environment of each receiver, or computes a derivative of that. For the gradient of the features, the pairs
/// must also be grouped by sender. It is meant for up to 16 features, and is fastest where they are one-hot.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void banded_environments(const Space& space, const BandedEnvironments<Scalar, Space>& arrays, const Pairs<Space>& pairs,
                         Derivative derivative, Workspace<Space> workspace, const Schedule& schedule = {}) {
  banded_environments(space, detail::checked_pointers(arrays, pairs), pairs, derivative, workspace, schedule);
}

/// Returns the bytes of workspace that tensor_norms needs. That is 0 unless one of the scales has a gradient.
template <class Scalar, class Space>
std::int64_t tensor_norms_workspace(const TensorNorms<Scalar, Space>& arrays) {
  return tensor_norms_workspace(detail::checked_pointers(arrays));
}

/// Reduces each tensor to one number that does not change under rotation, or computes a derivative of that.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void tensor_norms(const Space& space, const TensorNorms<Scalar, Space>& arrays, Derivative derivative,
                  Workspace<Space> workspace, const Schedule& schedule = {}) {
  tensor_norms(space, detail::checked_pointers(arrays), derivative, workspace, schedule);
}

/// Computes the polynomial invariants of each tensor, or a derivative of them.
template <class Space, class Scalar>
void tensor_invariants(const Space& space, const TensorInvariants<Scalar, Space>& arrays, Derivative derivative) {
  tensor_invariants(space, detail::checked_pointers(arrays), derivative);
}

// The same functions on plain pointers, for callers that have no views. They cannot check layouts or shapes.

template <class Scalar>
std::int64_t pair_geometry_workspace(const PairGeometry<Scalar>& arrays) {
  if (arrays.mu.gradient == nullptr && arrays.sigma.gradient == nullptr) return 0;
  return detail::ParameterSums<Scalar>::bytes_for(detail::divide_up(arrays.n_pairs, detail::geometry_chunk),
                                                  arrays.n_sensitivities);
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void pair_geometry(const Space& space, const PairGeometry<Scalar>& arrays, Derivative derivative,
                   Workspace<Space> workspace, const Schedule& schedule = {}) {
  using namespace detail;
  expect_size("the number of pairs", arrays.n_pairs);
  expect_size("the number of sensitivities", arrays.n_sensitivities);
  expect_order_or_degree("order", arrays.order, 0, 2);
  expect_workspace(workspace, pair_geometry_workspace(arrays));
  with_number<Scalar>(derivative, [&](auto zero) {
    using Number = decltype(zero);
    using Tile = GeometryTile<!uses_gpu_form<Space, Schedule>>;
    const auto run = [&](const char* label, const auto& kernel) { launch_range(label, space, kernel.size(), kernel); };
    if (derivative != Derivative::first &&
        (arrays.sensitivities.value != nullptr || arrays.harmonics.value != nullptr)) {
      run("kmlip::pair_geometry::values", GeometryValues<Scalar, Number, Tile>{{arrays}});
    }
    if (derivative == Derivative::none) return;
    if (arrays.lengths.gradient != nullptr || arrays.vectors.gradient != nullptr) {
      run("kmlip::pair_geometry::by_pair", GeometryPairGradients<Scalar, Number, Tile>{{arrays}});
    }
    const ParameterSums<Scalar> sums{reinterpret_cast<Scalar*>(workspace.data()),
                                     {arrays.mu.gradient, arrays.sigma.gradient},
                                     divide_up(arrays.n_pairs, geometry_chunk),
                                     int(arrays.n_sensitivities)};
    if (!sums.wanted()) return;
    run("kmlip::pair_geometry::by_parameter", GeometryParameterGradients<Scalar, Number, Tile>{{arrays}, sums});
    sums.finish("kmlip::pair_geometry::sums", space, schedule);
  });
}

template <class Scalar>
std::int64_t banded_workspace(const GaussianPairs<Scalar>& terms, std::int64_t n_pairs, std::int64_t n_atoms) {
  return detail::bytes_of<detail::GaussianLayout<Scalar>>(n_pairs, n_atoms, terms);
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void banded_messages(const Space& space, const BandedMessages<Scalar>& arrays, const Pairs<Space>& pairs,
                     Derivative derivative, Workspace<Space> workspace, const Schedule& schedule = {}) {
  detail::run_banded_messages(space, arrays, pairs, derivative, workspace, schedule);
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void banded_environments(const Space& space, const BandedEnvironments<Scalar>& arrays, const Pairs<Space>& pairs,
                         Derivative derivative, Workspace<Space> workspace, const Schedule& schedule = {}) {
  detail::run_banded_environments(space, arrays, pairs, derivative, workspace, schedule);
}

template <class Scalar>
std::int64_t tensor_norms_workspace(const TensorNorms<Scalar>& arrays) {
  if (arrays.vector_scales.gradient == nullptr && arrays.quad_scales.gradient == nullptr) return 0;
  return detail::ParameterSums<Scalar>::bytes_for(detail::divide_up(arrays.n_rows, detail::norms_chunk),
                                                  arrays.n_columns);
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void tensor_norms(const Space& space, TensorNorms<Scalar> arrays, Derivative derivative, Workspace<Space> workspace,
                  const Schedule& schedule = {}) {
  using namespace detail;
  expect_size("the number of rows", arrays.n_rows);
  expect_size("the number of columns", arrays.n_columns);
  expect_order_or_degree("order", arrays.order, 1, 2);
  expect_workspace(workspace, tensor_norms_workspace(arrays));
  if (derivative == Derivative::first) arrays.norms.value = nullptr;
  if (derivative == Derivative::none) arrays.tensors.gradient = arrays.vector_scales.gradient = nullptr;
  if (derivative == Derivative::none || arrays.order == 1) arrays.quad_scales.gradient = nullptr;
  const ParameterSums<Scalar> sums{reinterpret_cast<Scalar*>(workspace.data()),
                                   {arrays.vector_scales.gradient, arrays.quad_scales.gradient},
                                   divide_up(arrays.n_rows, norms_chunk),
                                   int(arrays.n_columns)};
  with_number<Scalar>(derivative, [&](auto zero) {
    const auto run = [&](const auto& kernel) {
      if constexpr (uses_gpu_form<Space, Schedule>) {
        launch_range("kmlip::tensor_norms", space, sums.n_chunks * sums.n_columns, kernel);
      } else {
        launch_solo_teams("kmlip::tensor_norms", space, sums.n_chunks, NormsCpu{kernel});
      }
    };
    arrays.order == 1 ? run(NormsKernel<Scalar, decltype(zero), 1>{arrays, sums})
                      : run(NormsKernel<Scalar, decltype(zero), 2>{arrays, sums});
  });
  sums.finish("kmlip::tensor_norms::sums", space, schedule);
}

template <class Space, class Scalar>
void tensor_invariants(const Space& space, const TensorInvariants<Scalar>& arrays, Derivative derivative) {
  using namespace detail;
  expect_size("the number of rows", arrays.n_rows);
  expect_size("the number of columns", arrays.n_columns);
  expect_order_or_degree("order", arrays.order, 0, 3);
  expect_order_or_degree("degree", arrays.degree, 1, 4);
  const unsigned mask = invariant_mask(arrays.order, arrays.degree);
  const int count = invariant_count(arrays.order, arrays.degree);
  with_number<Scalar>(derivative, [&](auto zero) {
    const std::int64_t size = arrays.n_rows * arrays.n_columns;
    if (derivative != Derivative::first && arrays.invariants.value != nullptr) {
      launch_range("kmlip::tensor_invariants::values", space, size,
                   InvariantsKernel<Scalar, decltype(zero), false>{arrays, mask, count});
    }
    if (derivative != Derivative::none && arrays.tensors.gradient != nullptr) {
      launch_range("kmlip::tensor_invariants::gradients", space, size,
                   InvariantsKernel<Scalar, decltype(zero), true>{arrays, mask, count});
    }
  });
}

}  // namespace kmlip
