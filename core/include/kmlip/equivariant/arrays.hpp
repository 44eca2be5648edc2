// The arguments of <kmlip/equivariant.hpp>, with the formulas. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <kmlip/arrays.hpp>
#include <kmlip/derivatives.hpp>
#include <kmlip/equivariant/layout.hpp>

namespace kmlip {

/// The real harmonics of each vector's direction, as e3nn has them: y is the polar axis, degree l starts at column l²,
/// and its squares add up to 2l + 1. A vector of zeros gives 1 for degree 0, and zeros for the rest and the gradients.
template <class Scalar, class Space = Pointers>
struct SphericalHarmonics {
  InputOf<Scalar, Space, 2> vectors;     ///< (rows, 3)
  OutputOf<Scalar, Space, 2> harmonics;  ///< (rows, (max_degree + 1)²)
  std::int64_t n_rows;
  std::int64_t max_degree;
};

/// For n from 1, and u = r / cutoff: √(2 / cutoff) sin(nπu) / r, times the envelope
/// 1 - (p + 1)(p + 2)/2 u^p + p(p + 2) u^(p + 1) - p(p + 1)/2 u^(p + 2). It is 0 from the cutoff on, takes its limit at
/// r = 0, and is NaN for a negative r.
template <class Scalar, class Space = Pointers>
struct BesselBasis {
  InputOf<Scalar, Space, 1> lengths;  ///< (rows)
  OutputOf<Scalar, Space, 2> basis;   ///< (rows, functions)
  std::int64_t n_rows;
  std::int64_t n_functions;
  double cutoff;
  std::int64_t exponent;  ///< p, from 1 to 64.
};

/// For each path (l1, l2, l3) and channel c, and the pairs p that atom i receives from atom j:
///
///     result[i, m3, c] = factor √(2 l3 + 1) Σ weights[p, c] C[m1, m2, m3] features[j, m1, c] harmonics[p, m2]
///
/// C is the coupling of the three degrees, with a norm of 1 and the signs of `wigner_3j` in e3nn 0.5 and later.
template <class Scalar, class Space = Pointers>
struct Convolution {
  InputOf<Scalar, Space, 2> features;   ///< (atoms, layout.n_features())
  InputOf<Scalar, Space, 2> harmonics;  ///< (pairs, harmonics)
  InputOf<Scalar, Space, 2> weights;    ///< (pairs, layout.n_weights())
  OutputOf<Scalar, Space, 2> result;    ///< (centers, layout.n_results())
  std::int64_t n_atoms;
  std::int64_t n_harmonics;  ///< 1, 4, 9 or 16.
  /// Each pair also sends from its first atom to its second, with the same weights and the harmonics of the opposite
  /// vector. A half list then gives the result of the full one. There must be no ghosts.
  bool both_ways = false;
};

/// A polynomial of degree up to 3 in the components of each atom and channel, with coefficients by element:
///
///     result[a, o, c] = Σ coefficients[element of a, t, c] features[a, i, c] features[a, j, c] features[a, k, c]
///
/// over the terms t = (o, i, j, k). A term of lower degree has -1 for k, or for j and k. Any other index out of range
/// turns the results to NaN.
template <class Scalar, class Space = Pointers>
struct SymmetricContraction {
  InputOf<Scalar, Space, 3> features;              ///< (atoms, inputs, channels)
  InputOf<Scalar, Space, 3> coefficients;          ///< (elements, terms, channels)
  OutputOf<Scalar, Space, 3> result;               ///< (atoms, outputs, channels)
  ArrayMember<Space, const std::int64_t**> terms;  ///< (terms, 4)
  std::int64_t n_inputs, n_outputs, n_terms, n_channels;
};

}  // namespace kmlip
