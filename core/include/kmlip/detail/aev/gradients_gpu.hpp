// GPU form of the AEV's gradient with respect to the vector of each edge. On dual numbers the same kernel gives the
// derivative of that gradient along a tangent.
//
// One team computes one atom, a chunk of triples at a time. First each thread reduces one triple to the three numbers
// of a TripleGradient, in scratch memory. Then each thread sums those that belong to one angular neighbour, so no
// atomics are needed.
#pragma once

#include <cstdint>
#include <kmlip/detail/aev/staging_gpu.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/math/dual.hpp>

namespace kmlip::detail {

/// Writes the gradient with respect to the vector of each of an atom's edges.
template <class Scalar, class Number, class Schedule>
struct AevGradientsGpu : AevKernelGpu<Scalar, Number> {
  using Tile = AevTileGpu<Number>;
  static constexpr int resident = Schedule::aev_gradients_resident[number_type_index<Scalar, Number>];
  static constexpr int chunk = 64;  // The number of triples in scratch memory at a time.

  /// The TripleGradients of a chunk, with one array for each member.
  struct TripleGradients {
    NumberArray<Number, chunk> cross, along_j, along_k;
  };
  struct Scratch {
    union {
      CandidateRanks ranks;
      TripleGradients triples;
    };
    Tile tile;
    NumberArray<Number, aev_tile_angular> envelope_slopes;
    Scalar sums[3][aev_tile_angular];       // The gradient of each angular neighbour so far.
    std::uint8_t places[aev_tile_angular];  // The place of each angular neighbour among the tile's candidates.
  };

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int center = team.league_rank();
    const Candidates around = this->candidates_of(center);
    if (this->writes_blank_gradients(around, team.team_rank(), team.team_size())) return;

    const Scalar* const row = this->features.gradient + wide_product(center, this->n_features);
    Scratch& scratch = *fast_scratch_of<Schedule, Scratch>(team);
    const auto write = [&](const AevEdge& edge, const Vector3Of<Scalar>& gradient) {
      Scalar* const target = this->gradient_of(edge);
      target[0] = gradient.x;
      target[1] = gradient.y;
      target[2] = gradient.z;
    };
    const auto take = [&](const StagedNeighbor<Number>& neighbor, bool is_diagonal) {
      if (neighbor.angular_index >= 0)
        scratch.envelope_slopes.set(neighbor.angular_index, neighbor.angular_envelope_slope);
      if (!is_diagonal) return;
      const Vector3Of<Scalar> gradient = radial(neighbor, row);
      if (neighbor.angular_index < 0) return write(neighbor.edge, gradient);
      scratch.places[neighbor.angular_index] = std::uint8_t(neighbor.place);
      scratch.sums[0][neighbor.angular_index] = gradient.x;
      scratch.sums[1][neighbor.angular_index] = gradient.y;
      scratch.sums[2][neighbor.angular_index] = gradient.z;
    };
    const auto stage = [&](Slots candidates, int base) {
      return this->stage(team, around, candidates, base, scratch.tile, scratch.ranks, take,
                         [&](const AevEdge& edge) { write(edge, {}); });
    };
    for_each_tile_pair<true>(around.size(), stage, [&](const TilePair& pair) {
      this->in_quads ? angular<true>(team, pair, scratch, row) : angular<false>(team, pair, scratch, row);
      for_team(team, pair.is_last ? pair.own.size() : 0, [&](int index) {
        write(this->edge(around, pair.candidates.begin + scratch.places[index]),
              {scratch.sums[0][index], scratch.sums[1][index], scratch.sums[2][index]});
      });
    });
  }

  /// The gradient of the radial features with respect to one neighbour's vector.
  KOKKOS_FORCEINLINE_FUNCTION Vector3Of<Scalar> radial(const StagedNeighbor<Number>& neighbor,
                                                       const Scalar* row) const {
    const int n_shifts = this->form.n_radial_shifts;
    const Scalar* const weights = row + neighbor.species * n_shifts;
    const Scalar eta = *this->radial_eta;
    Number total{};
    for (int m = 0; m < n_shifts; m += 4) {
      const auto shifts = pack_at<4>(this->work.radial_shifts + m);
      const Pack<Scalar, 4> weight = quad_from(weights + m, n_shifts - m, this->in_quads);
      for (int k = 0; k < 4; ++k)
        total += radial_slope_of<Schedule>(neighbor.length.value + -shifts.lane[k], neighbor.radial_envelope, eta) *
                 weight.lane[k];
    }
    const Number scale = total * neighbor.length.inverse * Scalar(0.25);
    const Vector3Of<Number>& vector = neighbor.vector;
    return {stored_part(vector.x * scale), stored_part(vector.y * scale), stored_part(vector.z * scale)};
  }

  /// The neighbour k that j is paired with in a round. Triples are numbered by rounds, and a round has one triple for
  /// each j. Within one tile, k is j + 1 in the first round, then j + 2, and so on cyclically, until halfway round
  /// every pair has come up once. Between two tiles, each round takes one neighbour of the second.
  KOKKOS_FORCEINLINE_FUNCTION static int partner_of(const TilePair& pair, int j, int round) {
    const int next = j + round + 1;
    return !pair.is_diagonal ? pair.partners.begin + round : next < pair.own.end ? next : next - pair.own.end;
  }

  /// Adds the gradients of the triples of a pair of tiles to the sums of the first tile's angular neighbours.
  template <bool InQuads, class Team>
  KOKKOS_FORCEINLINE_FUNCTION void angular(const Team& team, const TilePair& pair, Scratch& scratch,
                                           const Scalar* row) const {
    const int total = pair.n_triples();
    const float inverse_n_angular = Schedule::quotient(1.0F, float(pair.own.end));
    for (int begin = 0; begin < total; begin += chunk) {
      const int count = smaller(int{chunk}, total - begin);
      for_team(team, count, [&](int place) {
        const int round = small_quotient(begin + place, inverse_n_angular);
        const int j = begin + place - round * pair.own.end;
        const TripleGradient<Number> gradient =
            gradient_of_triple<InQuads>(scratch, row, j, partner_of(pair, j, round));
        scratch.triples.cross.set(place, gradient.cross);
        scratch.triples.along_j.set(place, gradient.along_j);
        scratch.triples.along_k.set(place, gradient.along_k);
      });
      team.team_barrier();
      for_team(team, pair.own.end, [&](int index) {
        gather(pair, scratch, index, begin, count, small_quotient(begin, inverse_n_angular));
      });
      team.team_barrier();
    }
  }

  /// Adds to one neighbour's sum the triples of the current chunk in which it is j or, within one tile, k. The chunk
  /// holds `count` triples from `begin` on, and starts in round `round`.
  KOKKOS_FORCEINLINE_FUNCTION void gather(const TilePair& pair, Scratch& scratch, int index, int begin, int count,
                                          int round) const {
    const Tile& tile = scratch.tile;
    const TripleGradients& triples = scratch.triples;
    const int n_angular = pair.own.end;
    Vector3Of<Number> sum{};
    Number along{};
    for (int start = round * n_angular - begin; start < count; start += n_angular, ++round) {
      if (const int place = start + index; unsigned(place) < unsigned(count)) {
        sum.add_product(triples.cross[place], tile.vector(partner_of(pair, index, round)));
        along += triples.along_j[place];
      }
      const int j = index - round - 1 + (index <= round ? n_angular : 0);
      if (const int place = start + j; pair.is_diagonal && unsigned(place) < unsigned(count)) {
        sum.add_product(triples.cross[place], tile.vector(j));
        along += triples.along_k[place];
      }
    }
    sum.add_product(along * tile.inverses[index], tile.vector(index));
    scratch.sums[0][index] += stored_part(sum.x);
    scratch.sums[1][index] += stored_part(sum.y);
    scratch.sums[2][index] += stored_part(sum.z);
  }

  /// Computes the gradient of one triple. `row` is the incoming gradient of the atom's features.
  template <bool InQuads>
  KOKKOS_FORCEINLINE_FUNCTION TripleGradient<Number> gradient_of_triple(const Scratch& scratch, const Scalar* row,
                                                                        int j, int k) const {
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
      const auto directions = pack_at<8>(this->work.directions[section].lane);
      Number factors[4];
      Number slopes[4];
      for (int n = 0; n < 4; ++n) {
        const Pack<Scalar, 2> direction{{directions.lane[2 * n], directions.lane[2 * n + 1]}};
        const Number base = angular_base_of(cosine, angle.sine, direction);
        const Number lower_power = power_of<Schedule>(base, zeta - 1);
        factors[n] = lower_power * base;
        slopes[n] = lower_power * section_slope_of(angle.cotangent, direction);
      }
      const Scalar* next = weights + section;
      for (int m = 0; m < this->form.n_angular_shifts; ++m, next += n_sections) {
        const Number offset = mean + -this->angular_shifts[m];
        sums.add(
            offset, gaussian_of<Schedule>(offset, eta), quad_from(next, n_sections - section, InQuads),
            [&](int n) { return factors[n]; }, [&](int n) { return slopes[n]; });
      }
    }
    return tile.triple_gradient(j, k, cosine, sums, scratch.envelope_slopes, eta, zeta);
  }
};

}  // namespace kmlip::detail
