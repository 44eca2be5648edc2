// The gradient of the AEV for the vector of each side, or on dual numbers its derivative along a tangent. A team takes
// an atom. Each thread reduces a triple to three numbers in scratch, and then each gathers those of an arm.
#pragma once

#include <cstdint>
#include <kmlip/detail/aev_tiles.hpp>

namespace kmlip::detail {

template <class Scalar, class Number, int Lanes, class Schedule>
struct AevGradients : AevKernel<Scalar, Number> {
  using Tile = AevTile<Number>;
  using Quad = Pack<Scalar, 4>;
  static constexpr int chunk = 64;

  struct Scratch {
    Tile tile;
    Numbers<Number, aev_arms> envelope_slopes;
    /// A triple adds `cross` times its other vector to the gradient of each, and `along` times its own direction.
    Numbers<Number, chunk> cross, along_j, along_k;
    Scalar sums[3][aev_arms];
    std::uint8_t arm_at[aev_candidates];
  };

  int scratch_bytes() const { return sizeof(Scratch); }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int center = team.league_rank();
    const Candidates around = this->candidates_of(center);
    const std::int32_t faults = this->faults_of(center);
    if (faults != 0 || this->species[center] < 0 || this->features.gradient == nullptr) {
      const Scalar blank = faults != 0 ? Kokkos::Experimental::quiet_NaN<Scalar>::value : Scalar(0);
      for (int k = team.team_rank(); k < around.size(); k += team.team_size()) {
        const Side side = this->side(around, k);
        for (int axis = 0; axis < 3; ++axis)
          this->gradient_of(side)[axis] = this->species[side.atom] == -1 ? Scalar(0) : blank;
      }
      return;
    }

    const Scalar* const row = this->features.gradient + wide_product(center, this->n_features);
    Scratch& scratch = *Schedule::known_scratch(scratch_of<Scratch>(team));
    const auto start_arm = [&](int arm, int place, Number slope, Slots arms) {
      scratch.envelope_slopes.set(arm, slope);
      if (arms.begin > 0) return;
      scratch.arm_at[place] = std::uint8_t(arm);
      for (auto& sums : scratch.sums) sums[arm] = 0;
    };
    this->template for_each_tile_pair<true>(team, around, scratch.tile, start_arm, [&](const TilePair& pair) {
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
    const auto vector = this->template vector_for<Number>(around, side, key);
    const auto length = Length<Number>::of_square(vector.dot(vector));
    const Sloped<Number> envelope = envelope_of(this->form.cutoff_function, length.value, this->inverse_radial_cutoff);
    const int n_shifts = this->form.n_radial_shifts;
    const Scalar* const weights = row + (key >> CandidateKey::species_shift) * n_shifts;
    const Scalar eta = *this->radial_eta;
    const Number steepness = envelope.value * (-2 * eta);
    const auto term = [&](int m) {
      const Number offset = length.value + -this->radial_shifts[m];
      return gaussian_of(offset, eta) * (envelope.slope + steepness * offset) * weights[m];
    };
    Numbers<Number, Lanes> sums{};
    int m = 0;
    for (; m + Lanes <= n_shifts; m += Lanes)
      for_lanes<Lanes>([&](int lane) { sums.set(lane, sums[lane] + term(m + lane)); });
    Number total{};
    for (int lane = 0; lane < Lanes; ++lane) total += sums[lane];
    for (; Lanes > 1 && m < n_shifts; ++m) total += term(m);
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
      for (int first = team.team_rank() * Lanes; first < count; first += team.team_size() * Lanes)
        reduce(pair, scratch, row, begin + first, first);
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

  /// The incoming gradients of four sections, with zeros past the last.
  KOKKOS_FORCEINLINE_FUNCTION Quad quad_at(const Scalar* weights, int section) const {
    if (this->in_quads) return *reinterpret_cast<const Quad*>(weights + section);
    Quad quad;
    for (int n = 0; n < 4; ++n) quad.lane[n] = section + n < this->form.n_sections ? weights[section + n] : 0;
    return quad;
  }

  /// A host's lanes may run past the last triple, into a round whose results nothing reads.
  KOKKOS_FORCEINLINE_FUNCTION void reduce(const TilePair& pair, Scratch& scratch, const Scalar* row, int first,
                                          int place) const {
    const Tile& tile = scratch.tile;
    const int last_round = pair.is_diagonal ? pair.arms.end / 2 - 1 : pair.partners.size() - 1;
    int js[Lanes];
    int ks[Lanes];
    int starts[Lanes];
    Numbers<Number, Lanes> cosines, sines, cotangents, means;
    for (int lane = 0, round = first / pair.arms.end, j = first - round * pair.arms.end; lane < Lanes; ++lane) {
      const int k = partner_of(pair, j, smaller(round, last_round));
      js[lane] = j;
      ks[lane] = k;
      starts[lane] = this->angular_start(tile.species[j], tile.species[k]);
      cosines.set(lane, tile.vector(j).dot(tile.vector(k)) * tile.to_cosine(j, k));
      means.set(lane, (tile.lengths[j] + tile.lengths[k]) * Scalar(0.5));
      round += j + 1 == pair.arms.end ? 1 : 0;
      j = j + 1 == pair.arms.end ? 0 : j + 1;
    }
    const Scalar eta = *this->angular_eta;
    const Scalar zeta = *this->zeta;
    for_lanes<Lanes>([&](int lane) {
      sines.set(lane, sine_from(cosines[lane]));
      cotangents.set(lane, cosines[lane] * reciprocal(sines[lane]));
    });

    // The contraction of the incoming gradient with the terms, and with their slopes but for constant factors.
    Numbers<Number, Lanes> totals{}, by_mean{}, by_cosine{};
    for (int section = 0; section < this->form.n_sections; section += 4) {
      Numbers<Number, Lanes> factors[4], slopes[4];
      for (int n = 0; n < 4; ++n) {
        const Pack<Scalar, 2> direction = this->work.directions[smaller(section + n, this->form.n_sections - 1)];
        for_lanes<Lanes>([&](int lane) {
          const Number closeness = closeness_of(cosines[lane], sines[lane], direction);
          const Number lower = power_of(closeness, zeta - 1);
          factors[n].set(lane, lower * closeness);
          slopes[n].set(lane, lower * (cotangents[lane] * -direction.lane[1] + direction.lane[0]));
        });
      }
      for (int m = 0; m < this->form.n_angular_shifts; ++m) {
        const Scalar center = this->angular_shifts[m];
        Quad weights[Lanes];
        for (int lane = 0; lane < Lanes; ++lane)
          weights[lane] = quad_at(row + starts[lane] + m * this->form.n_sections, section);
        for_lanes<Lanes>([&](int lane) {
          const Number offset = means[lane] + -center;
          const Number gaussian = gaussian_of(offset, eta);
          const auto contract = [&](const Numbers<Number, Lanes>* terms) {
            const Scalar* const weight = weights[lane].lane;
            return gaussian * (terms[0][lane] * weight[0] + terms[1][lane] * weight[1] + terms[2][lane] * weight[2] +
                               terms[3][lane] * weight[3]);
          };
          const Number term = contract(factors);
          totals.set(lane, totals[lane] + term);
          by_mean.set(lane, by_mean[lane] + term * offset);
          by_cosine.set(lane, by_cosine[lane] + contract(slopes));
        });
      }
    }

    for (int lane = 0; lane < Lanes; ++lane) {
      const int j = js[lane];
      const int k = ks[lane];
      const Number weight = tile.envelopes[j] * tile.envelopes[k];
      const Number turn = by_cosine[lane] * weight * zeta;
      const Number shrink = zero_if(tile.is_clamped(j, k), turn * cosines[lane]);
      const Number stretch = by_mean[lane] * weight * (-2 * eta);
      const auto along = [&](int own, int other) {
        return stretch + totals[lane] * scratch.envelope_slopes[own] * tile.envelopes[other] * Scalar(2) -
               shrink * tile.inverses[own];
      };
      scratch.cross.set(place + lane, turn * tile.to_cosine(j, k));
      scratch.along_j.set(place + lane, along(j, k));
      scratch.along_k.set(place + lane, along(k, j));
    }
  }
};

}  // namespace kmlip::detail
