// Sorts an atom's staged hits by distance and writes the nearest to its row, in both the CPU and the GPU form. The rank
// of a hit is the number of hits with a smaller key. Keys hold quantised distances, so hits are compared exactly only
// where those tie. The steps are compute_keys, sort, break_ties and write, and the threads that share a row need a
// barrier between any two of them.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/neighbors/nearest/table.hpp>
#include <kmlip/detail/neighbors/staged_hit.hpp>

namespace kmlip::detail {

/// Describes the staged hits of one atom.
struct alignas(16) RankedRow {
  SortedAtom center;
  int system;
  int size;   // The number of hits, or 0 if the row is not ranked.
  int round;  // In the GPU form, scratch memory holds the rows of one round at a time.
  int start;  // In the GPU form, the row's offset in the RankingArrays.
};

/// The temporary arrays of the ranking, each with an entry per hit.
struct RankingArrays {
  StagedHit* hits;
  std::int32_t* keys;  // In the order of `hits` at first, and in the final order after break_ties.
  std::int32_t* sorted_keys;

  KOKKOS_FORCEINLINE_FUNCTION RankingArrays of(const RankedRow& row) const {
    return {hits + row.start, keys + row.start, sorted_keys + row.start};
  }
};

/// A hit with its final shift and its vector.
struct LocatedHit {
  Neighbor neighbor;
  Vector3 vector;
};

/// One of the `count` threads that share a row.
struct Ranker {
  int rank, count;
};

/// The steps of the ranking, which the CPU and GPU kernels call.
struct Ranking : NearestTable {
  /// From its high bits to its low bits, a key holds the hit's block of columns, its quantised squared distance (its
  /// level) and its index among the staged hits (its place). The place makes the key unique.
  static constexpr int place_bits = 9;
  static constexpr int longest_row = 1 << place_bits;
  static constexpr int key_lanes = pack_lanes<std::int32_t>;
  static constexpr std::int32_t no_key = 0x7fffffff;

  int level_bits, last_level;
  double levels_per_square;

  explicit Ranking(const NearestTable& table)
      : NearestTable(table),
        level_bits(31 - place_bits - ceil_log2(n_blocks)),
        last_level((1 << level_bits) - 2),
        levels_per_square(last_level / threshold) {}

  KOKKOS_FORCEINLINE_FUNCTION RankedRow row_at(int slot) const {
    const SortedAtom center = work.sorted_atoms[slot];
    return {center, work.bins[slot].system, is_ranked(center.index) ? n_neighbors(center.index) : 0, 0, 0};
  }

  KOKKOS_FORCEINLINE_FUNCTION Neighbor neighbor_at(const RankedRow& row, const RankingArrays& arrays, int key) const {
    const StagedHit hit = arrays.hits[key & (longest_row - 1)];
    const int shift[3] = {hit.shift(0), hit.shift(1), hit.shift(2)};
    return neighbor_of(row.center, work.sorted_atoms[hit.slot], shift);
  }

  /// Computes the keys, and pads them to a whole pack with no_key. The CPU form has the room to keep each hit's shift
  /// and vector in `located` for write(). The GPU form computes them again there.
  KOKKOS_FORCEINLINE_FUNCTION void compute_keys(const RankedRow& row, const RankingArrays& arrays, Ranker ranker,
                                                LocatedHit* located = nullptr) const {
    for (int k = ranker.rank; k < round_up(row.size, key_lanes); k += ranker.count) {
      const Neighbor neighbor = neighbor_at(row, arrays, smaller(k, row.size - 1));
      const Vector3 vector = exact_vector(atoms, grid_of(row.system), row.center.index, neighbor);
      if (located != nullptr) located[k] = {neighbor, vector};
      const double level = exact_square(vector) * levels_per_square;
      const int key = block_of(neighbor.index) << level_bits | (level < last_level ? int(level) : last_level);
      arrays.keys[k] = k < row.size ? key << place_bits | k : no_key;
    }
  }

  /// Fills sorted_keys by counting, for each key, the keys that are smaller. A thread ranks `Own` keys in each pass.
  template <int Own>
  KOKKOS_FORCEINLINE_FUNCTION void sort(const RankedRow& row, const RankingArrays& arrays, Ranker ranker) const {
    for (int k = ranker.rank; k < row.size; k += Own * ranker.count) {
      std::int32_t keys[Own];
      unsigned ranks[Own] = {};
      for (int own = 0; own < Own; ++own)
        keys[own] = arrays.keys[k + own * ranker.count < row.size ? k + own * ranker.count : k];
      for (int done = 0; done < row.size; done += key_lanes) {
        const auto others = pack_at(arrays.keys + done);
        for_lanes<Own>([&](int own) {
          for (const std::int32_t other : others.lane) ranks[own] += unsigned(other - keys[own]) >> 31;
        });
      }
      for (int own = 0; own < Own; ++own) arrays.sorted_keys[ranks[own]] = keys[own];
    }
  }

  /// Copies sorted_keys back to `keys`, and puts the hits with the same block and level in their exact order.
  KOKKOS_FORCEINLINE_FUNCTION void break_ties(const RankedRow& row, const RankingArrays& arrays, Ranker ranker) const {
    for (int k = ranker.rank; k < row.size; k += ranker.count) {
      const int key = arrays.sorted_keys[k];
      const auto ties = [&](int other) { return (arrays.sorted_keys[other] ^ key) >> place_bits == 0; };
      const auto exactly = [&](int other) {
        return candidate(grid_of(row.system), row.center.index, neighbor_at(row, arrays, arrays.sorted_keys[other]));
      };
      Slots tied{k, k + 1};
      while (tied.begin > 0 && ties(tied.begin - 1)) --tied.begin;
      while (tied.end < row.size && ties(tied.end)) ++tied.end;
      int rank = tied.begin;
      if (tied.size() > 1) {
        const Candidate own = exactly(k);
        for (int other = tied.begin; other < tied.end; ++other) rank += exactly(other) < own ? 1 : 0;
      }
      arrays.keys[rank] = key;
    }
  }

  /// Writes the nearest hits of each block to the table, and empty entries in any columns that remain.
  KOKKOS_FORCEINLINE_FUNCTION void write(const RankedRow& row, const RankingArrays& arrays, Ranker ranker,
                                         const LocatedHit* located = nullptr) const {
    const int atom = row.center.index;
    int n_dropped = 0;
    Slots found{0, 0};
    for (int block = 0; block < n_blocks; ++block) {
      const auto is_in_block = [&](int k) { return arrays.keys[k] >> (level_bits + place_bits) == block; };
      found = {found.end, block + 1 < n_blocks ? partition_point(found.end, row.size, is_in_block) : row.size};
      const Slots columns = columns_of(block);
      for (std::int64_t k = ranker.rank; k < columns.size(); k += ranker.count) {
        Neighbor neighbor{-1, {}};
        Vector3 vector{};
        if (k < found.size() && located != nullptr) {
          const LocatedHit& hit = located[arrays.keys[found.begin + k] & (longest_row - 1)];
          neighbor = hit.neighbor;
          vector = hit.vector;
        } else if (k < found.size()) {
          neighbor = neighbor_at(row, arrays, arrays.keys[found.begin + k]);
          vector = exact_vector(atoms, grid_of(row.system), atom, neighbor);
        }
        write_entry(wide_product(atom, n_columns) + columns.begin + k, first_index_of(row.system), neighbor, vector);
      }
      n_dropped += larger(found.size() - columns.size(), 0);
    }
    if (ranker.rank == 0) record_dropped(atom, n_dropped);
  }
};

}  // namespace kmlip::detail
