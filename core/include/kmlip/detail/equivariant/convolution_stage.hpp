// What both forms of the convolution share. A launch takes one stage: the paths of one block of features, in one
// direction of the pairs. One kernel goes by receiver and writes the result, and the other goes by sender and writes
// all gradients, so each sum has one owner and one order, and no message is stored.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/equivariant/coupling.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/equivariant/arrays.hpp>

namespace kmlip::detail {

inline constexpr int most_harmonics = (max_harmonic_degree + 1) * (max_harmonic_degree + 1);

template <class Scalar>
struct StagePath {
  int harmonic_degree, degree;
  int first_weight, first_result, result_stride;
  Scalar factor;
};

template <class Scalar>
struct ConvolutionStage : Convolution<Scalar> {
  /// A block has at most 11 different paths. One that repeats them takes several stages.
  static constexpr int most_paths = 12;

  Groups receivers, senders;
  int n_features, n_weights, n_results;
  int first_feature, n_channels, n_paths;
  // Whether an earlier stage has written the paths' results and weights, the block's features, and the harmonics.
  bool adds_to_paths, adds_to_features, adds_to_harmonics;
  StagePath<Scalar> paths[most_paths];

  KOKKOS_FORCEINLINE_FUNCTION bool is_blank() const { return *receivers.status != 0 || receivers.n_segments == 0; }
  KOKKOS_FORCEINLINE_FUNCTION Slots slots_of(const Groups& groups, int atom) const {
    return is_blank() ? Slots{0, 0} : groups.slots(atom);
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t features_of(int atom) const {
    return wide_product(atom, n_features) + first_feature;
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t harmonics_of(int pair) const { return pair * this->n_harmonics; }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t weights_of(int pair, const StagePath<Scalar>& path) const {
    return wide_product(pair, n_weights) + path.first_weight;
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t results_of(int atom, const StagePath<Scalar>& path) const {
    return wide_product(atom, n_results) + path.first_result;
  }

  /// Writes the gradients of one thread's share of the padding. After a fault the segments may not cover the pairs, so
  /// every pair is then treated as padding.
  KOKKOS_FORCEINLINE_FUNCTION void blank_padding(std::int64_t team, int n_teams, int thread = 0,
                                                 int n_threads = 1) const {
    if (adds_to_paths) return;
    const auto blank = senders.blank<Scalar>();
    const std::int64_t begin = is_blank() ? 0 : senders.padding().begin;
    for (std::int64_t slot = begin + team; slot < senders.n_items; slot += n_teams) {
      const int pair = is_blank() ? int(slot) : senders.item(int(slot));
      const auto fill = [&](Scalar* row, int count) {
        for (int k = thread; k < count; k += n_threads) row[k] = blank;
      };
      if (this->harmonics.gradient != nullptr && !adds_to_harmonics)
        fill(this->harmonics.gradient + harmonics_of(pair), int(this->n_harmonics));
      for (int k = 0; k < n_paths && this->weights.gradient != nullptr; ++k)
        fill(this->weights.gradient + weights_of(pair, paths[k]), n_channels);
    }
  }
};

/// Calls visit(stage, degree of its features) for each stage in turn. A block with no path still has one, which writes
/// its gradient.
template <class Scalar, class Visit>
void for_each_stage(const Convolution<Scalar>& arrays, const ConvolutionLayout& layout, const PairGroups& groups,
                    const Visit& visit) {
  ConvolutionStage<Scalar> stage{};
  static_cast<Convolution<Scalar>&>(stage) = arrays;
  stage.n_features = int(layout.n_features());
  stage.n_weights = int(layout.n_weights());
  stage.n_results = int(layout.n_results());
  for (const bool is_reversed : {false, true}) {
    if (is_reversed && !arrays.both_ways) return;
    stage.receivers = is_reversed ? groups.senders : groups.receivers;
    stage.senders = is_reversed ? groups.receivers : groups.senders;
    stage.first_feature = 0;
    for (std::size_t index = 0; index < layout.blocks().size(); ++index) {
      const FeatureBlock& block = layout.blocks()[index];
      stage.n_channels = int(block.n_channels);
      stage.adds_to_paths = stage.adds_to_features = is_reversed;
      const auto finish = [&] {
        visit(stage, block.degree);
        stage.n_paths = 0;
        stage.adds_to_features = stage.adds_to_harmonics = true;
      };
      for (std::size_t k = 0; k < layout.paths().size(); ++k) {
        const ConvolutionPath& path = layout.paths()[k];
        if (path.block != std::int64_t(index)) continue;
        if (stage.n_paths == stage.most_paths) finish();
        const ConvolutionLayout::Columns& columns = layout.columns()[k];
        const double sign = is_reversed && path.harmonic_degree % 2 != 0 ? -1 : 1;
        stage.paths[stage.n_paths++] = {
            int(path.harmonic_degree),  int(path.degree),
            int(columns.weights),       int(columns.result),
            int(columns.result_stride), Scalar(sign * path.factor * std::sqrt(2 * path.degree + 1))};
      }
      finish();
      stage.first_feature += int(block.size());
    }
  }
}

}  // namespace kmlip::detail
