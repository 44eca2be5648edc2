// The arrays of the kernels of <kmlip/interaction.hpp>. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <kmlip/derivatives.hpp>

namespace kmlip {

/// HIP-NN's radial and angular functions of a pair. With r its length and (x, y, z) its unit vector:
///
///     sensitivities[v] = exp(-(sigma[v] (1/r - 1/mu[v]))^2 / 2) cos(pi r / (2 cutoff))^2, and 0 beyond the cutoff
///     harmonics        = 1;  x, y, z;  xx - t, xy, xz, yy - t, yz,  where t = (xx + yy + zz) / 3
template <class Scalar, class Space = Pointers>
struct PairGeometry {
  InputOf<Scalar, Space, 1> lengths;         ///< (pairs), or left out to use the lengths of the vectors.
  InputOf<Scalar, Space, 2> vectors;         ///< (pairs, 3). Optional if lengths are given and harmonics are not.
  InputOf<Scalar, Space, 1> mu, sigma;       ///< (sensitivities)
  OutputOf<Scalar, Space, 2> sensitivities;  ///< (pairs, sensitivities)
  OutputOf<Scalar, Space, 2> harmonics;      ///< (pairs, (order + 1)^2)
  /// The sensitivities that Derivative::none wrote. Their derivatives need them, to save computing them again.
  ArrayMember<Space, const Scalar**> known_sensitivities;
  std::int64_t n_pairs;
  std::int64_t n_sensitivities;
  double cutoff;
  int order;  ///< From 0 to 2.
};

/// The terms of the pairs for the two banded sums below, which work out the sensitivities of PairGeometry as they go.
/// Their sums may leave out what lies outside a pair's band: the shortest range that holds every sensitivity above 1/32
/// of the rounding error of its largest.
template <class Scalar, class Space = Pointers>
struct GaussianPairs {
  InputOf<Scalar, Space, 1> lengths;    ///< (pairs), or left out for the vectors.
  InputOf<Scalar, Space, 2> vectors;    ///< (pairs, 3), or left out for the lengths. Only their lengths are used.
  InputOf<Scalar, Space, 2> harmonics;  ///< (pairs, components), or left out for one component that is 1.
  InputOf<Scalar, Space, 1> mu, sigma;  ///< (sensitivities)
  std::int64_t n_components;            ///< At most 16.
  std::int64_t n_sensitivities;
  double cutoff;
};

/// Both sums of an interaction. With a(p) the receiver of pair p, and b(p) its sender:
///
///     tensors[a, t, o] = sum over v, and p with a(p) = a, of
///                        harmonics[p, t] sensitivities[p, v] weighted[b(p), v, o]
template <class Scalar, class Space = Pointers>
struct BandedMessages {
  GaussianPairs<Scalar, Space> terms;
  InputOf<Scalar, Space, 3> weighted;  ///< (atoms, sensitivities, columns)
  OutputOf<Scalar, Space, 3> tensors;  ///< (receivers, components, columns)
  std::int64_t n_atoms, n_columns;
};

/// The sum over the pairs for a layer with few features, whose weights are applied afterwards:
///
///     environments[a, t, i, v] = sum over p with a(p) = a of harmonics[p, t] features[b(p), i] sensitivities[p, v]
template <class Scalar, class Space = Pointers>
struct BandedEnvironments {
  GaussianPairs<Scalar, Space> terms;
  InputOf<Scalar, Space, 2> features;       ///< (atoms, features)
  OutputOf<Scalar, Space, 4> environments;  ///< (receivers, components, features, sensitivities)
  std::int64_t n_atoms, n_features;
};

/// The norms of HIP-NN-TS. A tensor's components are in the order of the harmonics: a scalar s, a vector v of three and
/// a quadrupole q of five.
///
///     norms = s + vector_scales sqrt(v·v + epsilon) + quad_scales sqrt(2 (q·q + q[0] q[3]) + epsilon)
template <class Scalar, class Space = Pointers>
struct TensorNorms {
  InputOf<Scalar, Space, 3> tensors;                     ///< (rows, (order + 1)^2, columns)
  InputOf<Scalar, Space, 1> vector_scales, quad_scales;  ///< (columns). Only order 2 uses quad_scales.
  OutputOf<Scalar, Space, 2> norms;                      ///< (rows, columns)
  std::int64_t n_rows, n_columns;
  double epsilon;
  int order;  ///< 1 or 2.
};

/// HIP-HOP-NN's invariants. The components s; v; xx, xy, xz, yy, yz; xxx, xxy, xxz, xyy, xyz, yyy, yyz give a scalar,
/// a vector and the traceless symmetric tensors A and B. With b[k, l] = B[i, j, k] B[i, j, l] and
/// e[k] = B[i, j, k] A[i, j], the 13 invariants are
///
///     s, v·v, tr AA, tr AAA, tr b, b:b, vAv, vAAv, B:vvv, vbv, b:A, b:AA, e·e
///
/// A call computes those whose tensor order and polynomial degree are at most `order` and `degree`, in this sequence.
template <class Scalar, class Space = Pointers>
struct TensorInvariants {
  InputOf<Scalar, Space, 3> tensors;      ///< (rows, (order + 1)^2, columns)
  OutputOf<Scalar, Space, 3> invariants;  ///< (rows, invariant_count(order, degree), columns)
  std::int64_t n_rows, n_columns;
  int order;   ///< From 0 to 3.
  int degree;  ///< From 1 to 4.
};

namespace detail {

/// Bit k is set if invariant k is computed for this order and degree.
constexpr unsigned invariant_mask(int order, int degree) {
  constexpr int orders[] = {0, 1, 2, 2, 3, 3, 2, 2, 3, 3, 3, 3, 3};
  constexpr int degrees[] = {1, 2, 2, 3, 2, 4, 3, 4, 4, 4, 3, 4, 4};
  unsigned mask = 0;
  for (int k = 0; k < 13; ++k) mask |= orders[k] <= order && degrees[k] <= degree ? 1U << k : 0U;
  return mask;
}

}  // namespace detail

/// Returns the number of invariants that tensor_invariants computes for this order and degree.
constexpr int invariant_count(int order, int degree) {
  return __builtin_popcount(detail::invariant_mask(order, degree));
}

}  // namespace kmlip
