// CPU form of banded_messages. A pair's message stays in the cache between its two sums. One kernel goes by receiver
// and writes the tensors, and the other goes by sender and writes all gradients, so each sum has one thread and one
// order.
#pragma once

#include <cstdint>
#include <kmlip/detail/interaction/band_parts_cpu.hpp>

namespace kmlip::detail {

/// What both kernels share.
template <class Scalar, class Number>
struct BandedCpu : BandPartsCpu<Scalar, Number> {
  using Part = typename BandPartsCpu<Scalar, Number>::Part;

  Input<Scalar> weighted;
  Output<Scalar> tensors;
  std::int64_t n_columns;

  template <class Element>
  StripRows<Element> sender_rows(Element* array, const Part& part, std::int64_t column) const {
    const std::int64_t row = part.sender * this->n_sensitivities + part.first;
    return {this->offset_by(array, row * n_columns + column), n_columns, {0, part.count}};
  }
  template <class Element>
  StripRows<Element> receiver_rows(Element* array, int receiver, std::int64_t column) const {
    return {array + receiver * this->n_components * n_columns + column, n_columns, {0, int(this->n_components)}};
  }

  /// A strip of a part's message, or with `Tangent` of its derivative.
  template <bool Tangent, class AnyStrip>
  [[gnu::always_inline]] AnyStrip message(AnyStrip sum, const Part& part, std::int64_t column) const {
    sum.add_rows(part.sensitivities[Tangent ? 1 : 0], sender_rows(weighted.value, part, column));
    if constexpr (Tangent) sum.add_rows(part.sensitivities[0], sender_rows(weighted.tangent, part, column));
    return sum;
  }
};

template <class Scalar, class Number>
struct BandedValuesCpu : BandedCpu<Scalar, Number> {
  using Kernel = BandedCpu<Scalar, Number>;
  using Part = typename Kernel::Part;

  template <class Team>
  void operator()(const Team& team) const {
    const auto add = [&](const Part* parts, int count) {
      for_each_strip<Scalar>(this->n_columns, [&](auto zeros, std::int64_t column) {
        add_pass<Kernel::is_dual>(zeros, parts, count, 0, column);
        if constexpr (Kernel::is_dual) add_pass<false>(zeros, parts, count, 1, column);
      });
    };
    this->template sum_values<false>(team, this->tensors.value, this->n_components * this->n_columns, add);
  }

  /// Adds the messages, or with `Tangent` their derivatives, times the values (0) or tangents (1) of the harmonics.
  template <bool Tangent, class AnyStrip>
  void add_pass(AnyStrip zeros, const Part* parts, int count, int which, std::int64_t column) const {
    if (parts[0].harmonics[which] == nullptr) return;
    const auto add_message = [&](AnyStrip& sum, int k)
                                 KMLIP_INLINE { sum = this->template message<Tangent>(sum, parts[k], column); };
    const auto harmonic = [&](int k, int t) KMLIP_INLINE { return parts[k].harmonics[which][t]; };
    add_outer_products<Kernel::pass_parts>(zeros, count, add_message, harmonic,
                                           this->receiver_rows(this->tensors.value, parts[0].receiver, column));
  }
};

template <class Scalar, class Number>
struct BandedGradientsCpu : BandedCpu<Scalar, Number> {
  using Kernel = BandedCpu<Scalar, Number>;
  using Part = typename Kernel::Part;

  template <class Team>
  void operator()(const Team& team) const {
    const auto add = [&](Part* parts, int count) {
      for_each_strip<Scalar>(this->n_columns, [&](auto zeros, std::int64_t column) {
        for (int k = 0; k < count; ++k) add_terms(zeros, parts[k], column);
      });
    };
    this->template sum_gradients<false>(team, this->senders, this->tensors, this->weighted.gradient,
                                        this->n_sensitivities * this->n_columns, add);
  }

  template <class AnyStrip>
  [[gnu::always_inline]] void add_terms(AnyStrip zeros, Part& part, std::int64_t column) const {
    const auto grad_tensors = this->receiver_rows(this->tensors.gradient, part.receiver, column);
    if (Scalar* const target = this->harmonics_gradient(part))
      this->template message<Kernel::is_dual>(zeros, part, column).add_dots_to(target, grad_tensors);
    if (!this->wants_sensitivities() && this->weighted.gradient == nullptr) return;

    // The gradient of the message, and then its tangent.
    for (int which = 0; which <= Kernel::result && part.harmonics[which] != nullptr; ++which) {
      AnyStrip grad_message = zeros;
      grad_message.add_rows(part.harmonics[which], grad_tensors);
      if (this->wants_sensitivities()) {
        grad_message.add_dots_to(part.gradients[which], this->sender_rows(this->weighted.value, part, column));
        if (which < Kernel::result)
          grad_message.add_dots_to(part.gradients[1], this->sender_rows(this->weighted.tangent, part, column));
      }
      if (this->weighted.gradient == nullptr) continue;
      grad_message.add_multiples_to(this->sender_rows(this->weighted.gradient, part, column),
                                    part.sensitivities[Kernel::result - which]);
    }
  }
};

}  // namespace kmlip::detail
