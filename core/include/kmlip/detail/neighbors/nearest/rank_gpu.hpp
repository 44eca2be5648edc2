// The GPU form of selecting the nearest neighbours by ranking. A team stages the hits of a few atoms in scratch memory,
// and a few of its threads rank and write each row.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/neighbors/count_gpu.hpp>
#include <kmlip/detail/neighbors/nearest/ranking.hpp>

namespace kmlip::detail {

/// Each team takes `n_rows` slots. If their hits do not all fit in scratch memory, it handles the rows in several
/// rounds.
template <class Schedule>
struct RankInTiles : Ranking {
  static constexpr int n_rows = 16;
  static constexpr int entry_bytes = sizeof(StagedHit) + 2 * sizeof(std::int32_t);

  int capacity;     // The number of hits that fit in scratch memory.
  int ranker_bits;  // 2^ranker_bits threads share a row.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if (final_fault() != 0) return;
    auto* staged = fast_scratch_of<Schedule, RankedRow>(team);
    auto* keys = reinterpret_cast<std::int32_t*>(staged + n_rows);
    const RankingArrays staging{reinterpret_cast<StagedHit*>(keys + capacity + capacity), keys, keys + capacity};
    const int first_slot = team.league_rank() * n_rows;
    for (int row = team.team_rank(); row < n_rows; row += team.team_size()) {
      staged[row] = row < n_slots() - first_slot ? row_at(first_slot + row) : RankedRow{};
    }
    team.team_barrier();
    if (team.team_rank() == 0) assign_rounds(staged);
    team.team_barrier();

    const Ranker ranker{team.team_rank() & ((1 << ranker_bits) - 1), 1 << ranker_bits};
    for (int round = 0; round <= staged[n_rows - 1].round; ++round) {
      const auto for_each_row = [&](const auto& visit) {
        for (int row = team.team_rank() >> ranker_bits; row < n_rows; row += team.team_size() >> ranker_bits) {
          if (staged[row].round == round && staged[row].size > 0)
            visit(RankedRow(staged[row]), staging.of(staged[row]));
        }
        team.team_barrier();
      };
      for (int item = team.team_rank(); item < n_parts * n_rows; item += team.team_size()) {
        const RankedRow& row = staged[item % n_rows];
        if (row.round == round && row.size > 0)
          stage({*this, first_slot + item % n_rows, item / n_rows}, staging.of(row));
      }
      team.team_barrier();
      for_each_row([&](const RankedRow& row, const RankingArrays& arrays) { compute_keys(row, arrays, ranker); });
      for_each_row([&](const RankedRow& row, const RankingArrays& arrays) {
        const int share = ((row.size - 1) >> ranker_bits) + 1;
        share % 3 == 0 ? sort<3>(row, arrays, ranker) : sort<2>(row, arrays, ranker);
      });
      for_each_row([&](const RankedRow& row, const RankingArrays& arrays) { break_ties(row, arrays, ranker); });
      for_each_row([&](const RankedRow& row, const RankingArrays& arrays) { write(row, arrays, ranker); });
    }
  }

  /// Gives each row its round and its start in scratch memory. A new round begins when the next row does not fit.
  KOKKOS_FORCEINLINE_FUNCTION void assign_rounds(RankedRow* staged) const {
    for (int row = 0, round = 0, used = 0; row < n_rows; ++row) {
      const int size = round_up(staged[row].size, key_lanes);
      round += used + size > capacity ? 1 : 0;
      used = used + size > capacity ? size : used + size;
      staged[row].round = round;
      staged[row].start = used - size;
    }
  }

  /// Stages the hits of one part of an atom's stencil.
  KOKKOS_FORCEINLINE_FUNCTION void stage(const HitFinder& finder, const RankingArrays& arrays) const {
    const std::int32_t* starts = work.starts + start_index(finder.atom.index);
    StagedHit* next = arrays.hits + (starts[finder.part] - starts[0]);
    finder.for_each_received([&](const Run& run, int begin, std::uint32_t bits) {
      const std::uint32_t packed = StagedHit::packed(run);
      for_each_bit(bits, [&](int k) { *next++ = {begin + k, packed}; });
    });
  }
};

}  // namespace kmlip::detail
