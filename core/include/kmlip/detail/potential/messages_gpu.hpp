// GPU form of the evaluator's interaction. A team takes one atom, and stages the terms of its pairs in passes.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/potential/pair_terms.hpp>

namespace kmlip::detail {

/// For each pass over an atom's pairs, and each round of their bands, stages the terms and calls use(count).
template <bool WithSlopes, class Team, class Scalar, int Order, class Use>
KOKKOS_FORCEINLINE_FUNCTION void for_each_staged_pass(const Team& team, const Messages<Scalar>& problem, int atom,
                                                      PairTerms<Scalar, Order>& terms, const Use& use) {
  const Slots slots = problem.slots_of(atom);
  for (int start = slots.begin, count = 0; start < slots.end; start += count) {
    count = smaller(PairTerms<Scalar, Order>::size, slots.end - start);
    for (int round = 0; round < problem.n_rounds; ++round) {
      team.team_barrier();
      for_team(team, count, [&](int k) {
        terms.load(problem, k, start + k);
        terms.measure(problem.cutoff, k);
        terms.find_band(problem, k, atom, round);
      });
      team.team_barrier();
      for_team(team, count * round_width, [&](int item) {
        const int k = item % count;
        const int v = item / count;
        if (v >= terms.count[k]) return;
        terms.template sense<WithSlopes>(k, v, problem.inverse_mu[terms.begin[k] + v],
                                         problem.sigma[terms.begin[k] + v]);
      });
      team.team_barrier();
      use(count);
    }
  }
}

/// A thread keeps all components of one column in registers.
template <class Scalar, int Order, class Schedule>
struct MessagesGpu : Messages<Scalar> {
  using Scratch = PairTerms<Scalar, Order>;
  static constexpr int n_components = Scratch::n_components;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    Scratch& terms = *fast_scratch_of<Schedule, Scratch>(team);
    const int atom = this->first_atom + team.league_rank();
    const int width = this->width;
    for (int first = 0; first < width; first += team.team_size()) {
      const int column = first + team.team_rank();
      Scalar sums[n_components] = {};
      for_each_staged_pass<false>(team, *this, atom, terms, [&](int count) {
        for (int k = 0; k < count && column < width; ++k) {
          const Scalar* const weighted = terms.weighted[k] + column;
          Scalar message = 0;
          for (int v = 0; v < terms.count[k]; ++v) message += terms.values[k][v] * weighted[v * width];
          for (int t = 0; t < n_components; ++t) sums[t] += terms.harmonics[t][k] * message;
        }
      });
      for (int t = 0; t < n_components; ++t) {
        if (column < width) this->tensors[(wide_product(atom, n_components) + t) * width + column] = sums[t];
      }
    }
  }
};

/// It takes the columns in blocks. For each, a few threads share a pair and leave its message's gradient in scratch.
/// Then a thread takes a pack of one row of `grad_weighted`, and adds the pairs in their order.
template <class Scalar, int Order, class Schedule>
struct MessageGradientsGpu : Messages<Scalar> {
  using Terms = PairTerms<Scalar, Order>;
  using Unit = Pack<Scalar>;
  static constexpr int n_components = Terms::n_components;
  static constexpr int threads_per_pair = 8, block_packs = 32;

  struct Scratch {
    Unit grad_messages[Terms::size][block_packs];
    Terms terms;
    Scalar products[n_components][Terms::size * threads_per_pair];
  };

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    Scratch& scratch = *fast_scratch_of<Schedule, Scratch>(team);
    const int row_packs = this->width / pack_lanes<Scalar>;
    Unit* grad_rows = nullptr;
    if (this->by_sender()) {
      grad_rows = reinterpret_cast<Unit*>(this->grad_weighted + team.league_rank() * this->weighted_size());
      for_team(team, this->n_sensitivities * row_packs, [&](int pack) { grad_rows[pack] = Unit::filled(0); });
    }
    for_each_staged_pass<true>(team, *this, this->first_atom + team.league_rank(), scratch.terms, [&](int count) {
      for (int first = 0; first < row_packs; first += block_packs) {
        const int n_packs = smaller(block_packs, row_packs - first);
        if (first > 0) team.team_barrier();
        for_team(team, count * threads_per_pair, [&](int item) { take_part_of_pair(scratch, item, first, n_packs); });
        team.team_barrier();
        for_team(team, count, [&](int k) { finish_pair(scratch, k); });
        if (grad_rows == nullptr) continue;
        for_team(team, this->n_sensitivities * n_packs, [&](int item) {
          const int sensitivity = item / n_packs;
          const int pack = item % n_packs;
          add_to_row(scratch, count, sensitivity, pack, grad_rows[sensitivity * row_packs + first + pack]);
        });
      }
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION static Scalar dot(const Unit& one, const Unit& other) {
    Scalar sum = 0;
    for (int lane = 0; lane < pack_lanes<Scalar>; ++lane) sum += one.lane[lane] * other.lane[lane];
    return sum;
  }

  KOKKOS_FORCEINLINE_FUNCTION void take_part_of_pair(Scratch& scratch, int item, int first, int n_packs) const {
    const Terms& terms = scratch.terms;
    const int k = item / threads_per_pair;
    const int row_packs = this->width / pack_lanes<Scalar>;
    const Unit* const weighted = reinterpret_cast<const Unit*>(terms.weighted[k]) + first;
    const Unit* const grad_tensors = reinterpret_cast<const Unit*>(terms.tensors[k]) + first;
    Scalar products[n_components] = {};
    for (int pack = item % threads_per_pair; pack < n_packs && terms.count[k] > 0; pack += threads_per_pair) {
      Unit message = Unit::filled(0);
      Unit slope = Unit::filled(0);
      for (int v = 0; v < terms.count[k]; ++v) {
        const Unit row = weighted[v * row_packs + pack];
        message.add_product(terms.values[k][v], row);
        slope.add_product(terms.slopes[k][v], row);
      }
      Unit grad_message = grad_tensors[pack];
      for (int t = 1; t < n_components; ++t) {
        const Unit row = grad_tensors[t * row_packs + pack];
        grad_message.add_product(terms.harmonics[t][k], row);
        products[t] += dot(row, message);
      }
      products[0] += dot(grad_message, slope);
      scratch.grad_messages[k][pack] = grad_message;
    }
    for (int t = 0; t < n_components; ++t) scratch.products[t][item] = products[t];
  }

  KOKKOS_FORCEINLINE_FUNCTION void finish_pair(const Scratch& scratch, int k) const {
    if (scratch.terms.count[k] == 0) return;
    Scalar gradients[9] = {};
    for (int t = 0; t < n_components; ++t) {
      for (int part = 0; part < threads_per_pair; ++part)
        gradients[t] += scratch.products[t][k * threads_per_pair + part];
    }
    scratch.terms.add_gradient(*this, k, gradients);
  }

  KOKKOS_FORCEINLINE_FUNCTION static void add_to_row(const Scratch& scratch, int count, int sensitivity, int pack,
                                                     Unit& target) {
    Unit sum = Unit::filled(0);
    bool has_terms = false;
    for (int k = 0; k < count; ++k) {
      const int v = sensitivity - scratch.terms.begin[k];
      if (v < 0 || v >= scratch.terms.count[k]) continue;
      sum.add_product(scratch.terms.values[k][v], scratch.grad_messages[k][pack]);
      has_terms = true;
    }
    if (!has_terms) return;
    sum.add(target);
    target = sum;
  }
};

}  // namespace kmlip::detail
