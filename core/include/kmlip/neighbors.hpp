// Neighbour lists and pair vectors. With H the cell (vectors as rows) and S an integer shift, the pair
// (first, second, S) has the vector  r[second] - r[first] + S H,  and is listed when that is shorter than the
// cutoff, measured in float64. Shifts refer to the positions as given, which need not be wrapped.
//
// A search is count_neighbors and then one write_neighbors or write_nearest, with the same systems, options,
// summary, workspace and schedule. To size a list exactly, copy the summary to the host between the two calls. To
// avoid that copy and its wait, give the list a fixed capacity.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/neighbors/binning.hpp>
#include <kmlip/detail/neighbors/checked_views.hpp>
#include <kmlip/detail/neighbors/nearest/select.hpp>
#include <kmlip/detail/neighbors/pair_vectors.hpp>
#include <kmlip/detail/neighbors/skin.hpp>
#include <kmlip/detail/neighbors/write_cpu.hpp>
#include <kmlip/detail/neighbors/write_gpu.hpp>
#include <kmlip/detail/segments/sender_count.hpp>
#include <kmlip/neighbors/arrays.hpp>
#include <kmlip/schedule.hpp>
#include <kmlip/search_options.hpp>
#include <kmlip/status.hpp>
#include <kmlip/systems.hpp>
#include <kmlip/views.hpp>

namespace kmlip {
namespace detail {

template <class Space, class Prepare, class Check, class Schedule>
void count_pairs(const Space& space, const SearchState& search, const bool* only_if,
                 const FusedKernels<Prepare, Check>& fused, const Schedule& schedule) {
  const SearchLayout& work = search.work;
  bin_atoms(space, search, only_if, fused, schedule);
  if constexpr (uses_gpu_form<Space, Schedule>) {
    launch_by_parts<CountHits, Schedule>("kmlip::search::count", space, only_if, search);
  } else {
    launch_per_bin("kmlip::search::count", space, only_if, CountInWindows{search});
  }
  exclusive_scan(space, work.starts, work.n_starts, &search.summary->n_pairs, work.scan_state(1), only_if, schedule);
  if (search.counts_senders()) {
    exclusive_scan(space, work.sender_starts, work.n_starts, nullptr, work.scan_state(2), only_if, schedule);
  }
}

}  // namespace detail

/// Returns the bytes of the workspace that count_neighbors fills and that write_neighbors or write_nearest then reads.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
std::int64_t search_workspace(const Systems<Space, Scalar>& systems, const SearchOptions& options,
                              const Schedule& schedule = {}) {
  const detail::Atoms atoms = detail::atoms_of(systems);
  return detail::bytes_of<detail::SearchLayout>(atoms.n_atoms, atoms.n_grids, detail::parts_for<Space>(atoms, schedule),
                                                detail::counts_senders(atoms, options));
}

/// The first half of a search: counts the pairs, writes the summary, and keeps what it found in the workspace.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void count_neighbors(const Space& space, const Systems<Space, Scalar>& systems, const SearchOptions& options,
                     Argument<Space, SearchSummary> summary, Workspace<Space> workspace,
                     const Schedule& schedule = {}) {
  using namespace detail;
  expect_contiguous_systems(systems);
  const SearchState search = search_state(systems, options, summary.data(), workspace, schedule);
  count_pairs(space, search, options.only_if, FusedKernels<>{}, schedule);
}

/// Returns the bytes of `write_workspace` that write_neighbors needs for a list of `capacity` entries.
inline std::int64_t write_neighbors_workspace(std::int64_t capacity, const SearchOptions& options) {
  return options.by_second ? capacity * std::int64_t{sizeof(std::uint64_t)} : 0;
}

/// The second half of a search: writes the pairs as a list. If they exceed its capacity, the status says so.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void write_neighbors(const Space& space, const Systems<Space, Scalar>& systems, const SearchOptions& options,
                     Argument<Space, SearchSummary> summary, const NeighborArrays<Space>& output,
                     Workspace<Space> workspace, Workspace<Space> write_workspace, const Schedule& schedule = {}) {
  using namespace detail;
  expect_contiguous_systems(systems);
  const SearchState search = search_state(systems, options, summary.data(), workspace, schedule);
  const std::int64_t n_atoms = search.atoms.n_atoms;
  const std::int64_t capacity = extent(output.first, 0);
  const std::int64_t n_systems = extent(output.system_offsets, 0) - 1;
  expect_size("the capacity", capacity);
  if (const auto n_known = larger<std::int64_t>(search.atoms.n_systems, 0); n_systems < n_known)
    expect_shape("system_offsets", output.system_offsets, n_known + 1);
  expect_size("the number of systems", n_systems, max_systems);
  expect_shape("second", output.second, capacity);
  expect_shape("shifts", output.shifts, capacity, 3);
  expect_contiguous("shifts", output.shifts);
  expect_shape("first_offsets", output.first_offsets, std::int64_t{search.n_centers} + 1);
  expect_shape("systems", output.systems, n_atoms);
  if (options.by_second) {
    expect_shape("second_offsets", output.second_offsets, n_atoms + 1);
    expect_shape("second_order", output.second_order, capacity);
  }
  required_data("status", output.status);
  expect_workspace(write_workspace, write_neighbors_workspace(capacity, options));
  const PairList list{search,
                      output.first.data(),
                      output.second.data(),
                      output.shifts.data(),
                      output.first_offsets.data(),
                      output.second_offsets.data(),
                      output.second_order.data(),
                      reinterpret_cast<std::uint32_t*>(write_workspace.data()),
                      output.systems.data(),
                      output.system_offsets.data(),
                      output.count.data(),
                      output.status.data(),
                      int(n_systems),
                      int(capacity)};
  if constexpr (uses_gpu_form<Space, Schedule>) {
    write_pairs_gpu(space, list, options.only_if, schedule);
  } else {
    write_pairs_cpu(space, list, options.only_if);
  }
}

/// Returns the bytes of `write_workspace` that write_nearest needs for a table of `k` neighbours per centre.
inline std::int64_t write_nearest_workspace(std::int64_t n_centers, std::int64_t k) {
  return n_centers * k * std::int64_t{sizeof(double)};
}

/// The second half of a search: writes a table of each centre's k nearest neighbours, where k is the width of
/// `output.indices`. If the atoms' `species` are given, it also writes those of the neighbours.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void write_nearest(const Space& space, const Systems<Space, Scalar>& systems, const SearchOptions& options,
                   Argument<Space, SearchSummary> summary, Argument<Space, const std::int64_t*> species,
                   const NearestArrays<Space, Scalar>& output, Workspace<Space> workspace,
                   Workspace<Space> write_workspace, const Schedule& schedule = {}) {
  using namespace detail;
  expect_contiguous_systems(systems);
  const SearchState search = search_state(systems, options, summary.data(), workspace, schedule);
  const std::int64_t k = extent(output.indices, 1);
  expect_size("k", k);
  expect_shape("indices", output.indices, search.n_centers, k);
  expect_shape("shifts", output.shifts, search.n_centers, k, 3);
  expect_shape("vectors", output.vectors, search.n_centers, k, 3);
  expect_shape("dropped", output.dropped, search.n_centers);
  expect_contiguous("indices", output.indices);
  expect_contiguous("shifts", output.shifts);
  expect_contiguous("vectors", output.vectors);
  required_data("status", output.status);
  required_data("outcome", output.outcome);
  if (species.size() > 0) {
    expect_shape("the atoms' species", species, search.atoms.n_atoms);
    expect_shape("species", output.species, search.n_centers, k);
    expect_contiguous("species", output.species);
  }
  expect_workspace(write_workspace, write_nearest_workspace(search.n_centers, k));
  const NearestTable table{search,
                           {output.indices.data(), output.shifts.data(), output.vectors.data(),
                            species.size() > 0 ? output.species.data() : nullptr},
                           output.dropped.data(),
                           output.status.data(),
                           output.outcome.data(),
                           species.data(),
                           reinterpret_cast<double*>(write_workspace.data()),
                           output.shifts.data(),
                           int(k)};
  select_nearest(space, table, options.only_if, schedule);
}

/// Tests whether a Verlet list must be rebuilt. The list was searched in `then` with cutoff + skin. `stale` becomes
/// false if it is certain to hold every pair that `now` has within the cutoff, and true otherwise. A fault in the
/// list's `status`, which is optional, also makes it stale. Pass `stale.data()` as SearchOptions::only_if to rebuild
/// the list without copying the flag to the host.
template <class Space, class Scalar>
void check_skin(const Space& space, const Systems<Space, Scalar>& now, const Systems<Space, Scalar>& then,
                double cutoff, double skin, Argument<Space, const std::int32_t> status, Argument<Space, bool> stale) {
  using namespace detail;
  expect_contiguous_systems(now);
  expect_contiguous_systems(then);
  const CheckSkin check{atoms_of(now), atoms_of(then), cutoff, skin, required_data("stale", stale)};
  if (check.now.n_atoms != check.then.n_atoms || check.now.n_grids != check.then.n_grids) {
    throw std::invalid_argument("kmlip: a skin check needs the same numbers of atoms and of cells as the search had");
  }
  launch_range("kmlip::skin::start", space, 1, StartSkinCheck{status.data(), stale.data()});
  launch_range("kmlip::skin::check", space, check.now.n_atoms, check);
}

/// Computes vectors[p] = positions[second] - positions[first] + shifts[p] atom_cells[first]. Padding gets the vector
/// (padding_length, 0, 0). `atom_cells` is (atoms, 3, 3), the cell of each atom. If it is left out, `shifts` is not
/// read.
template <class Space, class Scalar>
void pair_vectors(const Space& space, Argument<Space, const Scalar**> positions,
                  Argument<Space, const Scalar***> atom_cells, const Pairs<Space>& pairs,
                  Argument<Space, const std::int32_t**> shifts, double padding_length, View<Space, Scalar**> vectors) {
  detail::expect_row_per_sender("positions", detail::extent(positions, 0), pairs);
  detail::expect_contiguous_vectors(positions, atom_cells, shifts, vectors);
  const detail::PairGroups groups = detail::vector_groups(positions, atom_cells, pairs, shifts, vectors, false);
  detail::launch_range("kmlip::pair_vectors", space, groups.receivers.n_items,
                       detail::PairVectors<Scalar>{groups, positions.data(), detail::data_or_null(atom_cells),
                                                   shifts.data(), vectors.data(), Scalar(padding_length)});
}

/// The transpose of pair_vectors: turns a gradient for the vectors into the gradients for the positions and, unless
/// `grad_atom_cells` is left out, for the cells. The pairs must be grouped by second too.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void pair_vectors_transpose(const Space& space, Argument<Space, const Scalar**> grad_vectors, const Pairs<Space>& pairs,
                            Argument<Space, const std::int32_t**> shifts, View<Space, Scalar**> grad_positions,
                            Argument<Space, Scalar***> grad_atom_cells, const Schedule& /*schedule*/ = {}) {
  detail::expect_contiguous_vectors(grad_positions, grad_atom_cells, shifts, grad_vectors);
  const detail::PairGroups groups =
      detail::vector_groups(grad_positions, grad_atom_cells, pairs, shifts, grad_vectors, true);
  using Kernel = detail::PairVectorsTranspose<Scalar, detail::uses_gpu_form<Space, Schedule>>;
  detail::launch_range<detail::SmallBlocks>(
      "kmlip::pair_vectors_transpose", space, detail::wide_product(groups.senders.n_segments, 3 / Kernel::width),
      Kernel{groups, grad_vectors.data(), shifts.data(), grad_positions.data(), detail::data_or_null(grad_atom_cells)});
}

}  // namespace kmlip
