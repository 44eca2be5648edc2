// An arm is a neighbour within the angular cutoff. Nearly always an atom's neighbours all fit in one tile. Where they
// do not, a kernel goes through every pair of smaller tiles, so there is no limit on their number.
#pragma once

#include <kmlip/detail/aev/problem.hpp>
#include <kmlip/detail/aev/terms.hpp>

namespace kmlip::detail {

inline constexpr int aev_candidates = 128;
inline constexpr int aev_arms = 64;

/// A triple adds `cross` times its other vector to the gradient of each, and `along` times its own direction.
template <class Number>
struct TripleGradient {
  Number cross, along_j, along_k;
};

/// The incoming gradient, contracted with a triple's terms, and with their slopes but for constant factors.
template <class Number>
struct Contraction {
  Number total, by_mean, by_cosine;

  /// Adds one shift with four sections, whose factors and slopes are functions of their number.
  template <class Scalar, class Factors, class Slopes>
  KOKKOS_FORCEINLINE_FUNCTION void add(Number offset, Number gaussian, const Pack<Scalar, 4>& weights,
                                       const Factors& factors, const Slopes& slopes) {
    const Scalar* const weight = weights.lane;
    const Number term =
        gaussian * (factors(0) * weight[0] + factors(1) * weight[1] + factors(2) * weight[2] + factors(3) * weight[3]);
    total += term;
    by_mean += term * offset;
    by_cosine +=
        gaussian * (slopes(0) * weight[0] + slopes(1) * weight[1] + slopes(2) * weight[2] + slopes(3) * weight[3]);
  }
};

template <class Number, int Size>
struct Arms {
  using Scalar = decltype(value_of(Number{}));

  NumberArray<Number, Size> x, y, z, lengths, inverses, envelopes;

  KOKKOS_FORCEINLINE_FUNCTION Vector3Of<Number> vector(int arm) const { return {x[arm], y[arm], z[arm]}; }
  KOKKOS_FORCEINLINE_FUNCTION void set_vector(int arm, const Vector3Of<Number>& vector) {
    x.set(arm, vector.x);
    y.set(arm, vector.y);
    z.set(arm, vector.z);
  }

  KOKKOS_FORCEINLINE_FUNCTION void set_length(int arm, const Length<Number>& length, Number envelope) {
    lengths.set(arm, length.value);
    inverses.set(arm, length.inverse);
    envelopes.set(arm, envelope);
  }

  KOKKOS_FORCEINLINE_FUNCTION bool is_clamped(int j, int k) const {
    return value_of(lengths[j]) * value_of(lengths[k]) < Scalar(least_length_product);
  }
  /// What turns the dot product of two arms into their scaled cosine.
  KOKKOS_FORCEINLINE_FUNCTION Number to_cosine(int j, int k) const {
    return branchless_select(is_clamped(j, k), Number{} + Scalar(cosine_scale / least_length_product),
                             inverses[j] * inverses[k] * Scalar(cosine_scale));
  }
  KOKKOS_FORCEINLINE_FUNCTION Number cosine(int j, int k) const { return vector(j).dot(vector(k)) * to_cosine(j, k); }
  KOKKOS_FORCEINLINE_FUNCTION Number mean(int j, int k) const { return (lengths[j] + lengths[k]) * Scalar(0.5); }
  KOKKOS_FORCEINLINE_FUNCTION Number weight(int j, int k) const { return envelopes[j] * envelopes[k] * Scalar(2); }

  KOKKOS_FORCEINLINE_FUNCTION TripleGradient<Number> pull(int j, int k, Number cosine, const Contraction<Number>& sums,
                                                          const NumberArray<Number, Size>& slopes, Scalar eta,
                                                          Scalar zeta) const {
    const Number product = envelopes[j] * envelopes[k];
    const Number turn = sums.by_cosine * product * zeta;
    const Number shrink = zero_if(is_clamped(j, k), turn * cosine);
    const Number stretch = sums.by_mean * product * (-2 * eta);
    const Number twice = sums.total * Scalar(2);
    return {turn * to_cosine(j, k), stretch + twice * slopes[j] * envelopes[k] - shrink * inverses[j],
            stretch + twice * slopes[k] * envelopes[j] - shrink * inverses[k]};
  }
};

/// The arms of a tile of candidates, and those that they are to be paired with.
struct TilePair {
  Slots candidates;
  Slots arms, partners;
  bool is_diagonal;  // The partners are the tile's own arms.
  bool is_last;      // They are its last partners.
  bool is_only;      // There is no other tile.

  KOKKOS_FORCEINLINE_FUNCTION int n_triples() const {
    return is_diagonal ? arms.end * (arms.end - 1) >> 1 : arms.end * partners.size();
  }
};

/// Calls visit(TilePair) for each tile with itself, and then with each later tile or, for BothWays, each other one.
/// stage(candidates, base) returns the places of their arms, from `base` on, and fills those unless they are too many.
template <bool BothWays, class Stage, class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_tile_pair(int size, const Stage& stage, const Visit& visit) {
  int width = size <= aev_candidates ? size : aev_arms / 2;
  TilePair pair{};
  for (int first = 0, other = 0; first < size;) {
    const Slots candidates{other, other + smaller(width, size - other)};
    pair.is_diagonal = other == first;
    pair.partners = stage(candidates, pair.is_diagonal ? 0 : aev_arms / 2);
    if (pair.partners.end > aev_arms) {
      width = aev_arms / 2;
      continue;
    }
    if (pair.is_diagonal) {
      pair.candidates = candidates;
      pair.arms = pair.partners;
    }
    other = BothWays && candidates.end == size ? 0 : candidates.end;
    pair.is_last = other == (BothWays ? first : size) || pair.arms.size() == 0;
    pair.is_only = width == size;
    visit(pair);
    if (pair.is_last) first = other = pair.candidates.end;
  }
}

}  // namespace kmlip::detail
