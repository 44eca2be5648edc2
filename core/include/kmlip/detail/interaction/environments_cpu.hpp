// CPU form of banded_environments. A SIMD vector holds a window of one pair's sensitivities. Features that are 0 are
// skipped, so one-hot features cost as much as a single one.
#pragma once

#include <cstdint>
#include <kmlip/detail/interaction/band_parts_cpu.hpp>

namespace kmlip::detail {

/// What both kernels share.
template <class Scalar, class Number>
struct EnvironmentsCpu : BandPartsCpu<Scalar, Number> {
  using Part = typename BandPartsCpu<Scalar, Number>::Part;
  using Window = typename BandPartsCpu<Scalar, Number>::Window;

  Input<Scalar> features;
  Output<Scalar> environments;
  std::int64_t n_features;

  std::int64_t component_size() const { return n_features * this->n_sensitivities; }

  /// Calls visit(zeros, k, rows, index, feature) for each feature of a part's sender, and for strips that cover the
  /// part. A strip starts at the part's sensitivity k, and `rows` are those of `array` for each component.
  template <class Element, class Visit>
  [[gnu::always_inline]] void for_each_term(const Part& part, Element* array, bool with_zeros,
                                            const Visit& visit) const {
    constexpr int block = 32;
    Element* const start = array + part.receiver * this->n_components * component_size() + part.first;
    const std::int64_t row = part.sender * n_features;
    for (std::int64_t first = 0; first < n_features; first += block) {
      // A branch for each feature would be hard to predict.
      std::uint32_t taken = 0;
      for (int i = 0; i < smaller<std::int64_t>(block, n_features - first); ++i) {
        const auto feature = load<Number>(features, row + first + i);
        const auto bits =
            FloatFormat<Scalar>::bits(value_of(feature)) | FloatFormat<Scalar>::bits(stored_part(feature));
        taken |= std::uint32_t{(bits | std::uint32_t{with_zeros}) != 0} << i;
      }
      for (; taken != 0; taken &= taken - 1) {
        const std::int64_t i = first + Kokkos::Experimental::countr_zero_builtin(taken);
        const auto feature = load<Number>(features, row + i);
        const auto rows = [&](int k) {
          return StripRows<Element>{
              start + i * this->n_sensitivities + k, component_size(), {0, int(this->n_components)}};
        };
        int k = 0;
        for (; k + window_width <= part.count; k += window_width) visit(Window{}, k, rows(k), row + i, feature);
        for (; k < part.count; ++k) visit(Strip<Scalar, 1, 1>{}, k, rows(k), row + i, feature);
      }
    }
  }

  /// A strip of a feature times the sensitivities, or with `Tangent` the derivative of that.
  template <bool Tangent, class AnyStrip>
  [[gnu::always_inline]] static AnyStrip product(AnyStrip sum, Number feature, const Part& part, int k) {
    sum.add_row(value_of(feature), part.sensitivities[Tangent ? 1 : 0] + k);
    if constexpr (Tangent) sum.add_row(stored_part(feature), part.sensitivities[0] + k);
    return sum;
  }
};

template <class Scalar, class Number>
struct EnvironmentValuesCpu : EnvironmentsCpu<Scalar, Number> {
  using Kernel = EnvironmentsCpu<Scalar, Number>;
  using Part = typename Kernel::Part;

  template <class Team>
  void operator()(const Team& team) const {
    const auto add = [&](const Part* parts, int count) {
      for (int k = 0; k < count; ++k) add_part(parts[k]);
    };
    this->template sum_values<true>(team, this->environments.value, this->n_components * this->component_size(), add);
  }

  void add_part(const Part& part) const {
    const auto add = [&](auto zeros, int k, const auto& rows, std::int64_t /*index*/, Number feature) KMLIP_INLINE {
      Kernel::template product<Kernel::is_dual>(zeros, feature, part, k).add_multiples_to(rows, part.harmonics[0]);
      if constexpr (Kernel::is_dual)
        Kernel::template product<false>(zeros, feature, part, k).add_multiples_to(rows, part.harmonics[1]);
    };
    this->for_each_term(part, this->environments.value, false, add);
  }
};

/// It goes by sender if the features get a gradient, and otherwise by receiver.
template <class Scalar, class Number>
struct EnvironmentGradientsCpu : EnvironmentsCpu<Scalar, Number> {
  using Kernel = EnvironmentsCpu<Scalar, Number>;
  using Part = typename Kernel::Part;

  template <class Team>
  void operator()(const Team& team) const {
    const Groups& groups = this->features.gradient != nullptr ? this->senders : this->receivers;
    const auto add = [&](Part* parts, int count) {
      for (int k = 0; k < count; ++k) add_part(parts[k]);
    };
    this->template sum_gradients<true>(team, groups, this->environments, this->features.gradient, this->n_features,
                                       add);
  }

  void add_part(Part& part) const {
    Scalar* const grad_features = this->features.gradient;
    const auto add = [&](auto zeros, int k, const auto& rows, std::int64_t index, Number feature) KMLIP_INLINE {
      using AnyStrip = decltype(zeros);
      if (Scalar* const target = this->harmonics_gradient(part))
        Kernel::template product<Kernel::is_dual>(zeros, feature, part, k).add_dots_to(target, rows);
      // The gradient of the product, and then its tangent.
      for (int which = 0; which <= Kernel::result; ++which) {
        AnyStrip gradient = zeros;
        gradient.add_rows(part.harmonics[which], rows);
        gradient.add_multiple_to(part.gradients[which] + k, value_of(feature));
        if (which < Kernel::result) gradient.add_multiple_to(part.gradients[1] + k, stored_part(feature));
        if (grad_features == nullptr) continue;
        const Scalar* const sensitivities = part.sensitivities[Kernel::result - which] + k;
        grad_features[index] += AnyStrip::Vectorised::sum_of_lanes(gradient.times(sensitivities));
      }
    };
    this->for_each_term(part, this->environments.gradient, grad_features != nullptr, add);
  }
};

}  // namespace kmlip::detail
