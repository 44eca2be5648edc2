// The output arrays of the write and link stages, and the code that their CPU and GPU forms share.
//
// The pairs that an atom receives are consecutive in the list, and are called its row. Linking fills second_order,
// which groups the pairs by `second`. It needs no sort: each pair that an atom sends is the reverse of one of the
// atom's own hits, so it can be looked up in the other atom's row.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/neighbors/cutoff_test.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// The step and slot of each pair of one system, as a key that increases along each row. Nearly always a key fits in
/// its low word. The high words are then never touched, which halves the memory that a search of a row reads.
struct PairKeys {
  static constexpr int word_bits = 32;

  std::uint32_t *low_words, *high_words;
  int slot_bits;

  KOKKOS_FORCEINLINE_FUNCTION std::uint64_t key_of(int step, int slot) const {
    return std::uint64_t{std::uint32_t(step)} << slot_bits | std::uint32_t(slot);
  }
  KOKKOS_FORCEINLINE_FUNCTION int step_of(std::uint64_t key) const { return int(key >> slot_bits); }
  KOKKOS_FORCEINLINE_FUNCTION int slot_of(std::uint64_t key) const { return int(key ^ key_of(step_of(key), 0)); }

  KOKKOS_FORCEINLINE_FUNCTION std::uint64_t operator[](std::int64_t pair) const {
    return low_words[pair] | (slot_bits == word_bits ? std::uint64_t{high_words[pair]} << word_bits : 0);
  }
  KOKKOS_FORCEINLINE_FUNCTION void set(std::int64_t pair, int step, int slot) const {
    low_words[pair] = std::uint32_t(key_of(step, slot));
    if (slot_bits == word_bits) high_words[pair] = step;
  }
};

/// The arrays of a NeighborArrays as plain pointers, together with the search that fills them.
struct PairList : SearchState {
  std::int64_t* first;
  std::int64_t* second;
  std::int32_t* shifts;
  std::int32_t* first_offsets;
  std::int32_t* second_offsets;  // This and the next two are used only with by_second.
  std::int32_t* second_order;
  std::uint32_t* key_words;  // Two for each pair.
  std::int64_t* systems;
  std::int32_t* system_offsets;
  std::int64_t* count;  // May be null.
  std::int32_t* status;
  int n_systems;
  int capacity;

  KOKKOS_FORCEINLINE_FUNCTION PairKeys keys_with(int slot_bits) const {
    return {key_words, key_words + (by_second ? capacity : 0), slot_bits};
  }
  KOKKOS_FORCEINLINE_FUNCTION PairKeys keys_of(const Grid& grid) const {
    const int spare_bits = Kokkos::Experimental::countl_zero_builtin(std::uint32_t(atoms.n_atoms) | 1);
    const bool fits = std::uint32_t(grid.stencil_size()) >> spare_bits == 0;
    return keys_with(PairKeys::word_bits - (fits ? spare_bits : 0));
  }

  KOKKOS_FORCEINLINE_FUNCTION std::int32_t fault() const {
    const std::int32_t fault_code = final_fault();
    return fault_code == 0 && summary->n_pairs > capacity ? std::int32_t{capacity_exceeded} : fault_code;
  }

  /// The index in the list of the pair with this key, which must be in the given part of the atom's row. It is a binary
  /// search that does not branch on the keys.
  KOKKOS_FORCEINLINE_FUNCTION int find(const PairKeys& keys, int atom, int part, std::uint64_t key) const {
    const std::int32_t* starts = work.starts + start_index(atom, part);
    int pair = starts[0];
    const auto search = [&](const auto& words, auto wanted) {
      for (int size = starts[1] - pair; size > 1; size -= size / 2)
        pair += words[pair + size / 2] <= wanted ? size / 2 : 0;
    };
    keys.slot_bits == PairKeys::word_bits ? search(keys, key) : search(keys.low_words, std::uint32_t(key));
    return pair;
  }

  /// The last step of the stencil that the link stage visits. In a symmetric list, second_order maps a pair and its
  /// reverse to each other, so the first half of the stencil is enough to link all pairs.
  KOKKOS_FORCEINLINE_FUNCTION int last_linked_step(int last_step) const {
    return counts_senders() ? last_step : last_step / 2;
  }
  /// Sets second_order[place] to the pair `reverse`. If the step of that pair is not visited, it sets that pair's entry
  /// too.
  KOKKOS_FORCEINLINE_FUNCTION void link(int place, int reverse, int step, int last_step) const {
    second_order[place] = reverse;
    if (last_step - step > last_linked_step(last_step)) second_order[reverse] = place;
  }

  /// Writes a team's share of every output except the real pairs and system_offsets. After a fault the list is filled
  /// with the pair (0, 0) and not with padding. Results computed from it are then NaN, and a caller who masks out
  /// padding would otherwise mask out the NaN too.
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
