// The coefficients that couple two real harmonics to a third. The compiler works them out from Racah's formula, so a
// product holds only the terms that are not zero, each with its constant.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/equivariant/layout.hpp>
#include <utility>

namespace kmlip::detail {

namespace racah {

constexpr int magnitude(int value) { return value < 0 ? -value : value; }
constexpr double factorial(int n) { return n <= 1 ? 1 : n * factorial(n - 1); }
constexpr double sign_of_power(int exponent) { return exponent % 2 == 0 ? 1 : -1; }

/// Newton's steps fall toward the root from above, until rounding stops them.
constexpr double root(double square) {
  double estimate = square + 1;
  while ((estimate + square / estimate) / 2 < estimate) estimate = (estimate + square / estimate) / 2;
  return estimate;
}

/// The Clebsch-Gordan coefficient <l1 m1 l2 m2 | l3 m1+m2> of the complex harmonics, over √(2 l3 + 1).
constexpr double complex_coefficient(int l1, int l2, int l3, int m1, int m2) {
  double sum = 0;
  for (int k = 0; k <= l1 + l2 - l3; ++k) {
    double divisor = 1;
    bool is_term = true;
    for (const int n : {k, l1 + l2 - l3 - k, l1 - m1 - k, l2 + m2 - k, l3 - l2 + m1 + k, l3 - l1 - m2 + k}) {
      is_term = is_term && n >= 0;
      divisor *= factorial(n);
    }
    if (is_term) sum += sign_of_power(k) / divisor;
  }
  double square = 1 / factorial(l1 + l2 + l3 + 1);
  for (const int n :
       {l3 + l1 - l2, l3 - l1 + l2, l1 + l2 - l3, l1 - m1, l1 + m1, l2 - m2, l2 + m2, l3 - m1 - m2, l3 + m1 + m2})
    square *= factorial(n);
  return sum * root(square);
}

/// The share of the complex harmonic of order m in the real one of order ±m. For a negative real order it is imaginary,
/// and this leaves out the factor of i.
constexpr double share(int real_order, int m) {
  if (real_order == 0) return 1;
  return (m > 0 ? sign_of_power(m) : real_order < 0 ? -1 : 1) * root(0.5);
}

constexpr double real_coefficient(int l1, int l2, int l3, int a, int b, int c) {
  // Each degree has a phase of (-i)^l, and the third harmonic is conjugated.
  const int power_of_i = l3 - l1 - l2 + (a < 0 ? 1 : 0) + (b < 0 ? 1 : 0) - (c < 0 ? 1 : 0);
  if (power_of_i % 2 != 0) return 0;
  double sum = 0;
  for (int m1 = -magnitude(a); m1 <= magnitude(a); m1 += a != 0 ? 2 * magnitude(a) : 1) {
    for (int m2 = -magnitude(b); m2 <= magnitude(b); m2 += b != 0 ? 2 * magnitude(b) : 1) {
      if (magnitude(m1 + m2) == magnitude(c))
        sum += share(a, m1) * share(b, m2) * share(c, m1 + m2) * complex_coefficient(l1, l2, l3, m1, m2);
    }
  }
  return sign_of_power(power_of_i / 2) * sum;
}

struct Terms {
  struct Term {
    int left, right, result;
    double coefficient;
  };

  int count = 0;
  Term terms[48] = {};

  constexpr Terms(int l1, int l2, int l3) {
    for (int a = -l1; a <= l1; ++a) {
      for (int b = -l2; b <= l2; ++b) {
        for (int c = -l3; c <= l3; ++c) {
          const double coefficient = real_coefficient(l1, l2, l3, a, b, c);
          // A sum that cancels leaves only rounding.
          if (coefficient * coefficient > 1e-20) terms[count++] = {l1 + a, l2 + b, l3 + c, coefficient};
        }
      }
    }
  }
};

template <int L1, int L2, int L3>
inline constexpr Terms terms_of{L1, L2, L3};

/// Device code can use a constant of the host only if it is a scalar.
template <int L1, int L2, int L3, int K>
struct Term {
  static constexpr int left = terms_of<L1, L2, L3>.terms[K].left;
  static constexpr int right = terms_of<L1, L2, L3>.terms[K].right;
  static constexpr int result = terms_of<L1, L2, L3>.terms[K].result;
  static constexpr double coefficient = terms_of<L1, L2, L3>.terms[K].coefficient;
};

template <int L1, int L2, int L3, class... Each>
struct Sums {
  static constexpr int n_left = 2 * L1 + 1, n_right = 2 * L2 + 1, n_results = 2 * L3 + 1;
  static constexpr int first_harmonic = L2 * L2;

  /// Calls visit(left, right, result, coefficient) for each term.
  template <class Scalar, class Visit>
  KOKKOS_FORCEINLINE_FUNCTION static void for_each_term(const Visit& visit) {
    (visit(Each::left, Each::right, Each::result, Scalar(Each::coefficient)), ...);
  }

  /// Adds the coupled product of `left` and `right` to `sums`.
  template <class Scalar, class Number>
  KOKKOS_FORCEINLINE_FUNCTION static void add_product(const Number* left, const Number* right, Number* sums) {
    for_each_term<Scalar>([&](int l, int r, int result, Scalar coefficient)
                              KMLIP_INLINE { sums[result] += left[l] * (right[r] * coefficient); });
  }

  /// Adds the product's gradients, given that of its result.
  template <class Scalar, class Number>
  KOKKOS_FORCEINLINE_FUNCTION static void add_gradients(const Scalar* gradient, const Number* left, const Number* right,
                                                        Number* grad_left, Number* grad_right) {
    ((grad_left[Each::left] += right[Each::right] * (gradient[Each::result] * Scalar(Each::coefficient))), ...);
    ((grad_right[Each::right] += left[Each::left] * (gradient[Each::result] * Scalar(Each::coefficient))), ...);
  }
};

template <int L1, int L2, int L3, int... K>
Sums<L1, L2, L3, Term<L1, L2, L3, K>...> sums_over(std::integer_sequence<int, K...> indices);

}  // namespace racah

template <int L1, int L2, int L3>
struct Coupling
    : decltype(racah::sums_over<L1, L2, L3>(std::make_integer_sequence<int, racah::terms_of<L1, L2, L3>.count>{})) {};

/// Calls run(Coupling<L1, l2, l3>{}). The three degrees must obey the triangle inequality.
template <int L1, int Key = 0, class Run>
KOKKOS_FORCEINLINE_FUNCTION void with_coupling(int l2, int l3, const Run& run) {
  constexpr int n_degrees = max_harmonic_degree + 1;
  constexpr int right = Key / n_degrees;
  constexpr int result = Key % n_degrees;
  if constexpr (result <= L1 + right && L1 <= right + result && right <= L1 + result) {
    if (l2 * n_degrees + l3 == Key) return run(Coupling<L1, right, result>{});
  }
  if constexpr (Key + 1 < n_degrees * n_degrees) with_coupling<L1, Key + 1>(l2, l3, run);
}

/// Calls run(degree), where `degree` is a std::integral_constant.
template <int Degree = 0, class Run>
void with_degree(std::int64_t degree, const Run& run) {
  if (degree == Degree) return run(std::integral_constant<int, Degree>{});
  if constexpr (Degree < max_harmonic_degree) with_degree<Degree + 1>(degree, run);
}

}  // namespace kmlip::detail
