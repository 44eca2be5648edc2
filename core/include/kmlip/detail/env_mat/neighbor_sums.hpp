// Sums over the slots that name an atom, over a row, and over a frame. A table does not list the slots that name an
// atom, and sorting them would take longer than all the rest, so each slot adds its term to an integer sum.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/env_mat/fixed_point_sums.hpp>
#include <kmlip/detail/env_mat/table.hpp>
#include <kmlip/detail/segments/ordered_sums.hpp>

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

  KOKKOS_FORCEINLINE_FUNCTION Kokkos::Array<Scalar, Width> operator()(std::int64_t entry) const {
    Kokkos::Array<Scalar, Width> all;
    for (int column = 0; column < Width; ++column) all[column] = (*this)(entry, column);
    return all;
  }
};

/// A GPU takes a row in interleaved parts, so that neighbouring threads read neighbouring slots.
inline constexpr int most_row_parts = 8;

/// For vectors, the sum over the atom's own row is subtracted. A work item of `add` takes `n_columns` of a slot's
/// terms. produce(entry) gives the terms of a filled slot, and may write them where `terms` reads them later.
template <class Scalar, int Width, bool Tiled, class Produce>
struct SumByNeighbor : TableEntries {
  using Sums = IntegerSums<Scalar, Width>;
  static constexpr bool subtracts_row = Width == 3;
  static constexpr bool shares_rows = Tiled;
  static constexpr int n_columns = components_per_item<Tiled>;
  static constexpr int n_groups = Width / n_columns;
  static constexpr int n_parts = shares_rows ? most_row_parts : 1;
  static constexpr int n_in_flight = shares_rows ? 8 : 1;

  Sums sums;
  SlotTerms<Scalar, Scalar, Width> terms;
  Produce produce;
  Scalar* row_parts;  // (rows, parts, 3)
  Scalar* results;

  /// Of a row. Where it is shared, they have just one round of slots each.
  KOKKOS_FORCEINLINE_FUNCTION int n_adders() const { return shares_rows ? divide_up(n_slots, n_in_flight) : 1; }

  KOKKOS_FORCEINLINE_FUNCTION int first_atom_of(int row) const {
    return int(std::uint32_t(row) / std::uint32_t(n_centers)) * n_atoms;
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t index_at(int row, std::int64_t slot) const {
    return slot < n_slots ? nlist[wide_product(row, n_slots) + slot] : -1;
  }

  KOKKOS_FORCEINLINE_FUNCTION void measure(std::int64_t item) const {
    const auto row = int(item / n_parts);
    const int first_atom = first_atom_of(row);
    Kokkos::Array<Scalar, Width> own{};
    std::int64_t next = index_at(row, item % n_parts);
    for (std::int64_t slot = item % n_parts; slot < n_slots; slot += n_parts) {
      const std::int64_t index = next;
      next = index_at(row, slot + n_parts);
      if (!is_atom(index)) continue;
      const Kokkos::Array<Scalar, Width> values = produce(wide_product(row, n_slots) + slot);
      sums.template measure<Tiled>(first_atom + index, values);
      for (int k = 0; k < Width; ++k) own[k] += values[k];
    }
    for (int k = 0; k < Width && subtracts_row; ++k) row_parts[item * Width + k] = own[k];
  }

  /// Compiled once for all ways of sharing the work, since inlined copies may fuse different products and round apart.
  [[gnu::noinline]] void measure_on_host(std::int64_t item) const {
    SumByNeighbor(*this).measure(item);  // On a copy, which no store can alias.
  }

  KOKKOS_FORCEINLINE_FUNCTION void add(std::int64_t item) const {
    const auto adder = std::uint32_t(item / n_groups);
    const auto row = int(adder / std::uint32_t(n_adders()));
    const int first_atom = first_atom_of(row);
    const int first_slot = int(adder) - row * n_adders();
    for (int slot = first_slot; slot < (shares_rows ? first_slot + 1 : n_slots); ++slot)
      add_round(row, slot, first_atom, int(item % n_groups) * n_columns);
  }

  /// Loads for all of its slots before it adds any.
  KOKKOS_FORCEINLINE_FUNCTION void add_round(int row, int first_slot, int first_atom, int first_column) const {
    const auto slot_at = [&](int turn) { return first_slot + wide_product(turn, n_adders()); };
    int atoms[n_in_flight];
    int exponents[n_in_flight];
    Scalar values[n_in_flight][n_columns];
    typename Sums::Step steps[n_in_flight][n_columns];
    for (int turn = 0; turn < n_in_flight; ++turn) {
      const std::int64_t index = index_at(row, slot_at(turn));
      atoms[turn] = is_atom(index) ? first_atom + int(index) : -1;
    }
    for (int turn = 0; turn < n_in_flight; ++turn) {
      const std::int64_t entry = wide_product(row, n_slots) + slot_at(turn);
      exponents[turn] = atoms[turn] >= 0 ? sums.exponents[atoms[turn]] : Sums::not_finite;
      for (int k = 0; k < n_columns; ++k) values[turn][k] = atoms[turn] >= 0 ? terms(entry, first_column + k) : 0;
    }
    for (int turn = 0; turn < n_in_flight; ++turn) {
      for (int k = 0; k < n_columns; ++k)
        steps[turn][k] = sums.add(atoms[turn], exponents[turn], first_column + k, values[turn][k]);
    }
    for (int turn = 0; turn < n_in_flight; ++turn) {
      for (int k = 0; k < n_columns; ++k) sums.carry(atoms[turn], first_column + k, steps[turn][k]);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void finish(std::int64_t atom) const {
    const int frame = int(atom) / n_atoms;
    const int center = int(atom) - frame * n_atoms;
    Scalar found[Width];
    for (int column = 0; column < Width; ++column) {
      double total = sums.at(atom, column);
      if (subtracts_row && center < n_centers) {
        const Scalar* const parts = row_parts + wide_product(frame * n_centers + center, Width * n_parts) + column;
        for (int part = 0; part < n_parts; ++part) total -= parts[std::ptrdiff_t{Width} * part];
      }
      found[column] = Scalar(total) + blank<Scalar>();
    }
    for (int column = 0; column < Width; ++column) results[atom * Width + column] = found[column];
  }
};

enum class SumStep : std::uint8_t { clear, measure, add, finish };

template <class Sum, SumStep Step>
struct StepOfSum {
  Sum sum;

  std::int64_t items_per_frame() const {
    if (Step == SumStep::measure) return wide_product(sum.n_centers, Sum::n_parts);
    if (Step == SumStep::add) return wide_product(sum.n_centers, sum.n_adders()) * Sum::n_groups;
    return sum.n_atoms;
  }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(std::int64_t item) const {
    if constexpr (Step == SumStep::clear) sum.sums.clear(item);
    if constexpr (Step == SumStep::measure && Sum::shares_rows) sum.measure(item);
    if constexpr (Step == SumStep::measure && !Sum::shares_rows) {
      KOKKOS_IF_ON_HOST((sum.measure_on_host(item);))
    }
    if constexpr (Step == SumStep::add) sum.add(item);
    if constexpr (Step == SumStep::finish) sum.finish(item);
  }
};

/// A host's thread that has a frame to itself needs no atomics, and keeps the frame in its cache.
template <class Sum>
struct FrameOfSum {
  Sum sum;

  void operator()(std::int64_t frame) const {
    const auto run = [&](const auto& step) {  // On a copy, which no store can alias.
      const std::int64_t count = step.items_per_frame();
      for (std::int64_t item = frame * count; item < (frame + 1) * count; ++item) step(item);
    };
    run(StepOfSum<Sum, SumStep::clear>{sum});
    run(StepOfSum<Sum, SumStep::measure>{sum});
    run(StepOfSum<Sum, SumStep::add>{sum});
    run(StepOfSum<Sum, SumStep::finish>{sum});
  }
};

template <bool Tiled, class Space, class Scalar, int Width, class Produce>
void sum_by_neighbor(const Space& space, const TableEntries& entries, const IntegerSums<Scalar, Width>& sums,
                     const SlotTerms<Scalar, Scalar, Width>& terms, const Produce& produce, Scalar* row_parts,
                     Scalar* results) {
  using Sum = SumByNeighbor<Scalar, Width, Tiled, Produce>;
  Sum sum{entries, sums, terms, produce, row_parts, results};
  if constexpr (!Tiled) {
    sum.sums.are_shared = 2 * entries.n_frames < round_up(entries.n_frames, space.concurrency());
    if (!sum.sums.are_shared)
      return launch_range("kmlip::env_mat::sum_frame", space, entries.n_frames, FrameOfSum<Sum>{sum});
  }
  const auto run = [&](const char* label, const auto& step) {
    launch_range(label, space, entries.n_frames * step.items_per_frame(), step);
  };
  run("kmlip::env_mat::clear_sums", StepOfSum<Sum, SumStep::clear>{sum});
  run("kmlip::env_mat::measure_terms", StepOfSum<Sum, SumStep::measure>{sum});
  run("kmlip::env_mat::add_terms", StepOfSum<Sum, SumStep::add>{sum});
  run("kmlip::env_mat::finish_sums", StepOfSum<Sum, SumStep::finish>{sum});
}

/// Adds the outer products of shifts and vectors over each centre's row. A work item is a row of that matrix.
template <class Scalar, bool Tiled>
struct SumShifted : TableEntries {
  SlotTerms<std::int32_t, Scalar, 9> terms;
  Scalar* results;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    Kokkos::Array<Scalar, 3> sums{};
    add_terms<Tiled>(sums, {0, n_slots}, [&](int slot) {
      const std::int64_t entry = item / 3 * n_slots + slot;
      Kokkos::Array<Scalar, 3> values;
      for (int k = 0; k < 3; ++k) values[k] = is_filled(entry) ? terms(entry, 3 * int(item % 3) + k) : 0;
      return values;
    });
    for (int k = 0; k < 3; ++k) results[3 * item + k] = sums[k] + blank<Scalar>();
  }
};

/// Adds up each chunk of each frame's matrices.
template <class From, class To, bool Tiled>
struct SumMatrices {
  const From* matrices;
  To* sums;
  int per_frame, chunk, n_chunks;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const int first = int(item / 9 % n_chunks) * chunk;
    const From* column = matrices + 9 * (item / 9 / n_chunks * per_frame + first) + item % 9;
    Kokkos::Array<double, 1> sum{};
    add_terms<Tiled>(sum, {0, smaller(chunk, per_frame - first)},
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

  template <bool Tiled, class Space, class Scalar>
  void run(const Space& space, const Scalar* matrices, Scalar* sums) const {
    launch_range("kmlip::env_mat::sum_chunks", space, 9 * wide_product(n_frames, n_chunks),
                 SumMatrices<Scalar, double, Tiled>{matrices, partial, per_frame, chunk, n_chunks});
    launch_range("kmlip::env_mat::sum_frames", space, wide_product(n_frames, 9),
                 SumMatrices<double, Scalar, Tiled>{partial, sums, n_chunks, n_chunks, 1});
  }
};

}  // namespace kmlip::detail
