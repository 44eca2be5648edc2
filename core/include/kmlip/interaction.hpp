// The parts of a HIP-NN interaction: the geometry of the pairs, the sums of their messages, and the invariants of the
// tensors. interaction_arrays.hpp has the formulas. segment_products.hpp has the sums for any
// sensitivities.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/interaction/banded_cpu.hpp>
#include <kmlip/detail/interaction/banded_gpu.hpp>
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

/// Sums the messages of each receiver, or computes a derivative of that. The pairs must also be grouped by sender, and
/// a GPU takes up to 16 components, in arrays that start at a multiple of 16 bytes. It is fastest where the columns are
/// a multiple of 16.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void banded_messages(const Space& space, const BandedMessages<Scalar, Space>& arrays, const Pairs<Space>& pairs,
                     Derivative derivative, const Schedule& schedule = {}) {
  banded_messages(space, detail::checked_pointers(arrays, pairs), pairs, derivative, schedule);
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

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void banded_messages(const Space& space, const BandedMessages<Scalar>& arrays, const Pairs<Space>& pairs,
                     Derivative derivative, const Schedule& schedule = {}) {
  using namespace detail;
  expect_size("the number of components", arrays.n_components, max_channels);
  expect_size("the number of sensitivities", arrays.n_sensitivities, max_channels);
  expect_size("the number of columns", arrays.n_columns, max_channels);
  const PairGroups groups = groups_of(pairs, pairs.by_second.n_segments(), true);
  const bool has_values = derivative != Derivative::first && arrays.tensors.value != nullptr;
  const bool has_gradients = derivative != Derivative::none &&
                             (arrays.harmonics.gradient != nullptr || arrays.sensitivities.gradient != nullptr ||
                              arrays.weighted.gradient != nullptr);
  with_number<Scalar>(derivative, [&](auto zero) {
    if constexpr (uses_gpu_form<Space, Schedule>) {
      banded_messages_gpu<decltype(zero)>(space, arrays, groups, has_values, has_gradients, schedule);
    } else {
      constexpr bool second = !std::is_same_v<decltype(zero), Scalar>;
      const BandedKernel<Scalar, second> kernel{arrays, groups.receivers, groups.senders};
      launch_solo_teams("kmlip::banded_messages::values", space, has_values ? space.concurrency() : 0,
                        BandedValuesCpu<Scalar, second>{kernel});
      launch_solo_teams("kmlip::banded_messages::gradients", space, has_gradients ? space.concurrency() : 0,
                        BandedGradientsCpu<Scalar, second>{kernel});
    }
  });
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
