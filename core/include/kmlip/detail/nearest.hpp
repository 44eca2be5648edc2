// Keeps the nearest of each atom's counted neighbours, in order.
#pragma once

#include <cstdint>
#include <kmlip/detail/nearest_heaps.hpp>
#include <kmlip/detail/nearest_tiles.hpp>

namespace kmlip::detail {

/// Completes the rows that were not ranked, with `Lanes` threads to a row.
template <int Lanes>
struct FinishTable : Selection {
  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int32_t found = final_fault();
    if (item == 0) {
      flags[0] = found;
      flags[1] = int(summary->truncated);
    }
    const int atom = int(item / Lanes);
    if (atom >= n_centers) return;
    const int size = found == 0 ? n_neighbors(atom) : 0;
    if (item % Lanes == 0) dropped[atom] = larger(size - n_columns, 0);
    if (found == 0 && is_ranked(atom)) return;
    const double blank = found == 0 ? 0 : Kokkos::Experimental::quiet_NaN<double>::value;
    for (std::int64_t column = item % Lanes; column < n_columns; column += Lanes) {
      const std::int64_t entry = wide_product(atom, n_columns) + column;
      // After a fault no entry looks empty, so that masking the empty ones cannot mask the NaN.
      const Neighbor neighbor = column < size ? load(entry) : Neighbor{found == 0 ? -1 : 0, {}};
      finish(entry, neighbor,
             column < size ? exact_vector(atoms, grid_for(atom), atom, neighbor) : Vector3{blank, blank, blank});
    }
  }
};

template <class Space, class Schedule>
void select_nearest(const Space& space, Selection table, const bool* only_if, const Schedule& schedule) {
  constexpr bool tiled = uses_tiles<Space, Schedule>;
  if constexpr (tiled) {
    using Kernel = RankNeighbors<Schedule>;
    constexpr int rows_bytes = Kernel::n_rows * int{sizeof(RankedRow)};
    const int n_atoms = table.atoms.n_atoms;
    const int capacity = (schedule.scratch_bytes - rows_bytes) / Kernel::entry_bytes & -Kernel::key_lanes;
    table.longest_ranked = smaller(capacity, 1 << Kernel::place_bits);
    const int n_threads =
        smaller(round_up(larger(table.n_parts * Kernel::n_rows, schedule.nearest_threads), schedule.team_granule),
                schedule.search_threads);
    const Kernel kernel{table, 1 / table.threshold, capacity, smaller(5, ceil_log2(n_threads & -n_threads))};
    const TeamShape shape{divide_up(n_atoms, Kernel::n_rows), n_threads, schedule.scratch_bytes};
    launch_teams<Kokkos::LaunchBounds<Schedule::search_thread_limit, Schedule::search_resident>>(
        "kmlip::nearest::rank", space, shape, OnlyIf<Kernel>{only_if, kernel});
    launch_range("kmlip::nearest::heap", space, n_atoms, OnlyIf<HeapHits>{only_if, {{table}}});
  } else {
    launch_cohorts("kmlip::nearest::heap", space, only_if, HeapFromWindows{{table}});
  }
  constexpr int lanes = tiled ? 8 : 1;
  launch_range("kmlip::nearest::finish", space, wide_product(table.n_centers, lanes) + 1,
               OnlyIf<FinishTable<lanes>>{only_if, {table}});
}

}  // namespace kmlip::detail
