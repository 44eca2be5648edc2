// DeePMD's environment matrix for se_e2_a, with its force and virial. env_mat_arrays.hpp has the formulas.
//
//     matrix:  env_neighbors and env_rows, or env_rows_of_table
//     force:   minus env_gradient, which is env_vectors_transpose of g, the gradient that env_rows gives for net_deriv
//     virial:  minus env_outer_sums of g and rij
#pragma once

#include <cstdint>
#include <kmlip/detail/env_mat/neighbor_sums.hpp>
#include <kmlip/detail/env_mat/search.hpp>
#include <kmlip/detail/env_mat/slot_values.hpp>
#include <kmlip/env_mat_arrays.hpp>
#include <kmlip/neighbors.hpp>

namespace kmlip {
namespace detail {

template <class Space, class Scalar>
Systems<Space, Scalar> frames_of(const EnvSearch<Scalar>& search, const std::int64_t* batch, const bool* mask) {
  const std::int64_t n_atoms = search.n_frames * search.n_atoms;
  const auto if_given = [](const void* data, std::int64_t size) { return data != nullptr ? size : 0; };
  return {View<Space, const Scalar**>(search.positions, n_atoms, 3),
          View<Space, const Scalar***>(search.cells, if_given(search.cells, search.n_frames), 3, 3),
          View<Space, const bool**>(search.pbc, if_given(search.pbc, search.n_frames), 3),
          View<Space, const std::int64_t*>(batch, if_given(batch, n_atoms)),
          View<Space, const bool*>(mask, if_given(mask, n_atoms)),
          search.n_frames,
          search.axes};
}

template <class Scalar>
struct TransposeLayout {
  IntegerSums<Scalar, 3> atoms;
  FrameSums frames;
  Scalar* by_center;  // The parts of its row's sum, and later its share of the cell's gradient.

  TransposeLayout(Arena& arena, const EnvTable& table)
      : atoms(arena, table.n_frames * table.n_atoms, table.n_centers * table.n_slots),
        frames(arena, table.n_frames, table.n_centers),
        by_center(arena.take<Scalar>(3 * most_row_parts * table.n_frames * table.n_centers)) {}
};

template <class Scalar>
struct GradientLayout : TransposeLayout<Scalar> {
  Scalar* by_rij;  // Of the filled slots alone.

  GradientLayout(Arena& arena, const EnvTable& table)
      : TransposeLayout<Scalar>(arena, table),
        by_rij(arena.take<Scalar>(3 * table.n_frames * table.n_centers * table.n_slots)) {}
};

template <class Scalar>
struct OuterSumsLayout {
  IntegerSums<Scalar, 9> atoms;
  FrameSums frames;

  OuterSumsLayout(Arena& arena, const EnvTable& table)
      : atoms(arena, table.n_frames * table.n_atoms, table.n_centers * table.n_slots),
        frames(arena, table.n_frames, table.n_atoms) {}
};

template <bool Tiled, class Space, class Scalar, class Produce>
void transpose(const Space& space, const TableEntries& entries, const Scalar* by_rij, Scalar* by_positions,
               Scalar* by_cells, const TransposeLayout<Scalar>& work, const Produce& produce) {
  if (by_cells != nullptr && entries.n_entries() > 0 && entries.shifts == nullptr)
    throw std::invalid_argument("kmlip: the table has no shifts");
  sum_by_neighbor<Tiled>(space, entries, work.atoms, {by_rij, nullptr}, produce, work.by_center, by_positions);
  if (by_cells == nullptr) return;
  launch_range<SmallBlocks>("kmlip::env_mat::cells", space, 3 * wide_product(entries.n_frames, entries.n_centers),
                            SumShifted<Scalar, Tiled>{entries, {entries.shifts, by_rij}, work.by_center});
  work.frames.template run<Tiled>(space, work.by_center, by_cells);
}

template <class Scalar>
void expect_rows_of(const EnvTable& table, const EnvRows<Scalar>& rows) {
  if (rows.n_rows != table.n_frames * table.n_centers || rows.n_slots != table.n_slots)
    throw std::invalid_argument("kmlip: the rows must have the sizes of the table");
}

}  // namespace detail

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
std::int64_t env_neighbors_workspace(const EnvSearch<Scalar>& search, const Schedule& schedule = {}) {
  const std::int64_t n_slots = detail::block_starts_of(search).at[search.n_blocks];
  const auto frames = detail::frames_of<Space>(search, nullptr, nullptr);
  return detail::bytes_of<detail::EnvSearchLayout<Scalar>>(
      search, n_slots, search_workspace(frames, {search.rcut, false, false}, schedule));
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_neighbors(const Space& space, const EnvSearch<Scalar>& search, Workspace<Space> workspace,
                   const Schedule& schedule = {}) {
  using namespace detail;
  const BlockStarts starts = block_starts_of(search);
  const int n_slots = starts.at[search.n_blocks];
  const SearchOptions options{search.rcut, false, false};
  const std::int64_t search_bytes = search_workspace(frames_of<Space>(search, nullptr, nullptr), options, schedule);
  const auto work = lay_out<EnvSearchLayout<Scalar>>(workspace, search, n_slots, search_bytes);
  const Systems<Space, Scalar> frames = frames_of<Space>(search, work.batch, work.mask);
  const Workspace<Space> search_memory(work.search, search_bytes);
  const SearchState state = search_state(frames, options, work.summary, search_memory, schedule);

  const PrepareFrames<Scalar> prepare{search, work, starts};
  const CheckTypes check{state, search.types, search.n_types};
  count_pairs(space, state, nullptr, FusedKernels<PrepareFrames<Scalar>, CheckTypes>{prepare.size(), prepare, check},
              schedule);
  const TableRows rows = work.splits ? work.mixed : TableRows{search.nlist, search.shifts, search.rij, nullptr};
  const Selection table{state,
                        rows,
                        search.dropped,
                        search.status,
                        search.outcome,
                        search.types,
                        work.heap_squares,
                        rows.shifts != nullptr ? rows.shifts : work.spare_shifts,
                        n_slots,
                        work.splits ? 1 : int(search.n_blocks),
                        work.block_starts,
                        larger(int(search.n_atoms), 1)};
  select_nearest(space, table, nullptr, schedule);
  if (work.splits)
    launch_range("kmlip::env_mat::split", space, state.atoms.n_atoms * search.n_blocks,
                 SplitByType<Scalar>{search, work});
}

/// rij = positions[neighbor] - positions[center] + shifts cell, 0 in an empty slot, and NaN for an index out of range.
/// `cells` is (frames, 3, 3), or null for a table with no shifts.
template <class Space, class Scalar>
void env_vectors(const Space& space, const EnvTable& table, const Scalar* positions, const Scalar* cells, Scalar* rij) {
  const detail::EnvVectors<Scalar> vectors(table, positions, cells, rij);
  detail::launch_range("kmlip::env_mat::vectors", space, vectors.n_entries(), vectors);
}

template <class Scalar>
std::int64_t env_vectors_transpose_workspace(const EnvTable& table) {
  return detail::bytes_of<detail::TransposeLayout<Scalar>>(table);
}

/// Turns a gradient for rij into those for the positions and, unless `by_cells` is null, the cells.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_vectors_transpose(const Space& space, const EnvTable& table, const Scalar* by_rij, Scalar* by_positions,
                           Scalar* by_cells, Workspace<Space> workspace, const Schedule& /*schedule*/ = {}) {
  using namespace detail;
  const TableEntries entries(table);
  const auto work = lay_out<TransposeLayout<Scalar>>(workspace, table);
  transpose<uses_gpu_form<Space, Schedule>>(space, entries, by_rij, by_positions, by_cells, work,
                                            SlotTerms<Scalar, Scalar, 3>{by_rij, nullptr});
}

template <class Scalar>
std::int64_t env_outer_sums_workspace(const EnvTable& table) {
  return detail::bytes_of<detail::OuterSumsLayout<Scalar>>(table);
}

/// by_atom[n][a][b] adds left[a] right[b] over the slots that name atom n, and by_frame adds those over each frame.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_outer_sums(const Space& space, const EnvTable& table, const Scalar* left, const Scalar* right, Scalar* by_atom,
                    Scalar* by_frame, Workspace<Space> workspace, const Schedule& /*schedule*/ = {}) {
  using namespace detail;
  constexpr bool tiled = uses_gpu_form<Space, Schedule>;
  const TableEntries entries(table);
  const auto work = lay_out<OuterSumsLayout<Scalar>>(workspace, table);
  const SlotTerms<Scalar, Scalar, 9> terms{left, right};
  sum_by_neighbor<tiled>(space, entries, work.atoms, terms, terms, static_cast<Scalar*>(nullptr), by_atom);
  work.frames.template run<tiled>(space, by_atom, by_frame);
}

/// products[a] = the sum of matrices[neighbor][a][b] vectors[b] in each slot: the transpose of env_outer_sums.
template <class Space, class Scalar>
void env_spread(const Space& space, const EnvTable& table, const Scalar* matrices, const Scalar* vectors,
                Scalar* products) {
  const detail::TableEntries entries(table);
  detail::launch_range("kmlip::env_mat::spread", space, entries.n_entries(),
                       detail::EnvSpread<Scalar>{entries, matrices, vectors, products});
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_rows(const Space& space, const EnvRows<Scalar>& rows, Derivative derivative, const Schedule& schedule = {}) {
  using namespace detail;
  constexpr bool tiled = uses_gpu_form<Space, Schedule>;
  const EnvSlots<Scalar, Scalar, true, tiled> values(rows);
  const std::int64_t size = values.size();
  if constexpr (tiled) {
    if (derivative == Derivative::none && rows.em_deriv != nullptr) {
      using Kernel = EnvSlotTiles<Scalar, Schedule>;
      const int n_threads = schedule.env_threads;
      const TeamShape shape{divide_up(size, n_threads), n_threads, n_threads * Kernel::bytes_per_slot};
      return launch_teams("kmlip::env_mat::values", space, shape, Kernel{values});
    }
  }
  with_number<Scalar>(derivative, [&](auto zero) {
    using Number = decltype(zero);
    if (derivative != Derivative::first &&
        (rows.em.value != nullptr || rows.switches.value != nullptr || rows.em_deriv != nullptr))
      launch_range("kmlip::env_mat::values", space, size, EnvSlots<Scalar, Number, true, tiled>(rows));
    if (derivative != Derivative::none && rows.rij.gradient != nullptr)
      launch_range("kmlip::env_mat::gradients", space, size, EnvSlots<Scalar, Number, false, tiled>(rows));
  });
}

/// env_vectors, and then the values of the rows, which read this `rij` in place of their own. Sets the table's status
/// to any fault of its indices, or of a type from n_types on.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_rows_of_table(const Space& space, const EnvTable& table, const Scalar* positions, const Scalar* cells,
                       std::int64_t n_types, Scalar* rij, EnvRows<Scalar> rows, const Schedule& schedule = {}) {
  using namespace detail;
  expect_rows_of(table, rows);
  rows.rij.value = rij;
  const EnvSlots<Scalar, Scalar, true, uses_gpu_form<Space, Schedule>> values(rows);
  const Both vectors{EnvVectors<Scalar>(table, positions, cells, rij),
                     CheckTable{TableEntries(table), rows.types, n_types}};
  launch_range("kmlip::env_mat::clear_status", space, 1, ClearStatus{table.status});
  if (rows.em_deriv == nullptr)
    return launch_range("kmlip::env_mat::values", space, values.size(), Both{vectors, values});
  launch_range("kmlip::env_mat::vectors", space, values.size(), vectors);
  env_rows(space, rows, Derivative::none, schedule);
}

template <class Scalar>
std::int64_t env_gradient_workspace(const EnvTable& table) {
  return detail::bytes_of<detail::GradientLayout<Scalar>>(table);
}

/// The first derivative of env_rows, and then env_vectors_transpose of it. It does not use `rows.rij.gradient`.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_gradient(const Space& space, const EnvTable& table, EnvRows<Scalar> rows, Scalar* by_positions,
                  Scalar* by_cells, Workspace<Space> workspace, const Schedule& /*schedule*/ = {}) {
  using namespace detail;
  expect_rows_of(table, rows);
  const TableEntries entries(table);
  const auto work = lay_out<GradientLayout<Scalar>>(workspace, table);
  rows.rij.gradient = work.by_rij;
  constexpr bool tiled = uses_gpu_form<Space, Schedule>;
  transpose<tiled>(space, entries, work.by_rij, by_positions, by_cells, work,
                   FilledSlotGradient<Scalar, tiled>{EnvSlots<Scalar, Scalar, false, tiled>(rows)});
}

}  // namespace kmlip
