// Launches the CPU and GPU forms of kernels, and sizes their teams. No other file builds a Kokkos execution policy.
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

/// Whether kernels take their GPU form, in which teams of many threads share tiles in scratch memory. Every choice
/// between the two forms depends on this alone, so a schedule can make a CPU run the GPU form in tests.
template <class Space, class Schedule>
inline constexpr bool uses_gpu_form =
    !Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible || Schedule::tiles_on_host;

/// The number of kernels launched so far. The benchmarks read it where no profiler can count the launches.
inline std::atomic<std::int64_t> launch_count{0};

/// Called after every launch, if set. Kokkos does not check a launch for errors, so a GPU backend does that here.
inline void (*after_launch)() = nullptr;

template <class Policy, class Kernel>
void launch(const char* label, const Policy& policy, const Kernel& kernel) {
  // HintLightWeight passes the kernel object as a launch argument. Without it, Kokkos copies large objects to constant
  // memory, which blocks the host and cannot be captured in a graph.
  static_assert(sizeof(Kernel) <= 2048, "A kernel must fit in the launch arguments");
  launch_count.fetch_add(1, std::memory_order_relaxed);
  Kokkos::parallel_for(
      label, Kokkos::Experimental::require(policy, Kokkos::Experimental::WorkItemProperty::HintLightWeight), kernel);
  if (after_launch != nullptr) after_launch();
}

/// Launch bounds that cap a kernel's registers so that `Resident` teams of `Threads` threads could share a
/// multiprocessor. They ask for one large team, which gives the same cap, because the second launch bound is not
/// portable: with CUDA, Kokkos refuses the launch on a GPU that cannot hold that many teams, and HIP takes it to mean
/// wavefronts per execution unit.
template <int Threads, int Resident>
using RegisterCap = Kokkos::LaunchBounds<Threads * Resident, 1>;

/// Launch bounds for a range with few work items that each take long. With the large blocks that Kokkos would choose,
/// most of a GPU's multiprocessors would be idle.
using SmallBlocks = Kokkos::LaunchBounds<128>;

/// The size of a team launch. The threads and the scratch memory are per team.
struct TeamShape {
  std::int64_t n_teams;
  int n_threads;
  int scratch_bytes;
  bool is_played = false;  // Whether on a CPU one thread plays all of the team's, as in thread_groups.hpp.
};

/// Passes launches on to Kokkos. The test of the GPUs' resource limits specialises it, to record every launch without
/// running it.
template <class Space>
struct Launcher {
  template <class Bounds, class Kernel>
  static void range(const char* label, const Space& space, std::int64_t size, const Kernel& kernel) {
    launch(label, Kokkos::RangePolicy<Space, Bounds, Kokkos::IndexType<std::int64_t>>(space, 0, size), kernel);
  }

  template <class Bounds, class Kernel>
  static void teams(const char* label, const Space& space, const TeamShape& shape, const Kernel& kernel) {
    const bool is_played = shape.is_played && Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible;
    Kokkos::TeamPolicy<Space, Bounds> policy(space, static_cast<int>(shape.n_teams), is_played ? 1 : shape.n_threads);
    policy.set_scratch_size(0, Kokkos::PerTeam(shape.scratch_bytes + scratch_alignment));
    launch(label, policy, kernel);
  }
};

/// Calls kernel(index) for each index in [0, size). An empty range launches nothing.
template <class Bounds = Kokkos::LaunchBounds<>, class Space, class Kernel>
void launch_range(const char* label, const Space& space, std::int64_t size, const Kernel& kernel) {
  if (size > 0) Launcher<Space>::template range<Bounds>(label, space, size, kernel);
}

inline void expect_team_count(const char* label, std::int64_t n_teams) {
  if (n_teams > max_items) {
    throw std::invalid_argument(std::string(label) + ": a launch must have at most " + std::to_string(max_items) +
                                " teams; this problem needs " + std::to_string(n_teams));
  }
}

/// Launches the GPU form of a team kernel.
template <class Bounds = Kokkos::LaunchBounds<>, class Space, class Kernel>
void launch_teams(const char* label, const Space& space, const TeamShape& shape, const Kernel& kernel) {
  expect_team_count(label, shape.n_teams);
  if (shape.n_teams > 0) Launcher<Space>::template teams<Bounds>(label, space, shape, kernel);
}

/// Turns a team kernel into a range kernel, in which each index is a SoloTeam.
template <class Kernel>
struct AsSoloTeams {
  Kernel kernel;
  int n_teams;

  /// This is not inlined, so that the Serial and OpenMP backends run the same instructions and round alike.
  [[gnu::noinline]] void operator()(std::int64_t rank) const {
    alignas(64) std::byte scratch[SoloTeam::scratch_bytes];
    kernel(SoloTeam{int(rank), n_teams, scratch});
  }
};

/// Launches the CPU form of a team kernel as a range, with an index per team. OpenMP divides a range among the threads
/// that it really starts. Kokkos divides a TeamPolicy among the threads that it requested, so if OpenMP started fewer,
/// some teams would never run.
template <class Space, class Kernel>
void launch_solo_teams(const char* label, const Space& space, std::int64_t n_teams, const Kernel& kernel) {
  expect_team_count(label, n_teams);
  launch_range(label, space, n_teams, AsSoloTeams<Kernel>{kernel, int(n_teams)});
}

/// Launches a team kernel that is written for both forms.
template <bool GpuForm, class Space, class Kernel>
void launch_either_teams(const char* label, const Space& space, const TeamShape& shape, const Kernel& kernel) {
  if constexpr (GpuForm) {
    launch_teams(label, space, shape, kernel);
  } else {
    launch_solo_teams(label, space, shape.n_teams, kernel);
  }
}

/// Runs a kernel unless a flag in the execution space's memory is false.
template <class Kernel>
struct OnlyIf {
  const bool* flag;  // If null, the kernel always runs.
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

/// Rounds a number of threads up to whole warps, but to no more than the schedule's thread limit.
template <class Schedule>
int team_size(int n_threads, const Schedule& schedule) {
  return smaller(round_up(n_threads, schedule.team_granule), Schedule::thread_limit);
}

/// The base-2 logarithm of the number of a team's threads that share a row: `n_wanted` rounded up to a power of two,
/// but no more than the largest power of two that divides `n_threads`. Threads can then find their row without a
/// division.
inline int bits_for_row(int n_wanted, int n_threads) {
  return smaller(ceil_log2(n_wanted), ceil_log2(n_threads & -n_threads));
}

}  // namespace kmlip::detail
