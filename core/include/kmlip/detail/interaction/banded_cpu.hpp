// CPU form of banded_messages. A pair's message stays in the cache between its two sums. One kernel goes by receiver
// and writes the tensors, and the other goes by sender and writes all gradients, so each sum has one thread and one
// order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/interaction/band.hpp>
#include <kmlip/detail/interaction/strips_cpu.hpp>
#include <kmlip/detail/message_passing/sums_cpu.hpp>
#include <kmlip/interaction_arrays.hpp>

namespace kmlip::detail {

/// What both kernels share. With `Second`, they write the derivatives of their results along the tangents.
template <class Scalar, bool Second>
struct BandedKernel : BandedMessages<Scalar> {
  Groups receivers, senders;

  /// An atom's pairs are taken in passes, whose messages fit in the first-level cache.
  static constexpr int pass_pairs = 16;
  struct Pair {
    int index, other_atom;
    Slots band;
  };

  /// Calls visit(pairs, count) for each pass over the pairs of `atom`. Their other atoms are the ids of `others`.
  template <class Visit>
  void for_each_pass(const Groups& own, const Groups& others, int atom, const Visit& visit) const {
    const Slots slots = own.slots(atom);
    for (int start = slots.begin; start < slots.end;) {
      const int count = smaller(pass_pairs, slots.end - start);
      Pair pairs[pass_pairs];
      for (int k = 0; k < count; ++k) {
        const int index = own.item(start++);
        pairs[k] = {index, others.id(index), band_of(sense_row(this->sensitivities.value, index), n_bands())};
      }
      visit(pairs, count);
    }
  }

  int n_bands() const { return int(this->n_sensitivities); }

  // Each of these finds a part of an array. An array that was left out gives null.
  template <class Element>
  static Element* advanced(Element* array, std::int64_t offset) {
    return array != nullptr ? array + offset : nullptr;
  }
  template <class Element>
  Element* sense_row(Element* array, int pair) const {
    return advanced(array, pair * this->n_sensitivities);
  }
  template <class Element>
  Element* harmonic_row(Element* array, int pair) const {
    return advanced(array, pair * this->n_components);
  }
  template <class Element>
  StripRows<Element> sender_rows(Element* array, int sender, std::int64_t column, Slots band) const {
    return {advanced(array, sender * this->n_sensitivities * this->n_columns + column), this->n_columns, band};
  }
  template <class Element>
  StripRows<Element> receiver_rows(Element* array, int receiver, std::int64_t column) const {
    const Slots all{0, int(this->n_components)};
    return {advanced(array, receiver * this->n_components * this->n_columns + column), this->n_columns, all};
  }

  /// A strip of a pair's message, or with `Tangent` of its derivative.
  template <bool Tangent, class AnyStrip>
  [[gnu::always_inline]] AnyStrip message(AnyStrip sum, const Pair& pair, int sender, std::int64_t column) const {
    const Input<Scalar>& sense = this->sensitivities;
    sum.add_rows(sense_row(Tangent ? sense.tangent : sense.value, pair.index),
                 sender_rows(this->weighted.value, sender, column, pair.band));
    if constexpr (Tangent)
      sum.add_rows(sense_row(sense.value, pair.index), sender_rows(this->weighted.tangent, sender, column, pair.band));
    return sum;
  }

  bool is_blank() const { return *receivers.status != 0 || receivers.n_segments == 0; }
  void blank_out(Scalar* array, std::int64_t row, std::int64_t size) const {
    if (array != nullptr) std::fill_n(array + row * size, size, receivers.blank<Scalar>());
  }
};

template <class Scalar, bool Second>
struct BandedValuesCpu : BandedKernel<Scalar, Second> {
  using Kernel = BandedKernel<Scalar, Second>;
  using Pair = typename Kernel::Pair;

  template <class Team>
  void operator()(const Team& team) const {
    const Slots mine = share_of(team, this->receivers);
    for (int receiver = mine.begin; receiver < mine.end; ++receiver) {
      this->blank_out(this->tensors.value, receiver, this->n_components * this->n_columns);
      if (this->is_blank()) continue;
      this->for_each_pass(this->receivers, this->senders, receiver, [&](const Pair* pairs, int count) {
        for_each_strip<Scalar>(this->n_columns, [&](auto zeros, std::int64_t column) {
          add_pass<Second>(zeros, pairs, count, this->harmonics.value, receiver, column);
          if constexpr (Second) add_pass<false>(zeros, pairs, count, this->harmonics.tangent, receiver, column);
        });
      });
    }
  }

  /// Adds the pairs' messages, or with `Tangent` their derivatives, times these harmonics.
  template <bool Tangent, class AnyStrip>
  void add_pass(AnyStrip zeros, const Pair* pairs, int count, const Scalar* harmonics, int receiver,
                std::int64_t column) const {
    if (harmonics == nullptr) return;
    const auto add_message = [&](AnyStrip& sum, int k) KMLIP_INLINE {
      sum = this->template message<Tangent>(sum, pairs[k], pairs[k].other_atom, column);
    };
    const auto harmonic = [&](int k, int t) KMLIP_INLINE { return harmonics[pairs[k].index * this->n_components + t]; };
    add_outer_products<Kernel::pass_pairs>(zeros, count, add_message, harmonic,
                                           this->receiver_rows(this->tensors.value, receiver, column));
  }
};

template <class Scalar, bool Second>
struct BandedGradientsCpu : BandedKernel<Scalar, Second> {
  using Pair = typename BandedKernel<Scalar, Second>::Pair;

  template <class Team>
  void operator()(const Team& team) const {
    const Groups& groups = this->senders;
    // After a fault the segments may not cover the pairs, so every pair is treated as padding.
    const Slots padding = this->is_blank() ? Slots{0, groups.n_items} : groups.padding();
    for_each_in_share(team, padding.begin, padding.end,
                      [&](std::int64_t slot) { blank_pair(this->is_blank() ? int(slot) : groups.item(int(slot))); });
    const Slots mine = share_of(team, groups);
    for (int sender = mine.begin; sender < mine.end; ++sender) {
      this->blank_out(this->weighted.gradient, sender, this->n_sensitivities * this->n_columns);
      if (this->is_blank()) continue;
      for (int slot = groups.slots(sender).begin; slot < groups.slots(sender).end; ++slot)
        blank_pair(groups.item(slot));
      if (this->tensors.gradient == nullptr) continue;
      this->for_each_pass(groups, this->receivers, sender, [&](const Pair* pairs, int count) {
        for_each_strip<Scalar>(this->n_columns, [&](auto zeros, std::int64_t column) {
          for (int k = 0; k < count; ++k) add_terms(zeros, pairs[k], sender, column);
        });
      });
    }
  }

  void blank_pair(int pair) const {
    this->blank_out(this->harmonics.gradient, pair, this->n_components);
    this->blank_out(this->sensitivities.gradient, pair, this->n_sensitivities);
  }

  template <class AnyStrip>
  [[gnu::always_inline]] void add_terms(AnyStrip zeros, const Pair& pair, int sender, std::int64_t column) const {
    const auto grad_tensors = this->receiver_rows(this->tensors.gradient, pair.other_atom, column);
    if (Scalar* const target = this->harmonic_row(this->harmonics.gradient, pair.index))
      this->template message<Second>(zeros, pair, sender, column).add_dots_to(target, grad_tensors);

    // The message's gradient, from these harmonics, meets these sensitivities and these rows of the sender.
    const auto pass_back = [&](const Scalar* harmonics, const Scalar* sensitivities, const Scalar* weighted) {
      if (harmonics == nullptr) return;
      AnyStrip grad_message = zeros;
      grad_message.add_rows(this->harmonic_row(harmonics, pair.index), grad_tensors);
      if (Scalar* const target = this->sense_row(this->sensitivities.gradient, pair.index))
        grad_message.add_dots_to(target, this->sender_rows(weighted, sender, column, pair.band));
      if (this->weighted.gradient == nullptr) return;
      grad_message.add_multiples_to(this->sender_rows(this->weighted.gradient, sender, column, pair.band),
                                    this->sense_row(sensitivities, pair.index));
    };
    if (this->sensitivities.gradient == nullptr && this->weighted.gradient == nullptr) return;
    pass_back(Second ? this->harmonics.tangent : this->harmonics.value, this->sensitivities.value,
              this->weighted.value);
    if constexpr (Second) pass_back(this->harmonics.value, this->sensitivities.tangent, this->weighted.tangent);
  }
};

}  // namespace kmlip::detail
