// GPU form of banded_messages: it works out the terms of band_sums_gpu.hpp, and passes their totals back.
#pragma once

#include <cstdint>
#include <kmlip/detail/interaction/band_sums_gpu.hpp>
#include <kmlip/detail/interaction/gaussians.hpp>

namespace kmlip::detail {

template <class Scalar, class Number>
struct BandedGpu : Gaussians<Scalar, Number> {
  Input<Scalar> weighted;
  Output<Scalar> tensors;
  std::int64_t n_columns;

  template <bool BySender>
  KOKKOS_FORCEINLINE_FUNCTION BandArrays<Scalar> arrays_of(int atom) const {
    const bool is_blank = this->is_blank() || n_columns == 0 || (BySender && tensors.gradient == nullptr);
    BandArrays<Scalar> arrays{is_blank ? Slots{0, 0} : (BySender ? this->senders : this->receivers).slots(atom),
                              int(this->n_components),
                              int(this->n_sensitivities),
                              int(n_columns),
                              weighted,
                              tensors,
                              this->blank()};
    if constexpr (BySender) {
      arrays.weighted = advanced(weighted, atom * this->n_sensitivities * n_columns);
    } else {
      arrays.tensors.value += atom * this->n_components * n_columns;
    }
    return arrays;
  }
};

template <class Shape, bool BySender>
struct BandedSource {
  const BandedGpu<typename Shape::Scalar, typename Shape::Number>& problem;

  struct Pair {
    int index, other;
    Slots band;
  };

  KOKKOS_FORCEINLINE_FUNCTION Pair locate(int slot) const {
    const int index = (BySender ? problem.senders : problem.receivers).item(slot);
    return {index, (BySender ? problem.receivers : problem.senders).id(index), problem.stored.bands[index]};
  }

  KOKKOS_FORCEINLINE_FUNCTION void stage(const Pair& pair, int first, typename Shape::Terms& staged) const {
    typename Shape::Terms terms{};
    const auto radial = problem.radial(pair.index);
    // Only the kernel of single columns takes fewer components than it was compiled for.
    const int last = Shape::lanes == 1 ? int(problem.n_components) - 1 : Shape::n_components - 1;
    KMLIP_UNROLL
    for (int t = 0; t < Shape::n_components; ++t)
      terms.harmonics.set(t, zero_if(t > last, problem.harmonic(pair.index, smaller(t, last))));
    KMLIP_UNROLL
    for (int v = 0; v < window_width; ++v) terms.values.set(v, problem.sensitivity(radial, first + v).value);
    terms.rows = (BySender ? pair.other * problem.n_components : pair.other * problem.n_sensitivities + first) *
                 problem.n_columns;
    terms.count = pair.band.end - first;
    staged = terms;
  }
};

/// The pairs of one sender. Thread k adds up the gradient of mu or sigma for the sensitivities k % window_width.
template <class Shape>
struct SenderSource : BandedSource<Shape, true> {
  using Scalar = typename Shape::Scalar;
  using Number = typename Shape::Number;
  using Pair = typename BandedSource<Shape, true>::Pair;

  WarpTerms<Scalar>* parameter_terms;  // A row for each such thread, with a term for each staged pair.
  int sender;

  /// The sum that a thread keeps for a window, or null if it keeps none.
  KOKKOS_FORCEINLINE_FUNCTION Scalar* parameter_sum(int thread, int first) const {
    const ParameterSums<Scalar>& sums = this->problem.sums;
    const int v = first + thread % window_width;
    if (!sums.wanted() || thread >= 2 * window_width || v >= sums.n_columns) return nullptr;
    return &sums.at(thread / window_width, v, sender);
  }

  template <class Pass>
  KOKKOS_FORCEINLINE_FUNCTION void finish(const Warp& warp, Pass& pass, int block) const {
    const int first = pass.window * window_width;
    // The sums are loaded first, so that the wait for them passes during the arithmetic.
    PerThread<Scalar> totals;
    warp.each([&](int thread) KMLIP_INLINE {
      const Scalar* const sum = parameter_sum(thread, first);
      totals[thread] = sum != nullptr ? *sum : 0;
    });
    pass.for_each_pair(warp, [&](const Pair& pair, auto& terms) KMLIP_INLINE {
      pass_back(pair, terms, int(&terms - pass.staged), first, block > 0 || pair.band.begin < first);
    });
    warp.wait();
    warp.each([&](int thread) KMLIP_INLINE {
      Scalar* const sum = parameter_sum(thread, first);
      if (sum == nullptr) return;
      for (int k = 0; k < pass.count; ++k) totals[thread] += parameter_terms[thread][k];
      *sum = totals[thread];
    });
  }

  /// A pair's first window writes its gradients. The later ones add to them.
  KOKKOS_FORCEINLINE_FUNCTION void pass_back(const Pair& pair, typename Shape::Terms& terms, int place, int first,
                                             bool adds) const {
    const auto& problem = this->problem;
    const auto radial = problem.radial(pair.index);
    if (Shape::n_harmonic_totals > 0 && problem.harmonics.gradient != nullptr) {
      Scalar* const row = problem.harmonics.gradient + pair.index * problem.n_components;
      for (int t = 0; t < int(problem.n_components); ++t) row[t] = (adds ? row[t] : 0) + terms.total(t);
    }
    if (!problem.wants_lengths() && !problem.sums.wanted()) return;
    Number grad_length{};
    // The largest kernel has no registers to spare for working on a whole window at once.
    constexpr int at_once = Shape::is_dual && Shape::n_components > 9 ? 1 : window_width;
    KMLIP_NO_UNROLL
    for (int start = 0; start < window_width; start += at_once) {
      KMLIP_UNROLL
      for (int k = 0; k < at_once; ++k) {
        const int v = start + k;
        const auto found = problem.sensitivity(radial, first + v);
        const auto gradient = number_of<Number>(terms.total(Shape::n_harmonic_totals + v),
                                                terms.total(Shape::n_totals - window_width + v));
        add_product(grad_length, found.by_length, gradient);
        parameter_terms[v][place] = stored_part(found.by_mu * gradient);
        parameter_terms[window_width + v][place] = stored_part(found.by_sigma * gradient);
      }
    }
    problem.store_length_gradient(pair.index, radial, grad_length, adds);
  }
};

template <class Shape>
struct BandedValuesGpu : BandedGpu<typename Shape::Scalar, typename Shape::Number> {
  static constexpr int resident = Shape::is_dual || Shape::n_components > 9 ? 8 : 16;
  struct Scratch {
    typename Shape::Terms staged[Shape::pass_pairs];
  };

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& scratch, std::int64_t receiver) const {
    sum_bands<Shape>(warp, BandedSource<Shape, false>{*this}, scratch.staged,
                     this->template arrays_of<false>(int(receiver)));
  }
};

template <class Shape>
struct BandedGradientsGpu : BandedGpu<typename Shape::Scalar, typename Shape::Number> {
  using Gradients = BandGradients<Shape, true>;
  using Scratch = typename Gradients::Scratch;
  static constexpr int resident = Shape::is_dual || Shape::n_components > 9 ? 8 : 12;
  static_assert(Gradients::n_summed * Shape::n_totals >= 2 * window_width, "The parameters' terms reuse these rows");

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& scratch, std::int64_t sender) const {
    const SenderSource<Shape> source{{*this}, scratch.terms, int(sender)};
    warp.each([&](int thread) KMLIP_INLINE {
      for (int first = 0; auto* const sum = source.parameter_sum(thread, first); first += window_width)
        *sum = this->blank();
    });
    Gradients{warp, scratch, this->template arrays_of<true>(int(sender))}.run(source);
  }
};

/// Calls run(shape). The kernels of whole packs take one of the numbers of `Components`, and a slower one all else.
template <BandTotals Totals, int... Components, class Scalar, class Number, class Run>
void with_band_shape(const BandedGpu<Scalar, Number>& problem, const Run& run) {
  const bool in_packs = takes_packs(problem.n_columns, problem.weighted.value, problem.weighted.tangent,
                                    problem.weighted.gradient, problem.tensors.value, problem.tensors.gradient);
  const auto run_in_packs = [&](auto n_components) {
    constexpr int count = decltype(n_components)::value;
    if (!in_packs || problem.n_components != count) return false;
    // The harmonics of order 3 always get totals, which saves compiling a kernel that is seldom used.
    constexpr BandTotals totals = count == most_banded_components ? BandTotals::harmonics_and_window : Totals;
    with_band_lanes<Scalar>(problem.n_columns, [&](auto lanes) {
      run(BandShape<Scalar, Number, count, decltype(lanes)::value, totals>{});
    });
    return true;
  };
  if (!(run_in_packs(std::integral_constant<int, Components>{}) || ...))
    run(BandShape<Scalar, Number, most_banded_components, 1>{});
}

template <class Space, class Scalar, class Number, class Schedule>
void banded_messages_gpu(const Space& space, const BandedGpu<Scalar, Number>& problem, bool with_gradients,
                         const Schedule& schedule) {
  const int n_receivers = problem.tensors.value != nullptr ? problem.receivers.n_segments : 0;
  with_band_shape<BandTotals::harmonics_and_window, 1, 4, 9, 16>(problem, [&](auto shape) {
    launch_warps("kmlip::banded_messages::values", space, n_receivers, BandedValuesGpu<decltype(shape)>{problem},
                 schedule.band_threads, schedule);
  });
  const auto gradients = [&](auto shape) {
    launch_warps("kmlip::banded_messages::gradients", space, with_gradients ? problem.senders.n_segments : 0,
                 BandedGradientsGpu<decltype(shape)>{problem}, schedule.band_threads, schedule);
  };
  if (problem.harmonics.gradient != nullptr) {
    with_band_shape<BandTotals::harmonics_and_window, 4, 9, 16>(problem, gradients);
  } else {
    with_band_shape<BandTotals::window, 1, 4, 9, 16>(problem, gradients);
  }
}

}  // namespace kmlip::detail
