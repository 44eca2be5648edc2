// Brings a tile of an atom's neighbours into its team's scratch, sorted by species.
#pragma once

#include <climits>
#include <cstdint>
#include <kmlip/detail/aev_arms.hpp>
#include <kmlip/detail/launch.hpp>

namespace kmlip::detail {

/// Orders candidates by species and place. Its low bits, added over the smaller keys, give both of a candidate's ranks.
struct CandidateKey {
  static constexpr int neighbor = 1, spoiled = 2, arm = 1 << 8, place_shift = 9, species_shift = 16;
  static constexpr int none = INT_MAX;
};

template <class Number>
struct AevTile : Arms<Number, aev_arms> {
  Pack<int, 4> keys[aev_candidates / 4];
  std::uint16_t species[aev_arms];
  std::uint8_t run_ends[aev_arms];  // Where the arms of the same species end.
  std::uint8_t arm_places[aev_arms], neighbor_places[aev_candidates];
  int n_neighbors, n_arms;

  KOKKOS_FORCEINLINE_FUNCTION int& key(int place) { return keys[place / 4].lane[place % 4]; }
  KOKKOS_FORCEINLINE_FUNCTION int species_at(int place) { return key(place) >> CandidateKey::species_shift; }
};

template <class Scalar, class Number>
struct AevKernel : AevProblem<Scalar> {
  using Tile = AevTile<Number>;
  using Key = CandidateKey;

  KOKKOS_FORCEINLINE_FUNCTION Triad<Number> vector_for(const Candidates& around, const Side& side, int key) const {
    return this->template vector_of<Number>(around, side, (key & Key::spoiled) != 0);
  }

  KOKKOS_FORCEINLINE_FUNCTION int key_of(const Candidates& around, const Side& side, int place) const {
    const std::int64_t kind = this->species_of(around, side);
    const auto vector = this->template vector_of<Scalar>(around, side);
    const Scalar square = vector.dot(vector);
    const bool is_arm = is_within(square, this->inverse_angular_cutoff);
    const int key = place << Key::place_shift | Key::neighbor;
    if (this->is_unknown(kind)) {
      this->report(species_out_of_range);
      return key | Key::spoiled;
    }
    if (kind == -1 || !(is_arm || is_within(square, this->inverse_radial_cutoff))) return Key::none;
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
      tile.set_vector(arm, this->template vector_of<Number>(around, this->side(around, candidates.begin + place)));
      tile.species[arm] = std::uint16_t(tile.species_at(place));
      with_arm(arm, place, tile.measure(arm, this->form.cutoff_function, this->inverse_angular_cutoff), arms);
    }
    team.team_barrier();
    return arms;
  }
};

}  // namespace kmlip::detail
