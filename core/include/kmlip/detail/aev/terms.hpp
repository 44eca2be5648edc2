// The factors of the AEV's radial and angular terms, for plain and dual numbers. Shared by the CPU and GPU forms. None
// has a branch that would keep a CPU's loop from being vectorised.
#pragma once

#include <kmlip/aev_arrays.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/math/elementary.hpp>

namespace kmlip::detail {

/// Scaling the cosine keeps the derivative of an angle finite where three atoms are in line.
inline constexpr double cosine_scale = 0.95;
/// The lower bound on r[j] r[k] in the denominator of the cosine.
inline constexpr double min_length_product = 1e-10;

/// Whether a squared distance is below the cutoff. NaN counts as below, so that it reaches the result.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION bool is_within(Scalar square, Scalar inverse_cutoff) {
  return !(square * inverse_cutoff * inverse_cutoff >= 1);
}

/// A function of the distance, and its derivative with respect to the distance.
template <class Number>
struct ValueAndSlope {
  Number value, slope;
};

/// The cutoff function, called the envelope here. The cosine one is computed as sin(pi (1 - x) / 2)^2.
template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION ValueAndSlope<Number> envelope_of(CutoffFunction function, Number length,
                                                              Scalar inverse_cutoff) {
  const Number x = length * inverse_cutoff;
  const bool is_beyond = value_of(x) >= 1;
  if (function == CutoffFunction::smooth) {
    const Number inverse = reciprocal((x + Scalar(1)) * (-x + Scalar(1)));
    const Number value = exponential(-inverse + Scalar(1));
    return {zero_if(is_beyond, value), zero_if(is_beyond, value * inverse * inverse * x * (-2 * inverse_cutoff))};
  }
  const Number angle = (-x + Scalar(1)) * Scalar(Kokkos::numbers::pi / 2);
  const Scalar sine = taylor_sine(value_of(angle));
  const Scalar cosine = taylor_cosine(value_of(angle));
  const Scalar rate = 2 * sine * cosine;
  const Number slope =
      chain_rule(angle, rate, 2 - 4 * sine * sine) * (-Scalar(Kokkos::numbers::pi / 2) * inverse_cutoff);
  return {zero_if(is_beyond, chain_rule(angle, sine * sine, rate)), zero_if(is_beyond, slope)};
}

/// exp(-eta offset^2).
template <class Math = PortableMath, class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number gaussian_of(Number offset, Scalar eta) {
  const Scalar x = value_of(offset);
  const Scalar value = Math::power_of_two(x * x * (-Scalar(Kokkos::numbers::log2e) * eta));
  return chain_rule(offset * (-2 * eta), value, value * x);
}

/// The derivative of the product of a Gaussian and the envelope, with respect to the distance.
template <class Math = PortableMath, class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number radial_slope_of(Number offset, const ValueAndSlope<Number>& envelope, Scalar eta) {
  return gaussian_of<Math>(offset, eta) * (envelope.slope + envelope.value * (-2 * eta) * offset);
}

template <class Number>
struct Angle {
  Number sine, cotangent;
};

/// The sine and cotangent of an angle, from its cosine.
template <class Number>
KOKKOS_FORCEINLINE_FUNCTION Angle<Number> angle_of(Number cosine) {
  const decltype(value_of(cosine)) one = 1;
  const Number square = (cosine + one) * (-cosine + one);
  const auto inverse_root = Kokkos::rsqrt(value_of(square));
  const Number inverse = chain_rule(square, inverse_root, inverse_root * inverse_root * inverse_root / -2);
  return {chain_rule(square, value_of(square) * inverse_root, inverse_root / 2), cosine * inverse};
}

/// The base of the angular power, (1 + cos(angle - section)) / 2. It is computed as 1 - c^2 / 4, with c the chord
/// between the two angles on the unit circle, which has less rounding error near the maximum. The result is kept above
/// 0, because its logarithm is taken.
template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number angular_base_of(Number cosine, Number sine, Pack<Scalar, 2> section) {
  const Number along = cosine + -section.lane[0];
  const Number across = sine + -section.lane[1];
  const Number base = (along * along + across * across) * Scalar(-0.25) + Scalar(1);
  return chain_rule(base, Kokkos::abs(value_of(base)) + Scalar(1e-18), Scalar(1));
}

/// The derivative of cos(angle - section) with respect to cos(angle).
template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number section_slope_of(Number cotangent, Pack<Scalar, 2> section) {
  return cotangent * -section.lane[1] + section.lane[0];
}

/// base^exponent for a positive base, with or without its binary logarithm at hand.
template <class Math = PortableMath, class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number power_of(Number base, Scalar log2_of_base, Scalar exponent) {
  const Scalar value = Math::power_of_two(exponent * log2_of_base);
  return chain_rule(base, value, Math::quotient(exponent * value, value_of(base)));
}
template <class Math, class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number power_of(Number base, Scalar exponent) {
  return power_of<Math>(base, binary_logarithm<Math>(value_of(base)), exponent);
}

}  // namespace kmlip::detail
