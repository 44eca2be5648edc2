// GPU form: the copies to and from scratch memory that envsum, sensesum and featsum share.
//
// For one receiver, each sum is a small matrix product with that receiver's pairs as one dimension. A team copies both
// operands to scratch memory as whole packs, and each thread keeps a tile of the result in registers. If not all pairs
// fit, the team takes them in several passes. There is no double buffering, because many small teams share a
// multiprocessor and hide the latency of each other's loads.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/segments/reader.hpp>

namespace kmlip::detail {

/// The depth is the dimension that a product sums over. This many packs of it, one cache line, are staged at a time.
inline constexpr int depth_packs = 8;

/// The number of pairs that a pass should hold so that most receivers need only one pass: a little above the mean.
inline int typical_pairs(const Groups& receivers) {
  const double mean = double(receivers.n_items) / larger(receivers.n_segments, 1);
  return int(smaller(1.15 * mean + 1, 4096.0));
}

/// The shape of a block of rows that is to be copied to scratch memory.
struct Staging {
  int n_rows;
  int width;     // In scalars. The last pack of each row is padded with zeros.
  int row_bits;  // 2^row_bits threads copy each row.
};

/// Starts to copy each row source(k) to target(k), Lanes scalars at a time. finish_staging waits for the copies.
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

/// `stage` for rows of sensitivities. They are a small part of the memory traffic, so the width of their accesses is
/// chosen at run time and is not a template parameter of the kernel.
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

/// Stores the first `n_rows` packs of a thread's tile to target(row), Lanes scalars at a time. Only the first `n_valid`
/// scalars of each pack are stored.
///
/// `blank` is added here, and is not the start of the sums. A sum that is stored as it is must lie in the same register
/// bank as its factor from a loaded pack, and each of its multiply-adds then takes two cycles on an NVIDIA GPU.
template <int Lanes, class Scalar, int Rows, class Target>
KOKKOS_FORCEINLINE_FUNCTION void store_tile(const Pack<Scalar> (&tile)[Rows], int n_rows, int n_valid, Scalar blank,
                                            const Target& target) {
  using Part = Pack<Scalar, Lanes>;
  for (int row = 0; row < Rows; ++row) {
    for (int k = 0; k < pack_lanes<Scalar>; k += Lanes) {
      Part part;
      for (int lane = 0; lane < Lanes; ++lane) part.lane[lane] = tile[row].lane[k + lane] + blank;
      if (row < n_rows && k < n_valid) pack_at<Lanes>(target(row) + k) = part;
    }
  }
}

/// An entry of the list, in scratch memory, of the pairs of the current pass.
struct alignas(8) StagedPair {
  int pair;
  int sender;
};

/// Fills `list` with the pairs in `count` slots from `begin` on, and ends with a barrier. An earlier barrier must
/// separate this call from all reads of the previous list.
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
