// Brings an atom's neighbours into its team's scratch, sorted by species. Nearly always they all fit in one tile.
// Where they do not, the team goes through every pair of smaller tiles, so there is no limit on their number.
#pragma once

#include <climits>
#include <cstdint>
#include <kmlip/detail/aev_problem.hpp>
#include <kmlip/detail/aev_terms.hpp>
#include <kmlip/detail/launch.hpp>

namespace kmlip::detail {

inline constexpr int aev_candidates = 128;
/// An arm is a neighbour within the angular cutoff.
inline constexpr int aev_arms = 64;

/// Orders candidates by species and place. Its low bits, added over the smaller keys, give both of a candidate's ranks.
struct CandidateKey {
  static constexpr int neighbor = 1, spoiled = 2, arm = 1 << 8, place_shift = 9, species_shift = 16;
  static constexpr int none = INT_MAX;
};

template <class Number>
struct AevTile {
  Pack<int, 4> keys[aev_candidates / 4];
  Numbers<Number, aev_arms> x, y, z, lengths, inverses, envelopes;
  std::uint16_t species[aev_arms];
  std::uint8_t run_ends[aev_arms];  // Where the arms of the same species end.
  std::uint8_t arm_places[aev_arms], neighbor_places[aev_candidates];
  int n_neighbors, n_arms;

  KOKKOS_FORCEINLINE_FUNCTION int& key(int place) { return keys[place / 4].lane[place % 4]; }
  KOKKOS_FORCEINLINE_FUNCTION int species_at(int place) { return key(place) >> CandidateKey::species_shift; }
  KOKKOS_FORCEINLINE_FUNCTION Triad<Number> vector(int arm) const { return {x[arm], y[arm], z[arm]}; }

  KOKKOS_FORCEINLINE_FUNCTION bool is_clamped(int j, int k) const {
    using Scalar = decltype(value_of(Number{}));
    return value_of(lengths[j]) * value_of(lengths[k]) < Scalar(least_length_product);
  }
  /// What turns the dot product of two arms into their scaled cosine.
  KOKKOS_FORCEINLINE_FUNCTION Number to_cosine(int j, int k) const {
    using Scalar = decltype(value_of(Number{}));
    return is_clamped(j, k) ? Number{} + Scalar(cosine_scale / least_length_product)
                            : inverses[j] * inverses[k] * Scalar(cosine_scale);
  }
};

/// The arms of a tile of candidates, and those that they are to be paired with.
struct TilePair {
  Slots candidates;
  Slots arms, partners;
  bool is_diagonal, is_last, is_only;  // Of the pairs of this tile; and whether there is no other tile.
};

template <class Scalar, class Number>
struct AevKernel : AevProblem<Scalar> {
  using Tile = AevTile<Number>;
  using Key = CandidateKey;

  /// A species out of range is taken as species 0 at a distance of NaN.
  template <class Wanted>
  KOKKOS_FORCEINLINE_FUNCTION Triad<Wanted> vector_for(const Candidates& around, const Side& side, int key) const {
    Triad<Wanted> vector = this->template vector_of<Wanted>(around, side);
    if ((key & Key::spoiled) != 0) vector.x = vector.x * Kokkos::Experimental::quiet_NaN<Scalar>::value;
    return vector;
  }

  KOKKOS_FORCEINLINE_FUNCTION int key_of(const Candidates& around, const Side& side, int place) const {
    const std::int64_t kind = this->species_of(around, side);
    if (kind == -1) return Key::none;
    const int key = place << Key::place_shift | Key::neighbor;
    if (kind < 0 || kind >= this->form.n_species) {
      this->report(species_out_of_range);
      return key | Key::spoiled;
    }
    const auto vector = this->template vector_of<Scalar>(around, side);
    const auto is_beyond = [square = vector.dot(vector)](Scalar inverse) { return square * inverse * inverse >= 1; };
    const bool is_arm = !is_beyond(this->inverse_angular_cutoff);
    if (!is_arm && is_beyond(this->inverse_radial_cutoff)) return Key::none;
    return key | int(kind) << Key::species_shift | (is_arm ? Key::arm : 0);
  }

  /// Sorts some candidates, and puts their arms into the tile from `base` on, unless they are too many.
  template <class Team, class Extra>
  KOKKOS_FORCEINLINE_FUNCTION Slots stage(const Team& team, const Candidates& around, Slots candidates, int base,
                                          Tile& tile, const Extra& with_arm) const {
    const int size = candidates.size();
    const int n_packs = divide_up(size, 4);
    team.team_barrier();
    for (int place = team.team_rank(); place < 4 * n_packs; place += team.team_size())
      tile.key(place) = place < size ? key_of(around, this->side(around, candidates.begin + place), place) : Key::none;
    team.team_barrier();
    // One place past the end, with a key above every neighbour's, finds the totals.
    for (int place = team.team_rank(); place <= size; place += team.team_size()) {
      const int mine = place < size ? tile.key(place) : Key::none - 1;
      if (mine == Key::none) continue;
      int ranks = 0;
      for (int pack = 0; pack < n_packs; ++pack) {
        const Pack<int, 4> keys = tile.keys[pack];
        for (const int key : keys.lane) ranks += key < mine ? key & (Key::neighbor | Key::arm) : 0;
      }
      const int arm = base + ranks / Key::arm;
      if (place == size) {
        tile.n_neighbors = ranks % Key::arm;
        tile.n_arms = arm - base;
      } else {
        tile.neighbor_places[ranks % Key::arm] = std::uint8_t(place);
        if ((mine & Key::arm) != 0 && arm < aev_arms) tile.arm_places[arm] = std::uint8_t(place);
      }
    }
    team.team_barrier();
    const Slots arms{base, base + tile.n_arms};
    if (arms.end > aev_arms) return arms;
    for (int arm = base + team.team_rank(); arm < arms.end; arm += team.team_size()) {
      const int place = tile.arm_places[arm];
      const int kind = tile.species_at(place);
      const auto vector = this->template vector_of<Number>(around, this->side(around, candidates.begin + place));
      const auto length = Length<Number>::of_square(vector.dot(vector));
      const Sloped<Number> envelope =
          envelope_of(this->form.cutoff_function, length.value, this->inverse_angular_cutoff);
      tile.x.set(arm, vector.x);
      tile.y.set(arm, vector.y);
      tile.z.set(arm, vector.z);
      tile.lengths.set(arm, length.value);
      tile.inverses.set(arm, length.inverse);
      tile.envelopes.set(arm, envelope.value);
      tile.species[arm] = std::uint16_t(kind);
      with_arm(arm, place, envelope.slope, arms);
    }
    team.team_barrier();
    return arms;
  }

  /// Calls visit(TilePair) for each tile with itself, and then with each later tile or, for BothWays, each other one.
  template <bool BothWays, class Team, class Extra, class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_tile_pair(const Team& team, const Candidates& around, Tile& tile,
                                                      const Extra& with_arm, const Visit& visit) const {
    const int size = around.size();
    int width = size <= aev_candidates ? size : aev_arms / 2;
    TilePair pair{};
    for (int first = 0, other = 0; first < size;) {
      const Slots candidates{other, other + smaller(width, size - other)};
      pair.is_diagonal = other == first;
      pair.partners = stage(team, around, candidates, pair.is_diagonal ? 0 : aev_arms / 2, tile, with_arm);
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
};

}  // namespace kmlip::detail
