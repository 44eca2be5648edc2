// What the tiled sums share. Per receiver each sum is a small matrix product with the pairs as one dimension.
// A team stages both operands in scratch as whole packs, and each thread keeps a tile of the result in
// registers. Many small teams hide each other's loads, so there is no double buffering.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/segments/reader.hpp>

namespace kmlip::detail {

/// The packs per row that are staged at a time along a summed dimension: one cache line.
inline constexpr int depth_packs = 8;

/// The pairs that a pass should hold for most receivers to need only one.
inline int typical_pairs(const Groups& receivers) {
  const double mean = double(receivers.n_items) / larger(receivers.n_segments, 1);
  return int(smaller(1.15 * mean + 1, 4096.0));
}

/// A block of rows on its way to scratch.
struct Staging {
  int n_rows;
  int width;  // In scalars. The last pack of a row is filled up with zeros.
  int row_bits;
};

/// Starts to copy the rows source(k) to target(k), Lanes scalars at a time.
template <class Schedule, class Scalar, int Lanes, class Team, class Source, class Target>
KOKKOS_FORCEINLINE_FUNCTION void stage(const Team& team, const Staging& block, const Source& source,
                                       const Target& target) {
  using Part = Pack<Scalar, Lanes>;
  constexpr int lanes = pack_lanes<Scalar>;
  const int row_threads = 1 << block.row_bits;
  for (int pack = team.team_rank() & (row_threads - 1); pack * lanes < block.width; pack += row_threads) {
    for (int row = team.team_rank() >> block.row_bits; row < block.n_rows; row += team.team_size() >> block.row_bits) {
      const auto* from = reinterpret_cast<const Part*>(source(row) + pack * lanes);
      auto* to = reinterpret_cast<Part*>(target(row) + pack);
      for (int part = 0; part < lanes / Lanes; ++part) {
        if (part == 0 || pack * lanes + part * Lanes < block.width) {
          Schedule::start_copy(to + part, from + part);
        } else {
          to[part] = Part::filled(0);
        }
      }
    }
  }
}

/// Rows of sensitivities are a small part of the traffic, so their alignment is left to run time.
template <class Schedule, class Scalar, class Team, class Source, class Target>
KOKKOS_FORCEINLINE_FUNCTION void stage_sense(const Team& team, bool in_packs, const Staging& block,
                                             const Source& source, const Target& target) {
  if (in_packs) {
    stage<Schedule, Scalar, pack_lanes<Scalar>>(team, block, source, target);
  } else {
    stage<Schedule, Scalar, 1>(team, block, source, target);
  }
}

template <class Schedule, class Team>
KOKKOS_FORCEINLINE_FUNCTION void finish_staging(const Team& team) {
  Schedule::finish_copies();
  team.team_barrier();
}

/// Stores up to n_valid scalars of each of the first n_rows packs, Lanes at a time.
template <int Lanes, class Scalar, int Rows, class Target>
KOKKOS_FORCEINLINE_FUNCTION void store_tile(const Pack<Scalar> (&tile)[Rows], int n_rows, int n_valid,
                                            const Target& target) {
  using Part = Pack<Scalar, Lanes>;
  for (int row = 0; row < Rows; ++row) {
    for (int k = 0; k < pack_lanes<Scalar>; k += Lanes) {
      Part part;
      for (int lane = 0; lane < Lanes; ++lane) part.lane[lane] = tile[row].lane[k + lane];
      if (row < n_rows && k < n_valid) *reinterpret_cast<Part*>(target(row) + k) = part;
    }
  }
}

/// A pair of the current pass, in scratch.
struct alignas(8) StagedPair {
  int pair;
  int sender;
};

/// Lists the pairs of `count` slots. The caller's barrier must have ended all use of the list before.
template <bool WithSenders, class Team>
KOKKOS_FORCEINLINE_FUNCTION void list_pairs(const Team& team, const Groups& receivers, const Groups& senders, int begin,
                                            int count, StagedPair* list) {
  for (int k = team.team_rank(); k < count; k += team.team_size()) {
    const int pair = receivers.item(begin + k);
    list[k] = {pair, WithSenders ? senders.id(pair) : 0};
  }
  team.team_barrier();
}

}  // namespace kmlip::detail
