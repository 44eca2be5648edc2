// Writes the counted pairs as a list, and groups them by their second atom.
#pragma once

#include <cstdint>
#include <kmlip/detail/hits.hpp>

namespace kmlip::detail {

struct PairList : SearchState {
  std::int64_t* first;
  std::int64_t* second;
  std::int32_t* shifts;
  std::int32_t* first_offsets;
  std::int32_t* second_offsets;  // With the next two, null where the pairs are not grouped by second.
  std::int32_t* second_order;
  std::uint64_t* keys;  // They ascend along the pairs of an atom.
  std::int64_t* systems;
  std::int32_t* system_offsets;
  std::int64_t* count;  // May be null.
  std::int32_t* status;
  int n_systems;
  int capacity;

  KOKKOS_FORCEINLINE_FUNCTION static std::uint64_t key_of(int step, int slot) {
    return std::uint64_t{std::uint32_t(step)} << 32 | std::uint32_t(slot);
  }

  KOKKOS_FORCEINLINE_FUNCTION std::int32_t fault() const {
    const std::int32_t found = final_fault();
    return found == 0 && summary->n_pairs > capacity ? std::int32_t{capacity_exceeded} : found;
  }

  /// Writes a team's share of everything but the pairs. After a fault the list is full of (0, 0): were it all
  /// padding, a caller who masks padding would mask the NaN too.
  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void write_the_rest(const Team& team, std::int32_t found) const {
    const int filler = found != 0 && n_centers > 0 ? 0 : -1;
    const auto offset = [&](const std::int32_t* starts, std::int64_t atom) {
      return found == 0 ? starts[atom * n_parts] : atom > 0 && filler == 0 ? capacity : 0;
    };
    for_each_in_share(team, 0, std::int64_t{atoms.n_atoms} + 1, [&](std::int64_t atom) {
      if (atom < atoms.n_atoms) systems[atom] = atoms.system_of(int(atom));
      if (atom <= n_centers) first_offsets[atom] = offset(work.starts, atom);
      if (second_offsets != nullptr) second_offsets[atom] = offset(work.sender_starts, atom);
    });
    for_each_in_share(team, 0, n_systems + 1,
                      [&](std::int64_t system) { system_offsets[system] = atoms.first_atom_of(system); });
    for_each_in_share(team, found == 0 ? summary->n_pairs : 0, capacity, [&](std::int64_t pair) {
      first[pair] = second[pair] = filler;
      for (int a = 0; a < 3; ++a) shifts[3 * pair + a] = 0;
      if (second_offsets != nullptr) second_order[pair] = int(pair);
    });
    if (team.league_rank() > 0 || team.team_rank() > 0) return;
    *status = found;
    if (count != nullptr) *count = found == 0 || found == capacity_exceeded ? summary->n_pairs : capacity;
  }
};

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

// A team per few slots. On a GPU the pairs pass through scratch, so that neighbouring threads write neighbouring
// pairs. What does not fit there is written directly, as everything is on a host.
template <bool Tiled, class Schedule>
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

    if constexpr (Tiled) {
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
    } else {
      for (int row = 0; row < n_rows; ++row) {
        const Hits<Tiled> hits(*this, int(first_slot) + row, 0);
        if (hits.identity.index >= n_centers) continue;
        int pair = work.starts[start_index(hits.identity.index)];
        hits.for_each_received([&](const Run& run, int other) { write_pair(pair++, hits, run, other); });
      }
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void write_pair(std::int64_t pair, const Hits<Tiled>& hits, const Run& run,
                                              int other) const {
    const Neighbor neighbor = hits.neighbor(run, other);
    first[pair] = hits.identity.index;
    second[pair] = neighbor.index;
    for (int a = 0; a < 3; ++a) shifts[3 * pair + a] = neighbor.shift[a];
    if (keys != nullptr) keys[pair] = key_of(run.step, other);
  }

  KOKKOS_FORCEINLINE_FUNCTION void stage(const Hits<Tiled>& hits, StagedRow& row, StagedHit* staged) const {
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

// The pairs that an atom sends are the reverses of hits of its own. Each is looked up in the other atom's row, so no
// sort is needed.
template <bool Tiled>
struct LinkSenders : PairList {
  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const SlotPart mine(*this, item);
    if (fault() != 0 || mine.slot >= n_slots() || (2 * mine.part >= n_parts && !counts_senders())) return;
    const Hits<Tiled> hits(*this, int(mine.slot), mine.part);
    const int last_step = hits.stencil.grid.stencil_size() - 1;
    int place = work.sender_starts[start_index(hits.identity.index, mine.part)];
    hits.for_each_chunk([&](const Run& run, int begin, const std::uint32_t* kept) {
      // In a symmetric list a pair and its reverse take each other's place, so one lookup serves both.
      const bool mirrored = !counts_senders();
      if (mirrored && 2 * run.step > last_step) return;
      const std::uint64_t key = key_of(last_step - run.step, hits.slot);
      const std::uint32_t sent =
          mirrored && kept != nullptr ? *kept : hits.sent(run, begin, hits.within_cutoff(run, begin));
      for_each_bit(sent, [&](int k) {
        const int reverse = find(work.identities[begin + k].index, n_parts - 1 - mine.part, key);
        if (mirrored && 2 * run.step < last_step) second_order[reverse] = place;
        second_order[place++] = reverse;
      });
    });
  }

  /// A bisection with no branch on the keys.
  KOKKOS_FORCEINLINE_FUNCTION int find(int atom, int part, std::uint64_t key) const {
    const std::int32_t* starts = work.starts + start_index(atom, part);
    int pair = starts[0];
    for (int size = starts[1] - pair; size > 1; size -= size / 2) pair += keys[pair + size / 2] <= key ? size / 2 : 0;
    return pair;
  }
};

template <class Space, class Schedule>
void write_pair_list(const Space& space, const PairList& list, const bool* only_if, const Schedule& schedule) {
  constexpr bool tiled = uses_tiles<Space, Schedule>;
  using Kernel = WritePairs<tiled, Schedule>;
  Kernel kernel{list, 6, 0, 0};
  TeamShape shape{0, 1, 0};
  if constexpr (tiled) {
    // Rows half as long again as the mean hold nearly every pair of a liquid or a protein.
    const double wanted = 1.5 * list.capacity / larger(list.n_centers, 1) + 8;
    const auto room = [&](int bits) {
      return ((schedule.scratch_bytes >> bits) - int{sizeof(StagedRow)}) / int{sizeof(StagedHit)} - 1;
    };
    kernel.slot_bits = 5;
    while (kernel.slot_bits > 2 && room(kernel.slot_bits) < wanted) --kernel.slot_bits;
    kernel.row_capacity = int(smaller<double>(wanted, room(kernel.slot_bits))) | 1;
    shape.n_threads =
        smaller(round_up(list.n_parts << kernel.slot_bits, schedule.team_granule), schedule.search_threads);
    shape.scratch_bytes = int(sizeof(StagedRow) + kernel.row_capacity * sizeof(StagedHit)) << kernel.slot_bits;
    kernel.writer_bits = smaller(schedule.search_writer_bits, ceil_log2(shape.n_threads & -shape.n_threads));
  }
  constexpr int padding_per_team = 8192;
  shape.n_teams = larger(divide_up(std::int64_t{list.atoms.n_atoms} + 1, 1 << kernel.slot_bits),
                         std::int64_t{larger(list.capacity, list.n_systems) / padding_per_team});
  launch_teams<Kokkos::LaunchBounds<Schedule::search_thread_limit, Schedule::search_resident>>(
      "kmlip::search::write", space, shape, OnlyIf<Kernel>{only_if, kernel});
  if (list.second_offsets == nullptr) return;
  launch_range<Kokkos::LaunchBounds<Schedule::thread_limit, Schedule::count_resident>>(
      "kmlip::search::link", space, SlotPart::count(list), OnlyIf<LinkSenders<tiled>>{only_if, {list}});
}

}  // namespace kmlip::detail
