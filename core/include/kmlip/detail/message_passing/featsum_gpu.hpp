// GPU form of featsum and segment_mix. Working sender by sender would read a receiver's env once for each of its
// neighbours. So the first kernel works by receiver and writes one row of features per pair, and for featsum a second
// kernel sums those rows by sender. In the first kernel a team takes one receiver and one block of features, and a
// thread computes a tile of 8 pairs by one pack of features.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/message_passing/problem.hpp>
#include <kmlip/detail/message_passing/staging_gpu.hpp>
#include <kmlip/detail/segments/gather_and_sum.hpp>

namespace kmlip::detail {

/// Writes the row of each pair. Lanes is the number of scalars in one access to a row of env or of the result.
template <class Scalar, int Lanes, class Schedule>
struct FeatsumGpu {
  using Unit = Pack<Scalar>;
  static constexpr int lanes = pack_lanes<Scalar>;
  static constexpr int tile_pairs = 8;
  /// A tile's rows of sense are consecutive in scratch. One spare pack after them avoids bank conflicts between tiles.
  static constexpr int tile_packs = tile_pairs * depth_packs + 1;

  SumProblem<Scalar> problem;
  Scalar* pair_rows;  // (pairs, features): featsum's workspace, or the output of segment_mix.
  /// A block is `feature_packs` wide. The `_bits` are the row_bits of each operand's Staging.
  int feature_packs, feature_bits, n_feature_blocks;
  int pair_tiles;  // The tiles of pairs in one pass.
  int env_rows;    // The sensitivities that are staged at a time: a multiple of `lanes`.
  int depth_bits;
  bool sense_in_packs;  // Whether the rows of sense can be accessed in whole packs.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int receiver = team.league_rank() / n_feature_blocks;
    if (receiver < problem.receivers.n_segments) multiply_block(team, receiver);
    // The sum by sender never reads the rows of padding pairs, so they are filled only where they are the output.
    if (pair_rows != problem.output) return;
    problem.blank_padding(problem.n_features, team.league_rank(), team.league_size(), team.team_rank(),
                          team.team_size());
  }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void multiply_block(const Team& team, int receiver) const {
    const auto blank = problem.receivers.template blank<Scalar>();
    const int first_feature = team.league_rank() % n_feature_blocks * feature_packs * lanes;
    const int n_columns = smaller(feature_packs * lanes, problem.n_features - first_feature);
    const Slots slots = problem.receivers.slots(receiver);

    auto* env = fast_scratch_of<Schedule, Unit>(team);
    Unit* sense = env + env_rows * feature_packs;
    auto* list = reinterpret_cast<StagedPair*>(sense + pair_tiles * tile_packs);
    const int tile = team.team_rank() / feature_packs;
    const int pack = team.team_rank() % feature_packs;

    for (int left = slots.size(); left > 0; left -= pair_tiles * tile_pairs) {
      const int count = smaller(pair_tiles * tile_pairs, left);
      const bool active = tile * tile_pairs < count && pack * lanes < n_columns;
      if (left < slots.size()) team.team_barrier();
      list_pairs<false>(team, problem.receivers, problem.senders, slots.end - left, count, list);
      Unit sums[tile_pairs] = {};

      for (int first_row = 0; first_row < problem.n_sensitivities; first_row += env_rows) {
        const int depth = smaller(env_rows, problem.n_sensitivities - first_row);
        const Scalar* block_env = problem.env + problem.env_offset(receiver, first_row) + first_feature;
        if (first_row > 0) team.team_barrier();
        // If all of env fits, it stays in scratch for the later passes.
        const bool is_staged = left < slots.size() && problem.n_sensitivities <= env_rows;
        stage<Schedule, Scalar, Lanes>(
            team, {is_staged ? 0 : depth, n_columns, feature_bits},
            [&](int row) { return block_env + problem.features_offset(row); },
            [&](int row) { return env + row * feature_packs; });
        stage_sense<Schedule, Scalar>(
            team, sense_in_packs, {count, depth, depth_bits},
            [&](int k) { return problem.sense + problem.sense_offset(list[k].pair) + first_row; },
            [&](int k) { return sense + k * depth_packs + unsigned(k) / tile_pairs; });
        // Zeroes the rows of env that are multiplied by the padding in the last pack of sense. A stale NaN there would
        // reach the result, although that padding is 0.
        for (int k = depth * feature_packs + team.team_rank(); k < round_up(depth, lanes) * feature_packs;
             k += team.team_size()) {
          env[k] = Unit::filled(0);
        }
        finish_staging<Schedule>(team);
        if (active) multiply(sense + tile * tile_packs, env + pack, divide_up(depth, lanes), sums);
      }

      if (!active) continue;
      store_tile<Lanes>(sums, count - tile * tile_pairs, n_columns - pack * lanes, blank, [&](int k) {
        return pair_rows + problem.features_offset(list[tile * tile_pairs + k].pair) + first_feature + pack * lanes;
      });
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void multiply(const Unit* sense, const Unit* env, int n_packs,
                                            Unit (&sums)[tile_pairs]) const {
    for (int pack = 0; pack < n_packs; ++pack, env += lanes * feature_packs) {
      Unit rows[lanes];
      for (int lane = 0; lane < lanes; ++lane) rows[lane] = env[lane * feature_packs];
      for (int k = 0; k < tile_pairs; ++k) {
        const Unit factors = sense[k * depth_packs + pack];
        for (int lane = 0; lane < lanes; ++lane) sums[k].add_product(factors.lane[lane], rows[lane]);
      }
    }
  }
};

/// Chooses the sizes of the blocks and passes to fit the schedule's scratch memory, and launches the first kernel.
template <int Lanes, class Space, class Scalar, class Schedule>
void launch_featsum(const Space& space, const SumProblem<Scalar>& problem, Scalar* pair_rows,
                    const Schedule& schedule) {
  using Kernel = FeatsumGpu<Scalar, Lanes, Schedule>;
  constexpr int pack_bytes = sizeof(Pack<Scalar>);
  constexpr int tile_bytes = Kernel::tile_packs * pack_bytes + Kernel::tile_pairs * int{sizeof(StagedPair)};
  const int n_threads = smaller(schedule.featsum_threads, Schedule::thread_limit);
  const int all_packs = divide_up(problem.n_features, Kernel::lanes);

  Kernel kernel{};
  kernel.problem = problem;
  kernel.pair_rows = pair_rows;
  kernel.feature_packs = even_block(all_packs, smaller(schedule.featsum_packs, n_threads));
  kernel.n_feature_blocks = divide_up(all_packs, kernel.feature_packs);
  kernel.env_rows = even_block(divide_up(problem.n_sensitivities, Kernel::lanes), depth_packs) * Kernel::lanes;
  const int env_bytes = kernel.env_rows * kernel.feature_packs * pack_bytes;
  const int max_tiles = smaller(n_threads / kernel.feature_packs, (schedule.scratch_bytes - env_bytes) / tile_bytes);
  kernel.pair_tiles = even_block(divide_up(typical_pairs(problem.receivers), Kernel::tile_pairs), max_tiles);
  kernel.sense_in_packs = access_lanes(problem.sense, problem.n_sensitivities) == Kernel::lanes;

  const TeamShape shape{larger<std::int64_t>(std::int64_t{problem.receivers.n_segments} * kernel.n_feature_blocks, 1),
                        team_size(kernel.pair_tiles * kernel.feature_packs, schedule),
                        env_bytes + kernel.pair_tiles * tile_bytes};
  kernel.feature_bits = bits_for_row(kernel.feature_packs, shape.n_threads);
  kernel.depth_bits = bits_for_row(depth_packs, shape.n_threads);
  launch_teams<RegisterCap<Schedule::thread_limit, Schedule::featsum_resident>>("kmlip::featsum::tiles", space, shape,
                                                                                kernel);
}

/// Writes, for each pair, the product of its sensitivities and its receiver's env.
template <class Space, class Scalar, class Schedule>
void pair_rows_gpu(const Space& space, const SumProblem<Scalar>& problem, Scalar* pair_rows, const Schedule& schedule) {
  with_access_lanes(problem.env, pair_rows, problem.n_features,
                    [&](auto lanes) { launch_featsum<decltype(lanes)::value>(space, problem, pair_rows, schedule); });
}

template <class Space, class Scalar, class Schedule>
void featsum_gpu(const Space& space, const SumProblem<Scalar>& problem, Scalar* pair_rows, const Schedule& schedule) {
  pair_rows_gpu(space, problem, pair_rows, schedule);
  launch_rows<SumSegments, Schedule>(
      "kmlip::featsum::by_sender", space, problem.senders.n_segments,
      RowArguments<Scalar>{problem.senders, pair_rows, problem.output, {}, problem.n_features});
}

}  // namespace kmlip::detail
