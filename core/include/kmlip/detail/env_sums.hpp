// Sums over the slots that name an atom, over a row, and over a frame. A table does not list the slots that name an
// atom, and sorting them would take longer than all the rest, so each slot adds its term to an integer sum.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/env_table.hpp>
#include <kmlip/detail/integer_sums.hpp>
#include <kmlip/detail/term_sums.hpp>

namespace kmlip::detail {

/// The vector of a slot, or with `right` its outer product with that one.
template <class Left, class Scalar, int Width>
struct SlotTerms {
  const Left* left;
  const Scalar* right;

  KOKKOS_FORCEINLINE_FUNCTION Scalar operator()(std::int64_t entry, int column) const {
    if constexpr (Width == 3) {
      return left[3 * entry + column];
    } else {
      const Left factor = left[3 * entry + column / 3];
      return Scalar(factor) * right[3 * entry + column % 3];
    }
  }
};

struct TermsAreGiven {
  KOKKOS_FUNCTION void operator()(std::int64_t /*entry*/) const {}
};

/// A GPU sums a row in interleaved parts, so that neighbouring threads read neighbouring slots.
inline constexpr int most_row_parts = 8;

/// For vectors, the sum over the atom's own row is subtracted. A work item of `add` or `finish` takes `Columns`.
/// produce(entry) may write the terms of a slot, just before they are first read.
template <class Scalar, int Width, int Columns, class Produce>
struct SumByNeighbor : TableEntries {
  static constexpr int n_groups = Width / Columns;
  static constexpr int n_in_flight = Columns == 1 ? 4 : 1;
  static constexpr int n_row_parts = Width != 3 ? 0 : Columns == 1 ? most_row_parts : 1;

  IntegerSums<Scalar, Width> sums;
  SlotTerms<Scalar, Scalar, Width> terms;
  Produce produce;
  Scalar* row_parts;  // (rows, parts, 3)
  Scalar* results;

  KOKKOS_FORCEINLINE_FUNCTION void measure(std::int64_t entry) const {
    produce(entry);
    int largest = 0;
    for (int k = 0; k < Width; ++k) largest = larger(largest, sums.exponent_of(terms(entry, k)));
    if (is_filled(entry)) sums.measure(neighbor_of(entry), largest);
  }

  KOKKOS_FORCEINLINE_FUNCTION int n_adders() const { return divide_up(n_entries(), n_in_flight); }

  /// Takes several slots, a whole launch apart, and loads for all of them before it adds.
  KOKKOS_FORCEINLINE_FUNCTION void add(std::int64_t item) const {
    const int first = int(item % n_groups) * Columns;
    std::int64_t atoms[n_in_flight];
    int exponents[n_in_flight];
    Scalar values[n_in_flight][Columns];
    for (int turn = 0; turn < n_in_flight; ++turn) {
      const std::int64_t wanted = item / n_groups + wide_product(turn, n_adders());
      const auto entry = smaller<std::int64_t>(wanted, n_entries() - 1);
      const std::int64_t atom = neighbor_of(entry);
      const bool counts = is_filled(entry);
      atoms[turn] = counts && entry == wanted ? atom : -1;
      for (int k = 0; k < Columns; ++k) values[turn][k] = terms(entry, first + k);
    }
    for (int turn = 0; turn < n_in_flight; ++turn)
      exponents[turn] = atoms[turn] >= 0 ? sums.exponents[atoms[turn]] : sums.not_finite;
    for (int turn = 0; turn < n_in_flight; ++turn) {
      for (int k = 0; k < Columns; ++k) sums.add(atoms[turn], exponents[turn], first + k, values[turn][k]);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void sum_row_part(std::int64_t item) const {
    constexpr int step = larger(int{n_row_parts}, 1);
    const int part = int(item / n_groups % step);
    const auto own =
        row_sums<Scalar, Columns>(int(item / n_groups / step), part, step, terms, int(item % n_groups) * Columns);
    for (int k = 0; k < Columns; ++k) row_parts[item * Columns + k] = own[k];
  }

  KOKKOS_FORCEINLINE_FUNCTION void finish(std::int64_t item) const {
    const auto atom = int(item / n_groups);
    const int frame = atom / n_atoms;
    const int center = atom - frame * n_atoms;
    for (int k = 0; k < Columns; ++k) {
      const int column = int(item % n_groups) * Columns + k;
      double total = sums.at(atom, column);
      if (center < n_centers) {
        const Scalar* const parts = row_parts + wide_product(frame * n_centers + center, 3 * n_row_parts) + column;
        for (int part = 0; part < n_row_parts; ++part) total -= parts[std::ptrdiff_t{3} * part];
      }
      results[item * Columns + k] = Scalar(total) + blank<Scalar>();
    }
  }
};

enum class SumStep : std::uint8_t { clear, measure, add, finish };

template <class Sum, SumStep Step>
struct StepOfSum {
  Sum sum;

  KOKKOS_FORCEINLINE_FUNCTION std::int64_t n_row_items() const {
    return wide_product(sum.n_frames * sum.n_centers, Sum::n_row_parts * Sum::n_groups);
  }
  std::int64_t size() const {
    if (Step == SumStep::add) return n_row_items() + wide_product(sum.n_adders(), Sum::n_groups);
    return Step == SumStep::measure
               ? sum.n_entries()
               : sum.sums.n_atoms * (Step == SumStep::finish ? Sum::n_groups : sum.sums.stride / 2);
  }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    if constexpr (Step == SumStep::clear) sum.sums.clear(item);
    if constexpr (Step == SumStep::measure) sum.measure(item);
    if constexpr (Step == SumStep::add) item < n_row_items() ? sum.sum_row_part(item) : sum.add(item - n_row_items());
    if constexpr (Step == SumStep::finish) sum.finish(item);
  }
};

/// A host's thread that has a frame to itself needs no atomics, and keeps the frame in its cache.
template <class Sum>
struct FrameOfSum {
  Sum sum;

  void operator()(std::int64_t frame) const {
    const Sum own = sum;  // Which no store can alias.
    const auto each = [&](std::int64_t count, const auto& step) {
      for (std::int64_t item = frame * count; item < (frame + 1) * count; ++item) step(item);
    };
    const std::int64_t n_entries = wide_product(own.n_centers, own.n_slots);
    each(wide_product(own.n_atoms, own.sums.stride / 2), [&](std::int64_t item) { own.sums.clear(item); });
    each(n_entries, [&](std::int64_t item) { own.measure(item); });
    each(n_entries * Sum::n_groups, [&](std::int64_t item) { own.add(item); });
    each(wide_product(own.n_centers, Sum::n_row_parts), [&](std::int64_t item) { own.sum_row_part(item); });
    each(wide_product(own.n_atoms, Sum::n_groups), [&](std::int64_t item) { own.finish(item); });
  }
};

template <class Space, class Scalar, int Width, class Produce>
void sum_by_neighbor(const Space& space, const TableEntries& entries, const IntegerSums<Scalar, Width>& sums,
                     const SlotTerms<Scalar, Scalar, Width>& terms, const Produce& produce, Scalar* row_parts,
                     Scalar* results) {
  using Sum = SumByNeighbor<Scalar, Width, components_per_item<Space>, Produce>;
  Sum sum{entries, sums, terms, produce, row_parts, results};
  if constexpr (on_host<Space>) {
    sum.sums.are_shared = 2 * entries.n_frames < round_up(entries.n_frames, space.concurrency());
    if (!sum.sums.are_shared)
      return launch_range("kmlip::env_mat::sum_frame", space, entries.n_frames, FrameOfSum<Sum>{sum});
  }
  const auto run = [&](const char* label, const auto& step) { launch_range(label, space, step.size(), step); };
  run("kmlip::env_mat::clear_sums", StepOfSum<Sum, SumStep::clear>{sum});
  run("kmlip::env_mat::measure_terms", StepOfSum<Sum, SumStep::measure>{sum});
  run("kmlip::env_mat::add_terms", StepOfSum<Sum, SumStep::add>{sum});
  run("kmlip::env_mat::finish_sums", StepOfSum<Sum, SumStep::finish>{sum});
}

/// Adds the outer products of shifts and vectors over each centre's row. A work item is a row of that matrix.
template <class Scalar>
struct SumShifted : TableEntries {
  SlotTerms<std::int32_t, Scalar, 9> terms;
  Scalar* results;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const auto sums = row_sums<Scalar, 3>(int(item / 3), 0, 1, terms, 3 * int(item % 3));
    for (int k = 0; k < 3; ++k) results[3 * item + k] = sums[k] + blank<Scalar>();
  }
};

/// Adds up each chunk of each frame's matrices.
template <class From, class To>
struct SumMatrices {
  const From* matrices;
  To* sums;
  int per_frame, chunk, n_chunks;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const int first = int(item / 9 % n_chunks) * chunk;
    const From* column = matrices + 9 * (item / 9 / n_chunks * per_frame + first) + item % 9;
    Kokkos::Array<double, 1> sum{};
    add_terms(sum, {0, smaller(chunk, per_frame - first)},
              [&](int k) { return Kokkos::Array<double, 1>{double(column[wide_product(k, 9)])}; });
    sums[item] = To(sum[0]);
  }
};

/// The chunks depend on the size of a frame alone, so a frame has the same sum in any batch.
struct FrameSums {
  int n_frames, per_frame, chunk, n_chunks;
  double* partial;

  FrameSums(Arena& arena, std::int64_t frames, std::int64_t size)
      : n_frames(int(frames)),
        per_frame(int(size)),
        chunk(int(std::sqrt(double(size))) + 1),
        n_chunks(divide_up(per_frame, chunk)),
        partial(arena.take<double>(9 * frames * n_chunks)) {}

  template <class Space, class Scalar>
  void run(const Space& space, const Scalar* matrices, Scalar* sums) const {
    launch_range("kmlip::env_mat::sum_chunks", space, 9 * wide_product(n_frames, n_chunks),
                 SumMatrices<Scalar, double>{matrices, partial, per_frame, chunk, n_chunks});
    launch_range("kmlip::env_mat::sum_frames", space, wide_product(n_frames, 9),
                 SumMatrices<double, Scalar>{partial, sums, n_chunks, n_chunks, 1});
  }
};

}  // namespace kmlip::detail
