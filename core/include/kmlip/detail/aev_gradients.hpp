// The AEV's gradient for the vector of each side on a GPU, or on dual numbers its derivative along a tangent. A team
// takes an atom. Each thread reduces a triple to three numbers in scratch, and then each gathers those of an arm.
#pragma once

#include <cstdint>
#include <kmlip/detail/aev_tiles.hpp>

namespace kmlip::detail {

template <class Scalar, class Number, class Schedule>
struct AevGradients : AevKernel<Scalar, Number> {
  using Tile = AevTile<Number>;
  static constexpr int chunk = 64;

  struct Scratch {
    Tile tile;
    Numbers<Number, aev_arms> envelope_slopes;
    Numbers<Number, chunk> cross, along_j, along_k;
    Scalar sums[3][aev_arms];
    std::uint8_t arm_at[aev_candidates];
  };

  static int scratch_bytes(int /*n_threads*/) { return sizeof(Scratch); }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int center = team.league_rank();
    const Candidates around = this->candidates_of(center);
    if (this->writes_blank_gradients(around, team.team_rank(), team.team_size())) return;

    const Scalar* const row = this->features.gradient + wide_product(center, this->n_features);
    Scratch& scratch = *Schedule::known_scratch(scratch_of<Scratch>(team));
    const auto start_arm = [&](int arm, int place, Number slope, Slots arms) {
      scratch.envelope_slopes.set(arm, slope);
      if (arms.begin > 0) return;
      scratch.arm_at[place] = std::uint8_t(arm);
      for (auto& sums : scratch.sums) sums[arm] = 0;
    };
    const auto stage = [&](Slots candidates, int base) { return this->stage(team, around, candidates, base, scratch.tile, start_arm); };
    for_each_tile_pair<true>(around.size(), stage, [&](const TilePair& pair) {
      angular(team, pair, scratch, row);
      if (!pair.is_last) return;
      for (int place = team.team_rank(); place < pair.candidates.size(); place += team.team_size()) {
        const Side side = this->side(around, pair.candidates.begin + place);
        const int key = pair.is_diagonal ? scratch.tile.key(place) : this->key_of(around, side, place);
        Triad<Scalar> gradient{};
        if (key != CandidateKey::none) gradient = radial(around, side, key, row);
        if (key != CandidateKey::none && (key & CandidateKey::arm) != 0) {
          const int arm = scratch.arm_at[place] % aev_arms;
          gradient.add_product(1, {scratch.sums[0][arm], scratch.sums[1][arm], scratch.sums[2][arm]});
        }
        Scalar* const target = this->gradient_of(side);
        target[0] = gradient.x;
        target[1] = gradient.y;
        target[2] = gradient.z;
      }
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION Triad<Scalar> radial(const Candidates& around, const Side& side, int key,
                                                   const Scalar* row) const {
    const auto vector = this->vector_for(around, side, key);
    const auto length = Length<Number>::of_square(vector.dot(vector));
    const Sloped<Number> envelope = envelope_of(this->form.cutoff_function, length.value, this->inverse_radial_cutoff);
    const int n_shifts = this->form.n_radial_shifts;
    const Scalar* const weights = row + (key >> CandidateKey::species_shift) * n_shifts;
    const Scalar eta = *this->radial_eta;
    Number total{};
    for (int m = 0; m < n_shifts; ++m)
      total += radial_slope_of(length.value + -this->radial_shifts[m], envelope, eta) * weights[m];
    const Number scale = total * length.inverse * Scalar(0.25);
    return {result_of(vector.x * scale), result_of(vector.y * scale), result_of(vector.z * scale)};
  }

  /// Triples go in rounds, in each of which arm j meets one partner. Among its own tile's arms that is the next one
  /// after j, then the one after that, and so on halfway round.
  KOKKOS_FORCEINLINE_FUNCTION static int partner_of(const TilePair& pair, int j, int round) {
    const int next = j + round + 1;
    return !pair.is_diagonal ? pair.partners.begin + round : next < pair.arms.end ? next : next - pair.arms.end;
  }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void angular(const Team& team, const TilePair& pair, Scratch& scratch,
                                           const Scalar* row) const {
    const int n_arms = pair.arms.size();
    const int total = pair.is_diagonal ? n_arms * (n_arms - 1) / 2 : n_arms * pair.partners.size();
    for (int begin = 0; begin < total; begin += chunk) {
      const int count = smaller(chunk, total - begin);
      for (int place = team.team_rank(); place < count; place += team.team_size())
        reduce(pair, scratch, row, begin + place, place);
      team.team_barrier();
      for (int arm = team.team_rank(); arm < n_arms; arm += team.team_size()) gather(pair, scratch, arm, begin, count);
      team.team_barrier();
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void gather(const TilePair& pair, Scratch& scratch, int arm, int begin, int count) const {
    const Tile& tile = scratch.tile;
    const int n_arms = pair.arms.size();
    Triad<Number> sum{};
    Number along{};
    int round = begin / n_arms;
    for (int start = round * n_arms - begin; start < count; start += n_arms, ++round) {
      if (const int place = start + arm; place >= 0 && place < count) {
        sum.add_product(scratch.cross[place], tile.vector(partner_of(pair, arm, round)));
        along += scratch.along_j[place];
      }
      const int j = arm - round - 1 + (arm <= round ? n_arms : 0);
      if (const int place = start + j; pair.is_diagonal && place >= 0 && place < count) {
        sum.add_product(scratch.cross[place], tile.vector(j));
        along += scratch.along_k[place];
      }
    }
    sum.add_product(along * tile.inverses[arm], tile.vector(arm));
    scratch.sums[0][arm] += result_of(sum.x);
    scratch.sums[1][arm] += result_of(sum.y);
    scratch.sums[2][arm] += result_of(sum.z);
  }

  KOKKOS_FORCEINLINE_FUNCTION void reduce(const TilePair& pair, Scratch& scratch, const Scalar* row, int triple,
                                          int place) const {
    const Tile& tile = scratch.tile;
    const int round = triple / pair.arms.end;
    const int j = triple - round * pair.arms.end;
    const int k = partner_of(pair, j, round);
    const Scalar* const weights = row + this->angular_start(tile.species[j], tile.species[k]);
    const Number cosine = tile.cosine(j, k);
    const Number sine = sine_from(cosine);
    const Number cotangent = cosine * reciprocal(sine);
    const Number mean = tile.mean(j, k);
    const Scalar eta = *this->angular_eta;
    const Scalar zeta = *this->zeta;

    Contraction<Number> sums{};
    for (int section = 0; section < this->form.n_sections; section += 4) {
      Number factors[4];
      Number slopes[4];
      for (int n = 0; n < 4; ++n) {
        const Pack<Scalar, 2> direction = this->direction_at(section + n);
        const Number closeness = closeness_of(cosine, sine, direction);
        const Number lower = power_of(closeness, logarithm(value_of(closeness)), zeta - 1);
        factors[n] = lower * closeness;
        slopes[n] = lower * turn_of(cotangent, direction);
      }
      for (int m = 0; m < this->form.n_angular_shifts; ++m) {
        sums.add(mean + -this->angular_shifts[m], eta, this->quad_at(weights + m * this->form.n_sections, section),
                 [&](int n) { return factors[n]; }, [&](int n) { return slopes[n]; });
      }
    }
    const Pull<Number> pull = tile.pull(j, k, cosine, sums, scratch.envelope_slopes, eta, zeta);
    scratch.cross.set(place, pull.cross);
    scratch.along_j.set(place, pull.along_j);
    scratch.along_k.set(place, pull.along_k);
  }
};

}  // namespace kmlip::detail
