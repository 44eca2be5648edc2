// DeePMD's environment matrix for se_e2_a, with its force and virial. env_mat_arrays.hpp has the formulas.
//
//     matrix:  call env_neighbors and then env_rows, or env_rows_of_table if you have a table already.
//     force:   set em.gradient to the network's gradient (DeePMD's net_deriv), call env_gradient, and negate it.
//     virial:  get rij.gradient from env_rows, call env_outer_sums on it and rij, and negate the sums.
#pragma once

#include <cstdint>
#include <kmlip/detail/env_mat/checked_views.hpp>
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
  FixedPointSums<Scalar, 3> atoms;
  FrameSums frames;
  Scalar* center_sums;  // For each centre, the partial sums of its row, and later its share of grad_cells.

  TransposeLayout(Arena& arena, const EnvTable& table)
      : atoms(arena, table.n_frames * table.n_atoms, table.n_centers * table.n_slots),
        frames(arena, table.n_frames, table.n_centers),
        center_sums(arena.take<Scalar>(3 * max_row_parts * table.n_frames * table.n_centers)) {}
};

template <class Scalar>
struct GradientLayout : TransposeLayout<Scalar> {
  Scalar* grad_rij;  // Only the entries of filled slots are written and read.

  GradientLayout(Arena& arena, const EnvTable& table)
      : TransposeLayout<Scalar>(arena, table),
        grad_rij(arena.take<Scalar>(3 * table.n_frames * table.n_centers * table.n_slots)) {}
};

template <class Scalar>
struct OuterSumsLayout {
  FixedPointSums<Scalar, 9> atoms;
  FrameSums frames;

  OuterSumsLayout(Arena& arena, const EnvTable& table)
      : atoms(arena, table.n_frames * table.n_atoms, table.n_centers * table.n_slots),
        frames(arena, table.n_frames, table.n_atoms) {}
};

template <bool GpuForm, class Space, class Scalar, class Produce>
void transpose(const Space& space, const TableEntries& entries, const Scalar* grad_rij, Scalar* grad_positions,
               Scalar* grad_cells, const TransposeLayout<Scalar>& work, const Produce& produce) {
  if (grad_cells != nullptr && entries.n_entries() > 0 && entries.shifts == nullptr)
    throw std::invalid_argument("kmlip: grad_cells needs a table with shifts; got one without");
  sum_by_neighbor<GpuForm>(space, entries, work.atoms, {grad_rij, nullptr}, produce, work.center_sums, grad_positions);
  if (grad_cells == nullptr) return;
  launch_range<SmallBlocks>("kmlip::env_mat::cells", space, 3 * wide_product(entries.n_frames, entries.n_centers),
                            SumCellGradient<Scalar, GpuForm>{entries, {entries.shifts, grad_rij}, work.center_sums});
  work.frames.template run<GpuForm>(space, work.center_sums, grad_cells);
}

template <class Scalar>
void expect_rows_of(const EnvTable& table, const EnvRows<Scalar>& rows) {
  const std::int64_t n_rows = table.n_frames * table.n_centers;
  if (rows.n_rows != n_rows || rows.n_slots != table.n_slots) {
    throw std::invalid_argument("kmlip: n_rows and n_slots must be the table's, " + std::to_string(n_rows) + " and " +
                                std::to_string(table.n_slots) + "; got " + std::to_string(rows.n_rows) + " and " +
                                std::to_string(rows.n_slots));
  }
}

}  // namespace detail

/// Returns the bytes of workspace that env_neighbors needs for this search.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
std::int64_t env_neighbors_workspace(const EnvSearch<Scalar, Space>& search, const Schedule& schedule = {}) {
  return env_neighbors_workspace<Space>(detail::checked_pointers(search), schedule);
}

/// Finds each atom's neighbours within rcut, and writes them as a table with their vectors.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_neighbors(const Space& space, const EnvSearch<Scalar, Space>& search, Workspace<Space> workspace,
                   const Schedule& schedule = {}) {
  env_neighbors(space, detail::checked_pointers(search), workspace, schedule);
}

/// Computes the environment matrix from the vectors in `rows.rij`, or a derivative of it.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_rows(const Space& space, const EnvRows<Scalar, Space>& rows, Derivative derivative,
              const Schedule& schedule = {}) {
  env_rows(space, detail::checked_pointers(rows, true), derivative, schedule);
}

/// Computes the vector of each slot: rij = positions[neighbor] - positions[center] + shifts cell. It is 0 in an empty
/// slot, and NaN for an index out of range. `positions` is (frames, atoms, 3) and `rij` is (frames, centers, slots, 3).
/// `cells` is (frames, 3, 3), and is left out if and only if the table has no shifts.
template <class Space, class Scalar>
void env_vectors(const Space& space, const EnvTableOf<Space>& table, Argument<Space, const Scalar***> positions,
                 Argument<Space, const Scalar***> cells, View<Space, Scalar****> rij) {
  using namespace detail;
  env_vectors(space, checked_pointers(table), required_data("positions", positions, table.n_frames, table.n_atoms, 3),
              optional_data("cells", cells, table.n_frames, 3, 3), slot_vectors("rij", rij, table));
}

/// Runs env_vectors and then computes the matrix from the `rij` that it wrote, so `rows.rij` may be left out. It also
/// sets the table's status: to 0, or to the Faults for an index out of range and for a type of `n_types` or more.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_rows_of_table(const Space& space, const EnvTableOf<Space>& table, Argument<Space, const Scalar***> positions,
                       Argument<Space, const Scalar***> cells, std::int64_t n_types, Argument<Space, Scalar****> rij,
                       const EnvRows<Scalar, Space>& rows, const Schedule& schedule = {}) {
  using namespace detail;
  env_rows_of_table(space, checked_pointers(table),
                    required_data("positions", positions, table.n_frames, table.n_atoms, 3),
                    optional_data("cells", cells, table.n_frames, 3, 3), n_types, slot_vectors("rij", rij, table),
                    checked_pointers(rows, false), schedule);
}

/// Returns the bytes of workspace that env_vectors_transpose needs for this table.
template <class Scalar, class Space>
std::int64_t env_vectors_transpose_workspace(const EnvTableOf<Space>& table) {
  return detail::bytes_of<detail::TransposeLayout<Scalar>>(detail::checked_pointers(table));
}

/// The transpose of env_vectors: turns a gradient for rij into the gradients for the positions and, unless `grad_cells`
/// is left out, for the cells. Each gradient has the shape of its array in env_vectors.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_vectors_transpose(const Space& space, const EnvTableOf<Space>& table,
                           Argument<Space, const Scalar****> grad_rij, View<Space, Scalar***> grad_positions,
                           Argument<Space, Scalar***> grad_cells, Workspace<Space> workspace,
                           const Schedule& schedule = {}) {
  using namespace detail;
  env_vectors_transpose(space, checked_pointers(table), slot_vectors("grad_rij", grad_rij, table),
                        required_data("grad_positions", grad_positions, table.n_frames, table.n_atoms, 3),
                        optional_data("grad_cells", grad_cells, table.n_frames, 3, 3), workspace, schedule);
}

/// Returns the bytes of workspace that env_gradient needs for this table.
template <class Scalar, class Space>
std::int64_t env_gradient_workspace(const EnvTableOf<Space>& table) {
  return detail::bytes_of<detail::GradientLayout<Scalar>>(detail::checked_pointers(table));
}

/// Turns the gradients of `rows.em` and `rows.switches` into those for the positions and the cells. It equals env_rows
/// with Derivative::first followed by env_vectors_transpose, but does not use `rows.rij.gradient`.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_gradient(const Space& space, const EnvTableOf<Space>& table, const EnvRows<Scalar, Space>& rows,
                  Argument<Space, Scalar***> grad_positions, Argument<Space, Scalar***> grad_cells,
                  Workspace<Space> workspace, const Schedule& schedule = {}) {
  using namespace detail;
  env_gradient(space, checked_pointers(table), checked_pointers(rows, true),
               required_data("grad_positions", grad_positions, table.n_frames, table.n_atoms, 3),
               optional_data("grad_cells", grad_cells, table.n_frames, 3, 3), workspace, schedule);
}

/// Returns the bytes of workspace that env_outer_sums needs for this table.
template <class Scalar, class Space>
std::int64_t env_outer_sums_workspace(const EnvTableOf<Space>& table) {
  return detail::bytes_of<detail::OuterSumsLayout<Scalar>>(detail::checked_pointers(table));
}

/// Sums the outer products of two vectors per slot, as a virial needs. atom_sums[frame][n][a][b] is the sum of
/// left[a] right[b] over the slots whose neighbour is atom n, and frame_sums[frame][a][b] is its sum over the atoms.
/// `left` and `right` are (frames, centers, slots, 3).
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_outer_sums(const Space& space, const EnvTableOf<Space>& table, Argument<Space, const Scalar****> left,
                    Argument<Space, const Scalar****> right, View<Space, Scalar****> atom_sums,
                    Argument<Space, Scalar***> frame_sums, Workspace<Space> workspace, const Schedule& schedule = {}) {
  using namespace detail;
  env_outer_sums(space, checked_pointers(table), slot_vectors("left", left, table), slot_vectors("right", right, table),
                 required_data("atom_sums", atom_sums, table.n_frames, table.n_atoms, 3, 3),
                 required_data("frame_sums", frame_sums, table.n_frames, 3, 3), workspace, schedule);
}

/// The transpose of env_outer_sums: multiplies each slot's vector by the matrix of the slot's neighbour. `matrices` is
/// (frames, atoms, 3, 3), and `vectors` and `products` are (frames, centers, slots, 3).
template <class Space, class Scalar>
void env_spread(const Space& space, const EnvTableOf<Space>& table, Argument<Space, const Scalar****> matrices,
                Argument<Space, const Scalar****> vectors, View<Space, Scalar****> products) {
  using namespace detail;
  env_spread(space, checked_pointers(table), required_data("matrices", matrices, table.n_frames, table.n_atoms, 3, 3),
             slot_vectors("vectors", vectors, table), slot_vectors("products", products, table));
}

// The same functions on plain pointers, for callers that have no views. They cannot check layouts or shapes.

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
  const TableRows rows = work.splits_by_type ? work.mixed : TableRows{search.nlist, search.shifts, search.rij, nullptr};
  const NearestTable table{state,
                           rows,
                           search.dropped,
                           search.status,
                           search.outcome,
                           search.types,
                           work.heap_squares,
                           rows.shifts != nullptr ? rows.shifts : work.spare_shifts,
                           n_slots,
                           work.splits_by_type ? 1 : int(search.n_blocks),
                           work.block_starts,
                           larger(int(search.n_atoms), 1)};
  select_nearest(space, table, nullptr, schedule);
  if (work.splits_by_type)
    launch_range("kmlip::env_mat::split", space, state.atoms.n_atoms * search.n_blocks,
                 SplitByType<Scalar>{search, work});
}

template <class Space, class Scalar>
void env_vectors(const Space& space, const EnvTable& table, const Scalar* positions, const Scalar* cells, Scalar* rij) {
  const detail::EnvVectors<Scalar> vectors(table, positions, cells, rij);
  detail::launch_range("kmlip::env_mat::vectors", space, vectors.n_entries(), vectors);
}

template <class Scalar>
std::int64_t env_vectors_transpose_workspace(const EnvTable& table) {
  return detail::bytes_of<detail::TransposeLayout<Scalar>>(table);
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_vectors_transpose(const Space& space, const EnvTable& table, const Scalar* grad_rij, Scalar* grad_positions,
                           Scalar* grad_cells, Workspace<Space> workspace, const Schedule& /*schedule*/ = {}) {
  using namespace detail;
  const TableEntries entries(table);
  const auto work = lay_out<TransposeLayout<Scalar>>(workspace, table);
  transpose<uses_gpu_form<Space, Schedule>>(space, entries, grad_rij, grad_positions, grad_cells, work,
                                            SlotTerms<Scalar, Scalar, 3>{grad_rij, nullptr});
}

template <class Scalar>
std::int64_t env_outer_sums_workspace(const EnvTable& table) {
  return detail::bytes_of<detail::OuterSumsLayout<Scalar>>(table);
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_outer_sums(const Space& space, const EnvTable& table, const Scalar* left, const Scalar* right,
                    Scalar* atom_sums, Scalar* frame_sums, Workspace<Space> workspace,
                    const Schedule& /*schedule*/ = {}) {
  using namespace detail;
  constexpr bool tiled = uses_gpu_form<Space, Schedule>;
  const TableEntries entries(table);
  const auto work = lay_out<OuterSumsLayout<Scalar>>(workspace, table);
  const SlotTerms<Scalar, Scalar, 9> terms{left, right};
  sum_by_neighbor<tiled>(space, entries, work.atoms, terms, terms, static_cast<Scalar*>(nullptr), atom_sums);
  work.frames.template run<tiled>(space, atom_sums, frame_sums);
}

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
      using Kernel = EnvSlotsGpu<Scalar, Schedule>;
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

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void env_gradient(const Space& space, const EnvTable& table, EnvRows<Scalar> rows, Scalar* grad_positions,
                  Scalar* grad_cells, Workspace<Space> workspace, const Schedule& /*schedule*/ = {}) {
  using namespace detail;
  expect_rows_of(table, rows);
  const TableEntries entries(table);
  const auto work = lay_out<GradientLayout<Scalar>>(workspace, table);
  rows.rij.gradient = work.grad_rij;
  constexpr bool tiled = uses_gpu_form<Space, Schedule>;
  transpose<tiled>(space, entries, work.grad_rij, grad_positions, grad_cells, work,
                   FilledSlotGradient<Scalar, tiled>{EnvSlots<Scalar, Scalar, false, tiled>(rows)});
}

}  // namespace kmlip
