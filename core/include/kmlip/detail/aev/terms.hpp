// The factors of the AEV's terms, for plain and dual numbers. None has a branch that a host could not vectorise.
#pragma once

#include <kmlip/aev_arrays.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/dual.hpp>

namespace kmlip::detail {

/// Keeps the derivative of an angle finite where three atoms are in line.
inline constexpr double cosine_scale = 0.95;
inline constexpr double least_length_product = 1e-10;

/// True of NaN, so that it spreads.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION bool is_within(Scalar square, Scalar inverse_cutoff) {
  return !(square * inverse_cutoff * inverse_cutoff >= 1);
}

template <class Number>
struct Sloped {
  Number value, slope;
};

template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Sloped<Number> envelope_of(CutoffFunction function, Number length, Scalar inverse_cutoff) {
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

template <class Math = PortableMath, class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number gaussian_of(Number offset, Scalar eta) {
  const Scalar x = value_of(offset);
  const Scalar value = Math::power_of_two(x * x * (-Scalar(Kokkos::numbers::log2e) * eta));
  return chain_rule(offset * (-2 * eta), value, value * x);
}

/// The slope of a Gaussian times its envelope.
template <class Math = PortableMath, class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number radial_slope_of(Number offset, const Sloped<Number>& envelope, Scalar eta) {
  return gaussian_of<Math>(offset, eta) * (envelope.slope + envelope.value * (-2 * eta) * offset);
}

template <class Number>
struct Angle {
  Number sine, cotangent;
};

template <class Number>
KOKKOS_FORCEINLINE_FUNCTION Angle<Number> angle_of(Number cosine) {
  const decltype(value_of(cosine)) one = 1;
  const Number square = (cosine + one) * (-cosine + one);
  const auto root = Kokkos::rsqrt(value_of(square));
  const Number inverse = chain_rule(square, root, root * root * root / -2);
  return {chain_rule(square, value_of(square) * root, root / 2), cosine * inverse};
}

/// (1 + cos(angle - section)) / 2, by way of the chord between the two, which rounds less near the peak. Never 0.
template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number closeness_of(Number cosine, Number sine, Pack<Scalar, 2> section) {
  const Number along = cosine + -section.lane[0];
  const Number across = sine + -section.lane[1];
  const Number closeness = (along * along + across * across) * Scalar(-0.25) + Scalar(1);
  return chain_rule(closeness, Kokkos::abs(value_of(closeness)) + Scalar(1e-18), Scalar(1));
}

/// The derivative of cos(angle - section) for the angle's cosine.
template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number turn_of(Number cotangent, Pack<Scalar, 2> section) {
  return cotangent * -section.lane[1] + section.lane[0];
}

template <class Math = PortableMath, class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number power_of(Number base, Scalar its_logarithm, Scalar exponent) {
  const Scalar value = Math::power_of_two(exponent * its_logarithm);
  return chain_rule(base, value, Math::quotient(exponent * value, value_of(base)));
}
template <class Math, class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number power_of(Number base, Scalar exponent) {
  return power_of<Math>(base, binary_logarithm<Math>(value_of(base)), exponent);
}

}  // namespace kmlip::detail
