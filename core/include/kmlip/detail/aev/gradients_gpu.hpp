// The AEV's gradient for the vector of each side on a GPU, or on dual numbers its derivative along a tangent. A team
// takes an atom. Each thread reduces a triple to three numbers in scratch, and then each gathers those of an arm.
#pragma once

#include <cstdint>
#include <kmlip/detail/aev/staging_gpu.hpp>

namespace kmlip::detail {

template <class Scalar, class Number, class Schedule>
struct AevGradients : AevKernel<Scalar, Number> {
  using Tile = AevTile<Number>;
  static constexpr int resident = Schedule::aev_gradients_resident[kind_of_number<Scalar, Number>];
  static constexpr int chunk = 64;

  struct Pulls {
    NumberArray<Number, chunk> cross, along_j, along_k;
  };
  struct Scratch {
    union {
      CandidateRanks ranks;
      Pulls pulls;
    };
    Tile tile;
    NumberArray<Number, aev_arms> envelope_slopes;
    Scalar sums[3][aev_arms];
    std::uint8_t places[aev_arms];
  };

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int center = team.league_rank();
    const Candidates around = this->candidates_of(center);
    if (this->writes_blank_gradients(around, team.team_rank(), team.team_size())) return;

    const Scalar* const row = this->features.gradient + wide_product(center, this->n_features);
    Scratch& scratch = *tiles_of<Schedule, Scratch>(team);
    const auto write = [&](const Side& side, const Vector3Of<Scalar>& gradient) {
      Scalar* const target = this->gradient_of(side);
      target[0] = gradient.x;
      target[1] = gradient.y;
      target[2] = gradient.z;
    };
    const auto take = [&](const StagedNeighbor<Number>& neighbor, bool is_diagonal) {
      if (neighbor.arm >= 0) scratch.envelope_slopes.set(neighbor.arm, neighbor.arm_slope);
      if (!is_diagonal) return;
      const Vector3Of<Scalar> gradient = radial(neighbor, row);
      if (neighbor.arm < 0) return write(neighbor.side, gradient);
      scratch.places[neighbor.arm] = std::uint8_t(neighbor.place);
      scratch.sums[0][neighbor.arm] = gradient.x;
      scratch.sums[1][neighbor.arm] = gradient.y;
      scratch.sums[2][neighbor.arm] = gradient.z;
    };
    const auto stage = [&](Slots candidates, int base) {
      return this->stage(team, around, candidates, base, scratch.tile, scratch.ranks, take,
                         [&](const Side& side) { write(side, {}); });
    };
    for_each_tile_pair<true>(around.size(), stage, [&](const TilePair& pair) {
      this->in_quads ? angular<true>(team, pair, scratch, row) : angular<false>(team, pair, scratch, row);
      for_team(team, pair.is_last ? pair.arms.size() : 0, [&](int arm) {
        write(this->side(around, pair.candidates.begin + scratch.places[arm]),
              {scratch.sums[0][arm], scratch.sums[1][arm], scratch.sums[2][arm]});
      });
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION Vector3Of<Scalar> radial(const StagedNeighbor<Number>& neighbor,
                                                       const Scalar* row) const {
    const int n_shifts = this->form.n_radial_shifts;
    const Scalar* const weights = row + neighbor.species * n_shifts;
    const Scalar eta = *this->radial_eta;
    Number total{};
    for (int m = 0; m < n_shifts; m += 4) {
      const auto shifts = *reinterpret_cast<const Pack<Scalar, 4>*>(this->work.radial_shifts + m);
      const Pack<Scalar, 4> weight = quad_from(weights + m, n_shifts - m, this->in_quads);
      for (int k = 0; k < 4; ++k)
        total += radial_slope_of<Schedule>(neighbor.length.value + -shifts.lane[k], neighbor.radial_envelope, eta) *
                 weight.lane[k];
    }
    const Number scale = total * neighbor.length.inverse * Scalar(0.25);
    const Vector3Of<Number>& vector = neighbor.vector;
    return {stored_part(vector.x * scale), stored_part(vector.y * scale), stored_part(vector.z * scale)};
  }

  /// Triples go in rounds, in each of which arm j meets one partner. Among its own tile's arms that is the next one
  /// after j, then the one after that, and so on halfway round.
  KOKKOS_FORCEINLINE_FUNCTION static int partner_of(const TilePair& pair, int j, int round) {
    const int next = j + round + 1;
    return !pair.is_diagonal ? pair.partners.begin + round : next < pair.arms.end ? next : next - pair.arms.end;
  }

  template <bool InQuads, class Team>
  KOKKOS_FORCEINLINE_FUNCTION void angular(const Team& team, const TilePair& pair, Scratch& scratch,
                                           const Scalar* row) const {
    const int total = pair.n_triples();
    const float inverse_arms = Schedule::quotient(1.0F, float(pair.arms.end));
    for (int begin = 0; begin < total; begin += chunk) {
      const int count = smaller(int{chunk}, total - begin);
      for_team(team, count, [&](int place) {
        const int round = small_quotient(begin + place, inverse_arms);
        const int j = begin + place - round * pair.arms.end;
        const TripleGradient<Number> pull = pull_of<InQuads>(scratch, row, j, partner_of(pair, j, round));
        scratch.pulls.cross.set(place, pull.cross);
        scratch.pulls.along_j.set(place, pull.along_j);
        scratch.pulls.along_k.set(place, pull.along_k);
      });
      team.team_barrier();
      for_team(team, pair.arms.end,
               [&](int arm) { gather(pair, scratch, arm, begin, count, small_quotient(begin, inverse_arms)); });
      team.team_barrier();
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void gather(const TilePair& pair, Scratch& scratch, int arm, int begin, int count,
                                          int round) const {
    const Tile& tile = scratch.tile;
    const Pulls& pulls = scratch.pulls;
    const int n_arms = pair.arms.end;
    Vector3Of<Number> sum{};
    Number along{};
    for (int start = round * n_arms - begin; start < count; start += n_arms, ++round) {
      if (const int place = start + arm; unsigned(place) < unsigned(count)) {
        sum.add_product(pulls.cross[place], tile.vector(partner_of(pair, arm, round)));
        along += pulls.along_j[place];
      }
      const int j = arm - round - 1 + (arm <= round ? n_arms : 0);
      if (const int place = start + j; pair.is_diagonal && unsigned(place) < unsigned(count)) {
        sum.add_product(pulls.cross[place], tile.vector(j));
        along += pulls.along_k[place];
      }
    }
    sum.add_product(along * tile.inverses[arm], tile.vector(arm));
    scratch.sums[0][arm] += stored_part(sum.x);
    scratch.sums[1][arm] += stored_part(sum.y);
    scratch.sums[2][arm] += stored_part(sum.z);
  }

  template <bool InQuads>
  KOKKOS_FORCEINLINE_FUNCTION TripleGradient<Number> pull_of(const Scratch& scratch, const Scalar* row, int j,
                                                             int k) const {
    const Tile& tile = scratch.tile;
    const int n_sections = this->form.n_sections;
    const Scalar* const weights = row + this->angular_start(tile.species[j], tile.species[k]);
    const Number cosine = tile.cosine(j, k);
    const Angle<Number> angle = angle_of(cosine);
    const Number mean = tile.mean(j, k);
    const Scalar eta = *this->angular_eta;
    const Scalar zeta = *this->zeta;

    Contraction<Number> sums{};
    for (int section = 0; section < n_sections; section += 4) {
      const auto directions = *reinterpret_cast<const Pack<Scalar, 8>*>(this->work.directions + section);
      Number factors[4];
      Number slopes[4];
      for (int n = 0; n < 4; ++n) {
        const Pack<Scalar, 2> direction{{directions.lane[2 * n], directions.lane[2 * n + 1]}};
        const Number closeness = closeness_of(cosine, angle.sine, direction);
        const Number lower = power_of<Schedule>(closeness, zeta - 1);
        factors[n] = lower * closeness;
        slopes[n] = lower * turn_of(angle.cotangent, direction);
      }
      const Scalar* next = weights + section;
      for (int m = 0; m < this->form.n_angular_shifts; ++m, next += n_sections) {
        const Number offset = mean + -this->angular_shifts[m];
        sums.add(
            offset, gaussian_of<Schedule>(offset, eta), quad_from(next, n_sections - section, InQuads),
            [&](int n) { return factors[n]; }, [&](int n) { return slopes[n]; });
      }
    }
    return tile.pull(j, k, cosine, sums, scratch.envelope_slopes, eta, zeta);
  }
};

}  // namespace kmlip::detail
