// GPU form of sensesum. A team takes one receiver and one block of sensitivities. A thread computes a tile of 4 pairs
// by 4 sensitivities.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/message_passing/problem.hpp>
#include <kmlip/detail/message_passing/split_sums_gpu.hpp>
#include <kmlip/detail/message_passing/staging_gpu.hpp>

namespace kmlip::detail {

/// Lanes is the number of scalars in one access to a row of env or of features.
template <class Scalar, int Lanes, class Schedule>
struct SensesumGpu {
  using Unit = Pack<Scalar>;
  static constexpr int lanes = pack_lanes<Scalar>;
  static constexpr int tile_size = 4;
  static constexpr int packs_per_tile = tile_size / lanes;
  /// A tile's rows are consecutive in scratch. One spare pack after them avoids bank conflicts between tiles.
  static constexpr int tile_packs = tile_size * depth_packs + 1;

  SumProblem<Scalar> problem;
  int row_tiles, n_row_blocks;  // The tiles of sensitivities in a block, and the blocks of a receiver.
  int pair_tiles;               // The tiles of pairs in one pass.
  int depth_bits;               // The row_bits of the Staging of both operands.
  bool sense_in_packs;          // Whether the rows of sense can be accessed in whole packs.

  KOKKOS_FORCEINLINE_FUNCTION static int row_start(int row) {
    return row * depth_packs + int(unsigned(row) / tile_size);
  }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int receiver = team.league_rank() / n_row_blocks;
    if (receiver < problem.receivers.n_segments) multiply_block(team, receiver);
    problem.blank_padding(problem.n_sensitivities, team.league_rank(), team.league_size(), team.team_rank(),
                          team.team_size());
  }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void multiply_block(const Team& team, int receiver) const {
    const int first_row = team.league_rank() % n_row_blocks * row_tiles * tile_size;
    const int n_rows = smaller(row_tiles * tile_size, problem.n_sensitivities - first_row);
    const Slots slots = problem.receivers.slots(receiver);
    const auto blank = problem.receivers.template blank<Scalar>();
    const Scalar* block_env = problem.env + problem.env_offset(receiver, first_row);

    auto* env = fast_scratch_of<Schedule, Unit>(team);
    Unit* features = env + row_tiles * tile_packs;
    auto* list = reinterpret_cast<StagedPair*>(features + pair_tiles * tile_packs);

    // Two adjacent threads take the same rows of env, so that one access to scratch memory serves both.
    const int row_tile = team.team_rank() / 2 % row_tiles;
    const int pair_tile = team.team_rank() / 2 / row_tiles * 2 + team.team_rank() % 2;

    for (int left = slots.size(); left > 0; left -= pair_tiles * tile_size) {
      const int count = smaller(pair_tiles * tile_size, left);
      const bool active = pair_tile * tile_size < count && row_tile * tile_size < n_rows;
      if (left < slots.size()) team.team_barrier();
      list_pairs<true>(team, problem.receivers, problem.senders, slots.end - left, count, list);
      Unit sums[packs_per_tile][tile_size] = {};

      for (int first_feature = 0; first_feature < problem.n_features; first_feature += depth_packs * lanes) {
        const int depth = smaller(depth_packs * lanes, problem.n_features - first_feature);
        if (first_feature > 0) team.team_barrier();
        stage<Schedule, Scalar, Lanes>(
            team, {n_rows, depth, depth_bits},
            [&](int row) { return block_env + problem.features_offset(row) + first_feature; },
            [&](int row) { return env + row_start(row); });
        stage<Schedule, Scalar, Lanes>(
            team, {count, depth, depth_bits},
            [&](int k) { return problem.features + problem.features_offset(list[k].sender) + first_feature; },
            [&](int k) { return features + row_start(k); });
        finish_staging<Schedule>(team);
        if (active)
          multiply(env + row_tile * tile_packs, features + pair_tile * tile_packs, divide_up(depth, lanes), sums);
      }

      if (!active) continue;
      for (int pack = 0; pack < packs_per_tile; ++pack) {
        const int row = row_tile * tile_size + pack * lanes;
        const auto target = [&](int k) {
          return problem.output + problem.sense_offset(list[pair_tile * tile_size + k].pair) + first_row + row;
        };
        if (sense_in_packs) {
          store_tile<lanes>(sums[pack], count - pair_tile * tile_size, n_rows - row, blank, target);
        } else {
          store_tile<1>(sums[pack], count - pair_tile * tile_size, n_rows - row, blank, target);
        }
      }
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION static void multiply(const Unit* env, const Unit* features, int n_packs,
                                                   Unit (&sums)[packs_per_tile][tile_size]) {
    for (int pack = 0; pack < n_packs; ++pack) {
      Unit rows[tile_size];
      for (int row = 0; row < tile_size; ++row) rows[row] = env[row * depth_packs + pack];
      for (int k = 0; k < tile_size; ++k) {
        const Unit feature = features[k * depth_packs + pack];
        for (int lane = 0; lane < lanes; ++lane) {
          for (int row = 0; row < tile_size; ++row)
            sums[row / lanes][k].lane[row % lanes] += rows[row].lane[lane] * feature.lane[lane];
        }
      }
    }
  }
};

/// Chooses the sizes of the blocks and passes to fit the schedule's scratch memory, and launches the kernel.
template <int Lanes, class Space, class Scalar, class Schedule>
void launch_sensesum(const Space& space, const SumProblem<Scalar>& problem, const Schedule& schedule) {
  using Kernel = SensesumGpu<Scalar, Lanes, Schedule>;
  constexpr int tile_bytes =
      Kernel::tile_packs * int{sizeof(Pack<Scalar>)} + Kernel::tile_size * int{sizeof(StagedPair)};
  const int n_threads = smaller(schedule.sensesum_threads, Schedule::thread_limit);
  const int scratch_tiles = schedule.scratch_bytes / tile_bytes;
  const int all_tiles = divide_up(problem.n_sensitivities, Kernel::tile_size);

  Kernel kernel{};
  kernel.problem = problem;
  kernel.row_tiles = even_block(all_tiles, smaller(schedule.sensesum_sensitivities / Kernel::tile_size, n_threads / 2));
  kernel.n_row_blocks = divide_up(all_tiles, kernel.row_tiles);
  // Two adjacent threads share rows of env, so the number of pair tiles is even, unless the team has one thread.
  const int max_half_pair_tiles = smaller(n_threads / kernel.row_tiles, scratch_tiles - kernel.row_tiles) / 2;
  const int half_pair_tiles =
      even_block(divide_up(typical_pairs(problem.receivers), 2 * Kernel::tile_size), max_half_pair_tiles);
  kernel.pair_tiles = n_threads > 1 ? 2 * half_pair_tiles : 1;
  kernel.sense_in_packs = access_lanes(problem.sense, problem.n_sensitivities) == Kernel::lanes;

  // There is at least one team, because the rows of padding pairs must be filled even if there are no receivers.
  const TeamShape shape{larger<std::int64_t>(std::int64_t{problem.receivers.n_segments} * kernel.n_row_blocks, 1),
                        team_size(kernel.row_tiles * kernel.pair_tiles, schedule),
                        (kernel.row_tiles + kernel.pair_tiles) * tile_bytes};
  kernel.depth_bits = bits_for_row(depth_packs, shape.n_threads);
  launch_teams<RegisterCap<Schedule::thread_limit, Schedule::sensesum_resident>>("kmlip::sensesum::tiles", space, shape,
                                                                                 kernel);
}

template <class Space, class Scalar, class Schedule>
void sensesum_gpu(const Space& space, const SumProblem<Scalar>& problem, const Schedule& schedule) {
  with_access_lanes(problem.env, problem.features, problem.n_features, [&](auto lanes) {
    if constexpr (can_split_products<Schedule, Scalar>) {
      if (takes_split_sum(problem) && Schedule::are_tile_products_fast(space) &&
          problem.n_features >= least_split_depth) {
        const SplitSensesum<decltype(lanes)::value, Schedule> kernel{problem};
        return launch_warps("kmlip::sensesum::split", space, kernel.n_warps(), kernel, schedule.sensesum_threads,
                            schedule);
      }
    }
    launch_sensesum<decltype(lanes)::value>(space, problem, schedule);
  });
}

}  // namespace kmlip::detail
