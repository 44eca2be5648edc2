// The CPU form of the write and link stages. To link, it needs the position of each pair's reverse in the neighbour's
// row. The atoms of a BinAtoms group are consecutive in that row, so it finds the first of them and counts on from
// there.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/neighbors/count_cpu.hpp>
#include <kmlip/detail/neighbors/pair_list.hpp>

namespace kmlip::detail {

/// How second_order is filled. `by_rank` does it while the pairs are written, with KeptHitMasks::rank, and needs a
/// symmetric list whose masks were all kept. `by_key` does it in a later kernel, by a binary search of the pairs' keys.
enum class Linking : std::uint8_t { none, by_rank, by_key };

inline Linking linking_of(const PairList& list) {
  if (!list.by_second) return Linking::none;
  return list.summary->hit_masks_lost == 0 && !list.counts_senders() ? Linking::by_rank : Linking::by_key;
}

/// Writes sequentially all that does not depend on who the neighbours are: the offsets, the padding and `first`. It
/// also zeroes the shifts, so that most rows need not write any.
struct FillList : PairList {
  template <class Team>
  void operator()(const Team& team) const {
    const std::int32_t fault_code = fault();
    write_offsets_and_padding(team, fault_code);
    for_each_in_share(team, 0, n_systems + 1,
                      [&](std::int64_t system) { system_offsets[system] = atoms.first_atom_of(system); });
    if (fault_code != 0) return;
    const int begin = start_of_share(team, team.league_rank(), n_centers);
    const int end = start_of_share(team, team.league_rank() + 1, n_centers);
    for (int atom = begin; atom < end; ++atom)
      std::fill(first + work.starts[atom], first + work.starts[atom + 1], atom);
    std::fill(shifts + wide_product(work.starts[begin], 3), shifts + wide_product(work.starts[end], 3), 0);
  }
};

/// Writes `second` and the non-zero shifts, and either second_order or the keys from which it is filled later.
struct WriteFromWindows : PairList {
  template <class Team>
  void operator()(const Team& team) const {
    if (fault() != 0) return;
    const Linking linking = linking_of(*this);
    BinAtoms::for_each_of_centers(*this, team, [&](BinAtoms group) {
      if (linking == Linking::none) write<Linking::none>(group);
      if (linking == Linking::by_rank) write<Linking::by_rank>(group);
      if (linking == Linking::by_key) write<Linking::by_key>(group);
    });
  }

  template <Linking How>
  void write(BinAtoms group) const {
    const KeptHitMasks kept(work.kept_hits, atoms.n_atoms);
    const bool tests_distances = summary->hit_masks_lost != 0;
    int next[BinAtoms::limit];
    for (int k = 0; k < group.size; ++k) next[k] = work.starts[work.sorted_atoms[group.begin + k].index];
    Window window(*this, group, tests_distances);
    window.slide([&] {
      int reverses[Window::capacity];  // For each candidate, the next pair in its row that leads to this group.
      if constexpr (How == Linking::by_rank) {
        HitMask any{};
        for (int k = 0; k < group.size; ++k) any.add_new(kept.load(group.begin + k, window.size()));
        any.for_each([&](int other) {
          const int slot = window.slot(other);
          const int rank = kept.rank(slot, KeptHitMasks::n_steps - 1 - window.run(other).step, group.begin);
          reverses[other] = work.starts[work.sorted_atoms[slot].index] + rank;
        });
      }
      bool shifted = window.has_shifted_run();
      for (int k = 0; k < group.size; ++k) {
        const Center center(*this, group.begin + k);
        prefetch_row<How>(center.slot, shifted);
        const HitMask hits = tests_distances ? window.received(center) : kept.load(center.slot, window.size());
        // Shifts are skipped until a row turns out to have a non-zero one. That row is then written again with them.
        if (shifted) {
          write_row<How, true>(window, center, hits, next[k], reverses);
        } else if (write_row<How, false>(window, center, hits, next[k], reverses)) {
          write_row<Linking::none, true>(window, center, hits, next[k], reverses);
          shifted = true;
        }
        next[k] += hits.count();
      }
    });
  }

  /// Prefetches the output row of a later slot, because rows are too short and too scattered for the hardware
  /// prefetcher. It must be inlined, because GCC removes a call to a function that only prefetches.
  template <Linking How>
  __attribute__((always_inline)) void prefetch_row(int slot, bool shifted) const {
    constexpr int ahead = 2;
    if (slot >= n_slots() - ahead) return;
    const int atom = work.sorted_atoms[slot + ahead].index;
    const auto end = smaller<std::int64_t>(work.starts[atom + 1], std::int64_t{work.starts[atom]} + 256);
    for (std::int64_t pair = work.starts[atom] & ~15; pair < end; pair += 16) {
      for (int k = 0; k < 16; k += 8) __builtin_prefetch(second + pair + k, 0, 2);
      for (int k = 0; k < 48 && shifted; k += 16) __builtin_prefetch(shifts + 3 * pair + k, 0, 2);
      if (How == Linking::by_rank) __builtin_prefetch(second_order + pair, 0, 2);
    }
  }

  /// Writes the hits of one atom in one window, from the index `pair` on. Returns whether any neighbour's wraps differ
  /// from the centre's, in which case the shifts are not all zero even if no run is shifted.
  template <Linking How, bool Shifts>
  bool write_row(const Window& window, const Center& center, const HitMask& hits, std::int64_t pair,
                 int* reverses) const {
    using Quad = Simd<float, 4>::Mask;
    const auto quad = [](const void* source) {
      Quad loaded;
      std::memcpy(&loaded, source, sizeof loaded);
      return loaded;
    };
    // A SortedAtom and a run's step and shift are each loaded as four ints. Lanes 1 to 3 then add up to the shift.
    static_assert(offsetof(Run, shift) == offsetof(Run, step) + offsetof(SortedAtom, wraps));
    const Quad own = quad(&center.atom);
    Quad any{};
    const PairKeys keys = keys_of(window.grid());
    hits.for_each([&](int other) {
      const Run& run = window.run(other);
      const int slot = window.slot(other);
      const Quad unwrapping = own - quad(work.sorted_atoms + slot);
      const Quad shift = unwrapping + quad(&run.step);
      any |= unwrapping;
      second[pair] = work.sorted_atoms[slot].index;
      for (int a = 0; a < 3 && Shifts; ++a) shifts[3 * pair + a] = shift[1 + a];
      if (How == Linking::by_rank) second_order[pair] = reverses[other]++;
      if (How == Linking::by_key) keys.set(pair, run.step, slot);
      ++pair;
    });
    return (any[1] | any[2] | any[3]) != 0;
  }
};

/// Fills second_order for Linking::by_key. It finds the pairs that each atom sends, and looks them up by their keys.
struct LinkFromWindows : PairList {
  template <class Team>
  void operator()(const Team& team) const {
    if (fault() != 0 || linking_of(*this) != Linking::by_key) return;
    BinAtoms::for_each(*this, team, [&](BinAtoms group) {
      int next[BinAtoms::limit];
      for (int k = 0; k < group.size; ++k) next[k] = work.sender_starts[work.sorted_atoms[group.begin + k].index];
      Window window(*this, group);
      const int last_step = window.grid().stencil_size() - 1;
      const PairKeys keys = keys_of(window.grid());
      const auto link_window = [&] {
        int reverses[Window::capacity];
        HitMask seen{};
        for (int k = 0; k < group.size; ++k) {
          const HitMask sent = window.sent(Center(*this, group.begin + k));
          seen.add_new(sent).for_each([&](int other) {
            const std::uint64_t key = keys.key_of(last_step - window.run(other).step, group.begin + k);
            reverses[other] = find(keys, work.sorted_atoms[window.slot(other)].index, 0, key);
          });
          int place = next[k];
          sent.for_each([&](int other) { link(place++, reverses[other]++, window.run(other).step, last_step); });
          next[k] = place;
        }
      };
      window.slide(link_window, last_linked_step(last_step));
    });
  }
};

/// Launches the CPU form of the write and link stages.
template <class Space>
void write_pairs_cpu(const Space& space, const PairList& list, const bool* only_if) {
  launch_per_bin("kmlip::search::fill", space, only_if, FillList{list});
  launch_per_bin("kmlip::search::write", space, only_if, WriteFromWindows{list});
  if (list.by_second) launch_per_bin("kmlip::search::link", space, only_if, LinkFromWindows{list});
}

}  // namespace kmlip::detail
