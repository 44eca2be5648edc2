// envsum and sensesum on tensor cores, for the usual numbers of sensitivities. A warp takes one receiver, and each
// thread loads its own part of both factors, so no factor passes through scratch. No CPU can run this form.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/thread_groups.hpp>
#include <kmlip/detail/math/split_products.hpp>
#include <kmlip/detail/message_passing/problem.hpp>
#include <kmlip/detail/message_passing/staging_gpu.hpp>

namespace kmlip::detail {

/// The sensitivities are the columns of three tiles.
inline constexpr int split_tiles = 3, split_tile_width = 8;

/// Receivers with few pairs would leave the tiles half empty. Only the sizes decide, so that an address changes no bit.
inline bool takes_split_sum(const SumProblem<float>& problem) {
  return problem.n_sensitivities > split_tile_width && problem.n_sensitivities <= split_tiles * split_tile_width &&
         problem.receivers.n_items >= wide_product(least_split_depth, problem.receivers.n_segments);
}

/// The pairs of one pass. The last of them fills the rest of the list.
struct ListedPairs {
  static constexpr int per_thread = 5, most = per_thread * warp_size;
  StagedPair list[most];

  /// Lists the `left` slots before `end`. Each step goes over all of a thread's pairs, so its loads are in flight
  /// together.
  KOKKOS_FORCEINLINE_FUNCTION void fill(const Warp& warp, const SumProblem<float>& problem, int end, int left) {
    StagedPair own[per_thread];
    for (int k = 0; k < per_thread; ++k)
      own[k].pair = problem.receivers.item(end - larger(left - warp.rank - k * warp_size, 1));
    for (StagedPair& each : own) each.sender = problem.senders.id(each.pair);
    warp.wait();
    for (int k = 0; k < per_thread; ++k) list[warp.rank + k * warp_size] = own[k];
    warp.wait();
  }
};

/// Loads `count` scalars, up to a pack, `Lanes` at a time. The other lanes are zeros.
template <int Lanes>
KOKKOS_FORCEINLINE_FUNCTION Pack<float> loaded_by(const float* start, int count) {
  Pack<float> pack;
  for (int k = 0; k < quad; k += Lanes) {
    Pack<float, Lanes> part{};
    if (k < count) part = pack_at<Lanes>(start + k);
    for (int lane = 0; lane < Lanes; ++lane) pack.lane[k + lane] = part.lane[lane];
  }
  return pack;
}

/// The rows of the tiles are features, and the terms are pairs. A thread's pack holds its rows of two tiles.
template <int Lanes, class Schedule>
struct SplitEnvsum : SumProblem<float> {
  static constexpr int resident = 12, thread_packs = 2, pack_step = 8 * quad, block_columns = thread_packs * pack_step;
  struct Scratch {};
  using Sums = Pack<float>[split_tiles * 2];

  KOKKOS_FORCEINLINE_FUNCTION int n_blocks() const { return divide_up(n_features, int{block_columns}); }
  std::int64_t n_warps() const { return wide_product(receivers.n_segments, n_blocks()); }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& /*scratch*/, std::int64_t index) const {
    const int receiver = int(index / n_blocks());
    const int column = int(index % n_blocks()) * block_columns + warp.rank / quad * quad;
    Sums sums[thread_packs] = {};
    if (const Slots slots = receivers.slots(receiver); slots.size() > 0) add_pairs(warp, slots, column, sums);

    const auto blank = receivers.blank<float>();
    KMLIP_UNROLL
    for (int k = 0; k < split_tiles * 2; ++k) {
      const int v = k / 2 * split_tile_width + warp.rank % quad * 2 + k % 2;
      for (int p = 0; p < thread_packs; ++p) {
        const Pack<float> tile[] = {sums[p][k]};
        store_tile<Lanes>(tile, n_sensitivities - v, n_features - column - p * pack_step, blank,
                          [&](int /*row*/) { return output + env_offset(receiver, v) + column + p * pack_step; });
      }
    }
  }

  /// The indices are loaded one step ahead. Both factors are zeros past the last pair.
  KOKKOS_FORCEINLINE_FUNCTION void add_pairs(const Warp& warp, Slots slots, int column,
                                             Sums (&sums)[thread_packs]) const {
    const int own = warp.rank % quad * quad;
    StagedPair pairs[quad];
    const auto find_pairs = [&](int left) KMLIP_INLINE {
      for (int k = 0; k < quad; ++k) pairs[k].pair = receivers.item(slots.end - larger(left - own - k, 1));
      for (StagedPair& each : pairs) each.sender = senders.id(each.pair);
    };
    find_pairs(slots.size());
    KMLIP_NO_UNROLL
    for (int left = slots.size(); left > 0; left -= split_depth) {
      Pack<float> rows[thread_packs][quad];
      float factors[split_tiles][quad];
      KMLIP_UNROLL
      for (int k = 0; k < quad; ++k) {
        const bool exists = own + k < left;
        const float* const row = features + column + features_offset(pairs[k].sender);
        for (int p = 0; p < thread_packs; ++p)
          rows[p][k] = loaded_by<Lanes>(row + p * pack_step, exists ? n_features - column - p * pack_step : 0);
        for (int t = 0, v = warp.rank / quad; t < split_tiles; ++t, v += split_tile_width)
          factors[t][k] = exists && v < n_sensitivities ? (sense + sense_offset(pairs[k].pair))[v] : 0;
      }
      find_pairs(left - split_depth);
      warp.wait();
      SplitFloat columns[split_tiles][quad];
      for (int k = 0; k < split_tiles * quad; ++k)
        columns[k / quad][k % quad] = SplitFloat::of(factors[k / quad][k % quad]);
      KMLIP_UNROLL
      for (int p = 0; p < thread_packs; ++p) multiply(rows[p], columns, sums[p]);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION static void multiply(const Pack<float> (&packs)[quad],
                                                   const SplitFloat (&columns)[split_tiles][quad], Sums& sums) {
    KMLIP_UNROLL
    for (int lane = 0; lane < quad; lane += 2) {
      SplitFloat rows[2][quad];
      for (int k = 0; k < 2 * quad; ++k)
        rows[k / quad][k % quad] = SplitFloat::of(packs[k % quad].lane[lane + k / quad]);
      KMLIP_UNROLL
      for (int t = 0; t < split_tiles; ++t) {
        const Pack<float> product = split_product<Schedule>(rows, columns[t]);
        for (int k = 0; k < quad; ++k) sums[2 * t + k % 2].lane[lane + k / 2] += product.lane[k];
      }
    }
  }
};

/// The rows of the tiles are pairs, and the terms are features.
template <int Lanes, class Schedule>
struct SplitSensesum : SumProblem<float> {
  static constexpr int resident = 12, thread_pairs = 4, step_pairs = 8 * thread_pairs;
  using Scratch = ListedPairs;
  struct Factors {
    Pack<float> rows[thread_pairs], columns[split_tiles];
  };

  /// There is at least one warp, because the padding must be written even if there are no receivers.
  KOKKOS_FORCEINLINE_FUNCTION int n_warps() const { return larger(receivers.n_segments, 1); }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& pairs, std::int64_t index) const {
    const int receiver = int(index);
    blank_padding(n_sensitivities, receiver, n_warps(), warp.rank, warp_size);
    const Slots slots = receiver < receivers.n_segments ? receivers.slots(receiver) : Slots{0, 0};
    for (int left = slots.size(); left > 0; left -= Scratch::most) {
      pairs.fill(warp, *this, slots.end, left);
      for (int first = 0; first < smaller(left, int{Scratch::most}); first += step_pairs)
        take_step(warp, receiver, pairs.list + first, left - first);
    }
  }

  /// A row or column past the end repeats the last one, and is not stored.
  KOKKOS_FORCEINLINE_FUNCTION void take_step(const Warp& warp, int receiver, const StagedPair* list, int left) const {
    const int group = warp.rank / quad;
    const int own = warp.rank % quad * quad;
    const float* rows[thread_pairs];
    const float* columns[split_tiles];
    for (int r = 0; r < thread_pairs; ++r) rows[r] = features + own + features_offset(list[group + 8 * r].sender);
    for (int t = 0; t < split_tiles; ++t)
      columns[t] = env + own + env_offset(receiver, smaller(t * split_tile_width + group, n_sensitivities - 1));
    const auto load = [&](int first) KMLIP_INLINE {
      Factors loaded;
      for (int r = 0; r < thread_pairs; ++r)
        loaded.rows[r] = loaded_by<Lanes>(rows[r] + first, n_features - first - own);
      for (int t = 0; t < split_tiles; ++t)
        loaded.columns[t] = loaded_by<Lanes>(columns[t] + first, n_features - first - own);
      return loaded;
    };

    Pack<float> sums[thread_pairs / 2][split_tiles] = {};
    Factors even = load(0);
    Factors odd = load(split_depth);
    KMLIP_NO_UNROLL
    for (int next = 2 * split_depth; next < n_features + 2 * split_depth; next += 2 * split_depth) {
      warp.wait();
      multiply(even, sums);
      even = load(next);
      warp.wait();
      multiply(odd, sums);
      odd = load(next + split_depth);
    }

    const auto blank = receivers.blank<float>();
    KMLIP_UNROLL
    for (int r = 0; r < thread_pairs; ++r) {
      float* const row = output + sense_offset(list[group + 8 * r].pair) + own / 2;
      KMLIP_UNROLL
      for (int k = 0; k < split_tiles * 2; ++k) {
        const int v = k / 2 * split_tile_width + k % 2;
        if (group + 8 * r < left && v + own / 2 < n_sensitivities)
          row[v] = sums[r / 2][k / 2].lane[r % 2 * 2 + k % 2] + blank;
      }
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION static void multiply(const Factors& factors,
                                                   Pack<float> (&sums)[thread_pairs / 2][split_tiles]) {
    SplitFloat rows[thread_pairs / 2][2][quad];
    for (int r = 0; r < thread_pairs; ++r) {
      for (int k = 0; k < quad; ++k) rows[r / 2][r % 2][k] = SplitFloat::of(factors.rows[r].lane[k]);
    }
    KMLIP_UNROLL
    for (int t = 0; t < split_tiles; ++t) {
      SplitFloat column[quad];
      for (int k = 0; k < quad; ++k) column[k] = SplitFloat::of(factors.columns[t].lane[k]);
      KMLIP_UNROLL
      for (int tile = 0; tile < thread_pairs / 2; ++tile)
        sums[tile][t].add(split_product<Schedule>(rows[tile], column));
    }
  }
};

}  // namespace kmlip::detail
