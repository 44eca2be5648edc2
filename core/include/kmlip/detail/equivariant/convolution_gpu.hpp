// GPU form of the convolution. A thread takes a few adjacent channels, and all threads of a warp the same path. The
// weights are most of the traffic and are read once, so each is asked for some pairs before it is needed.
#pragma once

#include <cstdint>
#include <kmlip/detail/equivariant/channel_runs_gpu.hpp>
#include <kmlip/detail/equivariant/convolution_stage.hpp>

namespace kmlip::detail {

/// Duals of the higher degrees take half a pack, so that they fit in registers.
template <class Scalar, class Number, int Degree, class Schedule>
inline constexpr int convolution_lanes =
    pack_lanes<Scalar> / (sizeof(Number) > sizeof(Scalar) && Degree > Schedule::whole_dual_degree ? 2 : 1);

template <class Scalar>
bool has_whole_packs(const ConvolutionStage<Scalar>& stage) {
  int offsets = stage.n_features | stage.n_weights | stage.n_results | stage.first_feature | stage.n_channels;
  for (int k = 0; k < stage.n_paths; ++k)
    offsets |= stage.paths[k].first_weight | stage.paths[k].first_result | stage.paths[k].result_stride;
  return takes_packs(offsets, stage.features.value, stage.features.tangent, stage.features.gradient,
                     stage.weights.value, stage.weights.tangent, stage.weights.gradient, stage.result.value,
                     stage.result.gradient);
}

/// Calls visit(part) for runs of a stage's paths. The kernel of the gradients gathers the result's gradient for every
/// pair, so each launch takes only as many paths as keep that in the cache.
template <class Scalar, class Visit>
void for_each_cached_part(const ConvolutionStage<Scalar>& stage, const Visit& visit) {
  constexpr std::int64_t most_bytes = std::int64_t{16} << 20;
  const std::int64_t component_bytes =
      wide_product(stage.receivers.n_segments, stage.n_channels) * std::int64_t{sizeof(Scalar)};
  ConvolutionStage<Scalar> part = stage;
  part.n_paths = 0;
  for (int k = 0, n_components = 0; k < stage.n_paths; ++k) {
    const int own = 2 * stage.paths[k].degree + 1;
    if (part.n_paths > 0 && (n_components + own) * component_bytes > most_bytes) {
      visit(part);
      part.n_paths = n_components = 0;
      part.adds_to_features = part.adds_to_harmonics = true;
    }
    part.paths[part.n_paths++] = stage.paths[k];
    n_components += own;
  }
  visit(part);
}

template <class Scalar, class Number, int Degree, int Lanes, class Schedule>
struct ConvolutionGpu : ConvolutionStage<Scalar> {
  static constexpr int lanes = Lanes;
  static constexpr int n_components = 2 * Degree + 1;
  using Unit = Pack<Scalar, lanes>;
  using Run = NumberRun<Number, lanes>;
  using Channels = ChannelRun<Scalar, lanes>;

  ChannelRuns<Scalar, lanes> runs;

  explicit ConvolutionGpu(const ConvolutionStage<Scalar>& stage)
      : ConvolutionStage<Scalar>(stage), runs(stage.n_channels) {}

  KOKKOS_FORCEINLINE_FUNCTION void load_features(int atom, const Channels& channels,
                                                 Run (&features)[n_components]) const {
    KMLIP_UNROLL
    for (int m = 0; m < n_components; ++m)
      features[m].load(this->features, this->features_of(atom) + wide_product(m, this->n_channels) + channels.first);
  }

  KOKKOS_FORCEINLINE_FUNCTION Run load_weights(std::int64_t index) const {
    Run run{};
    run.values = Schedule::load_once(&pack_at<lanes>(this->weights.value + index));
    if constexpr (sizeof(Number) > sizeof(Scalar)) {
      if (this->weights.tangent != nullptr)
        run.tangents = Schedule::load_once(&pack_at<lanes>(this->weights.tangent + index));
    }
    return run;
  }

  template <class Path>
  KOKKOS_FORCEINLINE_FUNCTION void load_harmonics(int pair, Number (&harmonics)[Path::n_right]) const {
    KMLIP_UNROLL
    for (int m = 0; m < Path::n_right; ++m)
      harmonics[m] = load<Number>(this->harmonics, this->harmonics_of(pair) + Path::first_harmonic + m);
  }

  KOKKOS_FORCEINLINE_FUNCTION static void prefetch(const Input<Scalar>& input, std::int64_t index) {
    Schedule::prefetch(input.value + index);
    if (sizeof(Number) > sizeof(Scalar) && input.tangent != nullptr) Schedule::prefetch(input.tangent + index);
  }

  /// Writes `sums` times a factor, on top of what an earlier stage has written if there was one.
  KOKKOS_FORCEINLINE_FUNCTION void write(Scalar* row, const Channels& channels, bool adds, Scalar factor,
                                         const Unit& sums) const {
    Unit total = adds ? channels.of(row) : Unit::filled(this->receivers.template blank<Scalar>());
    total.add_product(factor, sums);
    channels.store(row, total);
  }
};

/// A work item takes some channels of one path of one receiver, and keeps its sums in registers.
template <class Scalar, class Number, int Degree, int Lanes, class Schedule>
struct ConvolutionValuesGpu : ConvolutionGpu<Scalar, Number, Degree, Lanes, Schedule> {
  using Base = ConvolutionGpu<Scalar, Number, Degree, Lanes, Schedule>;
  using Base::Base;
  using Base::lanes;
  static constexpr int pairs_ahead = 4;

  std::int64_t n_items() const {
    return wide_product(divide_up(this->receivers.n_segments, this->runs.n_atoms()), this->runs.n_blocks) *
           this->n_paths * warp_size;
  }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const auto thread = int(item % warp_size);
    const std::int64_t rest = item / warp_size / this->runs.n_blocks;
    const std::int64_t receiver = rest / this->n_paths * this->runs.n_atoms() + this->runs.atom_of(thread);
    const auto channels = this->runs.of(int(item / warp_size % this->runs.n_blocks), thread);
    if (receiver >= this->receivers.n_segments || !channels.exists) return;
    const StagePath<Scalar> path = this->paths[rest % this->n_paths];
    with_coupling<Degree>(path.harmonic_degree, path.degree,
                          [&](auto coupling) KMLIP_INLINE { sum<decltype(coupling)>(path, int(receiver), channels); });
  }

  template <class Path>
  KOKKOS_FORCEINLINE_FUNCTION void sum(const StagePath<Scalar>& path, int receiver,
                                       const typename Base::Channels& channels) const {
    typename Base::Unit sums[Path::n_results] = {};
    const Slots slots = this->slots_of(this->receivers, receiver);
    const auto pair_at = [&](int slot, int ahead) {
      return this->receivers.item(slot + smaller(ahead, slots.end - 1 - slot));
    };
    int pair = slots.size() > 0 ? pair_at(slots.begin, 0) : 0;
    int sender = slots.size() > 0 ? this->senders.id(pair) : 0;
    KMLIP_NO_UNROLL
    for (int slot = slots.begin; slot < slots.end; ++slot) {
      typename Base::Run features[Path::n_left];
      Number harmonics[Path::n_right];
      const typename Base::Run weights = this->load_weights(this->weights_of(pair, path) + channels.first);
      this->load_features(sender, channels, features);
      this->template load_harmonics<Path>(pair, harmonics);
      pair = pair_at(slot, 1);
      sender = this->senders.id(pair);
      const int later = pair_at(slot, pairs_ahead);
      Base::prefetch(this->weights, this->weights_of(later, path) + channels.first);
      Base::prefetch(this->harmonics, this->harmonics_of(later) + Path::first_harmonic);
      KMLIP_UNROLL
      for (int c = 0; c < lanes; ++c) {
        Path::template for_each_term<Scalar>([&](int left, int right, int result, Scalar coefficient) KMLIP_INLINE {
          Scalar& sum = sums[result].lane[c];
          sum = add_stored_product(sum, features[left][c] * weights[c], harmonics[right] * coefficient);
        });
      }
    }
    KMLIP_UNROLL
    for (int m = 0; m < Path::n_results; ++m) {
      this->write(this->result.value + this->results_of(receiver, path) + wide_product(m, path.result_stride), channels,
                  this->adds_to_paths, path.factor, sums[m]);
    }
  }
};

/// A warp takes one sender, or a few. A thread keeps its channels of the features, and of their gradient, in registers.
/// It takes all pairs through one path before the next. The warps are then mostly in the same path, whose code and
/// whose part of the result's gradient stay in the caches.
template <class Scalar, class Number, int Degree, int Lanes, class Schedule>
struct ConvolutionGradientsGpu : ConvolutionGpu<Scalar, Number, Degree, Lanes, Schedule> {
  using Base = ConvolutionGpu<Scalar, Number, Degree, Lanes, Schedule>;
  using Base::Base;
  using Base::lanes;
  using Base::n_components;
  using Unit = typename Base::Unit;
  static constexpr int most_atoms = ChannelRuns<Scalar, lanes>::most_atoms;
  static constexpr int pass_pairs = 60, summed_pairs = 4;
  static constexpr int resident = sizeof(Number) == 4 && Degree < 2 ? 16 : sizeof(Number) * n_components <= 24 ? 12 : 8;

  struct alignas(8) Pair {
    int index;  // Negative past the sender's last pair.
    int receiver;
  };
  struct Scratch {
    WarpTerms<Scalar> terms[summed_pairs * (2 * max_harmonic_degree + 1)];
    Pair pairs[most_atoms][pass_pairs + summed_pairs];  // The last ones are only prefetched in this pass.
  };
  struct Registers {
    typename Base::Run features[n_components];
    Unit grad_features[n_components];
  };

  /// There is at least one warp, because the padding must be written even if there are no senders.
  KOKKOS_FORCEINLINE_FUNCTION int n_warps() const {
    return larger(divide_up(this->senders.n_segments, this->runs.n_atoms()), 1);
  }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& scratch, std::int64_t index) const {
    warp.each([&](int thread) KMLIP_INLINE { this->blank_padding(index, n_warps(), thread, warp_size); });
    const int first_sender = int(index) * this->runs.n_atoms();
    const int n_senders = smaller(this->runs.n_atoms(), this->senders.n_segments - first_sender);
    int most_pairs = 0;
    for (int k = 0; k < n_senders; ++k)
      most_pairs = larger(most_pairs, this->slots_of(this->senders, first_sender + k).size());

    if (this->harmonics.gradient != nullptr && !this->adds_to_harmonics) clear_harmonics(warp, first_sender, n_senders);

    for (int block = 0; block < this->runs.n_blocks; ++block) {
      PerThread<Registers> registers;
      const auto for_own_sender = [&](const auto& visit) KMLIP_INLINE {
        warp.each([&](int thread) KMLIP_INLINE {
          const auto channels = this->runs.of(block, thread);
          const int atom = this->runs.atom_of(thread);
          if (channels.exists && atom < n_senders) visit(first_sender + atom, channels, registers[thread]);
        });
      };
      warp.each([&](int thread) KMLIP_INLINE { registers[thread] = {}; });
      for_own_sender([&](int sender, const auto& channels, Registers& own)
                         KMLIP_INLINE { this->load_features(sender, channels, own.features); });
      for (int k = 0; k < this->n_paths; ++k) {
        const StagePath<Scalar>& path = this->paths[k];
        for (int done = 0, count = 0; done < most_pairs; done += count) {
          count = smaller(pass_pairs, most_pairs - done);
          start_pass(warp, scratch, first_sender, n_senders, done);
          with_coupling<Degree>(path.harmonic_degree, path.degree, [&](auto coupling) KMLIP_INLINE {
            take_pass<decltype(coupling)>(warp, scratch, registers, block, path, count);
          });
        }
      }
      if (this->features.gradient == nullptr) continue;
      for_own_sender([&](int sender, const auto& channels, Registers& own) KMLIP_INLINE {
        KMLIP_UNROLL
        for (int m = 0; m < n_components; ++m) {
          this->write(this->features.gradient + this->features_of(sender) + wide_product(m, this->n_channels), channels,
                      this->adds_to_features, 1, own.grad_features[m]);
        }
      });
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void clear_harmonics(const Warp& warp, int first_sender, int n_senders) const {
    warp.each([&](int thread) KMLIP_INLINE {
      for (int atom = 0; atom < n_senders; ++atom) {
        const Slots slots = this->slots_of(this->senders, first_sender + atom);
        for (std::int64_t slot = slots.begin + thread / 4; slot < slots.end; slot += warp_size / 4) {
          Scalar* const row = this->harmonics.gradient + this->harmonics_of(this->senders.item(int(slot)));
          for (int m = thread % 4; m < int(this->n_harmonics); m += 4) row[m] = 0;
        }
      }
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION void start_pass(const Warp& warp, Scratch& scratch, int first_sender, int n_senders,
                                              int done) const {
    warp.wait();
    warp.each([&](int thread) KMLIP_INLINE {
      for (int atom = 0; atom < this->runs.n_atoms(); ++atom) {
        const Slots slots = atom < n_senders ? this->slots_of(this->senders, first_sender + atom) : Slots{0, 0};
        // Each step goes over all of a thread's pairs, so that its loads are in flight together.
        constexpr int n_own = (pass_pairs + summed_pairs) / warp_size;
        int indices[n_own];
        int receivers[n_own];
        for (int k = 0; k < n_own; ++k) {
          const int place = thread + k * warp_size;
          indices[k] = place < slots.size() - done ? this->senders.item(slots.begin + done + place) : -1;
        }
        for (int k = 0; k < n_own; ++k) receivers[k] = indices[k] >= 0 ? this->receivers.id(indices[k]) : 0;
        for (int k = 0; k < n_own; ++k) scratch.pairs[atom][thread + k * warp_size] = {indices[k], receivers[k]};
      }
    });
    warp.wait();
  }

  /// After every few pairs, a thread adds up one harmonic's gradient for one of them, for each sender.
  template <class Path>
  KOKKOS_FORCEINLINE_FUNCTION void take_pass(const Warp& warp, Scratch& scratch, PerThread<Registers>& registers,
                                             int block, const StagePath<Scalar>& path, int count) const {
    KMLIP_NO_UNROLL
    for (int start = 0; start < count; start += summed_pairs) {
      const auto for_each_entry = [&](int row, const auto& visit) KMLIP_INLINE {
        if (row >= summed_pairs * Path::n_right || this->harmonics.gradient == nullptr) return;
        KMLIP_UNROLL
        for (int atom = 0; atom < most_atoms; ++atom) {
          if (atom >= this->runs.n_atoms()) break;
          const int pair = scratch.pairs[atom][start + row / Path::n_right].index;
          if (pair >= 0)
            visit(atom,
                  this->harmonics.gradient[this->harmonics_of(pair) + Path::first_harmonic + row % Path::n_right]);
        }
      };
      PerThread<Scalar[most_atoms]> earlier{};  // They are loaded first, so that nothing waits for them.
      warp.each([&](int thread) KMLIP_INLINE {
        for_each_entry(thread, [&](int atom, const Scalar& entry) KMLIP_INLINE { earlier[thread][atom] = entry; });
        const auto channels = this->runs.of(block, thread);
        const Pair* const pairs = scratch.pairs[this->runs.atom_of(thread)] + start;
        KMLIP_NO_UNROLL
        for (int k = 0; k < summed_pairs; ++k) {
          if (const int later = pairs[k + summed_pairs].index; later >= 0)
            prefetch_pair<Path>(path, later, channels.first, thread);
          Scalar grad_harmonics[Path::n_right] = {};
          if (pairs[k].index >= 0 && channels.exists)
            take_pair<Path>(path, pairs[k], channels, registers[thread], grad_harmonics);
          KMLIP_UNROLL
          for (int m = 0; m < Path::n_right; ++m) scratch.terms[k * Path::n_right + m][thread] = grad_harmonics[m];
        }
      });
      warp.wait();
      warp.each([&](int row) KMLIP_INLINE {
        for_each_entry(row, [&](int atom, Scalar& entry) KMLIP_INLINE {
          entry = earlier[row][atom] + scratch.terms[row].sum(atom * this->runs.n_threads(), this->runs.n_threads());
        });
      });
      warp.wait();
    }
  }

  template <class Path>
  KOKKOS_FORCEINLINE_FUNCTION void prefetch_pair(const StagePath<Scalar>& path, int pair, int channel,
                                                 int thread) const {
    const std::int64_t weight = this->weights_of(pair, path) + channel;
    const std::int64_t harmonic = this->harmonics_of(pair) + Path::first_harmonic + thread % 2 * (Path::n_right - 1);
    Base::prefetch(this->weights, weight);
    Base::prefetch(this->harmonics, harmonic);
    if (this->harmonics.gradient != nullptr) Schedule::prefetch(this->harmonics.gradient + harmonic);
    if (this->adds_to_paths && this->weights.gradient != nullptr) Schedule::prefetch(this->weights.gradient + weight);
  }

  template <class Path>
  KOKKOS_FORCEINLINE_FUNCTION void take_pair(const StagePath<Scalar>& path, Pair pair,
                                             const typename Base::Channels& channels, Registers& own,
                                             Scalar (&grad_harmonics)[Path::n_right]) const {
    const std::int64_t place = this->weights_of(pair.index, path);
    const typename Base::Run weights = this->load_weights(place + channels.first);
    Unit gradient[Path::n_results] = {};
    if (this->result.gradient != nullptr) {
      KMLIP_UNROLL
      for (int m = 0; m < Path::n_results; ++m)
        gradient[m] = channels.of(this->result.gradient + this->results_of(pair.receiver, path) +
                                  wide_product(m, path.result_stride));
    }
    Number harmonics[Path::n_right];
    this->template load_harmonics<Path>(pair.index, harmonics);
    Unit grad_weights{};
    if (this->adds_to_paths && this->weights.gradient != nullptr)
      grad_weights = channels.of(this->weights.gradient + place);

    Unit weighted[Path::n_left];
    KMLIP_UNROLL
    for (int c = 0; c < lanes; ++c) {
      Number by_feature[Path::n_left] = {};
      Path::template for_each_term<Scalar>([&](int left, int right, int result, Scalar coefficient) KMLIP_INLINE {
        by_feature[left] += harmonics[right] * coefficient * gradient[result].lane[c];
      });
      const Number weight = weights[c] * path.factor;
      Scalar grad_weight = 0;
      KMLIP_UNROLL
      for (int m = 0; m < Path::n_left; ++m) {
        grad_weight = add_stored_product(grad_weight, by_feature[m], own.features[m][c]);
        own.grad_features[m].lane[c] = add_stored_product(own.grad_features[m].lane[c], by_feature[m], weight);
        weighted[m].lane[c] = stored_part(own.features[m][c] * weight);
      }
      grad_weights.lane[c] += path.factor * grad_weight;
    }
    if (this->weights.gradient != nullptr)
      Schedule::store_for_later(&pack_at<lanes>(this->weights.gradient + place + channels.first), grad_weights);
    Path::template for_each_term<Scalar>([&](int left, int right, int result, Scalar coefficient) KMLIP_INLINE {
      Scalar product = weighted[left].lane[0] * gradient[result].lane[0];
      for (int c = 1; c < lanes; ++c) product += weighted[left].lane[c] * gradient[result].lane[c];
      grad_harmonics[right] += coefficient * product;
    });
  }
};

}  // namespace kmlip::detail
