// The AEV on a GPU, or on dual numbers its derivative along a tangent. A team takes an atom. An angular term is the
// outer product of a few factors, so first each thread works out those of a triple, and then each sums a feature.
#pragma once

#include <cstdint>
#include <kmlip/detail/aev/staging_gpu.hpp>

namespace kmlip::detail {

/// Numbers the pairs (j, k) of arms, j fastest within a run of one species, so that each pair of species has
/// consecutive triples.
struct TripleOrder {
  std::uint8_t run_ends[aev_arms];
  std::uint8_t run_begins[aev_arms];  // At the last arm of each run.

  struct Triple {
    int j, k;
    bool ends_species;
  };

  /// The largest k with k (k - 1) / 2 <= count.
  KOKKOS_FORCEINLINE_FUNCTION static int triangle_root(int count) {
    const auto square = float(2 * count + 1);
    return (int(2 * square * Kokkos::rsqrt(square)) + 1) >> 1;
  }
  KOKKOS_FORCEINLINE_FUNCTION static int triangle(int k) { return k * (k - 1) >> 1; }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void find_runs(const Team& team, const std::uint16_t* species, Slots arms) {
    for_team(team, arms.size(), [&](int offset) {
      const int arm = arms.begin + offset;
      const int end = partition_point(arm + 1, arms.end, [&](int k) { return species[k] == species[arm]; });
      run_ends[arm] = std::uint8_t(end);
      if (offset == 0 || species[arm - 1] != species[arm]) run_begins[end - 1] = std::uint8_t(arm);
    });
  }

  /// The triples whose j is in one run have consecutive numbers, so the run follows from the number alone.
  template <class Math>
  KOKKOS_FORCEINLINE_FUNCTION Triple at(const TilePair& pair, int triple) const {
    const auto divided = [](int value, int divisor) {
      return small_quotient(value, Math::quotient(1.0F, float(divisor)));
    };
    const int n = pair.arms.end;
    const int n_partners = pair.partners.size();
    const int end =
        run_ends[pair.is_diagonal ? n - 1 - triangle_root(triangle(n) - 1 - triple) : divided(triple, n_partners)];
    const int begin = run_begins[end - 1];
    const int size = end - begin;
    const int offset = triple - (pair.is_diagonal ? triangle(n) - triangle(n - begin) : begin * n_partners);
    const int across = offset - (pair.is_diagonal ? triangle(size) : 0);
    const int row = across < 0 ? triangle_root(offset) : divided(across, size);
    const int j = across < 0 ? offset - triangle(row) : across - row * size;
    const int k = row + (across < 0 ? begin : pair.is_diagonal ? end : pair.partners.begin);
    return {begin + j, k, j + 1 == (across < 0 ? row : size) && k + 1 == run_ends[k]};
  }
};

template <class Scalar, class Number, class Schedule>
struct AevValues : AevKernel<Scalar, Number> {
  static constexpr int resident = Schedule::aev_values_resident[kind_of_number<Scalar, Number>];
  /// Features are summed in blocks of 8 shifts by 4 sections, or 4 by 8.
  static constexpr int block_size = 32, n_factors = 12;
  static constexpr int chunk = round_up(int{Schedule::aev_thread_limit}, 4);

  /// At the last term of a species, or of a pair of them, `targets` has its first feature. Elsewhere it has -1.
  struct Neighbors {
    CandidateRanks ranks;
    Pack<int, 4> targets[aev_candidates / 4];
    NumberArray<Number, aev_candidates> lengths, weights;
  };
  struct Triples {
    Pack<int, 4> targets[chunk / 4];
    NumberArray<Number, chunk + 4>
        factors[n_factors];  // Of the sections, and then of the shifts. Padded against conflicts.
  };
  struct Scratch {
    union {
      Neighbors neighbors;
      Triples triples;
    };
    AevTile<Number> tile;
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

    Scratch& scratch = *tiles_of<Schedule, Scratch>(team);
    Neighbors& neighbors = scratch.neighbors;
    const auto take = [&](const StagedNeighbor<Number>& neighbor, bool /*is_diagonal*/) {
      neighbors.lengths.set(neighbor.rank, neighbor.length.value);
      neighbors.weights.set(neighbor.rank, neighbor.radial_envelope.value * Scalar(0.25));
      set_target(neighbors.targets, neighbor.rank, scratch.tile.n_neighbors,
                 neighbor.ends_species ? neighbor.species * this->form.n_radial_shifts : -1);
    };
    const auto stage = [&](Slots candidates, int base) {
      return this->stage(team, around, candidates, base, scratch.tile, neighbors.ranks, take,
                         [](const Side& /*side*/) {});
    };
    for_each_tile_pair<false>(around.size(), stage, [&](const TilePair& pair) {
      scratch.order.find_runs(team, scratch.tile.species, pair.partners);
      if (pair.is_diagonal) radial(team, neighbors, scratch.tile.n_neighbors, pair.is_only, row);
      team.team_barrier();
      this->form.n_sections > 4 ? angular<8>(team, pair, scratch, row) : angular<4>(team, pair, scratch, row);
    });
  }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void fill(const Team& team, Scalar* row, Scalar value) const {
    if (this->in_quads) {
      for_team(team, this->n_features >> 2,
               [&](int k) { reinterpret_cast<Pack<Scalar, 4>*>(row)[k] = Pack<Scalar, 4>::filled(value); });
    } else {
      for_team(team, this->n_features, [&](int k) { row[k] = value; });
    }
  }

  /// The last of `count` terms also clears the rest of its pack.
  KOKKOS_FORCEINLINE_FUNCTION static void set_target(Pack<int, 4>* targets, int term, int count, int target) {
    int* const mine = reinterpret_cast<int*>(targets) + term;
    mine[0] = target;
    for (int later = 1; later < 4; ++later) {
      if (term + 1 == count && (term & 3) + later < 4) mine[later] = -1;
    }
  }

  /// Adds terms to `sum`, and writes that out at each target. four_from(first) gives a function for four terms.
  template <class Terms>
  KOKKOS_FORCEINLINE_FUNCTION static Scalar sum_to_targets(Scalar sum, const Pack<int, 4>* targets, int count,
                                                           bool is_only, Scalar* column, const Terms& four_from) {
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
      } else if (is_only) {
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
  KOKKOS_FORCEINLINE_FUNCTION void radial(const Team& team, const Neighbors& neighbors, int count, bool is_only,
                                          Scalar* row) const {
    const Scalar eta = *this->radial_eta;
    for_team(team, this->form.n_radial_shifts, [&](int m) {
      const Scalar shift = this->radial_shifts[m];
      sum_to_targets(0, neighbors.targets, count, is_only, row + m, [&](int first) {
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
            // What belongs to a pair of species that goes on waits in scratch.
            scratch.sums[feature] =
                sum_to_targets(begin > 0 ? scratch.sums[feature] : 0, triples.targets, count, pair.is_only,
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

  template <int Sections>
  KOKKOS_FORCEINLINE_FUNCTION void factors(const TilePair& pair, Scratch& scratch, int begin, int place, int count,
                                           int shift, int section) const {
    constexpr int n_shifts = n_factors - Sections;
    const auto directions = *reinterpret_cast<const Pack<Scalar, 2 * Sections>*>(this->work.directions + section);
    const auto centers = *reinterpret_cast<const Pack<Scalar, n_shifts>*>(this->work.angular_shifts + shift);
    const Scalar eta = *this->angular_eta;
    const Scalar zeta = *this->zeta;
    const auto& tile = scratch.tile;
    const auto [j, k, ends_species] = scratch.order.template at<Schedule>(pair, begin + place);
    const Number cosine = tile.cosine(j, k);
    const Number sine = angle_of(cosine).sine;
    const Number mean = tile.mean(j, k);
    const Number weight = tile.weight(j, k);
    Triples& triples = scratch.triples;
    set_target(triples.targets, place, count,
               ends_species ? this->angular_start(tile.species[j], tile.species[k]) : -1);
    for (int n = 0; n < Sections; ++n) {
      const Number closeness =
          closeness_of(cosine, sine, Pack<Scalar, 2>{{directions.lane[2 * n], directions.lane[2 * n + 1]}});
      triples.factors[n].set(place, power_of<Schedule>(closeness, zeta) * weight);
    }
    for (int m = 0; m < n_shifts; ++m)
      triples.factors[Sections + m].set(place, gaussian_of<Schedule>(mean + -centers.lane[m], eta));
  }
};

}  // namespace kmlip::detail
