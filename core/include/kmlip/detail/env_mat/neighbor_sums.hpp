// The sums behind the force and the virial: over the slots that have a given atom as their neighbour, over a row, and
// over a frame. The CPU and GPU forms share this code, and differ in how they divide the work.
//
// A table does not list the slots in which an atom is the neighbour, and sorting the slots would take longer than all
// the rest. So each slot adds its term to a fixed-point sum of that atom, which does not depend on the order.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/env_mat/fixed_point_sums.hpp>
#include <kmlip/detail/env_mat/table.hpp>
#include <kmlip/detail/segments/ordered_sums.hpp>

namespace kmlip::detail {

/// The terms that a slot contributes: its vector in `left` for Width 3, or the outer product of its vectors in `left`
/// and `right` for Width 9.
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

/// The GPU form divides a row into this many interleaved parts, so that adjacent threads read adjacent slots.
inline constexpr int max_row_parts = 8;

/// For each atom, sums the terms of the slots that have it as their neighbour. For vectors (Width 3) it also subtracts
/// the sum over the atom's own row.
///
/// `measure` calls produce(entry) once for the terms of each filled slot, and `add` later reads the same terms from
/// `terms`. So `produce` may compute them, if it also stores them there.
template <class Scalar, int Width, bool GpuForm, class Produce>
struct SumByNeighbor : TableEntries {
  using Sums = FixedPointSums<Scalar, Width>;
  static constexpr bool subtracts_row = Width == 3;
  static constexpr bool splits_rows = GpuForm;
  static constexpr int n_columns = components_per_item<GpuForm>;  // The terms of a slot that one work item adds.
  static constexpr int n_column_groups = Width / n_columns;
  static constexpr int n_parts = splits_rows ? max_row_parts : 1;
  static constexpr int n_in_flight = splits_rows ? 8 : 1;  // The slots that a work item loads at a time.

  Sums sums;
  SlotTerms<Scalar, Scalar, Width> terms;
  Produce produce;
  Scalar* row_parts;  // (rows, parts, 3): the sum over each part of a row.
  Scalar* results;

  /// `add` divides a row's slots among this many work items: one on a CPU, and one per eight slots on a GPU.
  KOKKOS_FORCEINLINE_FUNCTION int n_slot_groups() const { return splits_rows ? divide_up(n_slots, n_in_flight) : 1; }

  KOKKOS_FORCEINLINE_FUNCTION int first_atom_of(int row) const {
    return int(std::uint32_t(row) / std::uint32_t(n_centers)) * n_atoms;
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t index_at(int row, std::int64_t slot) const {
    return slot < n_slots ? nlist[wide_product(row, n_slots) + slot] : -1;
  }

  /// Finds the scales of the sums from one part of a row, and stores that part's own sum.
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
      sums.template measure<GpuForm>(first_atom + index, values);
      for (int k = 0; k < Width; ++k) own[k] += values[k];
    }
    for (int k = 0; k < Width && subtracts_row; ++k) row_parts[item * Width + k] = own[k];
  }

  /// Not inlined, so that the CPU runs the same instructions however the work is divided among threads. Inlined copies
  /// could fuse different multiply-adds, and so round differently.
  [[gnu::noinline]] void measure_cpu(std::int64_t item) const {
    SumByNeighbor(*this).measure(item);  // A local copy's members stay in registers: no store can alias them.
  }

  KOKKOS_FORCEINLINE_FUNCTION void add(std::int64_t item) const {
    const auto slot_group = std::uint32_t(item / n_column_groups);
    const auto row = int(slot_group / std::uint32_t(n_slot_groups()));
    const int first_atom = first_atom_of(row);
    const int first_slot = int(slot_group) - row * n_slot_groups();
    for (int slot = first_slot; slot < (splits_rows ? first_slot + 1 : n_slots); ++slot)
      add_round(row, slot, first_atom, int(item % n_column_groups) * n_columns);
  }

  /// Adds `n_in_flight` slots. It loads them all before it adds any, so that the latencies of the loads overlap.
  KOKKOS_FORCEINLINE_FUNCTION void add_round(int row, int first_slot, int first_atom, int first_column) const {
    const auto slot_at = [&](int turn) { return first_slot + wide_product(turn, n_slot_groups()); };
    int atoms[n_in_flight];
    int exponents[n_in_flight];
    Scalar values[n_in_flight][n_columns];
    typename Sums::Addition additions[n_in_flight][n_columns];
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
        additions[turn][k] = sums.add(atoms[turn], exponents[turn], first_column + k, values[turn][k]);
    }
    for (int turn = 0; turn < n_in_flight; ++turn) {
      for (int k = 0; k < n_columns; ++k) sums.carry(atoms[turn], first_column + k, additions[turn][k]);
    }
  }

  /// Converts an atom's sums to floating point, and subtracts its own row where that is wanted.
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

/// One step of a SumByNeighbor, as a kernel.
template <class Sum, SumStep Step>
struct StepOfSum {
  Sum sum;

  std::int64_t items_per_frame() const {
    if (Step == SumStep::measure) return wide_product(sum.n_centers, Sum::n_parts);
    if (Step == SumStep::add) return wide_product(sum.n_centers, sum.n_slot_groups()) * Sum::n_column_groups;
    return sum.n_atoms;
  }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(std::int64_t item) const {
    if constexpr (Step == SumStep::clear) sum.sums.clear(item);
    if constexpr (Step == SumStep::measure && Sum::splits_rows) sum.measure(item);
    if constexpr (Step == SumStep::measure && !Sum::splits_rows) {
      KOKKOS_IF_ON_HOST((sum.measure_cpu(item);))
    }
    if constexpr (Step == SumStep::add) sum.add(item);
    if constexpr (Step == SumStep::finish) sum.finish(item);
  }
};

/// CPU form: one thread runs all steps for a whole frame. It needs no atomics, and keeps the frame in its cache.
template <class Sum>
struct SumFrameCpu {
  Sum sum;

  void operator()(std::int64_t frame) const {
    const auto run = [&](const auto& step) {  // Each step is a local copy of `sum`, which no store can alias.
      const std::int64_t count = step.items_per_frame();
      for (std::int64_t item = frame * count; item < (frame + 1) * count; ++item) step(item);
    };
    run(StepOfSum<Sum, SumStep::clear>{sum});
    run(StepOfSum<Sum, SumStep::measure>{sum});
    run(StepOfSum<Sum, SumStep::add>{sum});
    run(StepOfSum<Sum, SumStep::finish>{sum});
  }
};

template <bool GpuForm, class Space, class Scalar, int Width, class Produce>
void sum_by_neighbor(const Space& space, const TableEntries& entries, const FixedPointSums<Scalar, Width>& sums,
                     const SlotTerms<Scalar, Scalar, Width>& terms, const Produce& produce, Scalar* row_parts,
                     Scalar* results) {
  using Sum = SumByNeighbor<Scalar, Width, GpuForm, Produce>;
  Sum sum{entries, sums, terms, produce, row_parts, results};
  if constexpr (!GpuForm) {
    // Each thread takes whole frames, unless that would leave more than half of the threads idle.
    sum.sums.needs_atomics = 2 * entries.n_frames < round_up(entries.n_frames, space.concurrency());
    if (!sum.sums.needs_atomics)
      return launch_range("kmlip::env_mat::sum_frame", space, entries.n_frames, SumFrameCpu<Sum>{sum});
  }
  const auto run = [&](const char* label, const auto& step) {
    launch_range(label, space, entries.n_frames * step.items_per_frame(), step);
  };
  run("kmlip::env_mat::clear_sums", StepOfSum<Sum, SumStep::clear>{sum});
  run("kmlip::env_mat::measure_terms", StepOfSum<Sum, SumStep::measure>{sum});
  run("kmlip::env_mat::add_terms", StepOfSum<Sum, SumStep::add>{sum});
  run("kmlip::env_mat::finish_sums", StepOfSum<Sum, SumStep::finish>{sum});
}

/// Each centre's share of the cell's gradient: the sum over its slots of the outer product of the shift and the
/// gradient for rij. A work item computes one row of that 3 x 3 matrix.
template <class Scalar, bool GpuForm>
struct SumCellGradient : TableEntries {
  SlotTerms<std::int32_t, Scalar, 9> terms;
  Scalar* results;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    Kokkos::Array<Scalar, 3> sums{};
    add_terms<GpuForm>(sums, {0, n_slots}, [&](int slot) {
      const std::int64_t entry = item / 3 * n_slots + slot;
      Kokkos::Array<Scalar, 3> values;
      for (int k = 0; k < 3; ++k) values[k] = is_filled(entry) ? terms(entry, 3 * int(item % 3) + k) : 0;
      return values;
    });
    for (int k = 0; k < 3; ++k) results[3 * item + k] = sums[k] + blank<Scalar>();
  }
};

/// Sums each chunk of each frame's 3 x 3 matrices, in float64. A work item is one element of one chunk's sum.
template <class From, class To, bool GpuForm>
struct SumMatrices {
  const From* matrices;
  To* sums;
  int per_frame, chunk, n_chunks;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const int first = int(item / 9 % n_chunks) * chunk;
    const From* column = matrices + 9 * (item / 9 / n_chunks * per_frame + first) + item % 9;
    Kokkos::Array<double, 1> sum{};
    add_terms<GpuForm>(sum, {0, smaller(chunk, per_frame - first)},
                       [&](int k) { return Kokkos::Array<double, 1>{double(column[wide_product(k, 9)])}; });
    sums[item] = To(sum[0]);
  }
};

/// Sums the 3 x 3 matrices of each frame in two passes: within chunks, and then over the chunks. The chunks depend only
/// on the size of a frame, so a frame has the same sum in any batch.
struct FrameSums {
  int n_frames, per_frame, chunk, n_chunks;
  double* partial;

  FrameSums(Arena& arena, std::int64_t frames, std::int64_t size)
      : n_frames(int(frames)),
        per_frame(int(size)),
        chunk(int(std::sqrt(double(size))) + 1),
        n_chunks(divide_up(per_frame, chunk)),
        partial(arena.take<double>(9 * frames * n_chunks)) {}

  template <bool GpuForm, class Space, class Scalar>
  void run(const Space& space, const Scalar* matrices, Scalar* sums) const {
    launch_range("kmlip::env_mat::sum_chunks", space, 9 * wide_product(n_frames, n_chunks),
                 SumMatrices<Scalar, double, GpuForm>{matrices, partial, per_frame, chunk, n_chunks});
    launch_range("kmlip::env_mat::sum_frames", space, wide_product(n_frames, 9),
                 SumMatrices<double, Scalar, GpuForm>{partial, sums, n_chunks, n_chunks, 1});
  }
};

}  // namespace kmlip::detail
