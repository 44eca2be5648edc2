// GPU form of the AEV. On dual numbers the same kernel gives its derivative along a tangent.
//
// One team computes one atom. A triple's angular terms are the outer product of a factor for each section and a factor
// for each shift. So first each thread computes the factors of one triple, in scratch memory, and then each thread sums
// one feature over the triples.
#pragma once

#include <cstdint>
#include <kmlip/detail/aev/staging_gpu.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/math/dual.hpp>

namespace kmlip::detail {

/// Numbers the triples (j, k) of a pair of tiles so that those of each pair of species are consecutive. A run is the
/// consecutive angular neighbours of one species. Triples are ordered by the run of j, then by k, and then by j.
struct TripleOrder {
  std::uint8_t run_ends[aev_tile_angular];    // For each neighbour, the end of its run.
  std::uint8_t run_begins[aev_tile_angular];  // The start of each run, stored at the index of the run's last neighbour.

  struct Triple {
    int j, k;
    bool is_last_of_species;  // Whether this is the last triple of its pair of species.
  };

  /// The largest k with k (k - 1) / 2 <= count.
  KOKKOS_FORCEINLINE_FUNCTION static int triangle_root(int count) {
    const auto square = float(2 * count + 1);
    return (int(2 * square * Kokkos::rsqrt(square)) + 1) >> 1;
  }
  KOKKOS_FORCEINLINE_FUNCTION static int triangle(int k) { return k * (k - 1) >> 1; }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void find_runs(const Team& team, const std::uint16_t* species, Slots range) {
    for_team(team, range.size(), [&](int offset) {
      const int index = range.begin + offset;
      const int end = partition_point(index + 1, range.end, [&](int k) { return species[k] == species[index]; });
      run_ends[index] = std::uint8_t(end);
      if (offset == 0 || species[index - 1] != species[index]) run_begins[end - 1] = std::uint8_t(index);
    });
  }

  /// The triple with a given number. The triples of a run take the same range of numbers as they would if they were
  /// ordered by j alone, so a closed formula gives a neighbour in that run, and no search is needed.
  template <class Math>
  KOKKOS_FORCEINLINE_FUNCTION Triple at(const TilePair& pair, int triple) const {
    const auto divided = [](int value, int divisor) {
      return small_quotient(value, Math::quotient(1.0F, float(divisor)));
    };
    const int n = pair.own.end;
    const int n_partners = pair.partners.size();
    const int end =
        run_ends[pair.is_diagonal ? n - 1 - triangle_root(triangle(n) - 1 - triple) : divided(triple, n_partners)];
    const int begin = run_begins[end - 1];
    const int size = end - begin;
    const int offset = triple - (pair.is_diagonal ? triangle(n) - triangle(n - begin) : begin * n_partners);
    // Within one tile, the triples with both j and k in the run come first. `across` is negative for those.
    const int across = offset - (pair.is_diagonal ? triangle(size) : 0);
    const int row = across < 0 ? triangle_root(offset) : divided(across, size);
    const int j = across < 0 ? offset - triangle(row) : across - row * size;
    const int k = row + (across < 0 ? begin : pair.is_diagonal ? end : pair.partners.begin);
    return {begin + j, k, j + 1 == (across < 0 ? row : size) && k + 1 == run_ends[k]};
  }
};

/// Writes an atom's row of features.
template <class Scalar, class Number, class Schedule>
struct AevValuesGpu : AevKernelGpu<Scalar, Number> {
  static constexpr int resident = Schedule::aev_values_resident[number_type_index<Scalar, Number>];
  /// Angular features are summed in blocks of 8 shifts by 4 sections, or 4 by 8. Either way a triple has 12 factors.
  static constexpr int block_size = 32, n_factors = 12;
  /// The number of triples in scratch memory at a time.
  static constexpr int chunk = round_up(int{Schedule::aev_thread_limit}, 4);

  /// The terms of the radial sums. For the last term of a species, `targets` holds the column of that species' first
  /// feature. For other terms it holds -1.
  struct Neighbors {
    CandidateRanks ranks;
    Pack<int, 4> targets[aev_tile_candidates / 4];
    NumberArray<Number, aev_tile_candidates> lengths, weights;
  };
  /// The terms of the angular sums, with `targets` as above for each pair of species.
  struct Triples {
    Pack<int, 4> targets[chunk / 4];
    /// The factors of the sections, and then those of the shifts. The 4 spare entries avoid bank conflicts.
    NumberArray<Number, chunk + 4> factors[n_factors];
  };
  struct Scratch {
    union {
      Neighbors neighbors;
      Triples triples;
    };
    AevTileGpu<Number> tile;
    TripleOrder order;
    Scalar sums[block_size];
  };

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int center = team.league_rank();
    const Candidates around = this->candidates_of(center);
    const std::int32_t faults = this->faults_of(center);
    const bool is_padding = this->species[center] < 0;
    Scalar* const row = this->features.value + wide_product(center, this->n_features);
    fill(team, row, nan_if<Scalar>(faults != 0));
    if (faults != 0 && team.team_rank() == 0) this->report(faults);
    if (faults != 0 || is_padding) return;

    Scratch& scratch = *fast_scratch_of<Schedule, Scratch>(team);
    Neighbors& neighbors = scratch.neighbors;
    const auto take = [&](const StagedNeighbor<Number>& neighbor, bool /*is_diagonal*/) {
      neighbors.lengths.set(neighbor.rank, neighbor.length.value);
      neighbors.weights.set(neighbor.rank, neighbor.radial_envelope.value * Scalar(0.25));
      set_target(neighbors.targets, neighbor.rank, scratch.tile.n_neighbors,
                 neighbor.is_last_of_species ? neighbor.species * this->form.n_radial_shifts : -1);
    };
    const auto stage = [&](Slots candidates, int base) {
      return this->stage(team, around, candidates, base, scratch.tile, neighbors.ranks, take,
                         [](const AevEdge& /*edge*/) {});
    };
    for_each_tile_pair<false>(around.size(), stage, [&](const TilePair& pair) {
      scratch.order.find_runs(team, scratch.tile.species, pair.partners);
      if (pair.is_diagonal) radial(team, neighbors, scratch.tile.n_neighbors, pair.is_only_tile, row);
      team.team_barrier();
      this->form.n_sections > 4 ? angular<8>(team, pair, scratch, row) : angular<4>(team, pair, scratch, row);
    });
  }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void fill(const Team& team, Scalar* row, Scalar value) const {
    if (this->in_quads) {
      for_team(team, this->n_features >> 2,
               [&](int k) { pack_at<4>(row + (k << 2)) = Pack<Scalar, 4>::filled(value); });
    } else {
      for_team(team, this->n_features, [&](int k) { row[k] = value; });
    }
  }

  /// Sets the target of one of `count` terms. The last term also sets the rest of its pack to -1, because targets are
  /// read four at a time.
  KOKKOS_FORCEINLINE_FUNCTION static void set_target(Pack<int, 4>* targets, int term, int count, int target) {
    int* const mine = reinterpret_cast<int*>(targets) + term;
    mine[0] = target;
    for (int later = 1; later < 4; ++later) {
      if (term + 1 == count && (term & 3) + later < 4) mine[later] = -1;
    }
  }

  /// Adds `count` terms to `sum` in order. After a term that has a target, it adds the sum to column[target] and starts
  /// again from 0. With only one tile it can store the sum without reading the old value. Returns the unfinished sum.
  /// four_from(first) must load four terms, and return a function (k, sum) that adds term first + k to a sum.
  template <class Terms>
  KOKKOS_FORCEINLINE_FUNCTION static Scalar sum_to_targets(Scalar sum, const Pack<int, 4>* targets, int count,
                                                           bool is_only_tile, Scalar* column, const Terms& four_from) {
    for (int first = 0; first < count; first += 4) {
      const Pack<int, 4> ends = targets[first >> 2];
      const auto term = four_from(first);
      const auto add = [&](const auto& finish) {
        for (int k = 0; k < 4; ++k) {
          sum = term(k, sum);
          finish(ends.lane[k]);
        }
      };
      if ((ends.lane[0] & ends.lane[1] & ends.lane[2] & ends.lane[3]) < 0) {
        add([](int /*target*/) {});
      } else if (is_only_tile) {
        add([&](int target) {
          if (target >= 0) column[unsigned(target)] = sum;
          sum = target >= 0 ? 0 : sum;
        });
      } else {
        add([&](int target) {
          if (target >= 0) column[target] += sum;
          sum = target >= 0 ? 0 : sum;
        });
      }
    }
    return sum;
  }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void radial(const Team& team, const Neighbors& neighbors, int count, bool is_only_tile,
                                          Scalar* row) const {
    const Scalar eta = *this->radial_eta;
    for_team(team, this->form.n_radial_shifts, [&](int m) {
      const Scalar shift = this->radial_shifts[m];
      sum_to_targets(0, neighbors.targets, count, is_only_tile, row + m, [&](int first) {
        return [=, lengths = neighbors.lengths.four_from(first), weights = neighbors.weights.four_from(first)](
                   int k, Scalar sum) {
          return add_stored_product(sum, gaussian_of<Schedule>(lengths[k] + -shift, eta), weights[k]);
        };
      });
    });
  }

  template <int Sections, class Team>
  KOKKOS_FORCEINLINE_FUNCTION void angular(const Team& team, const TilePair& pair, Scratch& scratch,
                                           Scalar* row) const {
    const int total = pair.n_triples();
    const Triples& triples = scratch.triples;
    for (int shift = 0; shift < this->form.n_angular_shifts; shift += block_size / Sections) {
      for (int section = 0; section < this->form.n_sections; section += Sections) {
        for (int begin = 0; begin < total; begin += chunk) {
          const int count = smaller(int{chunk}, total - begin);
          for_team(team, count,
                   [&](int place) { factors<Sections>(pair, scratch, begin, place, count, shift, section); });
          team.team_barrier();
          for_team(team, block_size, [&](int feature) {
            const int m = int(unsigned(feature) / Sections);
            const int n = feature - m * Sections;
            if (shift + m >= this->form.n_angular_shifts || section + n >= this->form.n_sections) return;
            // A pair of species may continue in the next chunk, so its unfinished sum is kept in scratch memory.
            scratch.sums[feature] =
                sum_to_targets(begin > 0 ? scratch.sums[feature] : 0, triples.targets, count, pair.is_only_tile,
                               row + ((shift + m) * this->form.n_sections + section + n), [&](int first) {
                                 return [left = triples.factors[n].four_from(first),
                                         right = triples.factors[Sections + m].four_from(first)](int k, Scalar sum) {
                                   return add_stored_product(sum, left[k], right[k]);
                                 };
                               });
          });
          team.team_barrier();
        }
      }
    }
  }

  /// Computes the factors of triple begin + place, for the block of features that starts at `shift` and `section`.
  template <int Sections>
  KOKKOS_FORCEINLINE_FUNCTION void factors(const TilePair& pair, Scratch& scratch, int begin, int place, int count,
                                           int shift, int section) const {
    constexpr int n_shifts = n_factors - Sections;
    const auto directions = pack_at<2 * Sections>(this->work.directions[section].lane);
    const auto centers = pack_at<n_shifts>(this->work.angular_shifts + shift);
    const Scalar eta = *this->angular_eta;
    const Scalar zeta = *this->zeta;
    const auto& tile = scratch.tile;
    const auto [j, k, is_last_of_species] = scratch.order.template at<Schedule>(pair, begin + place);
    const Number cosine = tile.cosine(j, k);
    const Number sine = angle_of(cosine).sine;
    const Number mean = tile.mean(j, k);
    const Number weight = tile.weight(j, k);
    Triples& triples = scratch.triples;
    set_target(triples.targets, place, count,
               is_last_of_species ? this->angular_start(tile.species[j], tile.species[k]) : -1);
    for (int n = 0; n < Sections; ++n) {
      const Number base =
          angular_base_of(cosine, sine, Pack<Scalar, 2>{{directions.lane[2 * n], directions.lane[2 * n + 1]}});
      triples.factors[n].set(place, power_of<Schedule>(base, zeta) * weight);
    }
    for (int m = 0; m < n_shifts; ++m)
      triples.factors[Sections + m].set(place, gaussian_of<Schedule>(mean + -centers.lane[m], eta));
  }
};

}  // namespace kmlip::detail
