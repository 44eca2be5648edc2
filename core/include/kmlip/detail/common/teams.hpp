// Helpers for team kernels: they divide loops among a team's threads, combine the threads' values, and find the team's
// scratch memory. A team is a Kokkos team in the GPU form of a kernel, and a SoloTeam in the CPU form.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstddef>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <type_traits>

namespace kmlip::detail {

inline constexpr int scratch_alignment = 16;

/// A team of one thread, with the interface of a Kokkos team. Its scratch memory is on that thread's stack.
struct SoloTeam {
  static constexpr int scratch_bytes = 2048;

  int rank, n_teams;
  std::byte* scratch;

  KOKKOS_FORCEINLINE_FUNCTION int league_rank() const { return rank; }
  KOKKOS_FORCEINLINE_FUNCTION int league_size() const { return n_teams; }
  KOKKOS_FORCEINLINE_FUNCTION static int team_rank() { return 0; }
  KOKKOS_FORCEINLINE_FUNCTION static int team_size() { return 1; }
  KOKKOS_FORCEINLINE_FUNCTION static void team_barrier() {}
};

template <class Team>
inline constexpr bool is_solo = std::is_same_v<Team, SoloTeam>;

/// Divides [begin, end) into a contiguous share for each team, and calls visit(k) for this thread's part of its team's
/// share.
template <class Team, class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_in_share(const Team& team, std::int64_t begin, std::int64_t end,
                                                   const Visit& visit) {
  if (begin >= end) return;
  const std::int64_t share = std::uint32_t(end - begin - 1) / std::uint32_t(team.league_size()) + 1;
  const std::int64_t first = begin + share * team.league_rank();
  for (std::int64_t k = first + team.team_rank(); k < first + share && k < end; k += team.team_size()) visit(k);
}

/// Divides [0, count) among a team's threads, and calls visit(k) for this thread's indices. A thread usually gets just
/// one, so the loop is not worth unrolling.
template <class Team, class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_team(const Team& team, int count, const Visit& visit) {
#ifdef KOKKOS_ENABLE_PRAGMA_UNROLL
#pragma unroll 1
#endif
  for (int k = team.team_rank(); k < count; k += team.team_size()) visit(k);
}

/// The first item of team `rank`, if `count` items are divided evenly among the teams. Its share ends where that of
/// rank + 1 starts.
template <class Team>
int start_of_share(const Team& team, int rank, int count) {
  return int(wide_product(count, rank) / team.league_size());
}

/// One thread calls make(), and every thread of the team gets the result.
template <class Value, class Team, class Make>
KOKKOS_FORCEINLINE_FUNCTION Value once_for_team(const Team& team, const Make& make) {
  Value value{};
  if constexpr (is_solo<Team>) {
    value = make();
  } else {
    Kokkos::single(
        Kokkos::PerTeam(team), [&](Value& result) { result = make(); }, value);
  }
  return value;
}

/// The sum of term(0) to term(count - 1), for every thread of the team.
template <class Value, class Team, class Index, class Term>
KOKKOS_FORCEINLINE_FUNCTION Value sum_in_team(const Team& team, Index count, const Term& term) {
  Value total = 0;
  if constexpr (is_solo<Team>) {
    for (Index k = 0; k < count; ++k) total += term(k);
  } else {
    Kokkos::parallel_reduce(
        Kokkos::TeamThreadRange(team, count), [&](Index k, Value& sum) { sum += term(k); }, total);
  }
  return total;
}

/// The sum of `mine` over the team's threads of lower rank.
template <class Team, class Value>
KOKKOS_FORCEINLINE_FUNCTION Value sum_of_earlier_threads([[maybe_unused]] const Team& team,
                                                         [[maybe_unused]] Value mine) {
  Value earlier = 0;
  if constexpr (!is_solo<Team>) {
    Kokkos::parallel_scan(Kokkos::TeamThreadRange(team, team.team_size()), [&](int, Value& partial, bool final) {
      if (final) earlier = partial;
      partial += mine;
    });
  }
  return earlier;
}

/// The start of a team's scratch memory.
template <class Type, class Team>
KOKKOS_FORCEINLINE_FUNCTION Type* scratch_of(const Team& team) {
  if constexpr (is_solo<Team>) {
    static_assert(sizeof(Type) <= SoloTeam::scratch_bytes);
    return reinterpret_cast<Type*>(team.scratch);
  } else {
    return static_cast<Type*>(team.team_shmem().get_shmem_aligned(0, scratch_alignment, 0));
  }
}

/// Like scratch_of, but also tells the compiler that the pointer is to scratch memory, which makes accesses cheaper. It
/// is for kernels that spend much of their time on such accesses.
template <class Schedule, class Type, class Team>
KOKKOS_FORCEINLINE_FUNCTION Type* fast_scratch_of(const Team& team) {
  return Schedule::known_scratch(scratch_of<Type>(team));
}

}  // namespace kmlip::detail
