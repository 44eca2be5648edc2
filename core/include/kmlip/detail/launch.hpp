// Launches kernels, and divides their work between teams and threads. Nothing else builds an execution policy.
#pragma once

#include <Kokkos_Core.hpp>
#include <atomic>
#include <cstdint>
#include <kmlip/detail/integers.hpp>
#include <kmlip/status.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

template <class Space>
inline constexpr bool on_host = Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible;

/// Whether a kernel takes its GPU form: teams of many threads that share tiles in scratch.
template <class Space, class Schedule>
inline constexpr bool uses_tiles = !on_host<Space> || Schedule::tiles_on_host;

/// Kernels launched so far. The perf harness reads it where no profiler sees them.
inline std::atomic<std::int64_t> launch_count{0};

template <class Policy, class Kernel>
void launch(const char* label, const Policy& policy, const Kernel& kernel) {
  // Without the hint Kokkos sends large kernels through constant memory, which blocks and cannot be captured.
  static_assert(sizeof(Kernel) <= 2048, "A kernel must fit in the launch arguments");
  launch_count.fetch_add(1, std::memory_order_relaxed);
  Kokkos::parallel_for(
      label, Kokkos::Experimental::require(policy, Kokkos::Experimental::WorkItemProperty::HintLightWeight), kernel);
}

template <class Bounds = Kokkos::LaunchBounds<>, class Space, class Kernel>
void launch_range(const char* label, const Space& space, std::int64_t size, const Kernel& kernel) {
  if (size > 0)
    launch(label, Kokkos::RangePolicy<Space, Bounds, Kokkos::IndexType<std::int64_t>>(space, 0, size), kernel);
}

/// Runs a kernel unless a flag on the device is false.
template <class Kernel>
struct OnlyIf {
  const bool* flag;  // Null for always.
  Kernel kernel;

  template <class Work>
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Work& work) const {
    if (flag == nullptr || *flag) kernel(work);
  }
};

/// Runs two kernels on each work item, so the second may read what the first wrote for that item.
template <class First, class Second>
struct Both {
  First first;
  Second second;

  KOKKOS_FORCEINLINE_FUNCTION void operator()(std::int64_t item) const {
    first(item);
    second(item);
  }
};
template <class First, class Second>
Both(First, Second) -> Both<First, Second>;

/// For few and long work items. Kokkos' own large blocks would leave most of a GPU's multiprocessors idle.
using SmallBlocks = Kokkos::LaunchBounds<128>;

/// Calls visit(k) for this thread's part of its team's consecutive share of [begin, end).
template <class Team, class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_in_share(const Team& team, std::int64_t begin, std::int64_t end,
                                                   const Visit& visit) {
  if (begin >= end) return;
  const std::int64_t share = std::uint32_t(end - begin - 1) / std::uint32_t(team.league_size()) + 1;
  const std::int64_t first = begin + share * team.league_rank();
  for (std::int64_t k = first + team.team_rank(); k < first + share && k < end; k += team.team_size()) visit(k);
}

/// Calls visit(k) for this thread's share of [0, count). That is mostly one, so the loop is not worth unrolling.
template <class Team, class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_team(const Team& team, int count, const Visit& visit) {
#ifdef KOKKOS_ENABLE_PRAGMA_UNROLL
#pragma unroll 1
#endif
  for (int k = team.team_rank(); k < count; k += team.team_size()) visit(k);
}

/// Where a team's even share of `count` items starts. The share of the next rank follows it.
template <class Team>
int start_of_share(const Team& team, int rank, int count) {
  return int(wide_product(count, rank) / team.league_size());
}

/// Rounds a team up to whole warps, within the limit.
template <class Schedule>
int team_size(int n_threads, const Schedule& schedule) {
  return smaller(round_up(n_threads, schedule.team_granule), Schedule::thread_limit);
}

/// 2^bits of a team's threads take a row, which spares them a division.
inline int bits_for_row(int n_wanted, int n_threads) {
  return smaller(ceil_log2(n_wanted), ceil_log2(n_threads & -n_threads));
}

inline constexpr int scratch_alignment = 16;

struct TeamShape {
  std::int64_t n_teams;
  int n_threads;
  int scratch_bytes;
};

template <class Bounds = Kokkos::LaunchBounds<>, class Space, class Kernel>
void launch_teams(const char* label, const Space& space, const TeamShape& shape, const Kernel& kernel) {
  if (shape.n_teams <= 0) return;
  if (shape.n_teams > max_items) {
    throw std::invalid_argument(std::string(label) + ": " + std::to_string(shape.n_teams) + " teams are too many");
  }
  Kokkos::TeamPolicy<Space, Bounds> policy(space, static_cast<int>(shape.n_teams), shape.n_threads);
  policy.set_scratch_size(0, Kokkos::PerTeam(shape.scratch_bytes + scratch_alignment));
  launch(label, policy, kernel);
}

/// The start of a team's scratch.
template <class Type, class Team>
KOKKOS_FORCEINLINE_FUNCTION Type* scratch_of(const Team& team) {
  return static_cast<Type*>(team.team_shmem().get_shmem_aligned(0, scratch_alignment, 0));
}

/// The same, for a kernel whose time goes into scratch.
template <class Schedule, class Type, class Team>
KOKKOS_FORCEINLINE_FUNCTION Type* tiles_of(const Team& team) {
  return Schedule::known_scratch(scratch_of<Type>(team));
}

}  // namespace kmlip::detail
