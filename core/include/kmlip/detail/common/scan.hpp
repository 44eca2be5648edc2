// An exclusive prefix sum that takes one launch and keeps its state in the caller's workspace, in both the CPU and the
// GPU form. Kokkos::parallel_scan does not suit: it keeps its partial sums in the execution space instance, where two
// captured graphs would share them, and it allocates when that buffer must grow.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/relaxed_atomics.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

inline constexpr int max_scan_tiles = 512;
/// The number of words in a scan's state, which an earlier kernel must have zeroed. The first word counts the tiles
/// that teams have taken. Each further word holds a tile's sum plus 1, so that 0 means "not ready".
inline constexpr int scan_state_size = 1 + max_scan_tiles;

/// Each team sums one tile of the values, publishes that sum, waits for the sums of all earlier tiles, and then writes
/// its tile's prefix sums.
struct Scan {
  using Unit = Pack<std::int32_t>;
  static constexpr int lanes = pack_lanes<std::int32_t>;

  std::int32_t* values;
  std::int64_t* state;
  std::int64_t* total;
  std::int64_t size;
  std::int64_t per_thread;  // The values per thread, which is a whole number of packs.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    // Teams take tiles in the order in which they start, so a team waits only for teams that are already running.
    const int tile = once_for_team<int>(team, [&] { return int(Kokkos::atomic_fetch_add(state, std::int64_t{1})); });
    const std::int64_t begin = smaller(size, (std::int64_t{tile} * team.team_size() + team.team_rank()) * per_thread);
    const std::int64_t end = smaller(size, begin + per_thread);
    std::int64_t mine = 0;
    for_each_value<false>(begin, end, [&](std::int32_t& value) { mine += value; });

    team.team_barrier();
    const std::int64_t in_tile = sum_of_earlier_threads(team, mine);
    const bool is_last = team.team_rank() + 1 == team.team_size();
    if (is_last) relaxed_store(state + 1 + tile, in_tile + mine + 1);
    team.team_barrier();

    std::int64_t running = in_tile + sum_in_team<std::int64_t>(team, tile, [&](int k) { return wait_for(k); });
    for_each_value<true>(begin, end, [&](std::int32_t& value) {
      const std::int64_t before = running;
      running += value;
      value = std::int32_t(smaller<std::int64_t>(before, max_items));
    });
    if (is_last && tile + 1 == team.league_size() && total != nullptr) *total = running;
  }

  /// Spins until a tile's sum is ready, and returns it.
  KOKKOS_FUNCTION std::int64_t wait_for(int tile) const {
    std::int64_t published = 0;
    while (published == 0) published = relaxed_load(state + 1 + tile);
    return published - 1;
  }

  template <bool Writes, class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_value(std::int64_t k, std::int64_t end, const Visit& visit) const {
    for (; k + lanes <= end; k += lanes) {
      Unit unit = pack_at(values + k);
      for (auto& value : unit.lane) visit(value);
      if (Writes) pack_at(values + k) = unit;
    }
    for (; k < end; ++k) visit(values[k]);
  }
};

/// Replaces each value by the sum of those before it, or by max_items if that is smaller. `values` must be aligned to
/// 16 bytes. `total`, which may be null, receives the exact sum of all values.
template <class Space, class Schedule>
void exclusive_scan(const Space& space, std::int32_t* values, std::int64_t size, std::int64_t* total,
                    std::int64_t* state, const bool* only_if, const Schedule& schedule) {
  constexpr bool tiled = uses_gpu_form<Space, Schedule>;
  const int n_threads = tiled ? schedule.reduction_threads : 1;
  const auto per_thread =
      larger<std::int64_t>(tiled ? 8 : 16384, round_up(divide_up(size, max_scan_tiles * n_threads), Scan::lanes));
  const TeamShape shape{divide_up(size, int(per_thread * n_threads)), n_threads, 0};
  launch_either_teams<tiled>("kmlip::scan", space, shape,
                             OnlyIf<Scan>{only_if, {values, state, total, size, per_thread}});
}

}  // namespace kmlip::detail
