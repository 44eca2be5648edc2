// Launches kernels, and sizes their teams. Nothing else builds an execution policy.
#pragma once

#include <Kokkos_Core.hpp>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/status.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

/// Whether a kernel takes its GPU form: teams of many threads that share tiles in scratch. Every choice between the
/// two forms goes by this, so that a CPU can test both.
template <class Space, class Schedule>
inline constexpr bool uses_gpu_form =
    !Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible || Schedule::tiles_on_host;

/// Kernels launched so far. The perf harness reads it where no profiler sees them.
inline std::atomic<std::int64_t> launch_count{0};

/// Called after every launch, if set. Kokkos does not look for a launch's error, so a GPU backend does that here.
inline void (*after_launch)() = nullptr;

template <class Policy, class Kernel>
void launch(const char* label, const Policy& policy, const Kernel& kernel) {
  // Without the hint Kokkos sends large kernels through constant memory, which blocks and cannot be captured.
  static_assert(sizeof(Kernel) <= 2048, "A kernel must fit in the launch arguments");
  launch_count.fetch_add(1, std::memory_order_relaxed);
  Kokkos::parallel_for(
      label, Kokkos::Experimental::require(policy, Kokkos::Experimental::WorkItemProperty::HintLightWeight), kernel);
  if (after_launch != nullptr) after_launch();
}

/// Caps a kernel's registers so that `Resident` teams of `Threads` could share a multiprocessor. The bounds name one
/// large team, which gives the same cap, because the second bound is not portable: for CUDA, Kokkos refuses the launch
/// on a card that cannot hold so many teams, and HIP reads it as wavefronts per execution unit.
template <int Threads, int Resident>
using RegisterCap = Kokkos::LaunchBounds<Threads * Resident, 1>;

/// For few and long work items. Kokkos' own large blocks would leave most of a GPU's multiprocessors idle.
using SmallBlocks = Kokkos::LaunchBounds<128>;

struct TeamShape {
  std::int64_t n_teams;
  int n_threads;
  int scratch_bytes;
};

/// Hands launches to Kokkos. The test of the cards' limits specialises it, to see every launch without running it.
template <class Space>
struct Launcher {
  template <class Bounds, class Kernel>
  static void range(const char* label, const Space& space, std::int64_t size, const Kernel& kernel) {
    launch(label, Kokkos::RangePolicy<Space, Bounds, Kokkos::IndexType<std::int64_t>>(space, 0, size), kernel);
  }

  template <class Bounds, class Kernel>
  static void teams(const char* label, const Space& space, const TeamShape& shape, const Kernel& kernel) {
    Kokkos::TeamPolicy<Space, Bounds> policy(space, static_cast<int>(shape.n_teams), shape.n_threads);
    policy.set_scratch_size(0, Kokkos::PerTeam(shape.scratch_bytes + scratch_alignment));
    launch(label, policy, kernel);
  }
};

template <class Bounds = Kokkos::LaunchBounds<>, class Space, class Kernel>
void launch_range(const char* label, const Space& space, std::int64_t size, const Kernel& kernel) {
  if (size > 0) Launcher<Space>::template range<Bounds>(label, space, size, kernel);
}

inline void expect_team_count(const char* label, std::int64_t n_teams) {
  if (n_teams > max_items)
    throw std::invalid_argument(std::string(label) + ": " + std::to_string(n_teams) + " teams are too many");
}

/// For the GPU form of a kernel.
template <class Bounds = Kokkos::LaunchBounds<>, class Space, class Kernel>
void launch_teams(const char* label, const Space& space, const TeamShape& shape, const Kernel& kernel) {
  expect_team_count(label, shape.n_teams);
  if (shape.n_teams > 0) Launcher<Space>::template teams<Bounds>(label, space, shape, kernel);
}

template <class Kernel>
struct AsSoloTeams {
  Kernel kernel;
  int n_teams;

  /// Not inlined, so that Serial and OpenMP run the same instructions and round alike.
  [[gnu::noinline]] void operator()(std::int64_t rank) const {
    alignas(64) std::byte scratch[SoloTeam::scratch_bytes];
    kernel(SoloTeam{int(rank), n_teams, scratch});
  }
};

/// For the CPU form of a kernel. These teams are the items of a range, which OpenMP shares among the threads that it
/// grants. Kokkos would share real teams among the threads that it asked for, and lose those of any that do not come.
template <class Space, class Kernel>
void launch_solo_teams(const char* label, const Space& space, std::int64_t n_teams, const Kernel& kernel) {
  expect_team_count(label, n_teams);
  launch_range(label, space, n_teams, AsSoloTeams<Kernel>{kernel, int(n_teams)});
}

/// For a kernel that serves as both forms.
template <bool Tiled, class Space, class Kernel>
void launch_either_teams(const char* label, const Space& space, const TeamShape& shape, const Kernel& kernel) {
  if constexpr (Tiled) {
    launch_teams(label, space, shape, kernel);
  } else {
    launch_solo_teams(label, space, shape.n_teams, kernel);
  }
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

/// Rounds a team up to whole warps, within the limit.
template <class Schedule>
int team_size(int n_threads, const Schedule& schedule) {
  return smaller(round_up(n_threads, schedule.team_granule), Schedule::thread_limit);
}

/// 2^bits of a team's threads take a row, which spares them a division.
inline int bits_for_row(int n_wanted, int n_threads) {
  return smaller(ceil_log2(n_wanted), ceil_log2(n_threads & -n_threads));
}

}  // namespace kmlip::detail
