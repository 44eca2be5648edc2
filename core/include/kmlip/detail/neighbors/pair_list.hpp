// The list that the counted pairs are written to. The pairs that an atom sends are the reverses of hits of its own.
// Each is looked up in the other atom's row, so grouping them needs no sort.
#pragma once

#include <cstdint>
#include <kmlip/detail/neighbors/cutoff_test.hpp>

namespace kmlip::detail {

struct PairList : SearchState {
  std::int64_t* first;
  std::int64_t* second;
  std::int32_t* shifts;
  std::int32_t* first_offsets;
  std::int32_t* second_offsets;  // With the next two, used only by_second.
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

  KOKKOS_FORCEINLINE_FUNCTION static int step_of(std::uint64_t key) { return int(key >> 32); }
  KOKKOS_FORCEINLINE_FUNCTION static int slot_of(std::uint64_t key) { return int(std::uint32_t(key)); }

  KOKKOS_FORCEINLINE_FUNCTION std::int32_t fault() const {
    const std::int32_t fault_code = final_fault();
    return fault_code == 0 && summary->n_pairs > capacity ? std::int32_t{capacity_exceeded} : fault_code;
  }

  /// Where the pair with a key is in a part of an atom's row, by a bisection with no branch on the keys.
  KOKKOS_FORCEINLINE_FUNCTION int find(int atom, int part, std::uint64_t key) const {
    const std::int32_t* starts = work.starts + start_index(atom, part);
    int pair = starts[0];
    for (int size = starts[1] - pair; size > 1; size -= size / 2) pair += keys[pair + size / 2] <= key ? size / 2 : 0;
    return pair;
  }

  /// In a symmetric list a pair and its reverse take each other's place, so half of the stencil links them all.
  KOKKOS_FORCEINLINE_FUNCTION int last_linked_step(int last_step) const {
    return counts_senders() ? last_step : last_step / 2;
  }
  KOKKOS_FORCEINLINE_FUNCTION void link(int place, int reverse, int step, int last_step) const {
    second_order[place] = reverse;
    if (last_step - step > last_linked_step(last_step)) second_order[reverse] = place;
  }

  /// Writes a team's share of everything but the pairs and system_offsets. After a fault the list is full of (0, 0):
  /// were it all padding, a caller who masks padding would mask the NaN too.
  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void write_offsets_and_padding(const Team& team, std::int32_t fault_code) const {
    const int filler = fault_code != 0 && n_centers > 0 ? 0 : -1;
    const auto offset = [&](const std::int32_t* starts, std::int64_t atom) {
      return fault_code == 0 ? starts[atom * n_parts] : atom > 0 && filler == 0 ? capacity : 0;
    };
    for_each_in_share(team, 0, std::int64_t{atoms.n_atoms} + 1, [&](std::int64_t atom) {
      if (atom < atoms.n_atoms) systems[atom] = atoms.system_of(int(atom));
      if (atom <= n_centers) first_offsets[atom] = offset(work.starts, atom);
      if (by_second) second_offsets[atom] = offset(work.sender_starts, atom);
    });
    for_each_in_share(team, fault_code == 0 ? summary->n_pairs : 0, capacity, [&](std::int64_t pair) {
      first[pair] = second[pair] = filler;
      for (int a = 0; a < 3; ++a) shifts[3 * pair + a] = 0;
      if (by_second) second_order[pair] = int(pair);
    });
    if (team.league_rank() > 0 || team.team_rank() > 0) return;
    *status = fault_code;
    if (count != nullptr) *count = fault_code == 0 || fault_code == capacity_exceeded ? summary->n_pairs : capacity;
  }
};

}  // namespace kmlip::detail
