// The AEV on a GPU, or on dual numbers its derivative along a tangent. A team takes an atom. An angular term is the
// outer product of a few factors, so first each thread works out those of a triple, and then each sums a feature.
#pragma once

#include <cstdint>
#include <kmlip/detail/aev_tiles.hpp>

namespace kmlip::detail {

/// Walks through the pairs (j, k) of arms, j fastest within a run of one species, so that each pair of species has
/// consecutive triples.
class TripleWalk {
 public:
  KOKKOS_FORCEINLINE_FUNCTION TripleWalk(const TilePair& pair, const std::uint8_t* run_ends)
      : pair_(pair), run_ends_(run_ends) {
    start_run(0);
  }

  /// Only forwards, and to a triple that exists.
  KOKKOS_FORCEINLINE_FUNCTION void move_to(int triple) {
    for (offset_ += triple - triple_, triple_ = triple; offset_ >= row_size();) {
      offset_ -= row_size();
      if (++k_ == pair_.partners.end) start_run(run_.end);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION int j() const { return run_.begin + offset_; }
  KOKKOS_FORCEINLINE_FUNCTION int k() const { return k_; }

  /// Where the triples of these two species end.
  KOKKOS_FORCEINLINE_FUNCTION int end() const {
    const int rows = run_ends_[k_] - k_;
    return triple_ - offset_ + (k_ < run_.end ? rows * (2 * row_size() + rows - 1) / 2 : rows * run_.size());
  }

 private:
  KOKKOS_FORCEINLINE_FUNCTION int row_size() const { return smaller(k_, run_.end) - run_.begin; }
  KOKKOS_FORCEINLINE_FUNCTION void start_run(int begin) {
    run_ = {begin, run_ends_[begin]};
    k_ = pair_.is_diagonal ? begin + 1 : pair_.partners.begin;
  }

  const TilePair& pair_;
  const std::uint8_t* run_ends_;
  Slots run_{};
  int k_ = 0, offset_ = 0, triple_ = 0;
};

template <class Scalar, class Number, class Schedule>
struct AevValues : AevKernel<Scalar, Number> {
  using Tile = AevTile<Number>;
  /// Features are summed in blocks of 8 shifts by 4 sections, or 4 by 8.
  static constexpr int block_size = 32, n_factors = 12;

  /// Of an odd number of words, so that threads write to different banks.
  struct Triple {
    Numbers<Number, n_factors> factors;  // Of the sections, and then of the shifts.
    std::uint16_t j_and_k, end;
  };
  struct Neighbor {
    Number length, weight;
  };
  struct Scratch {
    Tile tile;
    Scalar sums[block_size];
  };

  /// A triple for each thread is in scratch at a time, in the place of the neighbours.
  static int scratch_bytes(int n_threads) {
    return int(sizeof(Scratch) + larger(n_threads * sizeof(Triple), aev_candidates * sizeof(Neighbor)));
  }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int center = team.league_rank();
    const Candidates around = this->candidates_of(center);
    const std::int32_t faults = this->faults_of(center);
    Scalar* const row = this->features.value + wide_product(center, this->n_features);
    fill(team, row, faults != 0 ? Kokkos::Experimental::quiet_NaN<Scalar>::value : Scalar(0));
    if (faults != 0 && team.team_rank() == 0) this->report(faults);
    if (faults != 0 || this->species[center] < 0) return;

    Scratch& scratch = *Schedule::known_scratch(scratch_of<Scratch>(team));
    Tile& tile = scratch.tile;
    const auto find_run_end = [&](int arm, int place, Number /*slope*/, Slots arms) {
      tile.run_ends[arm] = std::uint8_t(run_end(tile, tile.arm_places, arm, arms.end, tile.species_at(place)));
    };
    const auto stage = [&](Slots candidates, int base) { return this->stage(team, around, candidates, base, tile, find_run_end); };
    for_each_tile_pair<false>(around.size(), stage, [&](const TilePair& pair) {
      if (pair.is_diagonal) radial(team, around, pair, tile, reinterpret_cast<Neighbor*>(&scratch + 1), row);
      if (this->form.n_sections > 4) {
        angular<8>(team, pair, scratch, reinterpret_cast<Triple*>(&scratch + 1), row);
      } else {
        angular<4>(team, pair, scratch, reinterpret_cast<Triple*>(&scratch + 1), row);
      }
    });
  }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void fill(const Team& team, Scalar* row, Scalar value) const {
    if (this->in_quads) {
      for (int k = team.team_rank(); k < this->n_features / 4; k += team.team_size())
        reinterpret_cast<Pack<Scalar, 4>*>(row)[k] = Pack<Scalar, 4>::filled(value);
    } else {
      for (int k = team.team_rank(); k < this->n_features; k += team.team_size()) row[k] = value;
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION static int run_end(Tile& tile, const std::uint8_t* places, int begin, int end, int kind) {
    return partition_point(begin + 1, end, [&](int k) { return tile.species_at(places[k]) == kind; });
  }

  /// A work item is a shift for the neighbours of one species.
  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void radial(const Team& team, const Candidates& around, const TilePair& pair, Tile& tile,
                                          Neighbor* neighbors, Scalar* row) const {
    const int count = tile.n_neighbors;
    for (int k = team.team_rank(); k < count; k += team.team_size()) {
      const int place = tile.neighbor_places[k];
      const auto vector =
          this->vector_for(around, this->side(around, pair.candidates.begin + place), tile.key(place));
      const Number length = Length<Number>::of_square(vector.dot(vector)).value;
      neighbors[k] = {
          length, envelope_of(this->form.cutoff_function, length, this->inverse_radial_cutoff).value * Scalar(0.25)};
    }
    team.team_barrier();
    const int n_shifts = this->form.n_radial_shifts;
    const Scalar eta = *this->radial_eta;
    Slots run{0, 0};
    int kind = 0;
    for (int item = n_shifts + team.team_rank();; item += team.team_size()) {
      for (; item >= n_shifts && run.end < count; item -= n_shifts) {
        kind = tile.species_at(tile.neighbor_places[run.end]);
        run = {run.end, run_end(tile, tile.neighbor_places, run.end, count, kind)};
      }
      if (item >= n_shifts) break;
      const Scalar shift = this->radial_shifts[item];
      Scalar sum = 0;
      for (int k = run.begin; k < run.end; ++k) {
        const Neighbor neighbor = neighbors[k];
        sum += result_of(gaussian_of(neighbor.length + -shift, eta) * neighbor.weight);
      }
      Scalar& target = row[kind * n_shifts + item];
      target = pair.is_only ? sum : target + sum;
    }
    team.team_barrier();
  }

  template <int Sections, class Team>
  KOKKOS_FORCEINLINE_FUNCTION void angular(const Team& team, const TilePair& pair, Scratch& scratch, Triple* triples,
                                           Scalar* row) const {
    const int n_arms = pair.arms.size();
    const int total = pair.is_diagonal ? n_arms * (n_arms - 1) / 2 : n_arms * pair.partners.size();
    if (total == 0) return;
    for (int shift = 0; shift < this->form.n_angular_shifts; shift += block_size / Sections) {
      for (int section = 0; section < this->form.n_sections; section += Sections) {
        TripleWalk walk(pair, scratch.tile.run_ends);
        for (int begin = 0; begin < total; begin += team.team_size()) {
          const Slots mine{begin, smaller(begin + team.team_size(), total)};
          if (team.team_rank() < mine.size()) {
            walk.move_to(begin + team.team_rank());
            factors<Sections>(scratch.tile, walk, shift, section, triples[team.team_rank()]);
          }
          team.team_barrier();
          for (int feature = team.team_rank(); feature < block_size; feature += team.team_size())
            sum<Sections>(scratch, triples, mine, feature, shift, section, pair.is_only, row);
          team.team_barrier();
        }
      }
    }
  }

  /// Past the last shift or section it repeats that one.
  template <int Sections>
  KOKKOS_FORCEINLINE_FUNCTION void factors(const Tile& tile, const TripleWalk& walk, int shift, int section,
                                           Triple& triple) const {
    const int j = walk.j();
    const int k = walk.k();
    const Number cosine = tile.cosine(j, k);
    const Number sine = sine_from(cosine);
    const Number mean = tile.mean(j, k);
    const Number weight = tile.weight(j, k);
    const Scalar eta = *this->angular_eta;
    const Scalar zeta = *this->zeta;
    Number results[n_factors];
    for (int n = 0; n < Sections; ++n) {
      const Number closeness = closeness_of(cosine, sine, this->direction_at(section + n));
      results[n] = power_of(closeness, logarithm(value_of(closeness)), zeta) * weight;
    }
    for (int m = 0; m < n_factors - Sections; ++m) {
      const Scalar center = this->angular_shifts[smaller(shift + m, this->form.n_angular_shifts - 1)];
      results[Sections + m] = gaussian_of(mean + -center, eta);
    }
    triple.j_and_k = std::uint16_t(j * aev_arms + k);
    triple.end = std::uint16_t(walk.end());
    for (int n = 0; n < n_factors; ++n) triple.factors.set(n, results[n]);
  }

  /// Sums a feature over a chunk. What belongs to a pair of species that goes on waits in scratch.
  template <int Sections>
  KOKKOS_FORCEINLINE_FUNCTION void sum(Scratch& scratch, const Triple* triples, Slots mine, int feature, int shift,
                                       int section, bool is_only, Scalar* row) const {
    const int m = feature / Sections;
    const int n = feature % Sections;
    const bool exists = shift + m < this->form.n_angular_shifts && section + n < this->form.n_sections;
    Scalar sum = mine.begin > 0 ? scratch.sums[feature] : 0;
    for (int place = 0; place < mine.size();) {
      const int j_and_k = triples[place].j_and_k;
      const int end = triples[place].end;
      for (const int stop = smaller(end, mine.end) - mine.begin; place < stop; ++place)
        sum += result_of(triples[place].factors[n] * triples[place].factors[Sections + m]);
      if (end > mine.end) break;
      const std::uint16_t* species = scratch.tile.species;
      const int entry = this->angular_start(species[j_and_k / aev_arms], species[j_and_k % aev_arms]) +
                        (shift + m) * this->form.n_sections + section + n;
      if (exists) row[entry] = is_only ? sum : row[entry] + sum;
      sum = 0;
    }
    scratch.sums[feature] = sum;
  }
};

}  // namespace kmlip::detail
