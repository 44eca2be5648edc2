// An exclusive prefix sum in the caller's workspace. Kokkos' own keeps its partial sums in the instance, which
// two captured graphs would then share, and grows that buffer by allocating.
#pragma once

#include <cstdint>
#include <kmlip/detail/integers.hpp>
#include <kmlip/detail/launch.hpp>

namespace kmlip::detail {

/// The length of the `tile_sums` workspace.
inline constexpr int max_scan_tiles = 1024;

struct ScanTiles {
  std::int32_t* values;
  std::int64_t* tile_sums;
  std::int64_t* total;
  std::int64_t size;
  int tile_size;

  KOKKOS_FUNCTION std::int32_t* tile(int index) const { return values + std::int64_t{index} * tile_size; }
  KOKKOS_FUNCTION int length(int index) const {
    return int(smaller<std::int64_t>(tile_size, size - std::int64_t{index} * tile_size));
  }
};

struct SumScanTiles : ScanTiles {
  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int index = team.league_rank();
    const std::int32_t* mine = tile(index);
    std::int64_t sum = 0;
    Kokkos::parallel_reduce(
        Kokkos::TeamThreadRange(team, length(index)), [&](int k, std::int64_t& partial) { partial += mine[k]; }, sum);
    if (team.team_rank() == 0) tile_sums[index] = sum;
  }
};

struct FinishScanTiles : ScanTiles {
  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int index = team.league_rank();
    std::int64_t before = 0;
    Kokkos::parallel_reduce(
        Kokkos::TeamThreadRange(team, index), [&](int k, std::int64_t& partial) { partial += tile_sums[k]; }, before);
    team.team_barrier();
    std::int32_t* mine = tile(index);
    const int last = index + 1 == team.league_size() ? length(index) - 1 : -1;
    Kokkos::parallel_scan(Kokkos::TeamThreadRange(team, length(index)), [&](int k, std::int64_t& partial, bool final) {
      const std::int32_t value = mine[k];
      if (final) {
        mine[k] = std::int32_t(smaller<std::int64_t>(before + partial, max_items));
        if (k == last && total != nullptr) *total = before + partial + value;
      }
      partial += value;
    });
  }
};

/// Replaces each value by the sum of those before it, saturating. `total`, which may be null, gets the exact sum.
template <class Space>
void exclusive_scan(const Space& space, std::int32_t* values, std::int64_t size, std::int64_t* total,
                    std::int64_t* tile_sums) {
  const int n_threads = on_host<Space> ? 1 : 256;
  const int tile_size = int(larger<std::int64_t>(on_host<Space> ? 16384 : 1024, divide_up(size, max_scan_tiles)));
  const ScanTiles tiles{values, tile_sums, total, size, tile_size};
  const TeamShape shape{divide_up(size, tile_size), n_threads, 0};
  launch_teams("kmlip::scan::tile_sums", space, shape, SumScanTiles{tiles});
  launch_teams("kmlip::scan::tiles", space, shape, FinishScanTiles{tiles});
}

}  // namespace kmlip::detail
