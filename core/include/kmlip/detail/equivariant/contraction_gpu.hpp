// GPU form of the contraction. A thread takes a few adjacent channels.
#pragma once

#include <cstdint>
#include <kmlip/detail/equivariant/channel_runs_gpu.hpp>
#include <kmlip/detail/equivariant/contraction_terms.hpp>
#include <kmlip/detail/math/dual.hpp>

namespace kmlip::detail {

template <class Scalar>
bool has_whole_packs(const SymmetricContraction<Scalar>& arrays) {
  return takes_packs(arrays.n_channels, arrays.features.value, arrays.features.tangent, arrays.features.gradient,
                     arrays.coefficients.value, arrays.coefficients.tangent, arrays.coefficients.gradient,
                     arrays.result.value, arrays.result.gradient);
}

template <class Scalar, class Number, int Lanes>
struct ContractionGpu : ContractionTerms<Scalar> {
  static constexpr int lanes = Lanes;
  using Unit = Pack<Scalar, Lanes>;
  using Run = NumberRun<Number, lanes>;
  using Channels = ChannelRun<Scalar, lanes>;

  /// A factor that the term lacks is -1, and a term with a bad index has none.
  struct alignas(16) Term {
    int output, factors[3];
  };

  ChannelRuns<Scalar, lanes> runs;

  explicit ContractionGpu(const ContractionTerms<Scalar>& terms)
      : ContractionTerms<Scalar>(terms), runs(int(terms.n_channels)) {}

  KOKKOS_FORCEINLINE_FUNCTION Term term_at(std::int64_t index) const {
    const std::int64_t* const row = this->terms + 4 * index;
    if (this->degree_of(row) == 0) return {0, {-1, -1, -1}};
    return {int(row[0]), {int(row[1]), int(row[2]), int(row[3])}};
  }

  KOKKOS_FORCEINLINE_FUNCTION std::int64_t row_of(int row) const { return wide_product(row, runs.n_channels); }

  /// A factor that the term lacks counts as 1.
  KOKKOS_FORCEINLINE_FUNCTION void load_factors(const Term& term, int atom, const Channels& channels,
                                                Run (&factors)[3]) const {
    KMLIP_UNROLL
    for (int k = 0; k < 3; ++k) {
      factors[k] = {};
      factors[k].values = Unit::filled(1);
      if (term.factors[k] >= 0)
        factors[k].load(this->features, row_of(atom) * this->n_inputs + row_of(term.factors[k]) + channels.first);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION Unit gradient_of(const Term& term, int atom, const Channels& channels) const {
    return channels.of(this->result.gradient + row_of(atom) * this->n_outputs + row_of(term.output));
  }
};

/// Writes the results of one atom, or a few, or with `Backward` the gradient of their features. The table decides which
/// row a term adds to, so the sums are in scratch, a window of rows at a time.
template <class Scalar, class Number, int Lanes, bool Backward>
struct ContractAtomsGpu : ContractionGpu<Scalar, Number, Lanes> {
  using Base = ContractionGpu<Scalar, Number, Lanes>;
  using Base::Base;
  using Term = typename Base::Term;
  using Unit = typename Base::Unit;
  static constexpr int window_rows = Backward ? 16 : 9, n_targets = Backward ? 3 : 1, resident = 12;
  static constexpr int batch = sizeof(Number) > sizeof(Scalar) ? 2
                                                               : 4;  // The terms whose loads are in flight together.

  struct Scratch {
    Unit sums[window_rows + 1][warp_size];  // The last row takes what lies outside the window.
    Term terms[warp_size];
  };

  std::int64_t n_warps() const {
    return wide_product(divide_up(this->elements.n_items, this->runs.n_atoms()), this->runs.n_blocks);
  }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& scratch, std::int64_t index) const {
    const int n_rows = int(Backward ? this->n_inputs : this->n_outputs);
    const auto for_own_atom = [&](const auto& visit) KMLIP_INLINE {
      warp.each([&](int thread) KMLIP_INLINE {
        const std::int64_t atom = index / this->runs.n_blocks * this->runs.n_atoms() + this->runs.atom_of(thread);
        const auto channels = this->runs.of(int(index % this->runs.n_blocks), thread);
        if (atom < this->elements.n_items && channels.exists) visit(thread, int(atom), channels);
      });
    };
    const auto has_terms = [&](int atom) {
      return this->elements.in_a_segment(atom) && (!Backward || this->result.gradient != nullptr);
    };
    for (int first_row = 0; first_row < n_rows; first_row += window_rows) {
      warp.each([&](int thread) KMLIP_INLINE {
        for (auto& row : scratch.sums) row[thread] = Unit::filled(this->elements.template blank<Scalar>());
      });
      bool is_bad = false;
      for (int first = 0; first < this->n_terms; first += warp_size) {
        const int count = smaller(warp_size, int(this->n_terms) - first);
        warp.wait();
        warp.each([&](int k) KMLIP_INLINE { scratch.terms[k] = this->term_at(first + smaller(k, count - 1)); });
        is_bad |= warp.ballot([&](int k) { return scratch.terms[k].factors[0] < 0; }) != 0;
        warp.wait();
        for_own_atom([&](int thread, int atom, const auto& channels) KMLIP_INLINE {
          if (has_terms(atom) && !is_bad) add_terms(scratch, thread, atom, channels, {first, first + count}, first_row);
        });
      }
      for_own_atom([&](int thread, int atom, const auto& channels) KMLIP_INLINE {
        Scalar* const rows = (Backward ? this->features.gradient : this->result.value) + this->row_of(atom) * n_rows;
        for (int row = 0; row < smaller(window_rows, n_rows - first_row); ++row) {
          channels.store(rows + this->row_of(first_row + row),
                         is_bad && has_terms(atom) ? Unit::filled(not_a_number<Scalar>) : scratch.sums[row][thread]);
        }
      });
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void add_terms(Scratch& scratch, int thread, int atom,
                                             const typename Base::Channels& channels, Slots terms,
                                             int first_row) const {
    const std::int64_t first_coefficient = this->row_of(this->elements.id(atom)) * this->n_terms;
    KMLIP_NO_UNROLL
    for (int start = 0; start < terms.size(); start += batch) {
      Unit parts[batch][n_targets];
      KMLIP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const Term term = scratch.terms[start + k];
        typename Base::Run factors[3];
        typename Base::Run coefficients;
        this->load_factors(term, atom, channels, factors);
        coefficients.load(
            this->coefficients,
            first_coefficient + this->row_of(smaller(terms.begin + start + k, terms.end - 1)) + channels.first);
        [[maybe_unused]] const Unit gradient = Backward ? this->gradient_of(term, atom, channels) : Unit{};
        KMLIP_UNROLL
        for (int c = 0; c < Base::lanes; ++c) {
          if constexpr (Backward) {
            const Number scale = coefficients[c] * gradient.lane[c];
            parts[k][0].lane[c] = stored_part(scale * factors[2][c] * factors[1][c]);
            parts[k][1].lane[c] = stored_part(scale * factors[2][c] * factors[0][c]);
            parts[k][2].lane[c] = stored_part(scale * factors[0][c] * factors[1][c]);
          } else {
            parts[k][0].lane[c] = stored_part(coefficients[c] * factors[0][c] * factors[1][c] * factors[2][c]);
          }
        }
      }
      KMLIP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const Term term = scratch.terms[start + k];
        KMLIP_UNROLL
        for (int target = 0; target < n_targets; ++target) {
          const auto row = unsigned((Backward ? term.factors[target] : term.output) - first_row);
          Unit& place =
              scratch.sums[start + k < terms.size() ? smaller(row, unsigned{window_rows}) : window_rows][thread];
          Unit sum = place;
          sum.add(parts[k][target]);
          place = sum;
        }
      }
    }
  }
};

/// A team writes the gradient of one of an element's coefficients, for a block of channels. Its warps take the runs of
/// atoms in turn.
template <class Scalar, class Number, int Lanes>
struct ContractElementsGpu : ContractionGpu<Scalar, Number, Lanes> {
  using Base = ContractionGpu<Scalar, Number, Lanes>;
  using Base::Base;
  using Unit = typename Base::Unit;
  static constexpr int n_threads = 256, resident = 2, batch = sizeof(Number) > sizeof(Scalar) ? 2 : 4;

  struct Scratch {
    Unit sums[n_threads];
  };

  std::int64_t n_teams() const { return this->n_terms * this->elements.n_segments * this->runs.n_blocks; }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const ThreadGroup<n_threads>& team, Scratch& scratch,
                                              std::int64_t index) const {
    const auto block = int(index / this->n_terms % this->runs.n_blocks);
    const auto element = int(index / this->n_terms / this->runs.n_blocks);
    const auto term = this->term_at(index % this->n_terms);
    const bool has_terms = this->result.gradient != nullptr;
    const Slots slots = has_terms && term.factors[0] >= 0 ? this->elements.slots(element) : Slots{0, 0};
    const int n_parts = n_threads / this->runs.n_threads();
    team.each([&](int thread) KMLIP_INLINE {
      Unit total{};
      for (std::int64_t begin = slots.begin + this->runs.atom_of(thread) * Base::run_atoms; begin < slots.end;
           begin += n_parts * Base::run_atoms)
        total.add(sum_of_run(term, this->runs.of(block, thread), int(begin),
                             smaller(Base::run_atoms, slots.end - int(begin))));
      scratch.sums[thread] = total;
    });
    team.wait();
    team.each([&](int thread) KMLIP_INLINE {
      if (this->runs.atom_of(thread) > 0 || !this->runs.of(block, thread).exists) return;
      const bool is_bad = has_terms && term.factors[0] < 0 && this->elements.slots(element).size() > 0;
      Unit total = Unit::filled(this->elements.template blank<Scalar>() + nan_if<Scalar>(is_bad));
      for (int part = 0; part < n_parts; ++part) total.add(scratch.sums[part * this->runs.n_threads() + thread]);
      this->runs.of(block, thread)
          .store(this->coefficients.gradient + (element * this->n_terms + index % this->n_terms) * this->n_channels,
                 total);
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION Unit sum_of_run(const typename Base::Term& term, const typename Base::Channels& channels,
                                              int begin, int count) const {
    Unit sum{};
    KMLIP_NO_UNROLL
    for (int start = 0; start < count; start += batch) {
      KMLIP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const int atom = this->elements.item(begin + smaller(start + k, count - 1));
        typename Base::Run factors[3];
        this->load_factors(term, atom, channels, factors);
        const Unit gradient = this->gradient_of(term, atom, channels);
        for (int c = 0; c < Base::lanes; ++c)
          sum.lane[c] += zero_if(start + k >= count,
                                 stored_part(factors[0][c] * gradient.lane[c] * factors[1][c] * factors[2][c]));
      }
    }
    return sum;
  }
};

}  // namespace kmlip::detail
