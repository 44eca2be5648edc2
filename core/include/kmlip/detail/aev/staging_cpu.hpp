// CPU form: lays out an atom's neighbours and triples for SIMD loops.
//
// Triples are made in groups: one angular neighbour k with a few consecutive neighbours j, one in each SIMD lane. The
// groups of a pair of species are stored end to end, so that every later loop reads consecutive memory and needs no
// gather.
#pragma once

#include <cstdint>
#include <kmlip/detail/aev/angular_neighbors.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/math/dual.hpp>

namespace kmlip::detail {

/// Vectors have at most 256 bits, because a pair of species has too few triples to fill wider ones.
template <class Scalar>
inline constexpr int aev_simd_lanes = smaller(simd_bytes, 32) / int{sizeof(Scalar)};

/// Calls action(k) for each k of a range, a SIMD vector at a time. The last vector may run past the end of the range.
template <int Lanes, class Action>
KOKKOS_FORCEINLINE_FUNCTION void for_vectors(Slots range, const Action& action) {
  for (int first = range.begin; first < range.end; first += Lanes)
    for_lanes<Lanes>([&](int lane) KMLIP_INLINE { action(first + lane); });
}

/// A tile of one atom's neighbours.
template <class Scalar, class Number>
struct AevTileCpu {
  static constexpr int lanes = aev_simd_lanes<Scalar>;

  /// Neighbours with the envelopes of one of the two cutoffs. The arrays have room for a vector of zeros after the last
  /// neighbour, so that loops can run past the end.
  template <int Capacity>
  struct NeighborSet : NeighborGeometry<Number, Capacity + lanes> {
    NumberArray<Number, Capacity + lanes> slopes;
    int species[Capacity + 1], candidates[Capacity + 1];

    /// Computes the lengths and envelopes of a range from its vectors, and writes the zeros that follow it.
    void compute_envelopes(Slots range, CutoffFunction function, Scalar inverse_cutoff) {
      for_lanes<lanes>([&](int lane) {
        this->set_vector(range.end + lane, {});
        for (auto* column : {&this->lengths, &this->inverses, &this->envelopes, &slopes})
          column->set(range.end + lane, {});
      });
      // Each call passes a constant, so that the vectorised loop has no branch on the cutoff function.
      const auto compute_with = [&](CutoffFunction constant) KMLIP_INLINE {
        for_vectors<lanes>(range, [&](int k) KMLIP_INLINE {
          const auto length = Length<Number>::of_square(this->vector(k).dot(this->vector(k)));
          const ValueAndSlope<Number> envelope = envelope_of(constant, length.value, inverse_cutoff);
          this->set_length(k, length, envelope.value);
          slopes.set(k, envelope.slope);
        });
      };
      function == CutoffFunction::smooth ? compute_with(CutoffFunction::smooth) : compute_with(CutoffFunction::cosine);
    }
  };

  NeighborSet<aev_tile_candidates> neighbors;  // Those within either cutoff, of the tile that was staged last.
  int n_neighbors;
  NeighborSet<aev_tile_angular> angular_neighbors;  // Sorted by species within each of the two tiles.

  /// The `stage` of for_each_tile_pair. To avoid branches it stores every candidate, and counts only the neighbours.
  Slots stage(const AevProblem<Scalar>& problem, const Candidates& around, Slots candidates, int base) {
    int keys[aev_tile_candidates + lanes];
    int n_angular = 0;
    int count = 0;
    for (int candidate = candidates.begin; candidate < candidates.end; ++candidate) {
      const AevEdge edge = problem.edge(around, candidate);
      const std::int64_t atom_species = problem.species_of(around, edge);
      const bool has_unknown_species = problem.is_unknown(atom_species);
      if (has_unknown_species) problem.report(species_out_of_range);
      const auto vector = problem.template vector_of<Number>(around, edge, has_unknown_species);
      const Scalar square = value_of(vector.dot(vector));
      const int is_angular =
          int(is_within(square, problem.inverse_angular_cutoff)) & int(atom_species >= 0 && !has_unknown_species);
      neighbors.set_vector(count, vector);
      neighbors.species[count] = has_unknown_species ? 0 : int(atom_species);
      neighbors.candidates[count] = candidate;
      keys[n_angular] = neighbors.species[count] * aev_tile_candidates + count;
      n_angular += is_angular;
      count += is_angular | (int(is_within(square, problem.inverse_radial_cutoff)) & int(atom_species != -1));
    }
    n_neighbors = count;
    const Slots staged{base, base + n_angular};
    if (staged.end > aev_tile_angular) return staged;
    sort_angular_neighbors(keys, staged);
    angular_neighbors.compute_envelopes(staged, problem.form.cutoff_function, problem.inverse_angular_cutoff);
    return staged;
  }

 private:
  /// Copies the angular neighbours into `staged`, sorted by key. A key's rank is the number of smaller keys.
  void sort_angular_neighbors(int* keys, Slots staged) {
    const int n_angular = staged.size();
    for_lanes<lanes>([&](int lane) { keys[n_angular + lane] = 0; });
    for (int first = 0; first < n_angular; first += lanes) {
      int ranks[lanes] = {};
      for (int other = 0; other < n_angular; ++other)
        for_lanes<lanes>([&](int lane) { ranks[lane] += keys[other] < keys[first + lane] ? 1 : 0; });
      for (int lane = 0; lane < smaller(lanes, n_angular - first); ++lane) {
        const int source = int(unsigned(keys[first + lane]) % aev_tile_candidates);
        const int index = staged.begin + ranks[lane];
        angular_neighbors.set_vector(index, neighbors.vector(source));
        angular_neighbors.species[index] = neighbors.species[source];
        angular_neighbors.candidates[index] = neighbors.candidates[source];
      }
    }
  }
};

/// A buffer of triples, with an array for each quantity. A slot is an index into those arrays.
template <class Scalar, class Number>
class PackedTriples {
 public:
  static constexpr int lanes = aev_simd_lanes<Scalar>;
  static constexpr int capacity = 192;
  using Column = NumberArray<Number, capacity + 2 * lanes>;

  /// The triples of neighbour k with `size` neighbours from `first_j` on. They are stored from `slot` on.
  struct TripleGroup {
    int k, first_j, size, slot;
  };
  /// Triples of one pair of species, whose features start at column `feature`. They are padded to whole vectors with
  /// triples of weight 0.
  struct Block {
    int feature;
    Slots slots;
  };

  alignas(simd_bytes) Column cosines, sines, cotangents, means, weights;
  TripleGroup groups[capacity];
  Block blocks[capacity / lanes];
  int n_groups = 0, n_blocks = 0, n_slots = 0;

  /// Packs the triples of a pair of tiles. Calls visit() to consume them whenever the buffer is full, and at the end.
  template <class NeighborSet, class Visit>
  void pack(const AevProblem<Scalar>& problem, const NeighborSet& neighbors, const TilePair& pair, const Visit& visit) {
    const auto run_from = [&](int begin, int end) {
      Slots run{begin, begin};
      while (run.end < end && neighbors.species[run.end] == neighbors.species[begin]) ++run.end;
      return run;
    };
    const auto flush = [&] {
      for_vectors<lanes>({0, n_slots}, [&](int slot) KMLIP_INLINE {
        const Angle<Number> angle = angle_of(cosines[slot]);
        sines.set(slot, angle.sine);
        cotangents.set(slot, angle.cotangent);
      });
      visit();
      n_groups = n_blocks = n_slots = 0;
    };
    for (Slots one = run_from(0, pair.own.end); one.size() > 0; one = run_from(one.end, pair.own.end)) {
      Slots other = pair.is_diagonal ? one : run_from(pair.partners.begin, pair.partners.end);
      for (; other.size() > 0; other = run_from(other.end, pair.partners.end)) {
        const int feature = problem.angular_start(neighbors.species[one.begin], neighbors.species[other.begin]);
        const Slots js = one.size() >= other.size() ? one : other;
        const Slots ks = one.size() >= other.size() ? other : one;
        for (int k = ks.begin; k < ks.end; ++k) {
          const int end = js.begin == ks.begin ? k : js.end;
          for (int j = js.begin; j < end; j += lanes) {
            if (n_slots + lanes > capacity) {
              close_block(feature);
              flush();
            }
            add(neighbors, {k, j, smaller(lanes, end - j), n_slots});
          }
        }
        close_block(feature);
      }
    }
    if (n_slots > 0) flush();
  }

 private:
  /// Appends a group. It writes a whole vector; the next group, or close_block, overwrites the lanes past its size.
  template <class NeighborSet>
  KOKKOS_FORCEINLINE_FUNCTION void add(const NeighborSet& neighbors, const TripleGroup group) {
    for_lanes<lanes>([&](int lane) KMLIP_INLINE {
      cosines.set(group.slot + lane, neighbors.cosine(group.first_j + lane, group.k));
      means.set(group.slot + lane, neighbors.mean(group.first_j + lane, group.k));
      weights.set(group.slot + lane, neighbors.weight(group.first_j + lane, group.k));
    });
    groups[n_groups++] = group;
    n_slots += group.size;
  }

  /// Pads the triples since the last block to whole vectors, and records them as a block.
  void close_block(int feature) {
    const int begin = n_blocks > 0 ? blocks[n_blocks - 1].slots.end : 0;
    if (n_slots == begin) return;
    for (Column* column : {&cosines, &means, &weights})
      for_lanes<lanes>([&, end = n_slots](int lane) { column->set(end + lane, {}); });
    n_slots = round_up(n_slots, lanes);
    blocks[n_blocks++] = {feature, {begin, n_slots}};
  }
};

}  // namespace kmlip::detail
