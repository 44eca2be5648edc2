// Brings a tile of an atom's neighbours into its team's scratch, sorted by species.
#pragma once

#include <climits>
#include <cstdint>
#include <kmlip/detail/aev/angular_neighbors.hpp>
#include <kmlip/detail/common/launch.hpp>

namespace kmlip::detail {

/// Orders candidates by species and place. Its low bits, added over the smaller keys, give both of a candidate's ranks.
struct CandidateKey {
  static constexpr int neighbor = 1, spoiled = 2, arm = 1 << 8, place_shift = 9, species_shift = 16;
  static constexpr int none = INT_MAX;

  int bits;

  KOKKOS_FORCEINLINE_FUNCTION int species() const { return bits >> species_shift; }
  KOKKOS_FORCEINLINE_FUNCTION int place() const { return bits >> place_shift & (aev_candidates - 1); }
};

template <class Number>
struct AevTile : Arms<Number, aev_arms> {
  std::uint16_t species[aev_arms];
  int n_neighbors, n_arms;
};

/// Needed only while a tile is staged.
struct CandidateRanks {
  Pack<int, 4> keys[aev_candidates / 4];
  /// In the order of the keys, with a key's arm in its low byte. One with no species follows them.
  int sorted[aev_candidates + 4];

  KOKKOS_FORCEINLINE_FUNCTION int& key(int place) { return keys[place / 4].lane[place % 4]; }
};

template <class Number>
struct StagedNeighbor {
  Side side;
  int rank, place, species;
  int arm;  // -1 for none.
  bool ends_species;
  Vector3Of<Number> vector;
  Length<Number> length;
  Sloped<Number> radial_envelope;
  Number arm_slope;
};

/// Indexes the launch bounds of a schedule.
template <class Scalar, class Number>
inline constexpr int kind_of_number = (sizeof(Scalar) > 4 ? 2 : 0) + (sizeof(Number) > sizeof(Scalar) ? 1 : 0);

/// The quotient of small whole numbers, without a division.
KOKKOS_FORCEINLINE_FUNCTION int small_quotient(int value, float inverse_divisor) {
  return int((float(value) + 0.5F) * inverse_divisor);
}

template <class Scalar, class Number>
struct AevKernel : AevProblem<Scalar> {
  using Tile = AevTile<Number>;
  using Key = CandidateKey;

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

  /// Sorts some candidates, and puts their arms into the tile from `base` on, unless they are too many. Calls
  /// take(StagedNeighbor, base == 0) for each neighbour, and reject(Side) for the rest. Returns the arms' places.
  template <class Team, class Take, class Reject>
  KOKKOS_FORCEINLINE_FUNCTION Slots stage(const Team& team, const Candidates& around, Slots candidates, int base,
                                          Tile& tile, CandidateRanks& ranks, const Take& take,
                                          const Reject& reject) const {
    const int size = candidates.size();
    const int n_packs = (size + 3) >> 2;
    team.team_barrier();
    for_team(team, 4 * n_packs, [&](int place) {
      const Side side = this->side(around, candidates.begin + smaller(place, size - 1));
      const int key = key_of(around, side, place);
      ranks.key(place) = place < size ? key : Key::none;
      if (key == Key::none && place < size) reject(side);
    });
    team.team_barrier();
    // One place past the end, with a key above every neighbour's, finds the totals.
    for_team(team, size + 1, [&](int place) {
      const int mine = place < size ? ranks.key(place) : Key::none - 1;
      if (mine == Key::none) return;
      int counts = 0;
      for (int pack = 0; pack < n_packs; ++pack) {
        const Pack<int, 4> keys = ranks.keys[pack];
        for (const int key : keys.lane) counts += key < mine ? key & (Key::neighbor | Key::arm) : 0;
      }
      const int rank = counts & 0xff;
      const int arm = base + (counts >> 8);
      ranks.sorted[rank] = (mine & ~0xff) | ((mine & Key::arm) != 0 ? arm : mine & Key::spoiled);
      if (place < size) return;
      tile.n_neighbors = rank;
      tile.n_arms = arm - base;
    });
    team.team_barrier();
    const Slots arms{base, base + tile.n_arms};
    if (arms.end > aev_arms) return arms;
    for_team(team, tile.n_neighbors, [&](int rank) {
      const Key key{ranks.sorted[rank]};
      const int arm = (key.bits & Key::arm) != 0 ? key.bits & 0xff : -1;
      const Side side = this->side(around, candidates.begin + key.place());
      const auto vector = this->template vector_of<Number>(around, side, arm < 0 && (key.bits & Key::spoiled) != 0);
      const auto length = Length<Number>::of_square(vector.dot(vector));
      const auto envelope = [&](Scalar inverse) {
        return envelope_of(this->form.cutoff_function, length.value, inverse);
      };
      const Sloped<Number> angular = envelope(this->inverse_angular_cutoff);
      if (arm >= 0) {
        tile.set_vector(arm, vector);
        tile.set_length(arm, length, angular.value);
        tile.species[arm] = std::uint16_t(key.species());
      }
      take(StagedNeighbor<Number>{side, rank, key.place(), key.species(), arm,
                                  Key{ranks.sorted[rank + 1]}.species() != key.species(), vector, length,
                                  envelope(this->inverse_radial_cutoff), angular.slope},
           base == 0);
    });
    team.team_barrier();
    return arms;
  }
};

}  // namespace kmlip::detail
