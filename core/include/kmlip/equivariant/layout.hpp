// Describes an equivariant convolution, and works out where its arrays hold each part. Needs no Kokkos.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <kmlip/status.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace kmlip {

inline constexpr int max_harmonic_degree = 3;

/// Channels that rotate like the harmonics of one degree. A row holds them as a (2 degree + 1, channels) array.
struct FeatureBlock {
  std::int64_t n_channels;
  std::int64_t degree;

  std::int64_t size() const { return n_channels * (2 * degree + 1); }
};

/// Couples each channel of a block of features with the harmonics of one degree, and gives as many channels of
/// `degree`. The three degrees must obey the triangle inequality.
struct ConvolutionPath {
  std::int64_t block;
  std::int64_t harmonic_degree;
  std::int64_t degree;
  double factor = 1;
  std::int64_t place = -1;  ///< The path's rank in the result. Negative means its own index.
};

/// A row of features holds the blocks in order, and a row of weights the channels of each path in order. A row of the
/// result holds the paths in the order of their places, and neighbours of one degree share a block.
class ConvolutionLayout {
 public:
  struct Columns {
    std::int64_t weights, result;
    std::int64_t result_stride;  ///< From one component to the next.
  };

  /// Throws std::invalid_argument for a path that cannot be, or for places that are not a permutation.
  ConvolutionLayout(std::vector<FeatureBlock> blocks, std::vector<ConvolutionPath> paths)
      : blocks_(std::move(blocks)), paths_(std::move(paths)), columns_(paths_.size()) {
    expect_between("the number of paths", std::int64_t(paths_.size()), 1, max_channels);
    for (const FeatureBlock& block : blocks_) {
      expect_between("a block's channels", block.n_channels, 1, max_channels);
      expect_between("a block's degree", block.degree, 0, max_harmonic_degree);
      n_features_ += block.size();
    }
    place_results(place_weights());
    expect_between("the number of features", n_features_, 1, max_channels);
    expect_between("the number of results", n_results_, 1, max_channels);
  }

  const std::vector<FeatureBlock>& blocks() const { return blocks_; }
  const std::vector<ConvolutionPath>& paths() const { return paths_; }
  const std::vector<FeatureBlock>& result_blocks() const { return result_blocks_; }
  /// Where each path's weights and results start.
  const std::vector<Columns>& columns() const { return columns_; }
  std::int64_t n_features() const { return n_features_; }
  std::int64_t n_weights() const { return n_weights_; }
  std::int64_t n_results() const { return n_results_; }

  /// Throws std::invalid_argument unless these are the harmonics of all degrees up to one that the paths stay within.
  void expect_harmonics(std::int64_t n_columns) const {
    for (std::int64_t degree = highest_harmonic_; degree <= max_harmonic_degree; ++degree) {
      if (n_columns == (degree + 1) * (degree + 1)) return;
    }
    throw std::invalid_argument("kmlip: harmonics must have (L + 1)² columns, for an L from " +
                                std::to_string(highest_harmonic_) + " to 3; got " + std::to_string(n_columns));
  }

 private:
  static void expect_between(const std::string& name, std::int64_t value, std::int64_t lowest, std::int64_t highest) {
    if (value >= lowest && value <= highest) return;
    throw std::invalid_argument("kmlip: " + name + " must be from " + std::to_string(lowest) + " to " +
                                std::to_string(highest) + "; got " + std::to_string(value));
  }

  /// Checks the paths, and returns the index of the one at each place.
  std::vector<std::int64_t> place_weights() {
    const auto n_paths = std::int64_t(paths_.size());
    std::vector<std::int64_t> at_place(n_paths, -1);
    for (std::int64_t k = 0; k < n_paths; ++k) {
      const ConvolutionPath& path = paths_[k];
      expect_between("a path's block", path.block, 0, std::int64_t(blocks_.size()) - 1);
      expect_between("a path's harmonic degree", path.harmonic_degree, 0, max_harmonic_degree);
      const std::int64_t sum = blocks_[path.block].degree + path.harmonic_degree;
      const std::int64_t difference = std::abs(blocks_[path.block].degree - path.harmonic_degree);
      expect_between("a path's degree", path.degree, difference, sum < max_harmonic_degree ? sum : max_harmonic_degree);
      const std::int64_t place = path.place < 0 ? k : path.place;
      expect_between("a path's place", place, 0, n_paths - 1);
      if (std::exchange(at_place[place], k) >= 0)
        throw std::invalid_argument("kmlip: the paths' places must differ; got " + std::to_string(place) + " twice");
      columns_[k].weights = n_weights_;
      n_weights_ += blocks_[path.block].n_channels;
      if (path.harmonic_degree > highest_harmonic_) highest_harmonic_ = path.harmonic_degree;
    }
    return at_place;
  }

  void place_results(const std::vector<std::int64_t>& at_place) {
    for (auto begin = at_place.begin(), end = begin; begin != at_place.end(); begin = end) {
      FeatureBlock shared{0, paths_[*begin].degree};
      for (; end != at_place.end() && paths_[*end].degree == shared.degree; ++end) {
        columns_[*end].result = n_results_ + shared.n_channels;
        shared.n_channels += blocks_[paths_[*end].block].n_channels;
      }
      for (auto path = begin; path != end; ++path) columns_[*path].result_stride = shared.n_channels;
      n_results_ += shared.size();
      result_blocks_.push_back(shared);
    }
  }

  std::vector<FeatureBlock> blocks_, result_blocks_;
  std::vector<ConvolutionPath> paths_;
  std::vector<Columns> columns_;
  std::int64_t n_features_ = 0, n_weights_ = 0, n_results_ = 0, highest_harmonic_ = 0;
};

}  // namespace kmlip
