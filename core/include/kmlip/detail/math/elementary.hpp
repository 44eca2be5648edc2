// Elementary functions, accurate to a few rounding errors, and access to the bits of floating-point numbers. Used on
// both CPUs and GPUs. On a CPU the functions have no library call and no branch, so loops over them vectorise.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <type_traits>

namespace kmlip::detail {

/// The IEEE 754 layout of float or double.
template <class Scalar>
struct FloatFormat {
  static constexpr bool is_single = sizeof(Scalar) == 4;
  static constexpr int fraction_bits = is_single ? 23 : 52;
  static constexpr int bias = is_single ? 127 : 1023;
  using Bits = std::conditional_t<is_single, std::uint32_t, std::uint64_t>;
  static constexpr Bits unit = Bits{1} << fraction_bits;  // The lowest bit of the exponent.

  KOKKOS_FORCEINLINE_FUNCTION static Bits bits(Scalar x) { return Kokkos::Experimental::bit_cast_builtin<Bits>(x); }
  KOKKOS_FORCEINLINE_FUNCTION static Scalar number(Bits x) { return Kokkos::Experimental::bit_cast_builtin<Scalar>(x); }
};

template <class Scalar>
inline constexpr Scalar not_a_number = Kokkos::Experimental::quiet_NaN<Scalar>::value;

template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar nan_if(bool condition) {
  return condition ? not_a_number<Scalar> : Scalar(0);
}

/// One component of shift · cell, where a, b and c are a column of the cell. The fused operations are explicit, so that
/// all kernels and backends round alike.
KOKKOS_FORCEINLINE_FUNCTION double shift_times(const int* shift, double a, double b, double c) {
  return Kokkos::fma(double(shift[2]), c, Kokkos::fma(double(shift[1]), b, shift[0] * a));
}

/// 0 if `condition` holds, and otherwise x. It masks the bits, so it needs no branch and also clears infinity and NaN.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar zero_if(bool condition, Scalar x) {
  using Format = FloatFormat<Scalar>;
  return Format::number(Format::bits(x) & (typename Format::Bits(condition) - 1));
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

/// The Taylor series of exp(x).
struct ExpSeries {
  template <int K>
  static constexpr double coefficient = 1 / factorial<K>;
};

template <int K>
inline constexpr double power_of_ln2 = Kokkos::numbers::ln2 * power_of_ln2<K - 1>;
template <>
inline constexpr double power_of_ln2<0> = 1;

/// The Taylor series of 2^x.
struct PowerOfTwoSeries {
  template <int K>
  static constexpr double coefficient = power_of_ln2<K> / factorial<K>;
};

/// A minimax fit of 2^x on [-1/2, 1/2], accurate to 1e-7. The Taylor series would need two more terms.
inline constexpr double power_of_two_fit[] = {
    1, 0.6931469776, 0.2402224208, 0.05550733746, 0.009671512967, 0.001326472737};

struct PowerOfTwoFit {
  template <int K>
  static constexpr double coefficient = power_of_two_fit[K];
};

/// The series of 2 atanh(z) / (z ln 2), in powers of z^2.
struct AtanhSeries {
  template <int K>
  static constexpr double coefficient = 2 * Kokkos::numbers::log2e / (2 * K + 1);
};

/// The series of cos(x) for Odd = 0, or of sin(x) / x for Odd = 1, in powers of x^2.
template <int Odd>
struct CircularSeries {
  template <int K>
  static constexpr double coefficient = (K % 2 == 0 ? 1 : -1) / factorial<2 * K + Odd>;
};

/// The sine and cosine for |x| up to pi / 2. There is no range reduction.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar taylor_sine(Scalar x) {
  return x * polynomial < CircularSeries<1>, FloatFormat<Scalar>::is_single ? 6 : 10 > (x * x);
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar taylor_cosine(Scalar x) {
  return polynomial < CircularSeries<0>, FloatFormat<Scalar>::is_single ? 6 : 11 > (x * x);
}

/// exp(x), for x below 80. On a CPU it returns 0 for x below -40 in float32, or -80 in float64. Such results are far
/// below the rounding error of any sum, and could lead to denormal numbers, which stall a CPU.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar exponential(Scalar x) {
  KOKKOS_IF_ON_DEVICE((return Kokkos::exp(x);))
  KOKKOS_IF_ON_HOST(({
    using Format = FloatFormat<Scalar>;
    constexpr double short_ln2 = 0.693145751953125;  // ln 2 cut to few bits, so that its multiples are exact.
    constexpr double rest_of_ln2 = 1.42860682030941723212e-6;
    // Adding this rounds to an integer, and leaves that integer as a biased exponent in the lowest bits.
    constexpr auto rounder = Scalar(1.5 * Format::unit + Format::bias);
    const bool vanishes = x < Scalar(Format::is_single ? -40 : -80);
    x = zero_if(vanishes, x);
    const Scalar rounded = x * Scalar(Kokkos::numbers::log2e) + rounder;
    const Scalar power = rounded - rounder;
    const Scalar rest = x - power * Scalar(short_ln2) - power * Scalar(rest_of_ln2);
    const Scalar scale = Format::number(Format::bits(rounded) << Format::fraction_bits);
    constexpr int degree = Format::is_single ? 7 : 13;
    return zero_if(vanishes, scale) * polynomial<ExpSeries, degree>(rest);
  }))
}

/// Functions that a backend's schedule may replace with hardware instructions, if those are accurate to two rounding
/// errors.
struct PortableMath {
  /// 2^x, for x below 120. It may return 0 where the result is far below the rounding error of any sum, and it may
  /// return anything for NaN.
  template <class Scalar>
  KOKKOS_FORCEINLINE_FUNCTION static Scalar power_of_two(Scalar x) {
    KOKKOS_IF_ON_DEVICE((return Kokkos::exp2(x);))
    KOKKOS_IF_ON_HOST(({
      using Format = FloatFormat<Scalar>;
      using Series = std::conditional_t<Format::is_single, PowerOfTwoFit, PowerOfTwoSeries>;
      constexpr auto rounder = Scalar(1.5 * Format::unit);
      const Scalar rounded = x + rounder;
      constexpr int degree = Format::is_single ? 5 : 13;
      const Scalar rest = polynomial<Series, degree>(x - (rounded - rounder));
      const Scalar power = Format::number(Format::bits(rest) + (Format::bits(rounded) << Format::fraction_bits));
      return zero_if(x < Scalar(Format::is_single ? -58 : -116), power);
    }))
  }

  /// The divisor and its inverse must both be normal floating-point numbers.
  template <class Scalar>
  KOKKOS_FORCEINLINE_FUNCTION static Scalar quotient(Scalar dividend, Scalar divisor) {
    return dividend / divisor;
  }
};

/// log2(x), for a positive and normal x. With no special cases to handle, it is also shorter than a GPU's own log2.
template <class Math = PortableMath, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar binary_logarithm(Scalar x) {
  using Format = FloatFormat<Scalar>;
  // Splits x into 2^power * fraction, with the fraction between sqrt(1/2) and sqrt(2).
  const auto lowest = Format::bits(Scalar(Kokkos::numbers::sqrt2 / 2));
  const auto moved = Format::bits(x) + (Format::bits(1) - lowest);
  const Scalar fraction = Format::number((moved & (Format::unit - 1)) + lowest);
  const Scalar power = Format::number(moved >> Format::fraction_bits | Format::bits(Scalar(Format::unit))) -
                       Scalar(Format::unit + Format::bias);
  const Scalar z = Math::quotient(fraction - 1, fraction + 1);
  constexpr int degree = Format::is_single ? 4 : 10;
  return power + z * polynomial<AtanhSeries, degree>(z * z);
}

}  // namespace kmlip::detail
