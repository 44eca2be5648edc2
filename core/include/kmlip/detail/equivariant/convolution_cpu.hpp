// CPU form of the convolution. A thread streams each pair's weights once, in SIMD vectors of channels, and keeps an
// atom's sums in the first-level cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/equivariant/convolution_stage.hpp>
#include <kmlip/detail/message_passing/sums_cpu.hpp>

namespace kmlip::detail {

/// Adds the message of one pair, path and channel to `sums`.
template <class Path, class Scalar, class Number>
KOKKOS_FORCEINLINE_FUNCTION void add_message(const Number* features, const Number* harmonics, Number weight,
                                             Number* sums) {
  Number weighted[Path::n_left];
  for (int m = 0; m < Path::n_left; ++m) weighted[m] = features[m] * weight;
  Path::template add_product<Scalar>(weighted, harmonics, sums);
}

/// Adds that message's gradients for the features and the harmonics, and returns the one for the weight.
template <class Path, class Scalar, class Number>
KOKKOS_FORCEINLINE_FUNCTION Scalar add_message_gradients(const Scalar* gradient, const Number* features,
                                                         const Number* harmonics, Number weight, Scalar* grad_features,
                                                         Scalar* grad_harmonics) {
  Number by_feature[Path::n_left] = {};
  Number by_harmonic[Path::n_right] = {};
  Path::add_gradients(gradient, features, harmonics, by_feature, by_harmonic);
  Scalar grad_weight = 0;
  for (int m = 0; m < Path::n_left; ++m) {
    grad_weight = add_stored_product(grad_weight, by_feature[m], features[m]);
    grad_features[m] = add_stored_product(grad_features[m], by_feature[m], weight);
  }
  for (int m = 0; m < Path::n_right; ++m)
    grad_harmonics[m] = add_stored_product(grad_harmonics[m], by_harmonic[m], weight);
  return grad_weight;
}

/// The channels of one pair and path, in each array that a kernel uses.
template <class Scalar>
struct PathChannels {
  static constexpr int lanes = simd_bytes / int(sizeof(Scalar));
  static constexpr int most_rows = 2 * max_harmonic_degree + 1;

  /// A row for each component. An array that was left out is one spare vector, with a stride and a step of 0, so that
  /// the loops need no branch.
  template <class Element>
  struct Rows {
    Element* data;
    std::int64_t stride;
    int step;

    [[gnu::always_inline]] Element& operator()(int row, std::int64_t vector, int lane) const {
      return data[row * stride + vector * step + lane];
    }
  };

  /// `earlier_weights` is what the gradient of the weights starts from.
  Rows<const Scalar> features, feature_tangents, weights, weight_tangents, grad_results, earlier_weights;
  /// `sums` are the results, or the gradients of the features.
  Rows<Scalar> sums, grad_weights;

  template <class Number>
  [[gnu::always_inline]] static Number number(const Rows<const Scalar>& values, const Rows<const Scalar>& tangents,
                                              int row, int vector, int lane) {
    if constexpr (std::is_same_v<Number, Scalar>) {
      return values(row, vector, lane);
    } else {
      return {values(row, vector, lane), tangents(row, vector, lane)};
    }
  }

  /// Calls run(channels, n_vectors) to cover `n_channels`. A last part of a vector goes through padded copies.
  template <class Run>
  void cover(int n_channels, int n_features, int n_results, int n_sums, const Run& run) const {
    const int n_whole = n_channels / lanes;
    if (n_whole > 0) run(*this, n_whole);
    const int n_left = n_channels % lanes;
    if (n_left == 0) return;
    Scalar copies[8][most_rows * lanes];
    int n_copies = 0;
    const auto padded = [&](auto rows, int n_rows) {
      Scalar* const copy = copies[n_copies++];
      for (int row = 0; row < n_rows; ++row)
        Simd<Scalar, lanes>::copy_first(copy + row * lanes, &rows(row, n_whole, 0), n_left);
      return decltype(rows){copy, lanes, 0};
    };
    const PathChannels last{padded(features, n_features),
                            padded(feature_tangents, n_features),
                            padded(weights, 1),
                            padded(weight_tangents, 1),
                            padded(grad_results, n_results),
                            padded(earlier_weights, 1),
                            padded(sums, n_sums),
                            padded(grad_weights, 0)};
    std::fill_n(last.grad_weights.data, lanes, Scalar(0));
    run(last, 1);
    for (int row = 0; row < n_sums; ++row) std::copy_n(&last.sums(row, 0, 0), n_left, &sums(row, n_whole, 0));
    std::copy_n(last.grad_weights.data, n_left, &grad_weights(0, n_whole, 0));
  }
};

template <class Scalar, class Number, int Degree>
struct ConvolutionCpu : ConvolutionStage<Scalar> {
  using Channels = PathChannels<Scalar>;
  static constexpr int lanes = Channels::lanes;
  static constexpr int n_components = 2 * Degree + 1;

  /// What stands in for the arrays that were left out.
  struct alignas(simd_bytes) Spares {
    Scalar zeros[lanes] = {};
    Scalar discarded[lanes] = {};

    typename Channels::template Rows<const Scalar> read(const Scalar* array, std::int64_t first,
                                                        std::int64_t stride = 0) const {
      if (array == nullptr) return {zeros, 0, 0};
      return {array + first, stride, lanes};
    }
    typename Channels::template Rows<Scalar> written(Scalar* array, std::int64_t first, std::int64_t stride = 0) {
      if (array == nullptr) return {discarded, 0, 0};
      return {array + first, stride, lanes};
    }
  };

  /// Sets the inputs, and leaves the rest to the spares.
  [[gnu::always_inline]] Channels channels_of(int pair, int sender, const StagePath<Scalar>& path,
                                              Spares& spares) const {
    const std::int64_t features = this->features_of(sender);
    const std::int64_t weights = this->weights_of(pair, path);
    return {spares.read(this->features.value, features, this->n_channels),
            spares.read(this->features.tangent, features, this->n_channels),
            spares.read(this->weights.value, weights),
            spares.read(this->weights.tangent, weights),
            spares.read(nullptr, 0),
            spares.read(nullptr, 0),
            spares.written(nullptr, 0),
            spares.written(nullptr, 0)};
  }

  /// The rows of the next pair lie anywhere in memory, where the hardware cannot foresee them.
  [[gnu::always_inline]] void prefetch(const Scalar* array, std::int64_t first) const {
    if (array == nullptr) return;
    for (int c = 0; c < this->n_channels; c += 64 / int(sizeof(Scalar))) __builtin_prefetch(array + first + c, 0, 2);
  }
  [[gnu::always_inline]] void prefetch_weights(int pair, const StagePath<Scalar>& path) const {
    prefetch(this->weights.value, this->weights_of(pair, path));
    prefetch(this->weights.tangent, this->weights_of(pair, path));
  }

  /// The path's harmonics, times its factor.
  template <class Path>
  [[gnu::always_inline]] void load_harmonics(int pair, Scalar factor, Number* harmonics) const {
    for (int m = 0; m < Path::n_right; ++m)
      harmonics[m] = load<Number>(this->harmonics, this->harmonics_of(pair) + Path::first_harmonic + m) * factor;
  }
};

template <class Scalar, class Number, int Degree>
struct ConvolutionValuesCpu : ConvolutionCpu<Scalar, Number, Degree> {
  using Base = ConvolutionCpu<Scalar, Number, Degree>;
  using Channels = PathChannels<Scalar>;

  template <class Team>
  void operator()(const Team& team) const {
    typename Base::Spares spares;
    const Slots mine = share_of(team, this->receivers);
    for (int receiver = mine.begin; receiver < mine.end; ++receiver) {
      if (!this->adds_to_paths) blank_results(receiver);
      const Slots slots = this->slots_of(this->receivers, receiver);
      for (int slot = slots.begin; slot < slots.end; ++slot) {
        const int pair = this->receivers.item(slot);
        const int next = this->receivers.item(smaller(slot + 1, this->receivers.n_items - 1));
        for (int k = 0; k < this->n_paths; ++k) {
          this->prefetch_weights(next, this->paths[k]);
          add_path(this->paths[k], pair, receiver, spares);
        }
      }
    }
  }

  void blank_results(int receiver) const {
    for (int k = 0; k < this->n_paths; ++k) {
      const StagePath<Scalar>& path = this->paths[k];
      Scalar* const first = this->result.value + this->results_of(receiver, path);
      for (int m = 0; m <= 2 * path.degree; ++m)
        std::fill_n(first + wide_product(m, path.result_stride), this->n_channels,
                    this->receivers.template blank<Scalar>());
    }
  }

  void add_path(const StagePath<Scalar>& path, int pair, int receiver, typename Base::Spares& spares) const {
    Channels all = this->channels_of(pair, this->senders.id(pair), path, spares);
    all.sums = spares.written(this->result.value, this->results_of(receiver, path), path.result_stride);
    all.cover(this->n_channels, Base::n_components, 0, 2 * path.degree + 1, [&](const Channels& some, int n_vectors) {
      with_coupling<Degree>(path.harmonic_degree, path.degree, [&](auto coupling) {
        add_vectors<decltype(coupling)>(some, n_vectors, pair, path.factor);
      });
    });
  }

  template <class Path>
  [[gnu::noinline]] void add_vectors(const Channels& channels, int n_vectors, int pair, Scalar factor) const {
    Number harmonics[Path::n_right];
    this->template load_harmonics<Path>(pair, factor, harmonics);
    for (int vector = 0; vector < n_vectors; ++vector) {
      for_lanes<Base::lanes>([&](int lane) KMLIP_INLINE {
        Number features[Path::n_left];
        for (int m = 0; m < Path::n_left; ++m)
          features[m] =
              Channels::template number<Number>(channels.features, channels.feature_tangents, m, vector, lane);
        const auto weight =
            Channels::template number<Number>(channels.weights, channels.weight_tangents, 0, vector, lane);
        Number sums[Path::n_results] = {};
        add_message<Path, Scalar>(features, harmonics, weight, sums);
        for (int m = 0; m < Path::n_results; ++m) channels.sums(m, vector, lane) += stored_part(sums[m]);
      });
    }
  }
};

template <class Scalar, class Number, int Degree>
struct ConvolutionGradientsCpu : ConvolutionCpu<Scalar, Number, Degree> {
  using Base = ConvolutionCpu<Scalar, Number, Degree>;
  using Channels = PathChannels<Scalar>;
  using Lanes = Simd<Scalar, Base::lanes>;
  /// A pair's gradient of the harmonics, before its lanes are added up.
  struct alignas(simd_bytes) LaneSums {
    Scalar of[most_harmonics][Base::lanes] = {};
  };

  template <class Team>
  void operator()(const Team& team) const {
    this->blank_padding(team.league_rank(), team.league_size());
    typename Base::Spares spares;
    const Slots mine = share_of(team, this->senders);
    for (int sender = mine.begin; sender < mine.end; ++sender) {
      if (this->features.gradient != nullptr && !this->adds_to_features) {
        std::fill_n(this->features.gradient + this->features_of(sender), Base::n_components * this->n_channels,
                    this->senders.template blank<Scalar>());
      }
      const Slots slots = this->slots_of(this->senders, sender);
      for (int slot = slots.begin; slot < slots.end; ++slot)
        add_pair(this->senders.item(slot), this->senders.item(smaller(slot + 1, slots.end - 1)), sender, spares);
    }
  }

  void add_pair(int pair, int next, int sender, typename Base::Spares& spares) const {
    LaneSums lane_sums;
    for (int k = 0; k < this->n_paths; ++k) {
      const StagePath<Scalar>& path = this->paths[k];
      this->prefetch_weights(next, path);
      this->prefetch(this->weights.gradient, this->weights_of(next, path));
      for (int m = 0; m <= 2 * path.degree; ++m) {
        this->prefetch(this->result.gradient,
                       this->results_of(this->receivers.id(next), path) + wide_product(m, path.result_stride));
      }
      Channels all = this->channels_of(pair, sender, path, spares);
      all.grad_results =
          spares.read(this->result.gradient, this->results_of(this->receivers.id(pair), path), path.result_stride);
      if (this->adds_to_paths) all.earlier_weights = spares.read(this->weights.gradient, this->weights_of(pair, path));
      all.sums = spares.written(this->features.gradient, this->features_of(sender), this->n_channels);
      all.grad_weights = spares.written(this->weights.gradient, this->weights_of(pair, path));
      const auto add = [&](const Channels& some, int n_vectors) {
        with_coupling<Degree>(path.harmonic_degree, path.degree, [&](auto coupling) {
          add_vectors<decltype(coupling)>(some, n_vectors, pair, path.factor, lane_sums);
        });
      };
      all.cover(this->n_channels, Base::n_components, 2 * path.degree + 1, Base::n_components, add);
    }
    if (this->harmonics.gradient == nullptr) return;
    Scalar totals[most_harmonics];
    for (int k = 0; k < most_harmonics; k += Base::lanes)
      Lanes::store(totals + k, Lanes::row_sums(lane_sums.of[k], Base::lanes));
    Scalar* const row = this->harmonics.gradient + this->harmonics_of(pair);
    if (!this->adds_to_harmonics) std::fill_n(row, this->n_harmonics, Scalar(0));
    for (int k = 0; k < this->n_harmonics; ++k) row[k] += totals[k];
  }

  template <class Path>
  [[gnu::noinline]] void add_vectors(const Channels& channels, int n_vectors, int pair, Scalar factor,
                                     LaneSums& lane_sums) const {
    Number harmonics[Path::n_right];
    this->template load_harmonics<Path>(pair, factor, harmonics);
    for (int vector = 0; vector < n_vectors; ++vector) {
      for_lanes<Base::lanes>([&](int lane) KMLIP_INLINE {
        Number features[Path::n_left];
        Scalar grad_features[Path::n_left];
        Scalar gradient[Path::n_results];
        Scalar grad_harmonics[Path::n_right] = {};
        for (int m = 0; m < Path::n_left; ++m) {
          features[m] =
              Channels::template number<Number>(channels.features, channels.feature_tangents, m, vector, lane);
          grad_features[m] = channels.sums(m, vector, lane);
        }
        for (int m = 0; m < Path::n_results; ++m) gradient[m] = channels.grad_results(m, vector, lane);
        const auto weight =
            Channels::template number<Number>(channels.weights, channels.weight_tangents, 0, vector, lane);
        channels.grad_weights(0, vector, lane) =
            channels.earlier_weights(0, vector, lane) +
            add_message_gradients<Path>(gradient, features, harmonics, weight, grad_features, grad_harmonics);
        for (int m = 0; m < Path::n_left; ++m) channels.sums(m, vector, lane) = grad_features[m];
        for (int m = 0; m < Path::n_right; ++m)
          lane_sums.of[Path::first_harmonic + m][lane] += factor * grad_harmonics[m];
      });
    }
  }
};

}  // namespace kmlip::detail
