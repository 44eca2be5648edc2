// What the tiled sums share. Per receiver each sum is a small matrix product with the pairs as one dimension.
// A team stages both operands in scratch as whole packs, and each thread keeps a tile of the result in
// registers. Many small teams hide each other's loads, so there is no double buffering.
#pragma once

#include <cstdint>
#include <kmlip/detail/groups.hpp>
#include <kmlip/detail/integers.hpp>
#include <kmlip/detail/launch.hpp>
#include <kmlip/detail/pack.hpp>

namespace kmlip::detail {

template <class Schedule>
using BoundsOf = Kokkos::LaunchBounds<Schedule::thread_limit, Schedule::resident_teams>;

/// The packs per row that are staged at a time along a summed dimension: one cache line.
inline constexpr int depth_bits = 3;
inline constexpr int depth_packs = 1 << depth_bits;

/// The pairs that a pass should hold for most receivers to need only one.
inline int typical_pairs(const Groups& receivers) {
  const double mean = double(receivers.n_items) / larger(receivers.n_segments, 1);
  return int(smaller(1.15 * mean + 1, 4096.0));
}

/// Rounds a team up to whole warps, within the limit.
template <class Schedule>
int team_size(int n_threads, const Schedule& schedule) {
  return smaller(round_up(n_threads, schedule.team_granule), Schedule::thread_limit);
}

template <class Schedule, int Lanes, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION void stage_in_parts(Pack<Scalar>* target, const Scalar* source, int n_valid) {
  using Part = Pack<Scalar, Lanes>;
  for (int k = 0; k < pack_lanes<Scalar>; k += Lanes) {
    auto* part = reinterpret_cast<Part*>(target->lane + k);
    if (k < n_valid) {
      Schedule::start_copy(part, reinterpret_cast<const Part*>(source + k));
    } else {
      *part = Part::filled(0);
    }
  }
}

/// A block of rows on its way to scratch.
struct Staging {
  int n_rows;
  int width;     // In scalars. The last pack of a row is filled up with zeros.
  int row_bits;  // 2^row_bits threads take a row, which spares a division.
  int lanes;     // Per aligned access.
};

template <class Schedule, class Scalar, class Team, class Source, class Target>
KOKKOS_FORCEINLINE_FUNCTION void stage(const Team& team, const Staging& block, const Source& source, const Target& target) {
  constexpr int lanes = pack_lanes<Scalar>;
  const auto each_pack = [&](const auto& copy) {
    for (int index = team.team_rank(); index < block.n_rows << block.row_bits; index += team.team_size()) {
      const int row = index >> block.row_bits;
      const int pack = index & ((1 << block.row_bits) - 1);
      if (pack * lanes < block.width) copy(target(row) + pack, source(row) + pack * lanes, block.width - pack * lanes);
    }
  };
  if (block.lanes == lanes) {
    each_pack([](Pack<Scalar>* to, const Scalar* from, int /*n_valid*/) { stage_in_parts<Schedule, lanes>(to, from, lanes); });
  } else if (block.lanes == lanes / 2) {
    each_pack([](Pack<Scalar>* to, const Scalar* from, int n_valid) { stage_in_parts<Schedule, lanes / 2>(to, from, n_valid); });
  } else {
    each_pack([](Pack<Scalar>* to, const Scalar* from, int n_valid) { stage_in_parts<Schedule, 1>(to, from, n_valid); });
  }
}

template <class Schedule, class Team>
KOKKOS_FORCEINLINE_FUNCTION void finish_staging(const Team& team) {
  Schedule::finish_copies();
  team.team_barrier();
}

template <int Lanes, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION void store_in_parts(Scalar* target, const Pack<Scalar>& pack, int n_valid) {
  for (int k = 0; k < pack_lanes<Scalar>; k += Lanes) {
    Pack<Scalar, Lanes> part;
    for (int lane = 0; lane < Lanes; ++lane) part.lane[lane] = pack.lane[k + lane];
    if (k < n_valid) *reinterpret_cast<Pack<Scalar, Lanes>*>(target + k) = part;
  }
}

/// Stores up to n_valid scalars of each of the first n_rows packs, `lanes` at a time.
template <class Scalar, int Rows, class Target>
KOKKOS_FORCEINLINE_FUNCTION void store_tile(const Pack<Scalar> (&tile)[Rows], int n_rows, int n_valid, int lanes, const Target& target) {
  const auto each_row = [&](const auto& store) {
    for (int row = 0; row < Rows; ++row) {
      if (row < n_rows) store(target(row), tile[row]);
    }
  };
  if (lanes == pack_lanes<Scalar>) {
    each_row([&](Scalar* to, const Pack<Scalar>& pack) { store_in_parts<pack_lanes<Scalar>>(to, pack, n_valid); });
  } else if (lanes == pack_lanes<Scalar> / 2) {
    each_row([&](Scalar* to, const Pack<Scalar>& pack) { store_in_parts<pack_lanes<Scalar> / 2>(to, pack, n_valid); });
  } else {
    each_row([&](Scalar* to, const Pack<Scalar>& pack) { store_in_parts<1>(to, pack, n_valid); });
  }
}

/// A pair of the current pass, in scratch.
struct alignas(8) StagedPair {
  int pair;
  int sender;
};

/// Lists the pairs of `count` slots. The caller's barrier must have ended all use of the list before.
template <bool WithSenders, class Team>
KOKKOS_FORCEINLINE_FUNCTION void list_pairs(const Team& team, const Groups& receivers, const Groups& senders, int begin, int count, StagedPair* list) {
  for (int k = team.team_rank(); k < count; k += team.team_size()) {
    const int pair = receivers.item(begin + k);
    list[k] = {pair, WithSenders ? senders.id(pair) : 0};
  }
  team.team_barrier();
}

}  // namespace kmlip::detail
