// The GPU form of the write and link stages.
#pragma once

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/neighbors/count_gpu.hpp>
#include <kmlip/detail/neighbors/pair_list.hpp>
#include <kmlip/detail/neighbors/staged_hit.hpp>

namespace kmlip::detail {

/// Describes one atom's row in scratch memory: where it starts in the list, and how many of its hits are staged.
struct alignas(16) StagedRow {
  SortedAtom center;
  int begin, size;
  int slot_bits;  // Of its PairKeys.
};

/// Each team writes the rows of a few slots. It first stages their hits in scratch memory, so that adjacent threads can
/// write adjacent pairs and the stores coalesce. Hits that do not fit there are written by the thread that finds them.
template <class Schedule>
struct WritePairs : PairList {
  int slot_bits;       // A team has 2^slot_bits slots.
  int row_capacity;    // The hits staged per row. It is odd, to avoid bank conflicts between rows.
  int writer_bits;     // 2^writer_bits threads write a row.
  int n_system_teams;  // The first teams write system_offsets and take no slots, as their binary searches are slow.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int rank = team.league_rank() - n_system_teams;
    if (rank < 0) {
      const std::int64_t system = wide_product(team.league_rank(), team.team_size()) + team.team_rank();
      if (system <= n_systems) system_offsets[system] = atoms.first_atom_of(system);
    }
    const std::int32_t fault_code = fault();
    write_offsets_and_padding(team, fault_code);
    const std::int64_t first_slot = std::int64_t{rank} * (1 << slot_bits);
    if (fault_code != 0 || rank < 0 || first_slot >= n_slots()) return;
    const int n_rows = smaller(1 << slot_bits, n_slots() - int(first_slot));

    auto* rows = fast_scratch_of<Schedule, StagedRow>(team);
    auto* staged = reinterpret_cast<StagedHit*>(rows + (1 << slot_bits));
    for (int item = team.team_rank(); item < n_parts << slot_bits; item += team.team_size()) {
      const int row = item & ((1 << slot_bits) - 1);
      if (row < n_rows)
        stage({*this, int(first_slot) + row, item >> slot_bits}, rows[row], staged + row * row_capacity);
    }
    team.team_barrier();
    for (int row = team.team_rank() >> writer_bits; row < n_rows; row += team.team_size() >> writer_bits) {
      write_row(rows[row], staged + row * row_capacity, team.team_rank() & ((1 << writer_bits) - 1));
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void write_pair(std::int64_t pair, const HitFinder& finder, const Run& run,
                                              int other) const {
    const Neighbor neighbor = finder.neighbor(run, other);
    first[pair] = finder.atom.index;
    second[pair] = neighbor.index;
    for (int a = 0; a < 3; ++a) shifts[3 * pair + a] = neighbor.shift[a];
    if (by_second) keys_of(finder.stencil.grid).set(pair, run.step, other);
  }

  /// Stages the hits of one part of an atom's stencil, and writes directly those that do not fit.
  KOKKOS_FORCEINLINE_FUNCTION void stage(const HitFinder& finder, StagedRow& row, StagedHit* staged) const {
    const std::int32_t* starts = work.starts + start_index(finder.atom.index);
    const int begin = starts[0];
    const int size = starts[n_parts] - begin;
    const int n_staged = finder.stencil.grid.fits_staged_hit ? smaller(size, row_capacity) : 0;
    if (finder.part == 0) row = {finder.atom, begin, n_staged, keys_of(finder.stencil.grid).slot_bits};
    int place = starts[finder.part] - begin;
    if (starts[finder.part + 1] - begin == place) return;
    finder.for_each_received([&](const Run& run, int first_other, std::uint32_t bits) {
      const std::uint32_t packed = StagedHit::packed(run);
      for (; bits != 0 && place < n_staged; bits &= bits - 1) {
        staged[place++] = {first_other + Kokkos::Experimental::countr_zero_builtin(bits), packed};
      }
      for_each_bit(bits, [&](int k) { write_pair(begin + place++, finder, run, first_other + k); });
    });
  }

  /// One thread's share of writing a staged row. Each round issues all its loads before its stores, so that it waits
  /// for memory only once.
  KOKKOS_FORCEINLINE_FUNCTION void write_row(const StagedRow& row, const StagedHit* staged, int writer) const {
    constexpr int in_flight = Schedule::search_in_flight;
    const int n_writers = 1 << writer_bits;
    const std::int64_t center = row.center.index;
    const PairKeys keys = keys_with(row.slot_bits);
    for (int done = 0, size = row.size; done < size; done += in_flight * n_writers) {
      const int left = size - done;
      StagedHit hits[in_flight];
      int indices[in_flight];
      int components[3 * in_flight];
      for (int k = 0; k < in_flight; ++k) {
        hits[k] = staged[done + smaller(writer + k * n_writers, left - 1)];
        indices[k] = work.sorted_atoms[hits[k].slot].index;
      }
      for (int k = 0; k < 3 * in_flight; ++k) {
        const unsigned component = writer + k * n_writers;
        const int a = int(component % 3);
        const StagedHit hit = staged[done + smaller(int(component / 3), left - 1)];
        components[k] = row.center.wraps[a] + hit.shift(a) - work.sorted_atoms[hit.slot].wraps[a];
      }
      const std::int64_t begin = row.begin + done;
      for (int k = 0; k < in_flight; ++k) {
        const int place = writer + k * n_writers;
        if (place >= left) continue;
        (first + begin)[place] = center;
        (second + begin)[place] = indices[k];
        if (by_second) keys.set(begin + place, hits[k].step(), hits[k].slot);
      }
      for (int k = 0; k < 3 * in_flight; ++k) {
        if (writer + k * n_writers < 3 * left) (shifts + 3 * begin)[writer + k * n_writers] = components[k];
      }
    }
  }
};

/// Fills second_order for a symmetric list. `n_lanes` threads share the first half of a row. Each looks up the reverse
/// of a pair, and links the two in both directions.
struct LinkReverses : PairList {
  static constexpr int n_lanes = 16;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    if (fault() != 0 || item / n_lanes >= n_slots()) return;
    const int slot = int(item / n_lanes);
    const Grid& grid = grid_of(work.bins[slot].system);
    const int last_step = grid.stencil_size() - 1;
    const PairKeys keys = keys_of(grid);
    const std::int32_t* starts = work.starts + start_index(work.sorted_atoms[slot].index);
    const int end = starts[n_parts / 2 + 1];
    int part = 0;
    for (std::int64_t pair = starts[0] + item % n_lanes; pair < end; pair += n_lanes) {
      const std::uint64_t key = keys[pair];
      const int step = keys.step_of(key);
      if (step > last_step / 2) return;
      // This equals second[pair], but sorted_atoms is more likely to be in the cache.
      const int other = work.sorted_atoms[keys.slot_of(key)].index;
      while (pair >= starts[part + 1]) ++part;
      link(int(pair), find(keys, other, n_parts - 1 - part, keys.key_of(last_step - step, slot)), step, last_step);
    }
  }
};

/// Fills second_order for a list that is not symmetric. Each thread tests its part of a stencil again to find the pairs
/// that the atom sends, and looks up each in the other atom's row.
template <bool GhostsSend>
struct LinkSenders : PairList {
  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const SlotPart mine(*this, item);
    if (fault() != 0 || mine.slot >= n_slots()) return;
    const HitFinder finder(*this, int(mine.slot), mine.part);
    const int last_step = finder.stencil.grid.stencil_size() - 1;
    const PairKeys keys = keys_of(finder.stencil.grid);
    std::int32_t* order = second_order + work.sender_starts[start_index(finder.atom.index, mine.part)];
    finder.for_each_chunk<GhostsSend>([&](const Run& run, int begin) {
      const std::uint64_t key = keys.key_of(last_step - run.step, finder.slot);
      for_each_bit(finder.sent(run, begin, finder.within_cutoff(run, begin)), [&](int k) {
        *order++ = find(keys, work.sorted_atoms[begin + k].index, n_parts - 1 - mine.part, key);
      });
    });
  }
};

/// Sizes and launches the GPU form of the write and link stages.
template <class Space, class Schedule>
void write_pairs_gpu(const Space& space, const PairList& list, const bool* only_if, const Schedule& schedule) {
  using Kernel = WritePairs<Schedule>;
  Kernel kernel{list, 5, 0, 0, 0};
  TeamShape shape{0, 1, 0};
  // A staged row of `wanted` hits is long enough for nearly every pair of a liquid or a protein.
  const double mean = double(list.capacity) / larger(list.n_centers, 1);
  const double wanted = (list.half ? 2.25 : 1.5) * mean + 8;
  const auto room = [&](int bits) {
    return ((schedule.scratch_bytes >> bits) - int{sizeof(StagedRow)}) / int{sizeof(StagedHit)} - 1;
  };
  while (kernel.slot_bits > 2 && room(kernel.slot_bits) < wanted) --kernel.slot_bits;
  kernel.row_capacity = int(smaller<double>(wanted, room(kernel.slot_bits))) | 1;
  shape.n_threads = smaller(round_up(list.n_parts << kernel.slot_bits, schedule.team_granule), schedule.search_threads);
  shape.scratch_bytes = int(sizeof(StagedRow) + kernel.row_capacity * sizeof(StagedHit)) << kernel.slot_bits;
  kernel.writer_bits =
      bits_for_row(int(std::clamp(1.1 * mean / Schedule::search_in_flight + 1, 8.0, 32.0)), shape.n_threads);
  constexpr int padding_per_team = 8192;
  kernel.n_system_teams = divide_up(list.n_systems + 1, shape.n_threads);
  shape.n_teams = std::int64_t{kernel.n_system_teams} +
                  larger(divide_up(list.atoms.n_atoms, 1 << kernel.slot_bits), list.capacity / padding_per_team);
  launch_teams<RegisterCap<Schedule::search_thread_limit, Schedule::search_resident>>(
      "kmlip::search::write", space, shape, OnlyIf<Kernel>{only_if, kernel});
  if (list.counts_senders()) {
    launch_by_parts<LinkSenders, Schedule>("kmlip::search::link", space, only_if, list);
  } else if (list.by_second) {
    launch_range("kmlip::search::link", space, wide_product(list.atoms.n_atoms, LinkReverses::n_lanes),
                 OnlyIf<LinkReverses>{only_if, {list}});
  }
}

}  // namespace kmlip::detail
