// CPU form of envsum, sensesum, featsum and segment_mix. Each is a small matrix product per receiver, as on a GPU, but
// a team is a single thread and needs no barriers. Each thread owns a part of the result. It takes a receiver's pairs
// in passes, and for each pass lists the offsets of their rows in its scratch memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/message_passing/problem.hpp>
#include <kmlip/detail/segments/reader.hpp>

namespace kmlip::detail {

/// The most pairs of one receiver that are multiplied at a time: few enough that their rows stay in the cache.
inline constexpr int cpu_pass_pairs = 64;

/// For each pair of a pass, the offsets of its row of sense and of its sender's row of features.
struct PairOffsets {
  std::int64_t sense[cpu_pass_pairs];
  std::int64_t features[cpu_pass_pairs];
};

/// Prefetches `count` scalars. A tile reads across several rows at once, a pattern that the hardware's prefetcher does
/// not follow.
template <class Scalar>
void prefetch(const Scalar* start, std::int64_t count) {
  for (std::int64_t k = 0; k < count; k += 64 / sizeof(Scalar)) __builtin_prefetch(start + k);
}

/// Prefetches the rows of env that come after the `n_rows` rows from `first` on.
template <class Scalar>
void prefetch_next_tile(const SumProblem<Scalar>& problem, const Scalar* env, int receiver, int first, int n_rows) {
  const std::int64_t start = problem.env_offset(receiver, first + n_rows);
  const std::int64_t left = problem.env_offset(problem.receivers.n_segments, 0) - start;
  prefetch(env + start, smaller(problem.features_offset(n_rows), left));
}

/// The range of segments that a team owns. The ranges balance the number of items plus the number of segments.
template <class Team>
Slots share_of(const Team& team, const Groups& groups) {
  const auto boundary = [&](int rank) {
    const std::int64_t work =
        (std::int64_t{groups.start(groups.n_segments)} + groups.n_segments) * rank / team.league_size();
    return partition_point(0, groups.n_segments, [&](int k) { return std::int64_t{groups.start(k)} + k < work; });
  };
  return {boundary(team.league_rank()), boundary(team.league_rank() + 1)};
}

/// Goes through the pairs of a receiver whose sender is in the range `senders`. For each pass it fills `offsets` and
/// calls multiply(count, is_first).
template <class Scalar, class Multiply>
void for_each_pass(const SumProblem<Scalar>& problem, int receiver, Slots senders, PairOffsets& offsets,
                   const Multiply& multiply) {
  const Slots slots = problem.receivers.slots(receiver);
  for (int slot = slots.begin; slot < slots.end;) {
    const bool is_first = slot == slots.begin;
    int count = 0;
    for (; slot < slots.end && count < cpu_pass_pairs; ++slot) {
      const int pair = problem.receivers.item(slot);
      const int sender = problem.senders.id(pair);
      offsets.sense[count] = problem.sense_offset(pair);
      offsets.features[count] = problem.features_offset(sender);
      if (problem.senders.ids == nullptr && problem.features != nullptr)
        prefetch(problem.features + offsets.features[count], problem.n_features);
      count += sender >= senders.begin && sender < senders.end ? 1 : 0;
    }
    multiply(count, is_first);
  }
}

/// A thread owns a range of receivers. A receiver's first pass writes its env, and later passes add to it.
template <class Scalar, int Lanes>
struct EnvsumCpu {
  SumProblem<Scalar> problem;
  int max_vectors;

  template <class Team>
  void operator()(const Team& team) const {
    using Rows = Simd<Scalar, Lanes>;
    const Rows simd(problem.n_features, max_vectors);
    auto& offsets = *scratch_of<PairOffsets>(team);
    const Slots mine = share_of(team, problem.receivers);
    for (int receiver = mine.begin; receiver < mine.end; ++receiver) {
      if (problem.receivers.slots(receiver).size() == 0 || *problem.receivers.status != 0) {
        std::fill_n(problem.output + problem.env_offset(receiver, 0), problem.env_offset(1, 0),
                    problem.receivers.template blank<Scalar>());
        continue;
      }
      for_each_pass(problem, receiver, {0, problem.senders.n_segments}, offsets, [&](int count, bool is_first) {
        for (int first = 0; first < problem.n_sensitivities; first += Rows::tile_rows) {
          const int n_rows = smaller(Rows::tile_rows, problem.n_sensitivities - first);
          if (is_first) prefetch_next_tile(problem, problem.output, receiver, first, n_rows);
          const Scalar* columns[Rows::tile_rows];
          for (int r = 0; r < Rows::tile_rows; ++r) columns[r] = problem.sense + first + smaller(r, n_rows - 1);
          const auto factor = [&](int r, int k) { return columns[r][offsets.sense[k]]; };
          const auto source = [&](int k) { return problem.features + offsets.features[k]; };
          const auto target = [&](int r) { return problem.output + problem.env_offset(receiver, first + r); };
          if (is_first) {
            simd.template combine_rows<false>(n_rows, count, factor, source, target);
          } else {
            simd.template combine_rows<true>(n_rows, count, factor, source, target);
          }
        }
      });
    }
  }
};

/// A thread owns a range of receivers, and computes dot products in tiles of sensitivities by pairs.
template <class Scalar, int Lanes>
struct SensesumCpu {
  static constexpr int tile_rows = 4;
  static constexpr int tile_pairs = simd_registers == 32 ? 4 : 2;

  SumProblem<Scalar> problem;

  template <class Team>
  void operator()(const Team& team) const {
    problem.blank_padding(problem.n_sensitivities, team.league_rank(), team.league_size(), 0, 1);
    const Simd<Scalar, Lanes> simd(larger(problem.n_features, Lanes));
    auto& offsets = *scratch_of<PairOffsets>(team);
    const Slots mine = share_of(team, problem.receivers);
    const bool blank = problem.n_features == 0 || *problem.receivers.status != 0;
    for (int receiver = mine.begin; receiver < mine.end; ++receiver) {
      for_each_pass(problem, receiver, {0, problem.senders.n_segments}, offsets, [&](int count, bool /*is_first*/) {
        if (blank) {
          for (int k = 0; k < count; ++k) {
            std::fill_n(problem.output + offsets.sense[k], problem.n_sensitivities,
                        problem.receivers.template blank<Scalar>());
          }
        } else {
          for (int first = 0; first < problem.n_sensitivities; first += tile_rows)
            multiply(simd, receiver, first, offsets, count);
        }
      });
    }
  }

  void multiply(const Simd<Scalar, Lanes>& simd, int receiver, int first, const PairOffsets& offsets, int count) const {
    const int n_rows = smaller(tile_rows, problem.n_sensitivities - first);
    prefetch_next_tile(problem, problem.env, receiver, first, n_rows);
    const Scalar* env[tile_rows];
    for (int r = 0; r < tile_rows; ++r)
      env[r] = problem.env + problem.env_offset(receiver, first + smaller(r, n_rows - 1));
    for (int pair = 0; pair < count; pair += tile_pairs) {
      const Scalar* features[tile_pairs];
      for (int k = 0; k < tile_pairs; ++k)
        features[k] = problem.features + offsets.features[smaller(pair + k, count - 1)];
      Scalar products[tile_pairs][tile_rows];
      simd.dot_rows(features, env, products);
      for (int k = 0; k < smaller(tile_pairs, count - pair); ++k) {
        Scalar* target = problem.output + offsets.sense[pair + k] + first;
        if (n_rows == tile_rows) {
          std::memcpy(target, products[k], sizeof products[k]);
        } else {
          for (int r = 0; r < n_rows; ++r) target[r] = products[k][r];
        }
      }
    }
  }
};

/// For each pair of a receiver whose sender is in the range `senders`, multiplies the pair's sensitivities by the
/// receiver's env. The product is written to the sender's row of the output, or with Add is added to it.
template <bool Add, class Scalar, class Rows>
void mix_rows(const SumProblem<Scalar>& problem, const Rows& simd, int receiver, Slots senders, PairOffsets& offsets) {
  const Scalar* env = problem.env + problem.env_offset(receiver, 0);
  for_each_pass(problem, receiver, senders, offsets, [&](int count, bool /*is_first*/) {
    for (int pair = 0; pair < count; pair += Rows::tile_rows) {
      const Scalar* sense[Rows::tile_rows];
      for (int r = 0; r < Rows::tile_rows; ++r) sense[r] = problem.sense + offsets.sense[smaller(pair + r, count - 1)];
      simd.template combine_rows<Add>(
          smaller(Rows::tile_rows, count - pair), problem.n_sensitivities, [&](int r, int k) { return sense[r][k]; },
          [&](int k) { return env + problem.features_offset(k); },
          [&](int r) { return problem.output + offsets.features[pair + r]; });
    }
  });
}

/// The kernel of segment_mix. A thread owns a range of receivers, and writes one row for each of their items.
template <class Scalar, int Lanes>
struct PairRowsCpu {
  SumProblem<Scalar> problem;
  int max_vectors;

  template <class Team>
  void operator()(const Team& team) const {
    if (*problem.receivers.status != 0) {
      for_each_in_share(team, 0, problem.receivers.n_items, [&](std::int64_t item) {
        std::fill_n(problem.output + problem.features_offset(int(item)), problem.n_features,
                    problem.receivers.template blank<Scalar>());
      });
      return;
    }
    problem.blank_padding(problem.n_features, team.league_rank(), team.league_size(), 0, 1);
    const Simd<Scalar, Lanes> simd(problem.n_features, max_vectors);
    const Slots mine = share_of(team, problem.receivers);
    for (int receiver = mine.begin; receiver < mine.end; ++receiver) {
      mix_rows<false>(problem, simd, receiver, {0, problem.receivers.n_items}, *scratch_of<PairOffsets>(team));
    }
  }
};

/// A thread owns a range of senders, and visits the receivers of their pairs in ascending order. A sender's terms are
/// therefore added in the same order for any number of threads, and no workspace is needed.
template <class Scalar, int Lanes>
struct FeatsumCpu {
  SumProblem<Scalar> problem;
  int max_vectors;

  template <class Team>
  void operator()(const Team& team) const {
    const Simd<Scalar, Lanes> simd(problem.n_features, max_vectors);
    auto& offsets = *scratch_of<PairOffsets>(team);
    const Slots mine = share_of(team, problem.senders);
    std::fill_n(problem.output + problem.features_offset(mine.begin), problem.features_offset(larger(mine.size(), 0)),
                problem.senders.template blank<Scalar>());
    const Slots reached = receivers_of(mine);
    for (int receiver = reached.begin; receiver < reached.end; ++receiver) {
      mix_rows<true>(problem, simd, receiver, mine, offsets);
    }
  }

  /// The smallest range that holds the receivers of all pairs of these senders.
  Slots receivers_of(Slots senders) const {
    if (problem.receivers.n_segments == 0) return {0, 0};
    Slots reached{problem.receivers.n_segments, 0};
    for (int slot = problem.senders.start(senders.begin); slot < problem.senders.start(senders.end); ++slot) {
      const int receiver = problem.receivers.id(problem.senders.item(slot));
      reached = {smaller(reached.begin, receiver), larger(reached.end, receiver + 1)};
    }
    return reached;
  }
};

/// Launches a kernel with a team for each thread, and with the widest SIMD vectors that a row of features can fill.
template <template <class, int> class Kernel, class Space, class Scalar, class... Sizes>
void launch_sum_cpu(const char* label, const Space& space, const SumProblem<Scalar>& problem, Sizes... sizes) {
  constexpr int wide = simd_bytes / int{sizeof(Scalar)};
  constexpr int narrow = 16 / int{sizeof(Scalar)};
  const int n_teams = space.concurrency();
  if (problem.n_features >= wide) {
    launch_solo_teams(label, space, n_teams, Kernel<Scalar, wide>{problem, sizes...});
  } else if (problem.n_features >= narrow) {
    launch_solo_teams(label, space, n_teams, Kernel<Scalar, narrow>{problem, sizes...});
  } else {
    launch_solo_teams(label, space, n_teams, Kernel<Scalar, 1>{problem, sizes...});
  }
}

}  // namespace kmlip::detail
