// Writes and links the pairs on a GPU.
#pragma once

#include <cstdint>
#include <kmlip/detail/hits.hpp>
#include <kmlip/detail/pair_list.hpp>

namespace kmlip::detail {

/// A pair on its way from the thread that found it to those that write its atom's row.
struct alignas(8) StagedHit {
  int slot;  // -1 where the finder has written the pair itself.
  std::uint32_t step_and_shift;

  KOKKOS_FORCEINLINE_FUNCTION static bool can_hold(const Run& run) {
    return (run.step | (run.shift[0] + 128) | (run.shift[1] + 128) | (run.shift[2] + 128)) >> 8 == 0;
  }
  KOKKOS_FORCEINLINE_FUNCTION static std::uint32_t packed(const Run& run) {
    std::uint32_t bits = run.step;
    for (int a = 2; a >= 0; --a) bits = bits << 8 | std::uint32_t(run.shift[a] + 128);
    return bits;
  }
  KOKKOS_FORCEINLINE_FUNCTION int step() const { return int(step_and_shift >> 24); }
  KOKKOS_FORCEINLINE_FUNCTION int shift(int axis) const { return int(step_and_shift >> 8 * axis & 255) - 128; }
};

struct alignas(16) StagedRow {
  Identity center;
  int begin, size;
};

// A team per few slots. The pairs pass through scratch, so that neighbouring threads write neighbouring
// pairs. What does not fit there is written directly.
template <class Schedule>
struct WritePairs : PairList {
  int slot_bits;     // A team has 2^slot_bits slots.
  int row_capacity;  // Odd, which spreads the rows over the banks.
  int writer_bits;   // 2^writer_bits threads write a row.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const std::int32_t found = fault();
    write_the_rest(team, found);
    const std::int64_t first_slot = std::int64_t{team.league_rank()} << slot_bits;
    if (found != 0 || first_slot >= n_slots()) return;
    const int n_rows = smaller(1 << slot_bits, n_slots() - int(first_slot));

    auto* rows = Schedule::known_scratch(scratch_of<StagedRow>(team));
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

  KOKKOS_FORCEINLINE_FUNCTION void write_pair(std::int64_t pair, const Hits& hits, const Run& run, int other) const {
    const Neighbor neighbor = hits.neighbor(run, other);
    first[pair] = hits.identity.index;
    second[pair] = neighbor.index;
    for (int a = 0; a < 3; ++a) shifts[3 * pair + a] = neighbor.shift[a];
    if (keys != nullptr) keys[pair] = key_of(run.step, other);
  }

  KOKKOS_FORCEINLINE_FUNCTION void stage(const Hits& hits, StagedRow& row, StagedHit* staged) const {
    const std::int32_t* starts = work.starts + start_index(hits.identity.index);
    const int begin = starts[0];
    if (hits.part == 0) row = {hits.identity, begin, smaller(starts[n_parts] - begin, row_capacity)};
    int place = starts[hits.part] - begin;
    if (starts[hits.part + 1] - begin == place) return;
    hits.for_each_chunk([&](const Run& run, int first_other, const std::uint32_t* kept) {
      const std::uint32_t bits = hits.received_again(run, first_other, kept);
      const bool fits =
          StagedHit::can_hold(run) && Kokkos::Experimental::popcount_builtin(bits) <= row_capacity - place;
      if (fits) {
        const std::uint32_t packed = StagedHit::packed(run);
        for_each_bit(bits, [&](int k) { staged[place++] = {first_other + k, packed}; });
        return;
      }
      for_each_bit(bits, [&](int k) {
        if (place < row_capacity) staged[place] = {-1, 0};
        write_pair(begin + place++, hits, run, first_other + k);
      });
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION void write_row(const StagedRow& row, const StagedHit* staged, int writer) const {
    const std::int64_t begin = row.begin;
    const int size = row.size;
    const std::int64_t center = row.center.index;
    for (int k = writer; k < size; k += 1 << writer_bits) {
      const StagedHit hit = staged[k];
      if (hit.slot < 0) continue;
      first[begin + k] = center;
      second[begin + k] = work.identities[hit.slot].index;
      if (keys != nullptr) keys[begin + k] = key_of(hit.step(), hit.slot);
    }
    for (unsigned k = writer; k < 3U * size; k += 1U << writer_bits) {
      const StagedHit hit = staged[k / 3];
      if (hit.slot < 0) continue;
      const int a = int(k % 3);
      shifts[3 * begin + k] = row.center.wraps[a] - work.identities[hit.slot].wraps[a] + hit.shift(a);
    }
  }
};

struct LinkSenders : PairList {
  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const SlotPart mine(*this, item);
    if (fault() != 0 || mine.slot >= n_slots() || (2 * mine.part >= n_parts && !counts_senders())) return;
    const Hits hits(*this, int(mine.slot), mine.part);
    const int last_step = hits.stencil.grid.stencil_size() - 1;
    int place = work.sender_starts[start_index(hits.identity.index, mine.part)];
    hits.for_each_chunk([&](const Run& run, int begin, const std::uint32_t* kept) {
      if (run.step > last_linked_step(last_step)) return;
      const std::uint64_t key = key_of(last_step - run.step, hits.slot);
      const std::uint32_t sent =
          counts_senders() || kept == nullptr ? hits.sent(run, begin, hits.within_cutoff(run, begin)) : *kept;
      for_each_bit(sent, [&](int k) {
        link(place++, find(work.identities[begin + k].index, n_parts - 1 - mine.part, key), run.step, last_step);
      });
    });
  }
};

template <class Space, class Schedule>
void write_by_tiles(const Space& space, const PairList& list, const bool* only_if, const Schedule& schedule) {
  using Kernel = WritePairs<Schedule>;
  Kernel kernel{list, 5, 0, 0};
  TeamShape shape{0, 1, 0};
  // Rows half as long again as the mean hold nearly every pair of a liquid or a protein.
  const double wanted = 1.5 * list.capacity / larger(list.n_centers, 1) + 8;
  const auto room = [&](int bits) {
    return ((schedule.scratch_bytes >> bits) - int{sizeof(StagedRow)}) / int{sizeof(StagedHit)} - 1;
  };
  while (kernel.slot_bits > 2 && room(kernel.slot_bits) < wanted) --kernel.slot_bits;
  kernel.row_capacity = int(smaller<double>(wanted, room(kernel.slot_bits))) | 1;
  shape.n_threads = smaller(round_up(list.n_parts << kernel.slot_bits, schedule.team_granule), schedule.search_threads);
  shape.scratch_bytes = int(sizeof(StagedRow) + kernel.row_capacity * sizeof(StagedHit)) << kernel.slot_bits;
  kernel.writer_bits = smaller(schedule.search_writer_bits, ceil_log2(shape.n_threads & -shape.n_threads));
  constexpr int padding_per_team = 8192;
  shape.n_teams = larger(divide_up(std::int64_t{list.atoms.n_atoms} + 1, 1 << kernel.slot_bits),
                         std::int64_t{larger(list.capacity, list.n_systems) / padding_per_team});
  launch_teams<Kokkos::LaunchBounds<Schedule::search_thread_limit, Schedule::search_resident>>(
      "kmlip::search::write", space, shape, OnlyIf<Kernel>{only_if, kernel});
  if (list.second_offsets == nullptr) return;
  launch_range<Kokkos::LaunchBounds<Schedule::thread_limit, Schedule::count_resident>>(
      "kmlip::search::link", space, SlotPart::count(list), OnlyIf<LinkSenders>{only_if, {list}});
}

}  // namespace kmlip::detail
