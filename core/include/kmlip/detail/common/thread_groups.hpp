// GPU kernels that are written for a fixed number of threads, such as a warp. On a CPU one thread plays them all in
// turn, so the tests run the same code.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/schedules/warp.hpp>

namespace kmlip::detail {

/// One thread's view of a warp, or of a whole team if `Size` is larger. Outside each(), all threads do the same.
template <int Size>
struct ThreadGroup {
  int rank;

  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void each(const Visit& visit) const {
    if constexpr (KMLIP_IN_GPU_CODE != 0) {
      visit(rank);
    } else {
      for (int thread = 0; thread < Size; ++thread) {
        visit(thread);
        KOKKOS_IF_ON_HOST((asm volatile("");))  // GCC 12 can crash while it vectorises this loop.
      }
    }
  }

  /// Orders the threads' accesses to memory.
  KOKKOS_FORCEINLINE_FUNCTION void wait() const { wait_for_threads<(Size > warp_size)>(); }

  /// Bit k is set if holds(k).
  template <class Predicate>
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t ballot(const Predicate& holds) const {
    static_assert(Size == warp_size);
    std::uint32_t bits = 0;
    each([&](int thread)
             KMLIP_INLINE { bits |= votes_of_warp(holds(thread)) << (KMLIP_IN_GPU_CODE != 0 ? 0 : thread); });
    return bits;
  }
};

using Warp = ThreadGroup<warp_size>;

/// A variable that each thread of a group keeps in its registers, from one call of each() to the next.
template <class Value, int Size = warp_size>
struct PerThread {
  Value values[KMLIP_IN_GPU_CODE != 0 ? 1 : Size];

  KOKKOS_FORCEINLINE_FUNCTION Value& operator[](int thread) { return values[KMLIP_IN_GPU_CODE != 0 ? 0 : thread]; }
};

/// Terms in scratch that are to be added up over a warp. A row has a term from each thread, and one thread adds it up.
template <class Scalar>
struct WarpTerms {
  static constexpr int lanes = pack_lanes<Scalar>;
  Pack<Scalar> packs[warp_size / lanes + 1];  // The spare pack spreads the rows over the banks.

  KOKKOS_FORCEINLINE_FUNCTION Scalar& operator[](int thread) { return reinterpret_cast<Scalar*>(packs)[thread]; }

  /// Both numbers must be whole packs.
  KOKKOS_FORCEINLINE_FUNCTION Scalar sum(int first_thread = 0, int n_threads = warp_size) const {
    const Pack<Scalar>* const first = packs + first_thread / lanes;
    Pack<Scalar> sums = first[0];
    KMLIP_UNROLL
    for (int k = 1; k < warp_size / lanes; ++k) {
      if (k * lanes < n_threads) sums.add(Pack<Scalar>(first[k]));
    }
    Scalar total = sums.lane[0];
    for (int lane = 1; lane < lanes; ++lane) total += sums.lane[lane];
    return total;
  }
};

template <class Schedule, int Size, class Kernel>
struct AsThreadGroups {
  Kernel kernel;
  std::int64_t n_groups;
  int groups_per_team;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    auto* const scratch = fast_scratch_of<Schedule, typename Kernel::Scratch>(team);
    const auto run = [&](int group, int rank) KMLIP_INLINE {
      const std::int64_t index = wide_product(team.league_rank(), groups_per_team) + group;
      if (index < n_groups) kernel(ThreadGroup<Size>{rank}, scratch[group], index);
    };
    if constexpr (KMLIP_IN_GPU_CODE != 0) {
      run(Size > warp_size ? 0 : int(unsigned(team.team_rank()) / Size), int(unsigned(team.team_rank()) % Size));
    } else {
      for (int group = 0; group < groups_per_team; ++group) run(group, 0);
    }
  }
};

/// Calls kernel(warp, scratch, index) for each index in [0, n_warps), in teams of about `n_threads`. Each warp has a
/// Kernel::Scratch of its own, and a kernel gets few enough registers for Kernel::resident warps on a multiprocessor.
template <class Space, class Kernel, class Schedule>
void launch_warps(const char* label, const Space& space, std::int64_t n_warps, const Kernel& kernel, int n_threads,
                  const Schedule& schedule) {
  constexpr int bytes = int{sizeof(typename Kernel::Scratch)};
  const int granule = divide_up(schedule.team_granule, warp_size);
  const int most = smaller(smaller(n_threads, Schedule::thread_limit) / warp_size, schedule.scratch_bytes / bytes);
  const int per_team = larger(most / granule, 1) * granule;
  constexpr int resident = Kernel::resident / Schedule::resident_warp_step * Schedule::resident_warp_step;
  launch_teams<RegisterCap<warp_size, larger(resident, Schedule::thread_limit / warp_size)>>(
      label, space, {divide_up(n_warps, per_team), per_team * warp_size, per_team * bytes, true},
      AsThreadGroups<Schedule, warp_size, Kernel>{kernel, n_warps, per_team});
}

/// The same for whole teams of Kernel::n_threads.
template <class Schedule, class Space, class Kernel>
void launch_fixed_teams(const char* label, const Space& space, std::int64_t n_teams, const Kernel& kernel) {
  launch_teams<RegisterCap<Kernel::n_threads, Kernel::resident>>(
      label, space, {n_teams, Kernel::n_threads, int{sizeof(typename Kernel::Scratch)}, true},
      AsThreadGroups<Schedule, Kernel::n_threads, Kernel>{kernel, n_teams, 1});
}

}  // namespace kmlip::detail
