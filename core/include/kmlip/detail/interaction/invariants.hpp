// The invariants of HIP-HOP-NN and their derivatives, in one pass over the tensors.
#pragma once

#include <cstdint>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/interaction_arrays.hpp>

namespace kmlip::detail {

template <class Term>
KOKKOS_FORCEINLINE_FUNCTION auto over_axes(const Term& term) {
  return term(0) + term(1) + term(2);
}

/// The sum of a term that is symmetric in its two axes.
template <class Term>
KOKKOS_FORCEINLINE_FUNCTION auto over_symmetric(const Term& term) {
  const auto mixed = term(0, 1) + term(0, 2) + term(1, 2);
  return term(0, 0) + term(1, 1) + term(2, 2) + mixed + mixed;
}

/// xx, xy, xz, yy, yz, zz.
template <class Number>
struct Symmetric2 {
  Number parts[6];

  template <class Term>
  KOKKOS_FORCEINLINE_FUNCTION static Symmetric2 of(const Term& term) {
    return {{term(0, 0), term(0, 1), term(0, 2), term(1, 1), term(1, 2), term(2, 2)}};
  }
  KOKKOS_FORCEINLINE_FUNCTION Number operator()(int i, int j) const { return parts[i + j + (i > 0 && j > 0 ? 1 : 0)]; }
};

/// xxx, xxy, xxz, xyy, xyz, xzz, yyy, yyz, yzz, zzz.
template <class Number>
struct Symmetric3 {
  Number parts[10];

  KOKKOS_FORCEINLINE_FUNCTION Number operator()(int i, int j, int k) const {
    const int others = (i > 0 ? 1 : 0) + (j > 0 ? 1 : 0) + (k > 0 ? 1 : 0);
    return parts[others * (others + 1) / 2 + i / 2 + j / 2 + k / 2];
  }
};

/// The names are those of TensorInvariants, with c = A v, `a` for A and `t` for B.
template <class Scalar, class Number>
struct Contractions {
  Number s, v[3], c[3], e[3];
  Symmetric2<Number> a, aa, b;
  Symmetric3<Number> t;

  KOKKOS_FORCEINLINE_FUNCTION explicit Contractions(const Number (&x)[16])
      : s(x[0]),
        v{x[1], x[2], x[3]},
        a{{x[4], x[5], x[6], x[7], x[8], -x[4] - x[7]}},
        t{{x[9], x[10], x[11], x[12], x[13], -x[9] - x[12], x[14], x[15], -x[10] - x[14], -x[11] - x[15]}} {
    aa = Symmetric2<Number>::of([&](int i, int j) { return over_axes([&](int k) { return a(i, k) * a(k, j); }); });
    b = Symmetric2<Number>::of(
        [&](int k, int l) { return over_symmetric([&](int i, int j) { return t(i, j, k) * t(i, j, l); }); });
    for (int k = 0; k < 3; ++k) {
      c[k] = times(a, v, k);
      e[k] = over_symmetric([&](int i, int j) { return t(i, j, k) * a(i, j); });
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION static Number times(const Symmetric2<Number>& matrix, const Number (&vector)[3], int i) {
    return over_axes([&](int j) { return matrix(i, j) * vector[j]; });
  }
  KOKKOS_FORCEINLINE_FUNCTION static Number dot(const Number (&left)[3], const Number (&right)[3]) {
    return over_axes([&](int i) { return left[i] * right[i]; });
  }
  KOKKOS_FORCEINLINE_FUNCTION static Number dot(const Symmetric2<Number>& left, const Symmetric2<Number>& right) {
    return over_symmetric([&](int i, int j) { return left(i, j) * right(i, j); });
  }
  KOKKOS_FORCEINLINE_FUNCTION Number tvv(int k) const {
    return over_symmetric([&](int i, int j) { return t(i, j, k) * (v[i] * v[j]); });
  }

  KOKKOS_FORCEINLINE_FUNCTION void values(Number (&y)[13]) const {
    y[0] = s;
    y[1] = dot(v, v);
    y[2] = over_axes([&](int i) { return aa(i, i); });
    y[3] = dot(aa, a);
    y[4] = over_axes([&](int i) { return b(i, i); });
    y[5] = dot(b, b);
    y[6] = dot(c, v);
    y[7] = dot(c, c);
    y[8] = over_axes([&](int k) { return tvv(k) * v[k]; });
    y[9] = over_axes([&](int i) { return times(b, v, i) * v[i]; });
    y[10] = dot(b, a);
    y[11] = dot(b, aa);
    y[12] = dot(e, e);
  }

  /// By the entries of A and B, symmetrised, and then by the components that they are made of.
  KOKKOS_FORCEINLINE_FUNCTION void gradients(const Scalar (&g)[13], Number (&x)[16]) const {
    x[0] = Number{} + g[0];
    for (int i = 0; i < 3; ++i) {
      x[1 + i] =
          (v[i] * g[1] + c[i] * g[6] + times(a, c, i) * g[7] + times(b, v, i) * g[9]) * Scalar(2) + tvv(i) * (3 * g[8]);
    }
    const auto by_a = [&](int i, int j) {
      return a(i, j) * (2 * g[2]) + aa(i, j) * (3 * g[3]) + v[i] * v[j] * g[6] + (c[i] * v[j] + c[j] * v[i]) * g[7] +
             b(i, j) * g[10] + over_axes([&](int k) {
               return (b(i, k) * a(k, j) + a(i, k) * b(k, j)) * g[11] + t(i, j, k) * e[k] * (2 * g[12]);
             });
    };
    x[4] = by_a(0, 0) - by_a(2, 2);
    x[5] = by_a(0, 1) * Scalar(2);
    x[6] = by_a(0, 2) * Scalar(2);
    x[7] = by_a(1, 1) - by_a(2, 2);
    x[8] = by_a(1, 2) * Scalar(2);

    const auto by_b = Symmetric2<Number>::of([&](int i, int j) {
      return b(i, j) * (2 * g[5]) + v[i] * v[j] * g[9] + a(i, j) * g[10] + aa(i, j) * g[11] +
             (i == j ? g[4] : Scalar(0));
    });
    const auto by_t = [&](int i, int j, int k) {
      const Number half = over_axes([&](int l) { return t(i, j, l) * by_b(l, k); }) + a(i, j) * e[k] * g[12];
      return half + half + v[i] * v[j] * v[k] * g[8];
    };
    // Over the three entries with one axis twice and another once.
    const auto by_three = [&](int twice, int once) {
      return by_t(twice, twice, once) + by_t(twice, once, twice) * Scalar(2);
    };
    x[9] = by_t(0, 0, 0) - by_three(2, 0);
    x[10] = by_three(0, 1) - by_three(2, 1);
    x[11] = by_three(0, 2) - by_t(2, 2, 2);
    x[12] = by_three(1, 0) - by_three(2, 0);
    x[13] = (by_t(0, 1, 2) + by_t(0, 2, 1) + by_t(1, 2, 0)) * Scalar(2);
    x[14] = by_t(1, 1, 1) - by_three(2, 1);
    x[15] = by_three(1, 2) - by_t(2, 2, 2);
  }
};

/// A work item is a column of a row. Components past the order are zeros.
template <class Scalar, class Number, bool Gradients>
struct InvariantsKernel : TensorInvariants<Scalar> {
  unsigned mask;
  int n_invariants;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int64_t width = this->n_columns;
    const std::int64_t row = item / width;
    const int n_components = (this->order + 1) * (this->order + 1);
    const std::int64_t start = item + row * (n_components - 1) * width;
    std::int64_t next = item + row * (n_invariants - 1) * width;
    Number x[16];
    for (int k = 0; k < 16; ++k) x[k] = k < n_components ? load<Number>(this->tensors, start + k * width) : Number{};
    const Contractions<Scalar, Number> contractions(x);
    if constexpr (Gradients) {
      Scalar g[13] = {};
      for (int k = 0; k < 13; ++k) {
        if ((mask >> k & 1) == 0) continue;
        g[k] = gradient_at(this->invariants, next);
        next += width;
      }
      contractions.gradients(g, x);
      for (int k = 0; k < 16; ++k) {
        if (k < n_components) this->tensors.gradient[start + k * width] = stored_part(x[k]);
      }
    } else {
      Number y[13];
      contractions.values(y);
      for (int k = 0; k < 13; ++k) {
        if ((mask >> k & 1) == 0) continue;
        this->invariants.value[next] = stored_part(y[k]);
        next += width;
      }
    }
  }
};

}  // namespace kmlip::detail
