// GPU form of the convolution. Neighbouring threads take neighbouring channels, so every access is coalesced, and all
// threads of a warp take the same path.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/equivariant/convolution_stage.hpp>

namespace kmlip::detail {

inline constexpr int convolution_thread_limit = 128;

template <int Count, class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION void load_components(const Input<Scalar>& input, std::int64_t first, int stride,
                                                 Number* components) {
  for (int m = 0; m < Count; ++m) components[m] = load<Number>(input, first + wide_product(m, stride));
}

/// A work item takes one channel of one path of one receiver, and keeps its sums in registers.
template <class Scalar, class Number, int Degree>
struct ConvolutionValuesGpu : ConvolutionStage<Scalar> {
  std::int64_t n_items() const { return wide_product(this->receivers.n_segments, this->n_channels) * this->n_paths; }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const auto channel = int(item % this->n_channels);
    const std::int64_t row = item / this->n_channels;
    const auto receiver = int(row / this->n_paths);
    const StagePath<Scalar> path = this->paths[row % this->n_paths];
    with_coupling<Degree>(path.harmonic_degree, path.degree,
                          [&](auto coupling) KMLIP_INLINE { sum<decltype(coupling)>(path, receiver, channel); });
  }

  template <class Path>
  KOKKOS_FORCEINLINE_FUNCTION void sum(const StagePath<Scalar>& path, int receiver, int channel) const {
    Number sums[Path::n_results] = {};
    const Slots slots = this->slots_of(this->receivers, receiver);
    for (int slot = slots.begin; slot < slots.end; ++slot) {
      const int pair = this->receivers.item(slot);
      Number features[Path::n_left];
      Number harmonics[Path::n_right];
      load_components<Path::n_left>(this->features, this->features_of(this->senders.id(pair)) + channel,
                                    this->n_channels, features);
      load_components<Path::n_right>(this->harmonics, this->harmonics_of(pair) + Path::first_harmonic, 1, harmonics);
      add_message<Path, Scalar>(features, harmonics,
                                load<Number>(this->weights, this->weights_of(pair, path) + channel), sums);
    }
    const auto blank = this->receivers.template blank<Scalar>();
    for (int m = 0; m < Path::n_results; ++m) {
      Scalar& entry =
          this->result.value[this->results_of(receiver, path) + wide_product(m, path.result_stride) + channel];
      entry = (this->adds_to_paths ? entry : blank) + path.factor * stored_part(sums[m]);
    }
  }
};

/// A team takes one sender. A thread keeps one channel of its features, and of their gradient, in registers. Each
/// pair's gradient of the harmonics is added up over the threads in scratch, in a fixed order.
template <class Scalar, class Number, int Degree>
struct ConvolutionGradientsGpu : ConvolutionStage<Scalar> {
  static constexpr int n_components = 2 * Degree + 1;
  /// Each harmonic is first added up in this many parts. As padding of its row, it also keeps the banks apart.
  static constexpr int n_parts = 8;

  template <class Schedule>
  TeamShape shape(const Schedule& schedule) const {
    const int n_threads =
        team_size(smaller(this->n_channels, smaller(schedule.reduction_threads, convolution_thread_limit)), schedule);
    return {larger(this->senders.n_segments, 1), n_threads,
            most_harmonics * (n_threads + n_parts) * int(sizeof(Scalar))};
  }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    this->blank_padding(team);
    if (team.league_rank() >= this->senders.n_segments) return;
    for (int first = 0; first < this->n_channels; first += team.team_size()) take_channels(team, first);
  }

  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void take_channels(const Team& team, int first_channel) const {
    const int sender = team.league_rank();
    const int channel = first_channel + team.team_rank();
    const bool has_channel = channel < this->n_channels;
    Number features[n_components] = {};
    Scalar grad_features[n_components] = {};
    if (has_channel)
      load_components<n_components>(this->features, this->features_of(sender) + channel, this->n_channels, features);

    const Slots slots = this->slots_of(this->senders, sender);
    for (int slot = slots.begin; slot < slots.end; ++slot) {
      const int pair = this->senders.item(slot);
      const int receiver = this->receivers.id(pair);
      Scalar grad_harmonics[most_harmonics] = {};
      for (int k = 0; k < this->n_paths && has_channel; ++k) {
        const StagePath<Scalar> path = this->paths[k];
        with_coupling<Degree>(path.harmonic_degree, path.degree, [&](auto coupling) KMLIP_INLINE {
          add_path<decltype(coupling)>(path, pair, receiver, channel, features, grad_features, grad_harmonics);
        });
      }
      if (this->harmonics.gradient != nullptr)
        add_over_team(team, grad_harmonics, pair, this->adds_to_harmonics || first_channel > 0);
    }

    if (!has_channel || this->features.gradient == nullptr) return;
    const auto blank = this->senders.template blank<Scalar>();
    for (int m = 0; m < n_components; ++m) {
      Scalar& entry = this->features.gradient[this->features_of(sender) + wide_product(m, this->n_channels) + channel];
      entry = (this->adds_to_features ? entry : blank) + grad_features[m];
    }
  }

  template <class Path>
  KOKKOS_FORCEINLINE_FUNCTION void add_path(const StagePath<Scalar>& path, int pair, int receiver, int channel,
                                            const Number* features, Scalar* grad_features,
                                            Scalar* grad_harmonics) const {
    const std::int64_t weight = this->weights_of(pair, path) + channel;
    const std::int64_t first_result = this->results_of(receiver, path) + channel;
    Number harmonics[Path::n_right];
    load_components<Path::n_right>(this->harmonics, this->harmonics_of(pair) + Path::first_harmonic, 1, harmonics);
    Scalar gradient[Path::n_results];
    for (int m = 0; m < Path::n_results; ++m)
      gradient[m] = path.factor * gradient_at(this->result, first_result + wide_product(m, path.result_stride));
    const Scalar grad_weight =
        add_message_gradients<Path>(gradient, features, harmonics, load<Number>(this->weights, weight), grad_features,
                                    grad_harmonics + Path::first_harmonic);
    if (this->weights.gradient != nullptr)
      this->weights.gradient[weight] = (this->adds_to_paths ? this->weights.gradient[weight] : 0) + grad_weight;
  }

  /// A row of the scratch has a term from each thread, and then the sums of its parts.
  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void add_over_team(const Team& team, const Scalar* terms, int pair, bool adds) const {
    auto* const scratch = scratch_of<Scalar>(team);
    const int n_threads = team.team_size();
    const int stride = n_threads + n_parts;
    for (int k = 0; k < most_harmonics; ++k) scratch[k * stride + team.team_rank()] = terms[k];
    team.team_barrier();
    for_team(team, int(this->n_harmonics) * n_parts, [&](int k) {
      Scalar* const row = scratch + k / n_parts * stride;
      Scalar sum = 0;
      for (int thread = k % n_parts; thread < n_threads; thread += n_parts) sum += row[thread];
      row[n_threads + k % n_parts] = sum;
    });
    team.team_barrier();
    for_team(team, int(this->n_harmonics), [&](int k) {
      Scalar& entry = this->harmonics.gradient[this->harmonics_of(pair) + k];
      Scalar sum = adds ? entry : 0;
      for (int part = 0; part < n_parts; ++part) sum += scratch[k * stride + n_threads + part];
      entry = sum;
    });
  }
};

}  // namespace kmlip::detail
