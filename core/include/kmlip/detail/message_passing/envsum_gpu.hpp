// GPU form of envsum. A team computes one block of one receiver's env. A thread computes a tile of 8 sensitivities by
// one pack of features. If a block has more tiles than the team has threads, the team takes them in several rounds.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/message_passing/problem.hpp>
#include <kmlip/detail/message_passing/split_sums_gpu.hpp>
#include <kmlip/detail/message_passing/staging_gpu.hpp>

namespace kmlip::detail {

/// Lanes is the number of scalars in one access to a row of env or of features. A row here is a sensitivity.
template <class Scalar, int Lanes, class Schedule>
struct EnvsumGpu {
  using Unit = Pack<Scalar>;
  static constexpr int lanes = pack_lanes<Scalar>;
  static constexpr int tile_rows = 8;
  static constexpr int packs_per_tile = tile_rows / lanes;

  SumProblem<Scalar> problem;
  /// A block has `row_tiles` tiles by `feature_packs` packs. The `_bits` are the row_bits of each operand's Staging.
  int feature_packs, feature_bits, n_feature_blocks;
  int row_tiles, sense_bits, n_row_blocks;
  int pass_pairs;       // The most pairs that are staged at a time.
  bool sense_in_packs;  // Whether the rows of sense can be accessed in whole packs.

  int bytes_per_pair() const {
    return (feature_packs + row_tiles * packs_per_tile) * int{sizeof(Unit)} + int{sizeof(StagedPair)};
  }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int block = team.league_rank() % (n_row_blocks * n_feature_blocks);
    const int receiver = team.league_rank() / (n_row_blocks * n_feature_blocks);
    const int first_row = block / n_feature_blocks * row_tiles * tile_rows;
    const int first_feature = block % n_feature_blocks * feature_packs * lanes;
    const int n_rows = smaller(row_tiles * tile_rows, problem.n_sensitivities - first_row);
    const int n_columns = smaller(feature_packs * lanes, problem.n_features - first_feature);
    const int sense_packs = row_tiles * packs_per_tile;
    const Slots slots = problem.receivers.slots(receiver);
    const auto blank = problem.receivers.template blank<Scalar>();

    auto* features = fast_scratch_of<Schedule, Unit>(team);
    Unit* sense = features + pass_pairs * feature_packs;
    auto* list = reinterpret_cast<StagedPair*>(sense + pass_pairs * sense_packs);

    for (int round = 0; round < divide_up(n_rows, tile_rows) * feature_packs; round += team.team_size()) {
      const int tile = (round + team.team_rank()) / feature_packs;
      const int pack = (round + team.team_rank()) % feature_packs;
      const bool active = tile * tile_rows < n_rows && pack * lanes < n_columns;
      Unit sums[tile_rows] = {};

      for (int left = slots.size(); left > 0; left -= pass_pairs) {
        const int count = smaller(pass_pairs, left);
        // If all pairs fit in one pass, they are staged in the first round and stay there for the others.
        if (round == 0 || slots.size() > pass_pairs) {
          list_pairs<true>(team, problem.receivers, problem.senders, slots.end - left, count, list);
          stage<Schedule, Scalar, Lanes>(
              team, {count, n_columns, feature_bits},
              [&](int k) { return problem.features + problem.features_offset(list[k].sender) + first_feature; },
              [&](int k) { return features + k * feature_packs; });
          stage_sense<Schedule, Scalar>(
              team, sense_in_packs, {count, n_rows, sense_bits},
              [&](int k) { return problem.sense + problem.sense_offset(list[k].pair) + first_row; },
              [&](int k) { return sense + k * sense_packs; });
          finish_staging<Schedule>(team);
        }
        if (active) multiply(sense + tile * packs_per_tile, features + pack, count, sums);
      }

      if (active) {
        Scalar* corner =
            problem.output + problem.env_offset(receiver, first_row + tile * tile_rows) + first_feature + pack * lanes;
        store_tile<Lanes>(sums, n_rows - tile * tile_rows, n_columns - pack * lanes, blank,
                          [&](int row) { return corner + problem.features_offset(row); });
      }
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void multiply(const Unit* sense, const Unit* features, int count,
                                            Unit (&sums)[tile_rows]) const {
    for (int k = 0; k < count; ++k, sense += row_tiles * packs_per_tile, features += feature_packs) {
      const Unit feature = *features;
      for (int pack = 0; pack < packs_per_tile; ++pack) {
        const Unit factors = sense[pack];
        for (int lane = 0; lane < lanes; ++lane) sums[pack * lanes + lane].add_product(factors.lane[lane], feature);
      }
    }
  }
};

/// Chooses the sizes of the blocks and passes to fit the schedule's scratch memory, and launches the kernel.
template <int Lanes, class Space, class Scalar, class Schedule>
void launch_envsum(const Space& space, const SumProblem<Scalar>& problem, const Schedule& schedule) {
  using Kernel = EnvsumGpu<Scalar, Lanes, Schedule>;
  const int all_packs = divide_up(problem.n_features, Kernel::lanes);
  const int all_tiles = divide_up(problem.n_sensitivities, Kernel::tile_rows);
  const int wanted_pairs = typical_pairs(problem.receivers);

  Kernel kernel{};
  kernel.problem = problem;
  kernel.feature_packs = even_block(all_packs, schedule.envsum_packs);
  kernel.row_tiles = even_block(all_tiles, schedule.envsum_sensitivities / Kernel::tile_rows);
  if (wanted_pairs * kernel.bytes_per_pair() > schedule.scratch_bytes) {
    // With several passes, every round would stage them all again. So shrink the block until one round covers it.
    kernel.row_tiles = even_block(all_tiles, smaller(kernel.row_tiles, schedule.envsum_threads / kernel.feature_packs));
  }
  kernel.pass_pairs = even_block(wanted_pairs, schedule.scratch_bytes / kernel.bytes_per_pair());
  kernel.n_feature_blocks = divide_up(all_packs, kernel.feature_packs);
  kernel.n_row_blocks = divide_up(all_tiles, kernel.row_tiles);
  kernel.sense_in_packs = access_lanes(problem.sense, problem.n_sensitivities) == Kernel::lanes;

  const TeamShape shape{
      std::int64_t{problem.receivers.n_segments} * kernel.n_row_blocks * kernel.n_feature_blocks,
      team_size(even_block(kernel.row_tiles * kernel.feature_packs, schedule.envsum_threads), schedule),
      kernel.pass_pairs * kernel.bytes_per_pair()};
  kernel.feature_bits = bits_for_row(kernel.feature_packs, shape.n_threads);
  kernel.sense_bits = bits_for_row(kernel.row_tiles * Kernel::packs_per_tile, shape.n_threads);
  launch_teams<RegisterCap<Schedule::thread_limit, Schedule::envsum_resident>>("kmlip::envsum::tiles", space, shape,
                                                                               kernel);
}

template <class Space, class Scalar, class Schedule>
void envsum_gpu(const Space& space, const SumProblem<Scalar>& problem, const Schedule& schedule) {
  with_access_lanes(problem.env, problem.features, problem.n_features, [&](auto lanes) {
    if constexpr (can_split_products<Schedule, Scalar>) {
      if (takes_split_sum(problem) && Schedule::are_tile_products_fast(space)) {
        const SplitEnvsum<decltype(lanes)::value, Schedule> kernel{problem};
        return launch_warps("kmlip::envsum::split", space, kernel.n_warps(), kernel, schedule.envsum_threads, schedule);
      }
    }
    launch_envsum<decltype(lanes)::value>(space, problem, schedule);
  });
}

}  // namespace kmlip::detail
