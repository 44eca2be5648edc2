// GPU form: loads a tile of an atom's neighbours into its team's scratch memory, sorted by species.
#pragma once

#include <climits>
#include <cstdint>
#include <kmlip/detail/aev/angular_neighbors.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/math/dual.hpp>

namespace kmlip::detail {

/// A sort key that orders candidates by species, and then by their place in the tile. Its low bits are flags. Summing
/// the flags of all smaller keys gives a candidate's rank among all neighbours in the low byte, and its rank among the
/// angular neighbours in the bits above.
struct CandidateKey {
  static constexpr int neighbor = 1, unknown_species = 2, angular = 1 << 8, place_shift = 9, species_shift = 16;
  static constexpr int none = INT_MAX;  // The key of a candidate that is not a neighbour.

  int bits;

  KOKKOS_FORCEINLINE_FUNCTION int species() const { return bits >> species_shift; }
  KOKKOS_FORCEINLINE_FUNCTION int place() const { return bits >> place_shift & (aev_tile_candidates - 1); }
};

/// The staged angular neighbours. The two counts are those of the tile that was staged last.
template <class Number>
struct AevTileGpu : NeighborGeometry<Number, aev_tile_angular> {
  std::uint16_t species[aev_tile_angular];
  int n_neighbors, n_angular;
};

/// The scratch memory of the sort, needed only while a tile is being staged.
struct CandidateRanks {
  Pack<int, 4> keys[aev_tile_candidates / 4];
  /// The neighbours' keys in ascending order. For an angular neighbour, the low byte is replaced by its index in the
  /// tile. A sentinel follows the last key, with a species that no neighbour has.
  int sorted[aev_tile_candidates + 4];

  KOKKOS_FORCEINLINE_FUNCTION int& key(int place) { return keys[place / 4].lane[place % 4]; }
};

/// What `stage` tells its caller about one neighbour.
template <class Number>
struct StagedNeighbor {
  AevEdge edge;
  int rank, place, species;  // `rank` is its position after the sort, and `place` that among the tile's candidates.
  int angular_index;         // Its index in the tile, or -1 if it is not an angular neighbour.
  bool is_last_of_species;
  Vector3Of<Number> vector;
  Length<Number> length;
  ValueAndSlope<Number> radial_envelope;
  Number angular_envelope_slope;
};

/// The index into a schedule's aev_values_resident and aev_gradients_resident for these types.
template <class Scalar, class Number>
inline constexpr int number_type_index = (sizeof(Scalar) > 4 ? 2 : 0) + (sizeof(Number) > sizeof(Scalar) ? 1 : 0);

/// The integer quotient of two small numbers, from the divisor's inverse, which avoids an integer division.
KOKKOS_FORCEINLINE_FUNCTION int small_quotient(int value, float inverse_divisor) {
  return int((float(value) + 0.5F) * inverse_divisor);
}

/// What the kernels of the values and of the gradients share.
template <class Scalar, class Number>
struct AevKernelGpu : AevProblem<Scalar> {
  using Tile = AevTileGpu<Number>;
  using Key = CandidateKey;

  KOKKOS_FORCEINLINE_FUNCTION int key_of(const Candidates& around, const AevEdge& edge, int place) const {
    const std::int64_t atom_species = this->species_of(around, edge);
    const auto vector = this->template vector_of<Scalar>(around, edge);
    const Scalar square = vector.dot(vector);
    const bool is_angular = is_within(square, this->inverse_angular_cutoff);
    const int key = place << Key::place_shift | Key::neighbor;
    if (this->is_unknown(atom_species)) {
      this->report(species_out_of_range);
      return key | Key::unknown_species;
    }
    if (atom_species == -1 || !(is_angular || is_within(square, this->inverse_radial_cutoff))) return Key::none;
    return key | int(atom_species) << Key::species_shift | (is_angular ? Key::angular : 0);
  }

  /// Sorts a range of candidates, stores their angular neighbours in the tile from index `base` on, and returns the
  /// range that those take. Calls reject(edge) for each candidate that is not a neighbour, and take(StagedNeighbor,
  /// base == 0) for each neighbour. If the angular neighbours do not fit, it stores none and does not call `take`.
  template <class Team, class Take, class Reject>
  KOKKOS_FORCEINLINE_FUNCTION Slots stage(const Team& team, const Candidates& around, Slots candidates, int base,
                                          Tile& tile, CandidateRanks& ranks, const Take& take,
                                          const Reject& reject) const {
    const int size = candidates.size();
    const int n_packs = (size + 3) >> 2;
    team.team_barrier();
    for_team(team, 4 * n_packs, [&](int place) {
      const AevEdge edge = this->edge(around, candidates.begin + smaller(place, size - 1));
      const int key = key_of(around, edge, place);
      ranks.key(place) = place < size ? key : Key::none;
      if (key == Key::none && place < size) reject(edge);
    });
    team.team_barrier();
    // An extra place past the end has a key above every neighbour's. Its ranks are the totals, and it is the sentinel.
    for_team(team, size + 1, [&](int place) {
      const int mine = place < size ? ranks.key(place) : Key::none - 1;
      if (mine == Key::none) return;
      int counts = 0;
      for (int pack = 0; pack < n_packs; ++pack) {
        const Pack<int, 4> keys = ranks.keys[pack];
        for (const int key : keys.lane) counts += key < mine ? key & (Key::neighbor | Key::angular) : 0;
      }
      const int rank = counts & 0xff;
      const int angular_index = base + (counts >> 8);
      ranks.sorted[rank] = (mine & ~0xff) | ((mine & Key::angular) != 0 ? angular_index : mine & Key::unknown_species);
      if (place < size) return;
      tile.n_neighbors = rank;
      tile.n_angular = angular_index - base;
    });
    team.team_barrier();
    const Slots staged{base, base + tile.n_angular};
    if (staged.end > aev_tile_angular) return staged;
    for_team(team, tile.n_neighbors, [&](int rank) {
      const Key key{ranks.sorted[rank]};
      const int angular_index = (key.bits & Key::angular) != 0 ? key.bits & 0xff : -1;
      const AevEdge edge = this->edge(around, candidates.begin + key.place());
      const auto vector =
          this->template vector_of<Number>(around, edge, angular_index < 0 && (key.bits & Key::unknown_species) != 0);
      const auto length = Length<Number>::of_square(vector.dot(vector));
      const auto envelope = [&](Scalar inverse) {
        return envelope_of(this->form.cutoff_function, length.value, inverse);
      };
      const ValueAndSlope<Number> angular_envelope = envelope(this->inverse_angular_cutoff);
      if (angular_index >= 0) {
        tile.set_vector(angular_index, vector);
        tile.set_length(angular_index, length, angular_envelope.value);
        tile.species[angular_index] = std::uint16_t(key.species());
      }
      take(StagedNeighbor<Number>{edge, rank, key.place(), key.species(), angular_index,
                                  Key{ranks.sorted[rank + 1]}.species() != key.species(), vector, length,
                                  envelope(this->inverse_radial_cutoff), angular_envelope.slope},
           base == 0);
    });
    team.team_barrier();
    return staged;
  }
};

}  // namespace kmlip::detail
