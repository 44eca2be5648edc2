// Groups items by key with a stable radix sort, on a CPU or a GPU. It takes linear time however the keys are
// distributed, in at most four passes. Each pass counts the digits in each tile of items, takes the prefix sum of the
// counts, and moves the items to their places.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/scan.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/status.hpp>
#include <utility>

namespace kmlip::detail {

inline constexpr int digit_bits = 8;
inline constexpr int n_digits = 1 << digit_bits;
inline constexpr int radix_tile = 1024;  // The number of items that one team takes.

/// The arrays in the workspace. Passes alternate between an array and its spare.
struct GroupingLayout {
  std::int32_t* keys;
  std::int32_t* spare_keys;
  std::int32_t* spare_order;
  std::int32_t* digit_starts;
  std::int64_t* scan_state;

  GroupingLayout(Arena& arena, std::int64_t n_items)
      : keys(arena.take<std::int32_t>(n_items)),
        spare_keys(arena.take<std::int32_t>(n_items)),
        spare_order(arena.take<std::int32_t>(n_items)),
        digit_starts(arena.take<std::int32_t>(divide_up(n_items, radix_tile) * n_digits)),
        scan_state(arena.take<std::int64_t>(scan_state_size)) {}
};

/// Adds to a counter in scratch memory. A team of one thread needs no atomic.
template <class Team>
KOKKOS_FORCEINLINE_FUNCTION void add_in_team(const Team& team, std::uint32_t& counter, std::uint32_t value) {
  if (team.team_size() == 1) {
    counter += value;
  } else {
    Kokkos::atomic_add(&counter, value);
  }
}

/// The arguments of one pass, which sorts by the digit that starts at bit `shift`.
struct RadixPass {
  const std::int32_t* keys;
  const std::int32_t* order;  // Null in the first pass.
  std::int32_t* sorted_keys;
  std::int32_t* sorted_order;
  std::int32_t* digit_starts;  // [digit][tile]: first the counts, and after the prefix sum the first slots.
  int n_items;
  int shift;

  KOKKOS_FUNCTION int digit_of(std::int32_t key) const { return (key >> shift) & (n_digits - 1); }
  KOKKOS_FUNCTION void place(int item, std::uint32_t slot) const {
    const int source = order != nullptr ? order[item] : item;
    sorted_keys[slot] = keys[item];
    sorted_order[slot] = source;
  }
  KOKKOS_FUNCTION int length(int tile) const { return smaller(radix_tile, n_items - tile * radix_tile); }
};

/// Counts the digits of each tile. It also clears the state of the prefix sum that follows.
struct CountDigits : RadixPass {
  std::int64_t* scan_state;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int tile = team.league_rank();
    for_each_in_share(team, 0, scan_state_size, [&](std::int64_t k) { scan_state[k] = 0; });
    auto* counts = scratch_of<std::uint32_t>(team);
    for_team(team, n_digits, [&](int digit) { counts[digit] = 0; });
    team.team_barrier();
    for (int k = team.team_rank(), end = length(tile); k < end; k += team.team_size())
      add_in_team(team, counts[digit_of(keys[tile * radix_tile + k])], 1);
    team.team_barrier();
    for_team(team, n_digits, [&](int digit) { digit_starts[digit * team.league_size() + tile] = int(counts[digit]); });
  }
};

/// Moves the items of each tile to their slots, in rounds of one item per thread. In a round, each thread sets its bit
/// in a mask for its digit. The number of lower bits in that mask is its rank among the threads with the same digit,
/// which keeps the sort stable.
struct PlaceByDigit : RadixPass {
  int n_words;  // The number of 32-bit words in a mask, which has a bit for each thread.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int tile = team.league_rank();
    const int rank = team.team_rank();
    auto* next_slot = scratch_of<std::uint32_t>(team);
    std::uint32_t* masks = next_slot + n_digits;  // [word][digit]
    for_team(team, n_digits, [&](int digit) {
      next_slot[digit] = digit_starts[digit * team.league_size() + tile];
      for (int word = 0; word < n_words; ++word) masks[word * n_digits + digit] = 0;
    });
    team.team_barrier();

    if (team.team_size() == 1) {
      for (int k = 0; k < length(tile); ++k)
        place(tile * radix_tile + k, next_slot[digit_of(keys[tile * radix_tile + k])]++);
      return;
    }
    const int my_word = rank / 32;
    const std::uint32_t my_bit = std::uint32_t{1} << (rank % 32);
    for (int round = 0; round < length(tile); round += team.team_size()) {
      const bool active = round + rank < length(tile);
      const int item = active ? tile * radix_tile + round + rank : 0;
      const int digit = digit_of(keys[item]);
      std::uint32_t& my_mask = masks[my_word * n_digits + digit];
      if (active) add_in_team(team, my_mask, my_bit);
      team.team_barrier();
      if (active) {
        std::uint32_t slot = next_slot[digit] + Kokkos::Experimental::popcount_builtin(my_mask & (my_bit - 1));
        for (int word = 0; word < my_word; ++word) {
          slot += Kokkos::Experimental::popcount_builtin(masks[word * n_digits + digit]);
        }
        place(item, slot);
      }
      team.team_barrier();
      if (active) {
        add_in_team(team, next_slot[digit], 1);
        add_in_team(team, my_mask, 0 - my_bit);
      }
    }
  }
};

/// Finds the start of each segment by a binary search in the sorted keys.
struct FindOffsets {
  const std::int32_t* sorted_keys;
  std::int32_t* offsets;
  int n_items;

  KOKKOS_FUNCTION void operator()(std::int64_t segment) const {
    offsets[segment] = partition_point(0, n_items, [&](int slot) { return sorted_keys[slot] < segment; });
  }
};

/// Sorts the items by work.keys, and writes the offsets and the order. The keys must be from 0 to n_segments. Items
/// with the key n_segments end up after the last segment, as padding.
template <class Schedule, class Space>
void group_keys(const Space& space, int n_items, int n_segments, std::int32_t* offsets, std::int32_t* order,
                const GroupingLayout& work, const Schedule& schedule) {
  constexpr bool gpu_form = uses_gpu_form<Space, Schedule>;
  static_assert(sizeof(std::uint32_t) * 2 * n_digits <= SoloTeam::scratch_bytes);
  const int n_threads = gpu_form ? schedule.grouping_threads : 1;
  const int n_words = divide_up(n_threads, 32);
  const int n_tiles = divide_up(n_items, radix_tile);
  const int n_passes = larger(1, divide_up(ceil_log2(std::int64_t{n_segments} + 1), digit_bits));
  const TeamShape shape{n_tiles, n_threads, (1 + n_words) * n_digits * int{sizeof(std::uint32_t)}};

  std::int32_t* keys = work.keys;
  std::int32_t* spare_keys = work.spare_keys;
  const std::int32_t* last_order = nullptr;
  for (int index = 0; index < n_passes; ++index) {
    std::int32_t* next_order = (n_passes - index) % 2 == 1 ? order : work.spare_order;
    const RadixPass pass{keys, last_order, spare_keys, next_order, work.digit_starts, n_items, index * digit_bits};
    launch_either_teams<gpu_form>("kmlip::group::count_digits", space, shape, CountDigits{pass, work.scan_state});
    exclusive_scan(space, work.digit_starts, std::int64_t{n_tiles} * n_digits, nullptr, work.scan_state, nullptr,
                   schedule);
    launch_either_teams<gpu_form>("kmlip::group::place", space, shape, PlaceByDigit{pass, n_words});
    std::swap(keys, spare_keys);
    last_order = next_order;
  }
  launch_range("kmlip::group::offsets", space, std::int64_t{n_segments} + 1, FindOffsets{keys, offsets, n_items});
}

/// Copies the given ids and makes the sort keys from them. Padding and ids out of range get the key n_segments. One
/// extra work item, after the last, checks `count`.
template <class Id>
struct ReadIds {
  const Id* given;
  const std::int64_t* count;  // The number of items before the padding, or null if there is no padding.
  std::int64_t* ids;
  std::int32_t* keys;
  std::int32_t* status;
  int n_items;
  int n_segments;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int64_t n_real = count != nullptr ? *count : n_items;
    if (item == n_items) {
      if (n_real < 0 || n_real > n_items) Kokkos::atomic_or(status, std::int32_t{count_out_of_range});
      return;
    }
    const std::int64_t id = item < n_real ? std::int64_t{given[item]} : -1;
    const bool in_range = id >= 0 && id < n_segments;
    if (!in_range && item < n_real) Kokkos::atomic_or(status, std::int32_t{index_out_of_range});
    ids[item] = id;
    keys[item] = in_range ? int(id) : n_segments;
  }
};

}  // namespace kmlip::detail
