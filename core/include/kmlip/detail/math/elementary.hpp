// The bits of floating-point numbers, and exp and log to within a few roundings. On a host they have no call and no
// branch, so loops over them vectorise.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <type_traits>

namespace kmlip::detail {

template <class Scalar>
struct Binary {
  static constexpr bool is_single = sizeof(Scalar) == 4;
  static constexpr int fraction_bits = is_single ? 23 : 52;
  static constexpr int bias = is_single ? 127 : 1023;
  using Bits = std::conditional_t<is_single, std::uint32_t, std::uint64_t>;
  static constexpr Bits unit = Bits{1} << fraction_bits;

  KOKKOS_FORCEINLINE_FUNCTION static Bits bits(Scalar x) { return Kokkos::Experimental::bit_cast_builtin<Bits>(x); }
  KOKKOS_FORCEINLINE_FUNCTION static Scalar number(Bits x) { return Kokkos::Experimental::bit_cast_builtin<Scalar>(x); }
};

template <class Scalar>
inline constexpr Scalar not_a_number = Kokkos::Experimental::quiet_NaN<Scalar>::value;

template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar nan_if(bool condition) {
  return condition ? not_a_number<Scalar> : Scalar(0);
}

/// One component of shift · cell. Every rounding is spelled out, so that all kernels and backends agree exactly.
KOKKOS_FORCEINLINE_FUNCTION double shift_times(const int* shift, double a, double b, double c) {
  return Kokkos::fma(double(shift[2]), c, Kokkos::fma(double(shift[1]), b, shift[0] * a));
}

/// `x`, or zero where `condition` holds, whatever infinities went into it.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar zero_if(bool condition, Scalar x) {
  using Form = Binary<Scalar>;
  return Form::number(Form::bits(x) & (typename Form::Bits(condition) - 1));
}

/// The sum of Series::coefficient(k) x^(k - First), for k from First to Last.
template <class Series, int Last, int First = 0, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar polynomial(Scalar x) {
  constexpr auto coefficient = Scalar(Series::template coefficient<First>);
  if constexpr (First == Last) {
    return coefficient;
  } else {
    return coefficient + x * polynomial<Series, Last, First + 1>(x);
  }
}

template <int K>
inline constexpr double factorial = K * factorial<K - 1>;
template <>
inline constexpr double factorial<0> = 1;

struct ExpSeries {
  template <int K>
  static constexpr double coefficient = 1 / factorial<K>;
};

template <int K>
inline constexpr double power_of_ln2 = Kokkos::numbers::ln2 * power_of_ln2<K - 1>;
template <>
inline constexpr double power_of_ln2<0> = 1;

struct PowerOfTwoSeries {
  template <int K>
  static constexpr double coefficient = power_of_ln2<K> / factorial<K>;
};

/// A minimax fit on [-1/2, 1/2], good to 1e-7, with two terms fewer than the series needs.
inline constexpr double power_of_two_fit[] = {
    1, 0.6931469776, 0.2402224208, 0.05550733746, 0.009671512967, 0.001326472737};

struct PowerOfTwoFit {
  template <int K>
  static constexpr double coefficient = power_of_two_fit[K];
};

/// Of 2 atanh(z) / (z ln 2), in z^2.
struct AtanhSeries {
  template <int K>
  static constexpr double coefficient = 2 * Kokkos::numbers::log2e / (2 * K + 1);
};

/// Of cos(x), or of sin(x) / x, in x^2.
template <int Odd>
struct CircularSeries {
  template <int K>
  static constexpr double coefficient = (K % 2 == 0 ? 1 : -1) / factorial<2 * K + Odd>;
};

/// These two are for |x| up to pi / 2.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar near_sine(Scalar x) {
  return x * polynomial < CircularSeries<1>, Binary<Scalar>::is_single ? 6 : 10 > (x * x);
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar near_cosine(Scalar x) {
  return polynomial < CircularSeries<0>, Binary<Scalar>::is_single ? 6 : 11 > (x * x);
}

/// For x below 80. A host gives zero far below the rounding of any sum, since denormals stall a CPU.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar exponential(Scalar x) {
  KOKKOS_IF_ON_DEVICE((return Kokkos::exp(x);))
  KOKKOS_IF_ON_HOST(({
    using Form = Binary<Scalar>;
    constexpr double short_ln2 = 0.693145751953125;  // Its multiples are exact.
    constexpr double rest_of_ln2 = 1.42860682030941723212e-6;
    constexpr auto rounder = Scalar(1.5 * Form::unit + Form::bias);  // Leaves a biased exponent in the last bits.
    const bool vanishes = x < Scalar(Form::is_single ? -40 : -80);
    x = zero_if(vanishes, x);
    const Scalar rounded = x * Scalar(Kokkos::numbers::log2e) + rounder;
    const Scalar power = rounded - rounder;
    const Scalar rest = x - power * Scalar(short_ln2) - power * Scalar(rest_of_ln2);
    const Scalar scale = Form::number(Form::bits(rounded) << Form::fraction_bits);
    constexpr int degree = Form::is_single ? 7 : 13;
    return zero_if(vanishes, scale) * polynomial<ExpSeries, degree>(rest);
  }))
}

/// What a backend's schedule may replace with an instruction that is good to two roundings.
struct PortableMath {
  /// For x below 120. It may give zero far below the rounding of any sum, and anything for NaN.
  template <class Scalar>
  KOKKOS_FORCEINLINE_FUNCTION static Scalar power_of_two(Scalar x) {
    KOKKOS_IF_ON_DEVICE((return Kokkos::exp2(x);))
    KOKKOS_IF_ON_HOST(({
      using Form = Binary<Scalar>;
      using Series = std::conditional_t<Form::is_single, PowerOfTwoFit, PowerOfTwoSeries>;
      constexpr auto rounder = Scalar(1.5 * Form::unit);
      const Scalar rounded = x + rounder;
      constexpr int degree = Form::is_single ? 5 : 13;
      const Scalar rest = polynomial<Series, degree>(x - (rounded - rounder));
      const Scalar power = Form::number(Form::bits(rest) + (Form::bits(rounded) << Form::fraction_bits));
      return zero_if(x < Scalar(Form::is_single ? -58 : -116), power);
    }))
  }

  /// For a normal divisor, and a normal inverse of it.
  template <class Scalar>
  KOKKOS_FORCEINLINE_FUNCTION static Scalar quotient(Scalar dividend, Scalar divisor) {
    return dividend / divisor;
  }
};

/// For a positive and normal x, which makes it shorter than a GPU's own too.
template <class Math = PortableMath, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar binary_logarithm(Scalar x) {
  using Form = Binary<Scalar>;
  const auto lowest = Form::bits(Scalar(Kokkos::numbers::sqrt2 / 2));
  const auto moved = Form::bits(x) + (Form::bits(1) - lowest);
  const Scalar fraction = Form::number((moved & (Form::unit - 1)) + lowest);
  const Scalar power =
      Form::number(moved >> Form::fraction_bits | Form::bits(Scalar(Form::unit))) - Scalar(Form::unit + Form::bias);
  const Scalar z = Math::quotient(fraction - 1, fraction + 1);
  constexpr int degree = Form::is_single ? 4 : 10;
  return power + z * polynomial<AtanhSeries, degree>(z * z);
}

}  // namespace kmlip::detail
