// The invariants of HIP-HOP-NN and their derivatives, each in one pass over the tensors. The kernel is the same on a
// CPU and a GPU. interaction_arrays.hpp has the formulas.
#pragma once

#include <cstdint>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/interaction_arrays.hpp>

namespace kmlip::detail {

/// The sum of term(i) over the three axes.
template <class Term>
KOKKOS_FORCEINLINE_FUNCTION auto over_axes(const Term& term) {
  return term(0) + term(1) + term(2);
}

/// The sum of term(i, j) over both axes, for a term that is symmetric in i and j.
template <class Term>
KOKKOS_FORCEINLINE_FUNCTION auto over_symmetric(const Term& term) {
  const auto mixed = term(0, 1) + term(0, 2) + term(1, 2);
  return term(0, 0) + term(1, 1) + term(2, 2) + mixed + mixed;
}

/// A symmetric 3 x 3 matrix, stored as xx, xy, xz, yy, yz, zz.
template <class Number>
struct Symmetric2 {
  Number parts[6];

  template <class Term>
  KOKKOS_FORCEINLINE_FUNCTION static Symmetric2 of(const Term& term) {
    return {{term(0, 0), term(0, 1), term(0, 2), term(1, 1), term(1, 2), term(2, 2)}};
  }
  KOKKOS_FORCEINLINE_FUNCTION Number operator()(int i, int j) const { return parts[i + j + (i > 0 && j > 0 ? 1 : 0)]; }
};

/// A fully symmetric 3 x 3 x 3 tensor, stored as xxx, xxy, xxz, xyy, xyz, xzz, yyy, yyz, yzz, zzz.
template <class Number>
struct Symmetric3 {
  Number parts[10];

  KOKKOS_FORCEINLINE_FUNCTION Number operator()(int i, int j, int k) const {
    const int others = (i > 0 ? 1 : 0) + (j > 0 ? 1 : 0) + (k > 0 ? 1 : 0);
    return parts[others * (others + 1) / 2 + i / 2 + j / 2 + k / 2];
  }
};

/// The tensors that 16 components describe, and the products of them that several invariants share. The names are those
/// in the comment on TensorInvariants, except that `a` is A, `t` is B, `aa` is A A, and `c` is A v.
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

  /// Writes to x the gradient of the sum of g[k] times invariant k. It first takes the symmetrised gradients with
  /// respect to the entries of A and B. Then it adds up, for each component, the entries that depend on it.
  KOKKOS_FORCEINLINE_FUNCTION void gradients(const Scalar (&g)[13], Number (&x)[16]) const {
    x[0] = Number{} + g[0];
    for (int i = 0; i < 3; ++i) {
      x[1 + i] =
          (v[i] * g[1] + c[i] * g[6] + times(a, c, i) * g[7] + times(b, v, i) * g[9]) * Scalar(2) + tvv(i) * (3 * g[8]);
    }
    const auto grad_a = [&](int i, int j) {
      return a(i, j) * (2 * g[2]) + aa(i, j) * (3 * g[3]) + v[i] * v[j] * g[6] + (c[i] * v[j] + c[j] * v[i]) * g[7] +
             b(i, j) * g[10] + over_axes([&](int k) {
               return (b(i, k) * a(k, j) + a(i, k) * b(k, j)) * g[11] + t(i, j, k) * e[k] * (2 * g[12]);
             });
    };
    x[4] = grad_a(0, 0) - grad_a(2, 2);
    x[5] = grad_a(0, 1) * Scalar(2);
    x[6] = grad_a(0, 2) * Scalar(2);
    x[7] = grad_a(1, 1) - grad_a(2, 2);
    x[8] = grad_a(1, 2) * Scalar(2);

    const auto grad_b = Symmetric2<Number>::of([&](int i, int j) {
      return b(i, j) * (2 * g[5]) + v[i] * v[j] * g[9] + a(i, j) * g[10] + aa(i, j) * g[11] +
             (i == j ? g[4] : Scalar(0));
    });
    const auto grad_t = [&](int i, int j, int k) {
      const Number half = over_axes([&](int l) { return t(i, j, l) * grad_b(l, k); }) + a(i, j) * e[k] * g[12];
      return half + half + v[i] * v[j] * v[k] * g[8];
    };
    // The sum of grad_t over the three entries that have one axis twice and another axis once.
    const auto grad_t_repeated = [&](int twice, int once) {
      return grad_t(twice, twice, once) + grad_t(twice, once, twice) * Scalar(2);
    };
    x[9] = grad_t(0, 0, 0) - grad_t_repeated(2, 0);
    x[10] = grad_t_repeated(0, 1) - grad_t_repeated(2, 1);
    x[11] = grad_t_repeated(0, 2) - grad_t(2, 2, 2);
    x[12] = grad_t_repeated(1, 0) - grad_t_repeated(2, 0);
    x[13] = (grad_t(0, 1, 2) + grad_t(0, 2, 1) + grad_t(1, 2, 0)) * Scalar(2);
    x[14] = grad_t(1, 1, 1) - grad_t_repeated(2, 1);
    x[15] = grad_t_repeated(1, 2) - grad_t(2, 2, 2);
  }
};

/// Writes the invariants, or with Gradients the gradient of the tensors. A work item is one column of one row. It
/// treats the components above the given order as zeros, and reads or writes only the invariants in `mask`.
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
