// The geometry of an atom's triples, and the loop over tiles of its neighbours. Shared by the CPU and GPU forms.
//
// An angular neighbour is a neighbour within the angular cutoff, and a triple is the centre with two of them, j and k.
// A kernel holds a tile of neighbours at a time, and nearly always one tile holds them all. Otherwise the kernel goes
// through every pair of smaller tiles, so there is no limit on the number of neighbours.
#pragma once

#include <kmlip/detail/aev/problem.hpp>
#include <kmlip/detail/aev/terms.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/segments/reader.hpp>

namespace kmlip::detail {

/// The most candidates that a tile holds, and the most angular neighbours among them.
inline constexpr int aev_tile_candidates = 128;
inline constexpr int aev_tile_angular = 64;

/// The gradient of a triple with respect to its two vectors d[j] and d[k], as three coefficients. The gradient for d[j]
/// is cross d[k] + along_j d[j] / r[j], and that for d[k] is cross d[j] + along_k d[k] / r[k].
template <class Number>
struct TripleGradient {
  Number cross, along_j, along_k;
};

/// Sums over one triple's features, each weighted by its incoming gradient. `total` sums the terms without their
/// envelopes. The other two sum their derivatives with respect to the mean distance and to the cosine, but leave out
/// the constant factors, which triple_gradient applies.
template <class Number>
struct Contraction {
  Number total, grad_mean, grad_cosine;

  /// Adds the features of one shift and four sections. `weights` is their incoming gradient. factors(n) is the angular
  /// factor of section n, and slopes(n) is its derivative with respect to the cosine, divided by zeta / 2.
  template <class Scalar, class Factors, class Slopes>
  KOKKOS_FORCEINLINE_FUNCTION void add(Number offset, Number gaussian, const Pack<Scalar, 4>& weights,
                                       const Factors& factors, const Slopes& slopes) {
    const Scalar* const weight = weights.lane;
    const Number term =
        gaussian * (factors(0) * weight[0] + factors(1) * weight[1] + factors(2) * weight[2] + factors(3) * weight[3]);
    total += term;
    grad_mean += term * offset;
    grad_cosine +=
        gaussian * (slopes(0) * weight[0] + slopes(1) * weight[1] + slopes(2) * weight[2] + slopes(3) * weight[3]);
  }
};

/// The vectors, lengths, inverse lengths and envelopes of some neighbours, with one array for each.
template <class Number, int Size>
struct NeighborGeometry {
  using Scalar = decltype(value_of(Number{}));

  NumberArray<Number, Size> x, y, z, lengths, inverses, envelopes;

  KOKKOS_FORCEINLINE_FUNCTION Vector3Of<Number> vector(int index) const { return {x[index], y[index], z[index]}; }
  KOKKOS_FORCEINLINE_FUNCTION void set_vector(int index, const Vector3Of<Number>& vector) {
    x.set(index, vector.x);
    y.set(index, vector.y);
    z.set(index, vector.z);
  }

  KOKKOS_FORCEINLINE_FUNCTION void set_length(int index, const Length<Number>& length, Number envelope) {
    lengths.set(index, length.value);
    inverses.set(index, length.inverse);
    envelopes.set(index, envelope);
  }

  KOKKOS_FORCEINLINE_FUNCTION bool is_clamped(int j, int k) const {
    return value_of(lengths[j]) * value_of(lengths[k]) < Scalar(min_length_product);
  }
  /// The factor that turns the dot product of two neighbours' vectors into the scaled cosine of their angle.
  KOKKOS_FORCEINLINE_FUNCTION Number to_cosine(int j, int k) const {
    return branchless_select(is_clamped(j, k), Number{} + Scalar(cosine_scale / min_length_product),
                             inverses[j] * inverses[k] * Scalar(cosine_scale));
  }
  KOKKOS_FORCEINLINE_FUNCTION Number cosine(int j, int k) const { return vector(j).dot(vector(k)) * to_cosine(j, k); }
  KOKKOS_FORCEINLINE_FUNCTION Number mean(int j, int k) const { return (lengths[j] + lengths[k]) * Scalar(0.5); }
  KOKKOS_FORCEINLINE_FUNCTION Number weight(int j, int k) const { return envelopes[j] * envelopes[k] * Scalar(2); }

  /// Applies the chain rule to a triple's sums. `slopes` holds the derivatives of the envelopes.
  KOKKOS_FORCEINLINE_FUNCTION TripleGradient<Number> triple_gradient(int j, int k, Number cosine,
                                                                     const Contraction<Number>& sums,
                                                                     const NumberArray<Number, Size>& slopes,
                                                                     Scalar eta, Scalar zeta) const {
    const Number product = envelopes[j] * envelopes[k];
    const Number through_cosine = sums.grad_cosine * product * zeta;
    const Number through_lengths = zero_if(is_clamped(j, k), through_cosine * cosine);
    const Number through_mean = sums.grad_mean * product * (-2 * eta);
    const Number twice_total = sums.total * Scalar(2);
    return {through_cosine * to_cosine(j, k),
            through_mean + twice_total * slopes[j] * envelopes[k] - through_lengths * inverses[j],
            through_mean + twice_total * slopes[k] * envelopes[j] - through_lengths * inverses[k]};
  }
};

/// A tile of candidates, and the tile whose angular neighbours its own are paired with. The two may be the same.
struct TilePair {
  Slots candidates;     // Of the first tile.
  Slots own, partners;  // Where the angular neighbours of the first and second tiles are staged. `own` starts at 0.
  bool is_diagonal;     // Whether the tile is paired with itself.
  bool is_last;         // Whether this is the first tile's last pairing.
  bool is_only_tile;    // Whether one tile holds all of the centre's candidates.

  KOKKOS_FORCEINLINE_FUNCTION int n_triples() const {
    return is_diagonal ? own.end * (own.end - 1) >> 1 : own.end * partners.size();
  }
};

/// Calls visit(TilePair) for each tile of `size` candidates: first with itself, and then with each later tile or, for
/// BothWays, with each other tile.
///
/// stage(candidates, base) must store the angular neighbours among the candidates from index `base` on, and return the
/// range that they take. If they do not fit it only returns the range, and the loop starts again with smaller tiles.
template <bool BothWays, class Stage, class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_tile_pair(int size, const Stage& stage, const Visit& visit) {
  int width = size <= aev_tile_candidates ? size : aev_tile_angular / 2;
  TilePair pair{};
  for (int first = 0, other = 0; first < size;) {
    const Slots candidates{other, other + smaller(width, size - other)};
    pair.is_diagonal = other == first;
    pair.partners = stage(candidates, pair.is_diagonal ? 0 : aev_tile_angular / 2);
    if (pair.partners.end > aev_tile_angular) {
      width = aev_tile_angular / 2;
      continue;
    }
    if (pair.is_diagonal) {
      pair.candidates = candidates;
      pair.own = pair.partners;
    }
    other = BothWays && candidates.end == size ? 0 : candidates.end;
    pair.is_last = other == (BothWays ? first : size) || pair.own.size() == 0;
    pair.is_only_tile = width == size;
    visit(pair);
    if (pair.is_last) first = other = pair.candidates.end;
  }
}

}  // namespace kmlip::detail
