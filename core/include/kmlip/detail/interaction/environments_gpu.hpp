// GPU form of banded_environments. The sums over a receiver's pairs take a warp each, which stages the pairs as in
// band_sums_gpu.hpp. The gradients of the pairs and of the features take a thread each.
#pragma once

#include <cstdint>
#include <kmlip/detail/interaction/band_sums_gpu.hpp>
#include <kmlip/detail/interaction/gaussians.hpp>

namespace kmlip::detail {

template <class Scalar, class Number>
struct EnvironmentsGpu : Gaussians<Scalar, Number> {
  Input<Scalar> features;
  Output<Scalar> environments;
  std::int64_t n_features;

  KOKKOS_FORCEINLINE_FUNCTION std::int64_t component_size() const { return n_features * this->n_sensitivities; }
  /// Where the first component has a feature and a sensitivity.
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t index_of(int receiver, int feature, int v) const {
    return receiver * this->n_components * component_size() + feature * this->n_sensitivities + v;
  }

  /// Calls visit(t) for each component. The loop is unrolled, so arrays that it indexes stay in registers.
  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_component(const Visit& visit) const {
    KMLIP_UNROLL
    for (int start = 0; start < most_banded_components; start += 4) {
      if (start >= int(this->n_components)) continue;
      KMLIP_UNROLL
      for (int t = start; t < start + 4; ++t) {
        if (t < int(this->n_components)) visit(t);
      }
    }
  }
};

/// Writes a receiver's environment, or with `ForParameters` its share of the gradients of mu and sigma. The warp goes
/// through fixed windows and blocks of four features, and a thread has one sensitivity and one feature of each.
template <class Scalar, class Number, bool ForParameters>
struct EnvironmentSumsGpu : EnvironmentsGpu<Scalar, Number> {
  static constexpr int block_features = warp_size / window_width, resident = sizeof(Number) > 8 ? 8 : 16;

  struct Terms {
    NumberArray<Number, window_width> windows[ForParameters ? 2 : 1];  // The values, or those by mu and by sigma.
    NumberArray<Number, most_banded_components> harmonics;
    NumberArray<Number, block_features> features;
  };
  static constexpr int pass_pairs = sizeof(Terms) > 288 ? warp_size / 2 : warp_size;
  struct Scratch {
    Terms staged[pass_pairs];
    Scalar by_thread[2][warp_size];
  };

  struct Source {
    const EnvironmentSumsGpu& problem;
    int first_feature;

    struct Pair {
      int index;
      Slots band;
    };

    KOKKOS_FORCEINLINE_FUNCTION Pair locate(int slot) const {
      const int index = problem.receivers.item(slot);
      return {index, problem.stored.bands[index]};
    }

    KOKKOS_FORCEINLINE_FUNCTION void stage(const Pair& pair, int first, Terms& staged) const {
      Terms terms{};
      const auto radial = problem.radial(pair.index);
      const std::int64_t row = problem.senders.id(pair.index) * problem.n_features + first_feature;
      problem.for_each_component([&](int t) KMLIP_INLINE { terms.harmonics.set(t, problem.harmonic(pair.index, t)); });
      KMLIP_UNROLL
      for (int i = 0; i < block_features; ++i) {
        if (first_feature + i < problem.n_features) terms.features.set(i, load<Number>(problem.features, row + i));
      }
      KMLIP_UNROLL
      for (int v = 0; v < window_width; ++v) {
        const auto found = problem.sensitivity(radial, first + v);
        terms.windows[0].set(v, ForParameters ? found.by_mu : found.value);
        if constexpr (ForParameters) terms.windows[1].set(v, found.by_sigma);
      }
      staged = terms;
    }
  };

  struct Registers {
    Scalar components[most_banded_components];  // The sums, or with `ForParameters` their gradients.
    Scalar parameters[2];
  };

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& scratch, std::int64_t item) const {
    const int receiver = int(item);
    const bool has_pairs = !this->is_blank() && (!ForParameters || this->environments.gradient != nullptr);
    const Slots slots = has_pairs ? this->receivers.slots(receiver) : Slots{0, 0};
    Slots left = slots;
    for (int window = 0; window * window_width < this->n_sensitivities; ++window) {
      PerThread<Registers> registers;
      warp.each([&](int thread) KMLIP_INLINE { registers[thread] = {{}, {this->blank(), this->blank()}}; });
      Slots later = left;
      for (int feature = 0; feature < this->n_features; feature += block_features)
        later = take_block(warp, scratch, registers, receiver, left, window, feature);
      left = later;
      if constexpr (ForParameters) store_parameters(warp, scratch, registers, receiver, window);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION Slots take_block(const Warp& warp, Scratch& scratch, PerThread<Registers>& registers,
                                               int receiver, Slots slots, int window, int first_feature) const {
    const auto for_each_entry = [&](const auto& visit) KMLIP_INLINE {
      warp.each([&](int thread) KMLIP_INLINE {
        const int feature = first_feature + thread / window_width;
        const int v = window * window_width + thread % window_width;
        const bool exists = feature < this->n_features && v < this->n_sensitivities;
        const std::int64_t start = this->index_of(receiver, feature, v);
        this->for_each_component([&](int t) KMLIP_INLINE {
          visit(registers[thread].components[t], exists, start + t * this->component_size());
        });
      });
    };
    for_each_entry([&](Scalar& entry, bool exists, std::int64_t index) KMLIP_INLINE {
      entry = !ForParameters ? this->blank() : exists && slots.size() > 0 ? this->environments.gradient[index] : 0;
    });
    const auto add_pass = [&](const auto& pass) KMLIP_INLINE {
      warp.each([&](int thread) KMLIP_INLINE {
        for (int k = 0; k < pass.count; ++k) add_pair(scratch.staged[k], registers[thread], thread);
      });
    };
    const Slots later = sweep_window<EnvironmentSumsGpu, true>(warp, Source{*this, first_feature}, scratch.staged,
                                                               slots, window, add_pass);
    for_each_entry([&](Scalar entry, bool exists, std::int64_t index) KMLIP_INLINE {
      if (!ForParameters && exists) this->environments.value[index] = entry;
    });
    return later;
  }

  KOKKOS_FORCEINLINE_FUNCTION void add_pair(const Terms& pair, Registers& own, int thread) const {
    const Number feature = pair.features[thread / window_width];
    const Number first = pair.windows[0][thread % window_width] * feature;
    Number gradient{};
    KMLIP_UNROLL
    for (int start = 0; start < most_banded_components; start += 4) {
      if (start >= int(this->n_components)) continue;
      const auto harmonics = pair.harmonics.four_from(start);
      KMLIP_UNROLL
      for (int k = 0; k < 4; ++k) {
        Scalar& entry = own.components[start + k];
        if constexpr (ForParameters) {
          gradient += harmonics[k] * entry;
        } else {
          entry = add_stored_product(entry, harmonics[k], first);
        }
      }
    }
    if constexpr (ForParameters) {
      own.parameters[0] = add_stored_product(own.parameters[0], gradient, first);
      own.parameters[1] =
          add_stored_product(own.parameters[1], gradient, pair.windows[1][thread % window_width] * feature);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void store_parameters(const Warp& warp, Scratch& scratch, PerThread<Registers>& registers,
                                                    int receiver, int window) const {
    warp.each([&](int thread) KMLIP_INLINE {
      for (int which = 0; which < 2; ++which) scratch.by_thread[which][thread] = registers[thread].parameters[which];
    });
    warp.wait();
    warp.each([&](int thread) KMLIP_INLINE {
      const int which = thread / window_width;
      const int v = window * window_width + thread % window_width;
      if (which >= 2 || v >= this->n_sensitivities) return;
      Scalar total = 0;
      for (int k = thread % window_width; k < warp_size; k += window_width) total += scratch.by_thread[which][k];
      this->sums.at(which, v, receiver) = total;
    });
    warp.wait();
  }
};

/// Writes the gradients of one pair's harmonics and length.
template <class Scalar, class Number>
struct EnvironmentPairGradientsGpu : EnvironmentsGpu<Scalar, Number> {
  KOKKOS_FUNCTION void operator()(std::int64_t slot) const {
    if (this->is_blank() || slot >= this->receivers.padding().begin) return;
    const int pair = this->receivers.item(int(slot));
    const std::int64_t row = this->senders.id(pair) * this->n_features;
    const Slots band = this->stored.bands[pair];
    const auto radial = this->radial(pair);
    Number harmonics[most_banded_components];
    Scalar grad_harmonics[most_banded_components] = {};
    Number grad_length{};
    this->for_each_component([&](int t) KMLIP_INLINE { harmonics[t] = this->harmonic(pair, t); });
    // With one-hot features, all threads find their one feature first, and then do the work together.
    for (int i = next_feature(row, 0); i < this->n_features; i = next_feature(row, i + 1)) {
      const auto feature = load<Number>(this->features, row + i);
      const Scalar* const entries = this->environments.gradient + this->index_of(this->receivers.id(pair), i, 0);
      for (int v = band.begin; v < band.end; ++v) {
        const auto found = this->sensitivity(radial, v);
        const Scalar product = stored_part(found.value * feature);
        Number gradient{};
        this->for_each_component([&](int t) KMLIP_INLINE {
          const Scalar entry = entries[t * this->component_size() + v];
          gradient += harmonics[t] * entry;
          grad_harmonics[t] += product * entry;
        });
        add_product(grad_length, found.by_length * feature, gradient);
      }
    }
    this->store_length_gradient(pair, radial, grad_length, false);
    if (Scalar* const target = this->harmonics.gradient)
      this->for_each_component([&](int t) KMLIP_INLINE { target[pair * this->n_components + t] = grad_harmonics[t]; });
  }

  /// The first feature from `i` on that is not 0.
  KOKKOS_FORCEINLINE_FUNCTION int next_feature(std::int64_t row, int i) const {
    for (; i < this->n_features; ++i) {
      const auto feature = load<Number>(this->features, row + i);
      if (value_of(feature) != 0 || stored_part(feature) != 0) break;
    }
    return i;
  }
};

/// Writes the gradient of one feature of one sender.
template <class Scalar, class Number>
struct EnvironmentFeatureGradientsGpu : EnvironmentsGpu<Scalar, Number> {
  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const int sender = int(item / this->n_features);
    const int feature = int(item - sender * this->n_features);
    const bool has_pairs = !this->is_blank() && this->environments.gradient != nullptr;
    const Slots slots = has_pairs ? this->senders.slots(sender) : Slots{0, 0};
    Scalar total = this->blank();
    for (int slot = slots.begin; slot < slots.end; ++slot) {
      const int pair = this->senders.item(slot);
      const Slots band = this->stored.bands[pair];
      const auto radial = this->radial(pair);
      const Scalar* const entries = this->environments.gradient + this->index_of(this->receivers.id(pair), feature, 0);
      for (int v = band.begin; v < band.end; ++v) {
        Number gradient{};
        for (int t = 0; t < int(this->n_components); ++t)
          gradient += this->harmonic(pair, t) * entries[t * this->component_size() + v];
        total = add_stored_product(total, gradient, this->sensitivity(radial, v).value);
      }
    }
    this->features.gradient[item] = total;
  }
};

template <class Space, class Scalar, class Number, class Schedule>
void banded_environments_gpu(const Space& space, const EnvironmentsGpu<Scalar, Number>& problem,
                             const Schedule& schedule) {
  const int n_receivers = problem.receivers.n_segments;
  launch_warps("kmlip::banded_environments::values", space, problem.environments.value != nullptr ? n_receivers : 0,
               EnvironmentSumsGpu<Scalar, Number, false>{problem}, schedule.band_threads, schedule);
  launch_warps("kmlip::banded_environments::by_parameter", space, problem.sums.wanted() ? n_receivers : 0,
               EnvironmentSumsGpu<Scalar, Number, true>{problem}, schedule.band_threads, schedule);
  if (problem.environments.gradient != nullptr && (problem.wants_lengths() || problem.harmonics.gradient != nullptr)) {
    launch_range<SmallBlocks>("kmlip::banded_environments::by_pair", space, problem.receivers.n_items,
                              EnvironmentPairGradientsGpu<Scalar, Number>{problem});
  }
  if (problem.features.gradient != nullptr) {
    launch_range<SmallBlocks>("kmlip::banded_environments::by_feature", space,
                              problem.senders.n_segments * problem.n_features,
                              EnvironmentFeatureGradientsGpu<Scalar, Number>{problem});
  }
}

}  // namespace kmlip::detail
