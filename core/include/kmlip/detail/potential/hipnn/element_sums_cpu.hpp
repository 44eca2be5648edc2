// CPU form of the first interaction's sums by element, which pair_terms.hpp describes. A work item takes one receiver.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/potential/hipnn/pair_terms.hpp>

namespace kmlip::detail {

template <class Scalar, int Order, bool Backward>
struct ElementSumsCpu : Messages<Scalar> {
  using Terms = PairTerms<Scalar, Order>;
  static constexpr int n_components = Terms::n_components;
  /// A band is short, so wider vectors would be mostly idle.
  static constexpr int lanes = smaller(simd_bytes / int{sizeof(Scalar)}, 8);
  using Vectorised = Simd<Scalar, lanes>;
  using Vector = typename Vectorised::Vector;
  using Rows = Scalar[n_components][most_element_sums + lanes];  // The spare columns take the end of the last vector.

  template <class Team>
  void operator()(const Team& team) const {
    const int atom = this->first_atom + team.league_rank();
    const int width = this->width;
    Scalar* const stored = this->element_sums + wide_product(team.league_rank(), n_components * width);
    alignas(64) Rows rows;
    for (int t = 0; t < n_components; ++t) {
      std::fill_n(rows[t], width + lanes, Scalar(0));
      if constexpr (Backward) std::copy_n(stored + t * width, width, rows[t]);
    }
    const Slots slots = this->slots_of(atom);
    alignas(64) Terms terms;
    for (int start = slots.begin, count = 0; start < slots.end; start += count) {
      count = smaller(Terms::size, slots.end - start);
      for (int k = 0; k < Terms::size; ++k) terms.load(*this, k, start + smaller(k, count - 1));
      const Scalar cutoff = this->cutoff;
      for_lanes<Terms::size>([&](int k) KMLIP_INLINE { terms.measure(cutoff, k); });
      for (int k = 0; k < count; ++k) {
        if (!(terms.place[k] >= 1)) take_pair(terms, k, rows);
      }
    }
    for (int t = 0; t < n_components && !Backward; ++t) std::copy_n(rows[t], width, stored + t * width);
  }

  [[gnu::always_inline]] void take_pair(Terms& terms, int k, Rows& rows) const {
    const Slots band = terms.whole_band(*this, k);
    const std::int64_t column = this->species[this->pairs.senders.id(terms.index[k])] * this->n_sensitivities;
    [[maybe_unused]] Vector products[n_components] = {};
    for (int first = band.begin; first < band.end; first += lanes) {
      const Scalar* const inverse_mu = this->inverse_mu + first;
      const Scalar* const sigma = this->sigma + first;
      for_lanes<lanes>([&](int v) KMLIP_INLINE {
        terms.template sense<Backward>(k, v, inverse_mu[v], sigma[v]);
        terms.values[k][v] = zero_if(v >= band.end - first, terms.values[k][v]);
        if constexpr (Backward) terms.slopes[k][v] = zero_if(v >= band.end - first, terms.slopes[k][v]);
      });
      const Vector values = Vectorised::load(terms.values[k]);
      [[maybe_unused]] Vector by_length{};
      for (int t = 0; t < n_components; ++t) {
        Scalar* const place = rows[t] + column + first;
        const Vector entries = Vectorised::load(place);
        if constexpr (Backward) {
          by_length += terms.harmonics[t][k] * entries;
          if (t > 0) products[t] += values * entries;
        } else {
          Vectorised::store(place, entries + terms.harmonics[t][k] * values);
        }
      }
      if constexpr (Backward) products[0] += Vectorised::load(terms.slopes[k]) * by_length;
    }
    if constexpr (Backward) {
      Scalar gradients[9] = {};
      for (int t = 0; t < n_components; ++t) gradients[t] = Vectorised::sum_of_lanes(products[t]);
      terms.add_gradient(*this, k, gradients);
    }
  }
};

}  // namespace kmlip::detail
