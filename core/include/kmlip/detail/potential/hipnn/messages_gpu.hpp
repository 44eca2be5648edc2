// GPU form of the evaluator's interaction: it works out the terms of band_sums_gpu.hpp from the pairs' vectors.
#pragma once

#include <cstdint>
#include <kmlip/detail/interaction/band_sums_gpu.hpp>
#include <kmlip/detail/potential/hipnn/pair_terms.hpp>

namespace kmlip::detail {

template <class Shape, int Order, bool BySender>
struct PairSource : Messages<typename Shape::Scalar> {
  using Scalar = typename Shape::Scalar;
  static constexpr int n_components = Shape::n_components;

  struct Pair {
    PairTerms<Scalar, Order, 1> terms;
    Slots band;
    int other;
  };

  KOKKOS_FORCEINLINE_FUNCTION Pair locate(int slot) const {
    Pair pair;
    pair.terms.load(*this, 0, slot);
    pair.other = (BySender ? this->pairs.receivers : this->pairs.senders).id(pair.terms.index[0]);
    if (!BySender && this->species != nullptr) pair.other = int(this->species[pair.other]);
    pair.terms.measure(this->cutoff, 0);
    pair.band = pair.terms.place[0] >= 1 ? Slots{0, 0} : pair.terms.whole_band(*this, 0);
    return pair;
  }

  KOKKOS_FORCEINLINE_FUNCTION void stage(Pair& pair, int first, typename Shape::Terms& staged) const {
    typename Shape::Terms terms{};
    KMLIP_UNROLL
    for (int v = 0; v < window_width; ++v) {
      pair.terms.template sense<Shape::with_slopes>(0, v, this->inverse_mu[first + v], this->sigma[first + v]);
      const bool is_outside = first + v < pair.band.begin || first + v >= pair.band.end;
      terms.values.set(v, zero_if(is_outside, pair.terms.values[0][v]));
      if constexpr (Shape::with_slopes) terms.slopes.set(v, zero_if(is_outside, pair.terms.slopes[0][v]));
    }
    for (int t = 0; t < n_components; ++t) terms.harmonics.set(t, pair.terms.harmonics[t][0]);
    const std::int64_t row =
        wide_product(pair.other, BySender ? n_components : this->n_sensitivities) + (BySender ? 0 : first);
    terms.rows = this->element_sums != nullptr ? row : row * this->width;
    terms.count = pair.band.end - first;
    staged = terms;
  }

  template <class AnyPass>
  KOKKOS_FORCEINLINE_FUNCTION void finish(const Warp& warp, AnyPass& pass, int /*block*/) const {
    pass.for_each_pair(warp, [&](const Pair& pair, auto& staged) KMLIP_INLINE {
      Scalar gradients[9] = {};
      for (int t = 0; t < n_components; ++t) gradients[t] = staged.total(t);
      pair.terms.add_gradient(*this, 0, gradients);
    });
  }
};

enum class MessagePass : std::uint8_t { forward, backward_by_receiver, backward_by_sender };

template <class Scalar, int Order, int Lanes, MessagePass Pass>
using MessageShape = BandShape<Scalar, Scalar, (Order + 1) * (Order + 1), Lanes,
                               Pass == MessagePass::forward ? BandTotals::window : BandTotals::length_and_harmonics>;

template <class Scalar, int Order, int Lanes, MessagePass Pass>
struct MessagesGpu
    : PairSource<MessageShape<Scalar, Order, Lanes, Pass>, Order, Pass == MessagePass::backward_by_sender> {
  static constexpr bool is_forward = Pass == MessagePass::forward, by_sender = Pass == MessagePass::backward_by_sender;
  static constexpr int n_components = (Order + 1) * (Order + 1);
  using Shape = MessageShape<Scalar, Order, Lanes, Pass>;
  using Gradients = BandGradients<Shape, by_sender>;
  struct ForwardScratch {
    typename Shape::Terms staged[Shape::pass_pairs];
  };
  using Scratch = std::conditional_t<is_forward, ForwardScratch, typename Gradients::Scratch>;
  static constexpr int resident = sizeof(Scalar) == 8 ? 8
                                  : Lanes == 2        ? (is_forward  ? 24
                                                         : Order < 2 ? 20
                                                                     : 16)
                                  : by_sender         ? 12
                                                      : 16;

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& scratch, std::int64_t index) const {
    const int atom = this->first_atom + int(index);
    BandArrays<Scalar> arrays{this->slots_of(atom), n_components,     this->n_sensitivities,
                              this->width,          {this->weighted}, {}};
    if constexpr (by_sender) {
      arrays.weighted = {this->weighted + atom * this->weighted_size(), nullptr,
                         this->grad_weighted + index * this->weighted_size()};
    }
    Scalar* const tensors = this->tensors + (by_sender ? 0 : wide_product(atom, this->width) * n_components);
    arrays.tensors = {tensors, tensors};
    if constexpr (is_forward) {
      sum_bands<Shape>(warp, *this, scratch.staged, arrays);
    } else {
      Gradients{warp, scratch, arrays}.run(*this);
    }
  }
};

}  // namespace kmlip::detail
