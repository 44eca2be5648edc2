// DeePMD's environment matrix for se_e2_a, with its force and virial. env_mat_arrays.hpp has the formulas.
//
//     matrix:  env_neighbors, or check_env_table and env_vectors for a given table; then env_rows
//     force:   minus env_vectors_transpose of g, the gradient that env_rows gives for net_deriv
//     virial:  minus env_outer_sums of g and rij
#pragma once

#include <cstdint>
#include <kmlip/detail/env_rows.hpp>
#include <kmlip/detail/env_search.hpp>
#include <kmlip/detail/env_sums.hpp>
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
  Scalar* by_center;

  TransposeLayout(Arena& arena, const EnvTable& table)
      : atoms(arena, table),
        frames(arena, table.n_frames, table.n_centers),
        by_center(arena.take<Scalar>(9 * table.n_frames * table.n_centers)) {}
};

template <class Scalar>
struct OuterSumsLayout {
  IntegerSums<Scalar, 9> atoms;
  FrameSums frames;

  OuterSumsLayout(Arena& arena, const EnvTable& table)
      : atoms(arena, table), frames(arena, table.n_frames, table.n_atoms) {}
};

}  // namespace detail

template <class Space, class Scalar, class Schedule = DefaultSchedule>
std::int64_t env_neighbors_workspace(const EnvSearch<Scalar>& search, const Schedule& schedule = {}) {
  const std::int64_t n_slots = detail::block_starts_of(search).at[search.n_blocks];
  const auto frames = detail::frames_of<Space>(search, nullptr, nullptr);
  return detail::bytes_of<detail::EnvSearchLayout<Scalar>>(
      search, n_slots, search_workspace(frames, {search.rcut, false, false}, schedule));
}

template <class Space, class Scalar, class Schedule = DefaultSchedule>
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
  launch_range("kmlip::env_mat::prepare", space, prepare.size(), prepare);
  count_neighbors(space, frames, options, View<Space, SearchSummary>(work.summary), search_memory, schedule);
  launch_range("kmlip::env_mat::check_types", space, state.atoms.n_atoms,
               CheckTypes{state, search.types, search.n_types});
  const TableRows rows = work.splits ? work.mixed : TableRows{search.nlist, search.shifts, search.rij, nullptr};
  const Selection table{state,
                        rows,
                        search.dropped,
                        search.flags,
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

/// Adds to the table's status any fault of its indices, or of `types`, which is (frames, centers) or null.
template <class Space>
void check_env_table(const Space& space, const EnvTable& table, const std::int64_t* types, std::int64_t n_types) {
  const detail::TableEntries entries(table);
  detail::launch_range("kmlip::env_mat::check_table", space,
                       table.n_frames * table.n_centers * detail::larger(entries.n_slots, 1),
                       detail::CheckTable{entries, types, n_types});
}

/// rij = positions[neighbor] - positions[center] + shifts cell, and 0 in an empty slot. `cells` is (frames, 3, 3), or
/// null for a table with no shifts.
template <class Space, class Scalar>
void env_vectors(const Space& space, const EnvTable& table, const Scalar* positions, const Scalar* cells, Scalar* rij) {
  const detail::TableEntries entries(table);
  if (entries.n_entries() > 0 && (cells == nullptr) != (table.shifts == nullptr))
    throw std::invalid_argument("kmlip: cells and shifts must be given together");
  detail::launch_range("kmlip::env_mat::vectors", space, entries.n_entries(),
                       detail::EnvVectors<Scalar>{entries, positions, cells, rij});
}

template <class Scalar>
std::int64_t env_vectors_transpose_workspace(const EnvTable& table) {
  return detail::bytes_of<detail::TransposeLayout<Scalar>>(table);
}

/// Turns a gradient for rij into those for the positions and, unless `by_cells` is null, the cells.
template <class Space, class Scalar>
void env_vectors_transpose(const Space& space, const EnvTable& table, const Scalar* by_rij, Scalar* by_positions,
                           Scalar* by_cells, Workspace<Space> workspace) {
  using namespace detail;
  const TableEntries entries(table);
  if (by_cells != nullptr && entries.n_entries() > 0 && table.shifts == nullptr)
    throw std::invalid_argument("kmlip: the table has no shifts");
  const auto work = lay_out<TransposeLayout<Scalar>>(workspace, table);
  sum_by_neighbor(space, entries, work.atoms, {by_rij, nullptr}, by_positions);
  if (by_cells == nullptr) return;
  launch_range("kmlip::env_mat::cells", space, 3 * table.n_frames * table.n_centers,
               SumShifted<Scalar>{entries, {table.shifts, by_rij}, work.by_center});
  work.frames.run(space, work.by_center, by_cells);
}

template <class Scalar>
std::int64_t env_outer_sums_workspace(const EnvTable& table) {
  return detail::bytes_of<detail::OuterSumsLayout<Scalar>>(table);
}

/// by_atom[n][a][b] adds left[a] right[b] over the slots that name atom n, and by_frame adds those over each frame.
template <class Space, class Scalar>
void env_outer_sums(const Space& space, const EnvTable& table, const Scalar* left, const Scalar* right, Scalar* by_atom,
                    Scalar* by_frame, Workspace<Space> workspace) {
  using namespace detail;
  const TableEntries entries(table);
  const auto work = lay_out<OuterSumsLayout<Scalar>>(workspace, table);
  sum_by_neighbor(space, entries, work.atoms, {left, right}, by_atom);
  work.frames.run(space, by_atom, by_frame);
}

/// products[a] = the sum of matrices[neighbor][a][b] vectors[b] in each slot: the transpose of env_outer_sums.
template <class Space, class Scalar>
void env_spread(const Space& space, const EnvTable& table, const Scalar* matrices, const Scalar* vectors,
                Scalar* products) {
  const detail::TableEntries entries(table);
  detail::launch_range("kmlip::env_mat::spread", space, entries.n_entries(),
                       detail::EnvSpread<Scalar>{entries, matrices, vectors, products});
}

template <class Space, class Scalar, class Schedule = DefaultSchedule>
void env_rows(const Space& space, const EnvRows<Scalar>& rows, Derivative derivative, const Schedule& schedule = {}) {
  using namespace detail;
  expect_size("the number of rows", rows.n_rows);
  expect_size("the number of slots", rows.n_slots, max_items / larger<std::int64_t>(rows.n_rows, 1));
  if (!(rows.rcut_smth < rows.rcut) || !std::isfinite(rows.rcut - rows.rcut_smth + rows.protection) ||
      rows.protection < 0)
    throw std::invalid_argument("kmlip: rcut_smth must be below rcut, protection not negative, and all of them finite");
  const std::int64_t size = rows.n_rows * rows.n_slots;
  if constexpr (uses_tiles<Space, Schedule>) {
    if (derivative == Derivative::none && rows.em_deriv != nullptr) {
      using Kernel = EnvSlotTiles<Scalar, Schedule>;
      const int n_threads = schedule.env_threads;
      const TeamShape shape{divide_up(size, n_threads), n_threads, n_threads * Kernel::bytes_per_slot};
      return launch_teams("kmlip::env_mat::values", space, shape, Kernel{EnvSlots<Scalar, Scalar, true>(rows)});
    }
  }
  with_number<Scalar>(derivative, [&](auto zero) {
    using Number = decltype(zero);
    if (derivative != Derivative::first &&
        (rows.em.value != nullptr || rows.switches.value != nullptr || rows.em_deriv != nullptr))
      launch_range("kmlip::env_mat::values", space, size, EnvSlots<Scalar, Number, true>(rows));
    if (derivative != Derivative::none && rows.rij.gradient != nullptr)
      launch_range("kmlip::env_mat::gradients", space, size, EnvSlots<Scalar, Number, false>(rows));
  });
}

}  // namespace kmlip
