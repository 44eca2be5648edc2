// Selects the nearest neighbours on a GPU. A team stages the hits of a few atoms, and each hit counts those with a
// smaller key. Keys are rounded distances, so only where they tie does the exact order have to be worked out.
#pragma once

#include <cstdint>
#include <kmlip/detail/hits.hpp>
#include <kmlip/detail/pack.hpp>
#include <kmlip/detail/selection.hpp>
#include <kmlip/detail/staged_hit.hpp>

namespace kmlip::detail {

struct alignas(16) RankedRow {
  Identity center;
  int system;
  int size;
  int round;  // The scratch holds the rows of one round at a time.
  int start;
};

template <class Schedule>
struct RankNeighbors : Selection {
  static constexpr int n_rows = 32;
  static constexpr int entry_bytes = sizeof(StagedHit) + 2 * sizeof(std::int32_t);
  static constexpr int place_bits = 9;  // A key ends with the place of its hit, which makes it unique.
  static constexpr int key_lanes = pack_lanes<std::int32_t>;
  static constexpr std::int32_t no_key = 0x7fffffff;

  double inverse_threshold;
  int capacity;
  int ranker_bits;  // 2^ranker_bits threads take a row.

  struct Staging {
    StagedHit* hits;
    std::int32_t* keys;
    std::int32_t* sorted_keys;

    KOKKOS_FORCEINLINE_FUNCTION Staging of(const RankedRow& row) const {
      return {hits + row.start, keys + row.start, sorted_keys + row.start};
    }
  };

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if (final_fault() != 0) return;
    auto* rows = Schedule::known_scratch(scratch_of<RankedRow>(team));
    auto* keys = reinterpret_cast<std::int32_t*>(rows + n_rows);
    const Staging staging{reinterpret_cast<StagedHit*>(keys + capacity + capacity), keys, keys + capacity};
    const int first_slot = team.league_rank() * n_rows;
    for (int row = team.team_rank(); row < n_rows; row += team.team_size()) {
      rows[row].size = 0;
      if (row >= n_slots() - first_slot) continue;
      const Identity center = work.identities[first_slot + row];
      rows[row] = {center, work.bins[first_slot + row].system, is_ranked(center.index) ? n_neighbors(center.index) : 0,
                   0, 0};
    }
    team.team_barrier();
    if (team.team_rank() == 0) assign_rounds(rows);
    team.team_barrier();

    const int ranker = team.team_rank() & ((1 << ranker_bits) - 1);
    for (int round = 0; round <= rows[n_rows - 1].round; ++round) {
      const auto for_each_row = [&](const auto& visit) {
        for (int row = team.team_rank() >> ranker_bits; row < n_rows; row += team.team_size() >> ranker_bits) {
          if (rows[row].round == round && rows[row].size > 0) visit(RankedRow(rows[row]), staging.of(rows[row]));
        }
        team.team_barrier();
      };
      for (int item = team.team_rank(); item < n_parts * n_rows; item += team.team_size()) {
        const RankedRow& row = rows[item % n_rows];
        if (row.round == round && row.size > 0)
          stage({*this, first_slot + item % n_rows, item / n_rows}, staging.of(row));
      }
      team.team_barrier();
      for_each_row([&](const RankedRow& row, const Staging& mine) { measure(row, mine, ranker); });
      for_each_row([&](const RankedRow& row, const Staging& mine) { sort(row, mine, ranker); });
      for_each_row([&](const RankedRow& row, const Staging& mine) { write(row, mine, ranker); });
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void assign_rounds(RankedRow* rows) const {
    for (int row = 0, round = 0, used = 0; row < n_rows; ++row) {
      const int size = round_up(rows[row].size, key_lanes);
      round += used + size > capacity ? 1 : 0;
      used = used + size > capacity ? size : used + size;
      rows[row].round = round;
      rows[row].start = used - size;
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void stage(const Hits& hits, const Staging& mine) const {
    const std::int32_t* starts = work.starts + start_index(hits.identity.index);
    StagedHit* next = mine.hits + (starts[hits.part] - starts[0]);
    hits.for_each_received([&](const Run& run, int begin, std::uint32_t bits) {
      const std::uint32_t packed = StagedHit::packed(run);
      for_each_bit(bits, [&](int k) { *next++ = {begin + k, packed}; });
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION Neighbor neighbor_of(const RankedRow& row, StagedHit hit) const {
    const Identity other = work.identities[hit.slot];
    Neighbor neighbor{other.index, {}};
    for (int a = 0; a < 3; ++a) neighbor.shift[a] = row.center.wraps[a] - other.wraps[a] + hit.shift(a);
    return neighbor;
  }

  KOKKOS_FORCEINLINE_FUNCTION void measure(const RankedRow& row, const Staging& mine, int ranker) const {
    constexpr int levels = (no_key >> place_bits) - 1;
    for (int k = ranker; k < round_up(row.size, key_lanes); k += 1 << ranker_bits) {
      const Neighbor neighbor = neighbor_of(row, mine.hits[smaller(k, row.size - 1)]);
      const double level =
          candidate(grid_of(row.system), row.center.index, neighbor).square * inverse_threshold * levels;
      mine.keys[k] = k < row.size ? (level < levels ? int(level) : levels) << place_bits | k : no_key;
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void sort(const RankedRow& row, const Staging& mine, int ranker) const {
    for (int k = ranker; k < row.size; k += 2 << ranker_bits) {
      const std::int32_t keys[2] = {mine.keys[k],
                                    mine.keys[k + (k + (1 << ranker_bits) < row.size ? 1 << ranker_bits : 0)]};
      unsigned ranks[2] = {};
      for (int done = 0; done < row.size; done += key_lanes) {
        const auto others = *reinterpret_cast<const Pack<std::int32_t>*>(mine.keys + done);
        for (const std::int32_t other : others.lane) {
          for (int own = 0; own < 2; ++own) ranks[own] += unsigned(other - keys[own]) >> 31;
        }
      }
      for (int own = 0; own < 2; ++own) mine.sorted_keys[ranks[own]] = keys[own];
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void write(const RankedRow& row, const Staging& mine, int ranker) const {
    const Grid& grid = grid_of(row.system);
    const int atom = row.center.index;
    const auto neighbor_at = [&](int k) {
      return neighbor_of(row, mine.hits[mine.sorted_keys[k] & ((1 << place_bits) - 1)]);
    };
    for (int k = ranker; k < larger(row.size, n_columns); k += 1 << ranker_bits) {
      const auto ties = [&](int other) { return (mine.sorted_keys[other] ^ mine.sorted_keys[k]) >> place_bits == 0; };
      Neighbor neighbor{-1, {}};
      Vector3 vector{};
      int column = k;
      if (k < row.size) {
        while (column > 0 && ties(column - 1)) --column;
        if (column >= n_columns) return;
        neighbor = neighbor_at(k);
        vector = exact_vector(atoms, grid, atom, neighbor);
        for (int other = column; other < row.size && ties(other); ++other) {
          if (other != k && candidate(grid, atom, neighbor_at(other)) < Candidate{exact_square(vector), neighbor})
            ++column;
        }
      }
      if (column < n_columns) finish(wide_product(atom, n_columns) + column, neighbor, vector);
    }
  }
};

}  // namespace kmlip::detail
