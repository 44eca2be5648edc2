// The arrays of the pointwise kernels of <kmlip/interaction.hpp>. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <kmlip/derivatives.hpp>

namespace kmlip {

/// With r the length of a pair and (x, y, z) its vector over r:
///
///     sensitivities[v] = exp(-(sigma[v] (1/r - 1/mu[v]))^2 / 2) cos(pi r / (2 cutoff))^2, and 0 beyond the cutoff
///     harmonics        = 1;  x, y, z;  xx - t, xy, xz, yy - t, yz,  where t = (xx + yy + zz) / 3
template <class Scalar>
struct PairGeometry {
  Input<Scalar> lengths;              ///< (pairs), or left out for those of the vectors.
  Input<Scalar> vectors;              ///< (pairs, 3)
  Input<Scalar> mu, sigma;            ///< (sensitivities)
  Output<Scalar> sensitivities;       ///< (pairs, sensitivities)
  Output<Scalar> harmonics;           ///< (pairs, (order + 1)^2)
  const Scalar* known_sensitivities;  ///< For a derivative: what Derivative::none wrote.
  std::int64_t n_pairs;
  std::int64_t n_sensitivities;
  double cutoff;
  int order;  ///< Up to 2.
};

/// For tensors with the components of the harmonics, s; v; q:
///
///     norms = s + vector_scales sqrt(v·v + epsilon) + quad_scales sqrt(2 (q·q + q[0] q[3]) + epsilon)
template <class Scalar>
struct TensorNorms {
  Input<Scalar> tensors;                     ///< (rows, (order + 1)^2, columns)
  Input<Scalar> vector_scales, quad_scales;  ///< (columns); the second only for order 2.
  Output<Scalar> norms;                      ///< (rows, columns)
  std::int64_t n_rows, n_columns;
  double epsilon;
  int order;  ///< 1 or 2.
};

/// HIP-HOP-NN's invariants. The components s; v; xx, xy, xz, yy, yz; xxx, xxy, xxz, xyy, xyz, yyy, yyz give a scalar,
/// a vector and the traceless symmetric tensors A and B. With b[k, l] = B[i, j, k] B[i, j, l] and
/// e[k] = B[i, j, k] A[i, j], the invariants are those of
///
///     s, v·v, tr AA, tr AAA, tr b, b:b, vAv, vAAv, B:vvv, vbv, b:A, b:AA, e·e
///
/// that need no higher order and degree than are given.
template <class Scalar>
struct TensorInvariants {
  Input<Scalar> tensors;      ///< (rows, (order + 1)^2, columns)
  Output<Scalar> invariants;  ///< (rows, invariant_count(order, degree), columns)
  std::int64_t n_rows, n_columns;
  int order;   ///< Up to 3.
  int degree;  ///< From 1 to 4.
};

namespace detail {

/// A bit for each of the 13 invariants that is given.
constexpr unsigned invariant_mask(int order, int degree) {
  constexpr int orders[] = {0, 1, 2, 2, 3, 3, 2, 2, 3, 3, 3, 3, 3};
  constexpr int degrees[] = {1, 2, 2, 3, 2, 4, 3, 4, 4, 4, 3, 4, 4};
  unsigned mask = 0;
  for (int k = 0; k < 13; ++k) mask |= orders[k] <= order && degrees[k] <= degree ? 1U << k : 0U;
  return mask;
}

}  // namespace detail

constexpr int invariant_count(int order, int degree) {
  return __builtin_popcount(detail::invariant_mask(order, degree));
}

}  // namespace kmlip
