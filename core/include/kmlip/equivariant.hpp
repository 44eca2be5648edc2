// Equivariant message passing, as in MACE, NequIP and SevenNet. Each function computes its result or one of two
// derivatives, and needs no workspace. equivariant/arrays.hpp has the formulas. On a GPU, the arrays of the convolution
// and the contraction must start at a multiple of 16 bytes.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/equivariant/checked_views.hpp>
#include <kmlip/detail/equivariant/contraction_cpu.hpp>
#include <kmlip/detail/equivariant/contraction_gpu.hpp>
#include <kmlip/detail/equivariant/convolution_cpu.hpp>
#include <kmlip/detail/equivariant/convolution_gpu.hpp>
#include <kmlip/detail/equivariant/pair_functions.hpp>
#include <kmlip/equivariant/arrays.hpp>
#include <kmlip/schedule.hpp>
#include <kmlip/views.hpp>
#include <stdexcept>

namespace kmlip {

template <class Space, class Scalar>
void spherical_harmonics(const Space& space, const SphericalHarmonics<Scalar, Space>& arrays, Derivative derivative) {
  spherical_harmonics(space, detail::checked_pointers(arrays), derivative);
}

template <class Space, class Scalar>
void bessel_basis(const Space& space, const BesselBasis<Scalar, Space>& arrays, Derivative derivative) {
  bessel_basis(space, detail::checked_pointers(arrays), derivative);
}

/// The gradients and `both_ways` need the pairs grouped by sender too. It launches one kernel for each block of
/// features and each direction, or two for a second derivative, and is fastest where the channels are multiples of 32.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void convolve(const Space& space, const Convolution<Scalar, Space>& arrays, const ConvolutionLayout& layout,
              const Pairs<Space>& pairs, Derivative derivative, const Schedule& schedule = {}) {
  convolve(space, detail::checked_pointers(arrays, layout, pairs), layout, pairs, derivative, schedule);
}

/// `elements` groups the atoms by element. Padding gets zeros.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void contract(const Space& space, const SymmetricContraction<Scalar, Space>& arrays, const Segments<Space>& elements,
              Derivative derivative, const Schedule& schedule = {}) {
  contract(space, detail::checked_pointers(arrays, elements), elements, derivative, schedule);
}

// The same functions on plain pointers, for callers that have no views. They cannot check layouts or shapes.

template <class Space, class Scalar>
void spherical_harmonics(const Space& space, SphericalHarmonics<Scalar> arrays, Derivative derivative) {
  using namespace detail;
  expect_size("the number of vectors", arrays.n_rows);
  expect_size("max_degree", arrays.max_degree, max_harmonic_degree);
  keep_results_of(derivative, arrays.harmonics, arrays.vectors);
  with_number<Scalar>(derivative, [&](auto zero) {
    with_degree(arrays.max_degree, [&](auto degree) {
      launch_range<SmallBlocks>("kmlip::spherical_harmonics", space, arrays.n_rows,
                                HarmonicsKernel<Scalar, decltype(zero), decltype(degree)::value>{arrays});
    });
  });
}

template <class Space, class Scalar>
void bessel_basis(const Space& space, BesselBasis<Scalar> arrays, Derivative derivative) {
  using namespace detail;
  expect_size("the number of lengths", arrays.n_rows);
  expect_size("the number of functions", arrays.n_functions, max_channels);
  if (!(arrays.cutoff > 0) || !std::isfinite(arrays.cutoff))
    throw std::invalid_argument("kmlip: cutoff must be positive and finite; got " + std::to_string(arrays.cutoff));
  if (arrays.exponent < 1 || arrays.exponent > 64)
    throw std::invalid_argument("kmlip: exponent must be from 1 to 64; got " + std::to_string(arrays.exponent));
  keep_results_of(derivative, arrays.basis, arrays.lengths);
  with_number<Scalar>(derivative, [&](auto zero) {
    launch_range<SmallBlocks>("kmlip::bessel_basis", space, arrays.n_rows,
                              BesselKernel<Scalar, decltype(zero)>{arrays});
  });
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void convolve(const Space& space, Convolution<Scalar> arrays, const ConvolutionLayout& layout,
              const Pairs<Space>& pairs, Derivative derivative, const Schedule& schedule = {}) {
  using namespace detail;
  layout.expect_harmonics(arrays.n_harmonics);
  keep_results_of(derivative, arrays.result, arrays.features, arrays.harmonics, arrays.weights);
  const bool has_gradients =
      arrays.features.gradient != nullptr || arrays.harmonics.gradient != nullptr || arrays.weights.gradient != nullptr;
  const PairGroups groups = groups_of(pairs, arrays.n_atoms, has_gradients || arrays.both_ways);
  if (arrays.both_ways && groups.receivers.n_segments != arrays.n_atoms)
    throw std::invalid_argument("kmlip: both_ways needs a list with no ghosts");
  for_each_stage(arrays, layout, groups, [&](const ConvolutionStage<Scalar>& stage, std::int64_t block_degree) {
    const bool has_values = arrays.result.value != nullptr && stage.n_paths > 0;
    with_number<Scalar>(derivative, [&](auto zero) {
      with_degree(block_degree, [&](auto degree_constant) {
        using Number = decltype(zero);
        constexpr int degree = decltype(degree_constant)::value;
        constexpr const char* values_label = "kmlip::convolve::values";
        constexpr const char* gradients_label = "kmlip::convolve::gradients";
        if constexpr (uses_gpu_form<Space, Schedule>) {
          with_channel_lanes<convolution_lanes<Scalar, Number, degree, Schedule>>(
              has_whole_packs(stage), [&](auto lanes) {
                const ConvolutionValuesGpu<Scalar, Number, degree, decltype(lanes)::value, Schedule> values(stage);
                launch_range<SmallBlocks>(values_label, space, has_values ? values.n_items() : 0, values);
                if (!has_gradients) return;
                for_each_cached_part(stage, [&](const ConvolutionStage<Scalar>& part) {
                  const ConvolutionGradientsGpu<Scalar, Number, degree, decltype(lanes)::value, Schedule> gradients(
                      part);
                  launch_warps(gradients_label, space, gradients.n_warps(), gradients, schedule.equivariant_threads,
                               schedule);
                });
              });
        } else {
          const ConvolutionValuesCpu<Scalar, Number, degree> values{{stage}};
          const ConvolutionGradientsCpu<Scalar, Number, degree> gradients{{stage}};
          if (has_values) launch_solo_teams(values_label, space, space.concurrency(), values);
          if (has_gradients) launch_solo_teams(gradients_label, space, space.concurrency(), gradients);
        }
      });
    });
  });
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void contract(const Space& space, SymmetricContraction<Scalar> arrays, const Segments<Space>& elements,
              Derivative derivative, [[maybe_unused]] const Schedule& schedule = {}) {
  using namespace detail;
  expect_size("the number of inputs", arrays.n_inputs, max_channels);
  expect_size("the number of outputs", arrays.n_outputs, max_channels);
  expect_size("the number of terms", arrays.n_terms, max_channels);
  expect_size("the number of channels", arrays.n_channels, max_channels);
  keep_results_of(derivative, arrays.result, arrays.features, arrays.coefficients);
  const Groups groups = groups_of(elements);
  with_number<Scalar>(derivative, [&](auto zero) {
    using Number = decltype(zero);
    constexpr const char* values_label = "kmlip::contract::values";
    constexpr const char* features_label = "kmlip::contract::features";
    constexpr const char* coefficients_label = "kmlip::contract::coefficients";
    const ContractionTerms<Scalar> terms{arrays, groups};
    if constexpr (uses_gpu_form<Space, Schedule>) {
      const auto run = [&](const char* label, const Scalar* written, const auto& kernel) {
        launch_warps(label, space, written != nullptr ? kernel.n_warps() : 0, kernel, schedule.equivariant_threads,
                     schedule);
      };
      with_channel_lanes<pack_lanes<Scalar>>(has_whole_packs(arrays), [&](auto lanes_constant) {
        constexpr int lanes = decltype(lanes_constant)::value;
        run(values_label, arrays.result.value, ContractAtomsGpu<Scalar, Number, lanes, false>(terms));
        run(features_label, arrays.features.gradient, ContractAtomsGpu<Scalar, Number, lanes, true>(terms));
        const ContractElementsGpu<Scalar, Number, lanes> by_element(terms);
        if (arrays.coefficients.gradient != nullptr)
          launch_fixed_teams<Schedule>(coefficients_label, space, by_element.n_teams(), by_element);
      });
    } else {
      const auto run = [&](const char* label, const Scalar* written, const auto& kernel) {
        if (written != nullptr) launch_range(label, space, kernel.n_items(), kernel);
      };
      run(values_label, arrays.result.value, ContractAtomsCpu<Scalar, Number, false>{{terms}});
      run(features_label, arrays.features.gradient, ContractAtomsCpu<Scalar, Number, true>{{terms}});
      run(coefficients_label, arrays.coefficients.gradient, ContractElementsCpu<Scalar, Number>{{terms}});
    }
  });
}

}  // namespace kmlip
