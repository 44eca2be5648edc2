// Lays out an atom's neighbours and triples for a host's SIMD lanes. A strip is one arm with a few consecutive others,
// and the strips of a pair of species are packed side by side, so that no step has to gather.
#pragma once

#include <kmlip/detail/aev/angular_neighbors.hpp>
#include <kmlip/detail/common/simd.hpp>

namespace kmlip::detail {

/// The triples of a pair of species are too few for wider registers.
template <class Scalar>
inline constexpr int strip_lanes = smaller(simd_bytes, 32) / int{sizeof(Scalar)};

/// Calls action(k) over whole vectors that cover a range.
template <int Lanes, class Action>
KOKKOS_FORCEINLINE_FUNCTION void for_vectors(Slots range, const Action& action) {
  for (int first = range.begin; first < range.end; first += Lanes)
    for_lanes<Lanes>([&](int lane) KMLIP_INLINE { action(first + lane); });
}

template <class Scalar, class Number>
struct Surroundings {
  static constexpr int lanes = strip_lanes<Scalar>;

  /// With the envelopes of one cutoff, and room for a last vector of zeros.
  template <int Capacity>
  struct Shell : Arms<Number, Capacity + lanes> {
    NumberArray<Number, Capacity + lanes> slopes;
    int species[Capacity + 1], candidates[Capacity + 1];

    void measure_all(Slots range, CutoffFunction function, Scalar inverse_cutoff) {
      for_lanes<lanes>([&](int lane) {
        this->set_vector(range.end + lane, {});
        for (auto* column : {&this->lengths, &this->inverses, &this->envelopes, &slopes})
          column->set(range.end + lane, {});
      });
      const auto with = [&](CutoffFunction constant) KMLIP_INLINE {
        for_vectors<lanes>(range, [&](int k) KMLIP_INLINE {
          const auto length = Length<Number>::of_square(this->vector(k).dot(this->vector(k)));
          const Sloped<Number> envelope = envelope_of(constant, length.value, inverse_cutoff);
          this->set_length(k, length, envelope.value);
          slopes.set(k, envelope.slope);
        });
      };
      function == CutoffFunction::smooth ? with(CutoffFunction::smooth) : with(CutoffFunction::cosine);
    }
  };

  Shell<aev_candidates> neighbors;  // Of the last tile that was staged.
  int n_neighbors;
  Shell<aev_arms> arms;  // By species.

  Slots stage(const AevProblem<Scalar>& problem, const Candidates& around, Slots candidates, int base) {
    int keys[aev_candidates + lanes];
    int n_arms = 0;
    int count = 0;
    for (int candidate = candidates.begin; candidate < candidates.end; ++candidate) {
      const Side side = problem.side(around, candidate);
      const std::int64_t kind = problem.species_of(around, side);
      const bool is_spoiled = problem.is_unknown(kind);
      if (is_spoiled) problem.report(species_out_of_range);
      const auto vector = problem.template vector_of<Number>(around, side, is_spoiled);
      const Scalar square = value_of(vector.dot(vector));
      const int is_arm = int(is_within(square, problem.inverse_angular_cutoff)) & int(kind >= 0 && !is_spoiled);
      neighbors.set_vector(count, vector);
      neighbors.species[count] = is_spoiled ? 0 : int(kind);
      neighbors.candidates[count] = candidate;
      keys[n_arms] = neighbors.species[count] * aev_candidates + count;
      n_arms += is_arm;
      count += is_arm | (int(is_within(square, problem.inverse_radial_cutoff)) & int(kind != -1));
    }
    n_neighbors = count;
    const Slots staged{base, base + n_arms};
    if (staged.end > aev_arms) return staged;
    place_arms(keys, staged);
    arms.measure_all(staged, problem.form.cutoff_function, problem.inverse_angular_cutoff);
    return staged;
  }

 private:
  void place_arms(int* keys, Slots staged) {
    const int n_arms = staged.size();
    for_lanes<lanes>([&](int lane) { keys[n_arms + lane] = 0; });
    for (int first = 0; first < n_arms; first += lanes) {
      int ranks[lanes] = {};
      for (int other = 0; other < n_arms; ++other)
        for_lanes<lanes>([&](int lane) { ranks[lane] += keys[other] < keys[first + lane] ? 1 : 0; });
      for (int lane = 0; lane < smaller(lanes, n_arms - first); ++lane) {
        const int source = int(unsigned(keys[first + lane]) % aev_candidates);
        const int arm = staged.begin + ranks[lane];
        arms.set_vector(arm, neighbors.vector(source));
        arms.species[arm] = neighbors.species[source];
        arms.candidates[arm] = neighbors.candidates[source];
      }
    }
  }
};

template <class Scalar, class Number>
class PackedTriples {
 public:
  static constexpr int lanes = strip_lanes<Scalar>;
  static constexpr int capacity = 192;
  using Column = NumberArray<Number, capacity + 2 * lanes>;

  struct Strip {
    int k, first_j, size, slot;
  };
  /// Triples of one pair of species, filled up to whole vectors with a weight of 0.
  struct Block {
    int feature;
    Slots slots;
  };

  alignas(simd_bytes) Column cosines, sines, cotangents, means, weights;
  Strip strips[capacity];
  Block blocks[capacity / lanes];
  int n_strips = 0, n_blocks = 0, n_slots = 0;

  /// Calls visit() whenever the columns are full, and at the end.
  template <class Shell, class Visit>
  void pack(const AevProblem<Scalar>& problem, const Shell& arms, const TilePair& pair, const Visit& visit) {
    const auto run_from = [&](int begin, int end) {
      Slots run{begin, begin};
      while (run.end < end && arms.species[run.end] == arms.species[begin]) ++run.end;
      return run;
    };
    const auto flush = [&] {
      for_vectors<lanes>({0, n_slots}, [&](int slot) KMLIP_INLINE {
        const Angle<Number> angle = angle_of(cosines[slot]);
        sines.set(slot, angle.sine);
        cotangents.set(slot, angle.cotangent);
      });
      visit();
      n_strips = n_blocks = n_slots = 0;
    };
    for (Slots one = run_from(0, pair.arms.end); one.size() > 0; one = run_from(one.end, pair.arms.end)) {
      Slots other = pair.is_diagonal ? one : run_from(pair.partners.begin, pair.partners.end);
      for (; other.size() > 0; other = run_from(other.end, pair.partners.end)) {
        const int feature = problem.angular_start(arms.species[one.begin], arms.species[other.begin]);
        const Slots js = one.size() >= other.size() ? one : other;
        const Slots ks = one.size() >= other.size() ? other : one;
        for (int k = ks.begin; k < ks.end; ++k) {
          const int end = js.begin == ks.begin ? k : js.end;
          for (int j = js.begin; j < end; j += lanes) {
            if (n_slots + lanes > capacity) {
              close_block(feature);
              flush();
            }
            add(arms, {k, j, smaller(lanes, end - j), n_slots});
          }
        }
        close_block(feature);
      }
    }
    if (n_slots > 0) flush();
  }

 private:
  /// What it writes past its size, the next strip or the end of the block overwrites.
  template <class Shell>
  KOKKOS_FORCEINLINE_FUNCTION void add(const Shell& arms, const Strip strip) {
    for_lanes<lanes>([&](int lane) KMLIP_INLINE {
      cosines.set(strip.slot + lane, arms.cosine(strip.first_j + lane, strip.k));
      means.set(strip.slot + lane, arms.mean(strip.first_j + lane, strip.k));
      weights.set(strip.slot + lane, arms.weight(strip.first_j + lane, strip.k));
    });
    strips[n_strips++] = strip;
    n_slots += strip.size;
  }

  void close_block(int feature) {
    const int begin = n_blocks > 0 ? blocks[n_blocks - 1].slots.end : 0;
    if (n_slots == begin) return;
    for (Column* column : {&cosines, &means, &weights})
      for_lanes<lanes>([&, end = n_slots](int lane) { column->set(end + lane, {}); });
    n_slots = round_up(n_slots, lanes);
    blocks[n_blocks++] = {feature, {begin, n_slots}};
  }
};

}  // namespace kmlip::detail
