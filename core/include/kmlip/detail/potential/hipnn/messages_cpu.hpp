// CPU form of the evaluator's interaction. A work item takes one atom.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/interaction/strips_cpu.hpp>
#include <kmlip/detail/potential/hipnn/pair_terms.hpp>

namespace kmlip::detail {

template <class Scalar, int Order, bool Backward>
struct MessagesCpu : Messages<Scalar> {
  using Terms = PairTerms<Scalar, Order>;
  static constexpr int n_components = Terms::n_components;
  static constexpr int lanes = simd_bytes / int{sizeof(Scalar)};
  using Vectorised = Simd<Scalar, lanes>;
  using Vector = typename Vectorised::Vector;

  template <class Team>
  void operator()(const Team& team) const {
    const int atom = this->first_atom + team.league_rank();
    Scalar* sums = nullptr;
    if (!Backward || this->by_sender()) {
      const std::int64_t size = Backward ? this->weighted_size() : wide_product(n_components, this->width);
      sums = Backward ? this->grad_weighted + team.league_rank() * size : this->tensors + atom * size;
      std::fill_n(sums, size, Scalar(0));
    }
    const Slots slots = this->slots_of(atom);
    alignas(64) Terms terms;
    for (int start = slots.begin, count = 0; start < slots.end; start += count) {
      count = smaller(Terms::size, slots.end - start);
      for (int k = 0; k < Terms::size; ++k) terms.load(*this, k, start + smaller(k, count - 1));
      if (this->by_sender()) prefetch_pairs(start + count);
      const Scalar cutoff = this->cutoff;
      for_lanes<Terms::size>([&](int k) KMLIP_INLINE { terms.measure(cutoff, k); });
      for (int round = 0; round < this->n_rounds; ++round) {
        for (int k = 0; k < count; ++k) terms.find_band(*this, k, atom, round);
        for (int k = 0; k < count; ++k) {
          if (!Backward && this->species == nullptr) prefetch_row(terms.weighted[k], terms.count[k] * this->width);
          sense_band(terms, k);
        }
        if constexpr (Backward) {
          for (int k = 0; k < count; ++k) pass_back(terms, k, smaller(k + 1, count - 1), sums);
        } else {
          add_pass(terms, count, sums);
        }
      }
    }
  }

  // GCC drops the call of a function that only prefetches, unless it is inlined.
  [[gnu::always_inline]] static void prefetch_row(const Scalar* start, int count) {
    for (int k = 0; k < count; k += 64 / int{sizeof(Scalar)}) __builtin_prefetch(start + k);
  }

  /// A sender's pairs are scattered over the list, so each would wait for main memory.
  [[gnu::always_inline]] void prefetch_pairs(int start) const {
    const Groups& senders = this->pairs.senders;
    for (int slot = start; slot - start < Terms::size && slot < senders.n_items; ++slot) {
      const std::int64_t pair = senders.item(slot);
      __builtin_prefetch(this->vectors + 3 * pair);
      __builtin_prefetch(this->grad_vectors + 3 * pair);
      __builtin_prefetch(this->pairs.receivers.ids + pair);
    }
  }

  [[gnu::always_inline]] void sense_band(Terms& terms, int k) const {
    const Scalar* const inverse_mu = this->inverse_mu + terms.begin[k];
    const Scalar* const sigma = this->sigma + terms.begin[k];
    for (int first = 0; first < terms.count[k]; first += lanes) {
      for_lanes<lanes>([&](int lane) KMLIP_INLINE {
        terms.template sense<Backward>(k, first + lane, inverse_mu[first + lane], sigma[first + lane]);
      });
    }
  }

  template <class Element>
  StripRows<Element> band_rows(Element* first_row, const Terms& terms, int k, std::int64_t column) const {
    return {first_row + column, this->width, {0, terms.count[k]}};
  }

  void add_pass(const Terms& terms, int count, Scalar* tensors) const {
    for_each_strip<Scalar, false>(this->width, [&](auto zeros, std::int64_t column) {
      const auto add_message = [&](auto& sum, int k) KMLIP_INLINE {
        sum.add_rows(terms.values[k], band_rows(terms.weighted[k], terms, k, column));
      };
      if constexpr (Order == 0) {
        auto sum = zeros.load(tensors + column);
        for (int k = 0; k < count; ++k) add_message(sum, k);
        sum.store(tensors + column);
      } else {
        add_outer_products<Terms::size>(
            zeros, count, add_message, [&](int k, int t) KMLIP_INLINE { return terms.harmonics[t][k]; },
            StripRows<Scalar>{tensors + column, this->width, {0, n_components}});
      }
    });
  }

  [[gnu::always_inline]] void pass_back(const Terms& terms, int k, int next, Scalar* grad_weighted) const {
    if (terms.count[k] == 0) return;
    // The lanes of each dot product are added up once, after the last strip.
    Vector products[n_components] = {};
    for_each_strip<Scalar, false>(this->width, [&](auto zeros, std::int64_t column) KMLIP_INLINE {
      const Scalar* const grad_tensors = terms.tensors[k] + column;
      const auto weighted = band_rows(terms.weighted[k], terms, k, column);
      for (int t = 0; t < n_components && grad_weighted != nullptr; ++t)
        prefetch_row(terms.tensors[next] + column + t * this->width, zeros.n_columns);
      auto grad_message = zeros.load(grad_tensors);
      for (int t = 1; t < n_components; ++t)
        grad_message.add_row(terms.harmonics[t][k], grad_tensors + t * this->width);
      Vector along{};
      for (int v = 0; v < weighted.chosen.end; ++v) {
        along += terms.slopes[k][v] * grad_message.times(weighted.row(v));
        if (grad_weighted != nullptr)
          grad_message.add_multiple_to(grad_weighted + (terms.begin[k] + v) * weighted.width + column,
                                       terms.values[k][v]);
      }
      products[0] += along;
      if constexpr (Order > 0) {
        auto message = zeros;
        message.add_rows(terms.values[k], weighted);
        for (int t = 1; t < n_components; ++t) products[t] += message.times(grad_tensors + t * this->width);
      }
    });
    Scalar gradients[9] = {};
    for (int t = 0; t < n_components; ++t) gradients[t] = Vectorised::sum_of_lanes(products[t]);
    terms.add_gradient(*this, k, gradients);
  }
};

}  // namespace kmlip::detail
