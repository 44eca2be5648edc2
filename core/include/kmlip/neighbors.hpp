// Neighbour lists and pair vectors. With H the cell (vectors as rows) and S an integer shift, the pair
// (first, second, S) has the vector  r[second] - r[first] + S H,  and is listed when that is shorter than the
// cutoff, measured in float64. Shifts refer to the positions as given, which need not be wrapped.
//
// A search is count_neighbors, one read of its summary to size the list, and write_neighbors. The list is
// full and sorted by `first`. Within an atom the order is unspecified, but depends on its own system alone.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/arguments.hpp>
#include <kmlip/detail/launch.hpp>
#include <kmlip/detail/pair_geometry.hpp>
#include <kmlip/detail/search.hpp>
#include <kmlip/schedule.hpp>
#include <kmlip/status.hpp>
#include <kmlip/views.hpp>

namespace kmlip {

template <class Space, class Scalar>
struct Systems {
  View<Space, const Scalar**> positions;   ///< (atoms, 3)
  View<Space, const Scalar***> cells;      ///< (systems or 1, 3, 3), or empty.
  View<Space, const bool**> pbc;           ///< (systems or 1, 3), or empty for periodic where there are cells.
  View<Space, const std::int64_t*> batch;  ///< The system of each atom, ascending, or empty for one system.
  std::int64_t n_systems = -1;             ///< Negative to take it from cells, pbc or the end of batch.
};

template <class Space>
struct NeighborArrays {
  View<Space, std::int64_t*> first;
  View<Space, std::int64_t*> second;
  View<Space, std::int32_t**> shifts;
  View<Space, std::int32_t*> second_order;    ///< May be empty. Both groupings have the offsets of the count.
  View<Space, std::int64_t*> systems;         ///< The system of each atom.
  View<Space, std::int32_t*> system_offsets;  ///< Where the atoms of each system start: n_systems + 1.
};

namespace detail {

template <class Space, class Scalar>
Traversal traversal_of(const Systems<Space, Scalar>& systems, double cutoff, View<Space, SearchSummary> summary,
                       Workspace<Space> workspace) {
  if (!(cutoff > 0) || !std::isfinite(cutoff)) {
    throw std::invalid_argument("kmlip: cutoff must be positive and finite; got " + std::to_string(cutoff));
  }
  const std::int64_t n_atoms = extent(systems.positions, 0);
  const std::int64_t n_cells = extent(systems.cells, 0);
  const std::int64_t n_pbc = extent(systems.pbc, 0);
  const std::int64_t n_grids = larger<std::int64_t>(larger(n_cells, n_pbc), 1);
  const std::int64_t n_systems = systems.n_systems < 0 && n_grids > 1 ? n_grids : systems.n_systems;
  expect_size("the number of atoms", n_atoms);
  expect_size("the number of systems", larger(n_systems, n_grids));
  expect_shape("positions", systems.positions, n_atoms, 3);
  if (n_cells > 0) expect_shape("cells", systems.cells, n_cells > 1 ? n_systems : 1, 3, 3);
  if (n_pbc > 0) expect_shape("pbc", systems.pbc, n_pbc > 1 ? n_systems : 1, 3);
  const bool batched = systems.batch.extent(0) > 0;
  if (batched) expect_shape("batch", systems.batch, n_atoms);
  return {{lay_out<SearchLayout>(workspace, n_atoms, n_grids), summary.data(), batched ? systems.batch.data() : nullptr,
           n_systems, int(n_atoms), int(n_grids), cutoff},
          squared_threshold(cutoff)};
}

}  // namespace detail

/// `n_cells` is the larger of the numbers of cells and of pbc rows.
inline std::int64_t search_workspace(std::int64_t n_atoms, std::int64_t n_cells) {
  return detail::bytes_of<detail::SearchLayout>(n_atoms, detail::larger<std::int64_t>(n_cells, 1));
}

/// Writes where the pairs of each atom will start (atoms + 1 offsets), and the summary.
template <class Space, class Scalar, class Schedule = DefaultSchedule>
void count_neighbors(const Space& space, const Systems<Space, Scalar>& systems, double cutoff,
                     Argument<Space, std::int32_t*> offsets, Argument<Space, SearchSummary> summary,
                     Workspace<Space> workspace, const Schedule& schedule = {}) {
  using namespace detail;
  const Traversal search = traversal_of(systems, cutoff, summary, workspace);
  const SearchLayout& work = search.work;
  const std::int64_t n_atoms = search.n_atoms;
  expect_shape("offsets", offsets, n_atoms + 1);
  const AtomLocator<Scalar> locator{search, systems.positions.data()};

  launch_range("kmlip::search::reset", space, 1, ResetSummary{search});
  launch_range("kmlip::search::grids", space, search.n_grids,
               BuildGrids<Scalar>{search, data_or_null(systems.cells), data_or_null(systems.pbc),
                                  systems.cells.extent(0) > 1 ? 9 : 0, systems.pbc.extent(0) > 1 ? 3 : 0});
  launch_range("kmlip::search::hash", space, n_atoms, HashAtoms<Scalar>{locator});
  group_keys(space, search.n_atoms, work.n_buckets, work.bucket_offsets, work.atom_order, work.grouping, schedule);
  launch_range("kmlip::search::sorted_atoms", space, n_atoms, CopySortedAtoms<Scalar>{locator});
  launch_range("kmlip::search::count", space, n_atoms + 1, CountNeighbors{search, offsets.data()});
  exclusive_scan(space, offsets.data(), n_atoms + 1, &summary.data()->n_pairs, work.grouping.tile_sums);
  launch_range("kmlip::search::total", space, 1, CheckTotal{search});
}

/// Needed only with second_order.
inline std::int64_t reverse_pairs_workspace(std::int64_t n_pairs) {
  return n_pairs * std::int64_t{sizeof(std::int32_t)};
}

/// Writes the list. Takes the arguments of count_neighbors as that left them, and the summary as read from
/// it, which must hold no fault.
template <class Space, class Scalar>
void write_neighbors(const Space& space, const Systems<Space, Scalar>& systems, double cutoff,
                     Argument<Space, const std::int32_t*> offsets, const SearchSummary& summary,
                     const NeighborArrays<Space>& output, Workspace<Space> workspace,
                     Workspace<Space> reverse_workspace) {
  using namespace detail;
  if (summary.fault() != 0)
    throw std::invalid_argument("kmlip: the count ended in fault " + std::to_string(summary.fault()));
  const Traversal search = traversal_of(systems, cutoff, {}, workspace);
  const std::int64_t n_reverse = output.second_order.extent(0) > 0 ? summary.n_pairs : 0;
  expect_shape("offsets", offsets, std::int64_t{search.n_atoms} + 1);
  expect_shape("first", output.first, summary.n_pairs);
  expect_shape("second", output.second, summary.n_pairs);
  expect_shape("shifts", output.shifts, summary.n_pairs, 3);
  expect_shape("second_order", output.second_order, n_reverse);
  expect_shape("systems", output.systems, search.n_atoms);
  expect_shape("system_offsets", output.system_offsets, summary.n_systems + 1);
  expect_workspace(reverse_workspace, reverse_pairs_workspace(n_reverse));

  const PairWriter writer{search,
                          offsets.data(),
                          output.first.data(),
                          output.second.data(),
                          output.shifts.data(),
                          n_reverse > 0 ? reinterpret_cast<std::int32_t*>(reverse_workspace.data()) : nullptr,
                          output.second_order.data(),
                          output.systems.data()};
  launch_range("kmlip::search::write", space, search.n_atoms, WriteNeighbors{writer});
  launch_range("kmlip::search::reverse", space, n_reverse, FindReversePairs{writer});
  launch_range("kmlip::search::system_offsets", space, summary.n_systems + 1,
               FindOffsets<std::int64_t>{output.systems.data(), output.system_offsets.data(), search.n_atoms});
}

/// vectors[p] = positions[second] - positions[first] + shifts[p] atom_cells[first], and (padding_length, 0, 0)
/// for padding. `atom_cells` is (atoms, 3, 3); where it is empty, `shifts` is not read.
template <class Space, class Scalar>
void pair_vectors(const Space& space, Argument<Space, const Scalar**> positions,
                  Argument<Space, const Scalar***> atom_cells, const Pairs<Space>& pairs,
                  Argument<Space, const std::int32_t**> shifts, double padding_length, View<Space, Scalar**> vectors) {
  const detail::PairGroups groups = detail::geometry_groups(positions, atom_cells, pairs, shifts, vectors, false);
  detail::launch_range("kmlip::pair_vectors", space, groups.receivers.n_items,
                       detail::PairVectors<Scalar>{groups, positions.data(), detail::data_or_null(atom_cells),
                                                   shifts.data(), vectors.data(), Scalar(padding_length)});
}

/// The transpose of pair_vectors, which turns gradients for the vectors into gradients for its inputs.
template <class Space, class Scalar>
void pair_vectors_transpose(const Space& space, Argument<Space, const Scalar**> vectors, const Pairs<Space>& pairs,
                            Argument<Space, const std::int32_t**> shifts, View<Space, Scalar**> positions,
                            Argument<Space, Scalar***> atom_cells) {
  const detail::PairGroups groups = detail::geometry_groups(positions, atom_cells, pairs, shifts, vectors, true);
  detail::launch_range("kmlip::pair_vectors_transpose", space, groups.senders.n_segments,
                       detail::PairVectorsTranspose<Scalar>{groups, vectors.data(), shifts.data(), positions.data(),
                                                            detail::data_or_null(atom_cells)});
}

}  // namespace kmlip
