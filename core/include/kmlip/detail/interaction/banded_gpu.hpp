// GPU form of banded_messages: it stages the terms of band_sums_gpu.hpp from the arrays of the pairs.
#pragma once

#include <cstdint>
#include <kmlip/detail/interaction/band.hpp>
#include <kmlip/detail/interaction/band_sums_gpu.hpp>
#include <kmlip/interaction_arrays.hpp>

namespace kmlip::detail {

/// The most components that the GPU form takes, which are those of order 3.
inline constexpr int most_banded_components = 16;

template <class Shape, bool BySender>
struct BandedSource : BandedMessages<typename Shape::Scalar> {
  using Scalar = typename Shape::Scalar;
  using Number = typename Shape::Number;

  Groups own, others;  // The receivers and the senders, or with `BySender` the reverse.
  int sense_lanes;     // The widest access to a row of the sensitivities.

  struct Pair {
    int index, other;
    Slots band;
  };

  KOKKOS_FORCEINLINE_FUNCTION Pair locate(int slot) const {
    const int index = own.item(slot);
    const Scalar* const row = this->sensitivities.value + index * this->n_sensitivities;
    const int count = int(this->n_sensitivities);
    const Slots band = sense_lanes == pack_lanes<Scalar> ? band_of<pack_lanes<Scalar>>(row, count)
                       : sense_lanes == 2                ? band_of<2>(row, count)
                                                         : band_of<1>(row, count);
    return {index, others.id(index), band};
  }

  KOKKOS_FORCEINLINE_FUNCTION void stage(const Pair& pair, int first, typename Shape::Terms& staged) const {
    typename Shape::Terms terms{};
    KMLIP_UNROLL
    for (int v = 0; v < window_width; ++v) {
      if (first + v >= pair.band.begin && first + v < pair.band.end)
        terms.values.set(v, load<Number>(this->sensitivities, pair.index * this->n_sensitivities + first + v));
    }
    KMLIP_UNROLL
    for (int t = 0; t < Shape::n_components; ++t) {
      if (t < this->n_components)
        terms.harmonics.set(t, load<Number>(this->harmonics, pair.index * this->n_components + t));
    }
    terms.rows =
        (BySender ? pair.other * this->n_components : pair.other * this->n_sensitivities + first) * this->n_columns;
    terms.count = pair.band.end - first;
    staged = terms;
  }

  /// A pair's first window writes its whole rows. The later ones add to them.
  template <class Pass>
  KOKKOS_FORCEINLINE_FUNCTION void finish(const Warp& warp, Pass& pass, int block) const {
    const int first = pass.window * window_width;
    const auto blank = own.template blank<Scalar>();
    pass.for_each_pair(warp, [&](const Pair& pair, auto& terms) KMLIP_INLINE {
      const bool adds = block > 0 || pair.band.begin < first;
      if (this->harmonics.gradient != nullptr) {
        Scalar* const row = this->harmonics.gradient + pair.index * this->n_components;
        for (int t = 0; t < int(this->n_components); ++t) row[t] = (adds ? row[t] : blank) + terms.total(t);
      }
      if (this->sensitivities.gradient == nullptr) return;
      Scalar* const row = this->sensitivities.gradient + pair.index * this->n_sensitivities;
      if (!adds) fill_row(row, int(this->n_sensitivities), blank);
      for (int v = larger(pair.band.begin, first); v < smaller(pair.band.end, first + window_width); ++v)
        row[v] = (block > 0 ? row[v] : blank) + terms.total(Shape::n_components + v - first);
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION void fill_row(Scalar* row, int count, Scalar value) const {
    if (sense_lanes == pack_lanes<Scalar>) {
      for (int v = 0; v < count; v += pack_lanes<Scalar>) pack_at(row + v) = Pack<Scalar>::filled(value);
    } else {
      for (int v = 0; v < count; ++v) row[v] = value;
    }
  }

  /// After a fault the segments may not cover the pairs, so every pair is then treated as padding.
  KOKKOS_FORCEINLINE_FUNCTION bool is_blank() const {
    return *own.status != 0 || others.n_segments == 0 || own.n_segments == 0 || this->n_columns == 0 ||
           this->n_components == 0 || this->n_sensitivities == 0 || (BySender && this->tensors.gradient == nullptr);
  }

  KOKKOS_FORCEINLINE_FUNCTION BandArrays<Scalar> arrays_of(int atom) const {
    BandArrays<Scalar> arrays{is_blank() ? Slots{0, 0} : own.slots(atom),
                              int(this->n_components),
                              int(this->n_sensitivities),
                              int(this->n_columns),
                              this->weighted,
                              this->tensors,
                              own.template blank<Scalar>()};
    if constexpr (BySender) {
      arrays.weighted = advanced(this->weighted, atom * this->n_sensitivities * this->n_columns);
    } else {
      arrays.tensors.value += atom * this->n_components * this->n_columns;
    }
    return arrays;
  }
};

template <class Shape>
struct BandedValuesGpu {
  static constexpr int resident = Shape::is_dual || Shape::n_components > 9 ? 8 : 16;
  struct Scratch {
    typename Shape::Terms staged[Shape::pass_pairs];
  };

  BandedSource<Shape, false> source;

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& scratch, std::int64_t receiver) const {
    sum_bands<Shape>(warp, source, scratch.staged, source.arrays_of(int(receiver)));
  }
};

template <class Shape>
struct BandedGradientsGpu {
  using Scalar = typename Shape::Scalar;
  using Scratch = typename BandGradients<Shape, true>::Scratch;
  static constexpr int resident = Shape::is_dual || Shape::n_components > 9 ? 8 : 12;

  BandedSource<Shape, true> source;

  /// There is at least one warp, because the padding must be written even if there are no senders.
  KOKKOS_FORCEINLINE_FUNCTION int n_warps() const { return larger(source.own.n_segments, 1); }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& scratch, std::int64_t sender) const {
    const Groups& senders = source.own;
    const bool is_blank = source.is_blank();
    warp.each([&](int thread) KMLIP_INLINE {
      for (std::int64_t slot = (is_blank ? 0 : senders.padding().begin) + sender * warp_size + thread;
           slot < senders.n_items; slot += wide_product(n_warps(), warp_size)) {
        const int pair = is_blank ? int(slot) : senders.item(int(slot));
        const auto blank = senders.blank<Scalar>();
        for (int t = 0; t < source.n_components && source.harmonics.gradient != nullptr; ++t)
          source.harmonics.gradient[pair * source.n_components + t] = blank;
        if (Scalar* const rows = source.sensitivities.gradient)
          source.fill_row(rows + pair * source.n_sensitivities, int(source.n_sensitivities), blank);
      }
    });
    if (sender < senders.n_segments)
      BandGradients<Shape, true>{warp, scratch, source.arrays_of(int(sender))}.run(source);
  }
};

/// Calls run(shape). The kernels of whole packs take the components of one order, and a slower one takes all else.
template <class Number, class Scalar, class Run>
void with_band_shape(const BandedMessages<Scalar>& arrays, const Run& run) {
  const bool in_packs = takes_packs(arrays.n_columns, arrays.weighted.value, arrays.weighted.tangent,
                                    arrays.weighted.gradient, arrays.tensors.value, arrays.tensors.gradient);
  const auto run_in_packs = [&](auto n_components) {
    constexpr int count = decltype(n_components)::value;
    if (!in_packs || arrays.n_components != count) return false;
    with_band_lanes<Scalar>(arrays.n_columns,
                            [&](auto lanes) { run(BandShape<Scalar, Number, count, decltype(lanes)::value>{}); });
    return true;
  };
  if (run_in_packs(std::integral_constant<int, 1>{}) || run_in_packs(std::integral_constant<int, 4>{}) ||
      run_in_packs(std::integral_constant<int, 9>{}) || run_in_packs(std::integral_constant<int, 16>{}))
    return;
  run(BandShape<Scalar, Number, most_banded_components, 1>{});
}

template <class Number, class Space, class Scalar, class Schedule>
void banded_messages_gpu(const Space& space, const BandedMessages<Scalar>& arrays, const PairGroups& groups,
                         bool with_values, bool with_gradients, const Schedule& schedule) {
  expect_size("the number of components on a GPU", arrays.n_components, most_banded_components);
  const int sense_lanes = smaller(access_lanes(arrays.sensitivities.value, arrays.n_sensitivities),
                                  access_lanes(arrays.sensitivities.gradient, arrays.n_sensitivities));
  with_band_shape<Number>(arrays, [&](auto shape) {
    const BandedValuesGpu<decltype(shape)> values{{arrays, groups.receivers, groups.senders, sense_lanes}};
    const BandedGradientsGpu<decltype(shape)> gradients{{arrays, groups.senders, groups.receivers, sense_lanes}};
    launch_warps("kmlip::banded_messages::values", space, with_values ? groups.receivers.n_segments : 0, values,
                 schedule.band_threads, schedule);
    launch_warps("kmlip::banded_messages::gradients", space, with_gradients ? gradients.n_warps() : 0, gradients,
                 schedule.band_threads, schedule);
  });
}

}  // namespace kmlip::detail
