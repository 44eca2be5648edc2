// The selection stage, in both the CPU and the GPU form: after the count, writes each centre's nearest neighbours to a
// table, sorted by distance. Most rows are sorted by ranking, and the others with heaps.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/neighbors/nearest/heaps.hpp>
#include <kmlip/detail/neighbors/nearest/rank_cpu.hpp>
#include <kmlip/detail/neighbors/nearest/rank_gpu.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// Writes the status and the outcome, and completes the rows that were not ranked, with `Lanes` threads per row. Those
/// are the rows that heaps selected, the rows with no neighbours and, after a fault, all rows.
template <int Lanes>
struct FinishTable : RowHeaps {
  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int32_t fault_code = final_fault();
    if (item == 0) {
      *status = fault_code;
      *outcome = fault_code != 0 ? table_faulted : summary->truncated != 0 ? table_truncated : table_complete;
    }
    const int atom = int(item / Lanes);
    if (atom >= n_centers) return;
    const bool is_blank = fault_code != 0 || n_neighbors(atom) == 0;
    if (!is_blank && is_ranked(atom)) return;
    if (is_blank && item % Lanes == 0) record_dropped(atom, 0);
    const auto blank = nan_if<double>(fault_code != 0);
    const int first_index = is_blank ? 0 : first_index_of(int(atoms.system_of(atom)));
    for (std::int64_t column = item % Lanes; column < n_columns; column += Lanes) {
      const std::int64_t entry = wide_product(atom, n_columns) + column;
      // After a fault every entry has the index 0, so a caller who masks out empty entries still sees the NaN.
      const Neighbor neighbor = is_blank ? Neighbor{fault_code == 0 ? -1 : 0, {}} : get(entry).neighbor;
      const bool is_real = !is_blank && neighbor.index >= 0;
      write_entry(entry, first_index, neighbor,
                  is_real ? exact_vector(atoms, grid_for(atom), atom, neighbor) : Vector3{blank, blank, blank});
    }
  }
};

/// Sizes and launches the kernels of the selection stage.
template <class Space, class Schedule>
void select_nearest(const Space& space, NearestTable table, const bool* only_if, const Schedule& schedule) {
  constexpr bool tiled = uses_gpu_form<Space, Schedule>;
  if constexpr (tiled) {
    using Kernel = RankInTiles<Schedule>;
    constexpr int rows_bytes = Kernel::n_rows * int{sizeof(RankedRow)};
    const int n_atoms = table.atoms.n_atoms;
    // Scratch memory is taken from the L1 cache, which the gathers of the positions need, so leave some of it.
    const int scratch_bytes = schedule.scratch_bytes / 4 * 3;
    const int capacity = (scratch_bytes - rows_bytes) / Kernel::entry_bytes & -Kernel::key_lanes;
    table.longest_ranked = smaller(capacity, Ranking::longest_row);
    const int n_threads = team_size(schedule.nearest_threads, schedule);
    const Kernel kernel{Ranking(table), capacity, bits_for_row(32, n_threads)};
    const TeamShape shape{divide_up(n_atoms, Kernel::n_rows), n_threads, scratch_bytes};
    launch_teams<RegisterCap<Schedule::thread_limit, Schedule::nearest_resident>>("kmlip::nearest::rank", space, shape,
                                                                                  OnlyIf<Kernel>{only_if, kernel});
    // Without launch bounds, this kernel would get too few registers on an AMD GPU.
    launch_range<SmallBlocks>("kmlip::nearest::heap", space, n_atoms, OnlyIf<HeapHits>{only_if, {{table}}});
  } else {
    table.longest_ranked = Ranking::longest_row;
    launch_per_bin("kmlip::nearest::rank", space, only_if, RankFromWindows<16>{Ranking(table)});
    launch_per_bin("kmlip::nearest::heap", space, only_if, HeapFromWindows{{table}});
  }
  constexpr int lanes = tiled ? 8 : 1;
  launch_range("kmlip::nearest::finish", space, wide_product(table.n_centers, lanes) + 1,
               OnlyIf<FinishTable<lanes>>{only_if, {{table}}});
}

}  // namespace kmlip::detail
