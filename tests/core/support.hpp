// The schedules that every kernel is tested with, and checks that the test files share.
#pragma once

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <kmlip/derivatives.hpp>
#include <kmlip/schedule.hpp>
#include <limits>
#include <random>
#include <tuple>
#include <vector>

#include "arrays.hpp"
#include "events.hpp"
#include "tile_table.hpp"

namespace kmlip::testing {

using namespace oracle;
using Indices = std::vector<std::int64_t>;

/// Runs the kernels with the schedule that this build's library uses.
struct Tuned {
  static Space space() { return {}; }
  static backend::Schedule schedule() { return backend::built_schedule(); }
};

#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)

/// Runs the GPU kernels without intrinsics, on an instance other than the default one.
struct Portable {
  static Space space() { return Kokkos::Experimental::partition_space(Space(), 1)[0]; }
  static DefaultSchedule schedule() { return {}; }
};

using Wide = Portable;

#else

/// Runs the GPU kernels on a CPU, with teams and scratch so small that each of their loops takes several rounds.
struct Portable {
  struct Schedule : DefaultSchedule {
    static constexpr bool tiles_on_host = true;
  };

#ifdef KOKKOS_ENABLE_OPENMP
  static constexpr int n_threads = 4;
  static Space space() { return Space(n_threads); }
#else
  static constexpr int n_threads = 1;
  static Space space() { return {}; }
#endif

  static Schedule schedule(int n_threads = Portable::n_threads) {
    Schedule schedule;
    schedule.team_granule = 1;
    schedule.scratch_bytes = 4096;
    schedule.envsum_packs = 3;
    schedule.featsum_packs = 2;
    schedule.search_threads = schedule.grouping_threads = schedule.envsum_threads = schedule.sensesum_threads =
        schedule.featsum_threads = schedule.aev_threads = schedule.env_threads = schedule.nearest_threads =
            schedule.reduction_threads = n_threads;
    return schedule;
  }
};

#ifdef KOKKOS_ENABLE_OPENMP
/// Like Portable, but with teams of 64 threads: one wavefront, two warps, and the most that OpenMP allows. Barriers
/// among so many threads are slow on a few cores, so keep these cases small.
struct Wide {
  static Space space() { return Space(64); }
  static Portable::Schedule schedule() {
    Portable::Schedule schedule = Portable::schedule(64);
    schedule.team_granule = 64;
    schedule.scratch_bytes = DefaultSchedule().scratch_bytes;
    schedule.envsum_packs = schedule.featsum_packs = DefaultSchedule().envsum_packs;
    return schedule;
  }
};
#else
using Wide = Portable;
#endif

#endif

template <class Configuration, class Number>
struct With : Configuration {
  using Scalar = Number;
};

using Configurations =
    std::tuple<With<Tuned, float>, With<Tuned, double>, With<Portable, float>, With<Portable, double>>;

/// Returns a view of `data` with these extents, or one that is left out if `data` is null.
template <class Element, class... Sizes>
auto shaped(Element* data, Sizes... sizes) {
  using Result = detail::ArrayOfRank<Space, Element, sizeof...(Sizes)>;
  return data != nullptr ? Result(data, sizes...) : Result();
}

template <class Scalar, class... Sizes>
Input<Scalar, Space, sizeof...(Sizes)> shaped(const Input<Scalar>& input, Sizes... sizes) {
  return {shaped(input.value, sizes...), shaped(input.tangent, sizes...), shaped(input.gradient, sizes...)};
}

template <class Scalar, class... Sizes>
Output<Scalar, Space, sizeof...(Sizes)> shaped(const Output<Scalar>& output, Sizes... sizes) {
  return {shaped(output.value, sizes...), shaped(output.gradient, sizes...)};
}

inline Indices random_indices(std::mt19937& random, int size, int bound) {
  Indices indices(size);
  for (auto& index : indices) index = std::int64_t(random() % bound);
  return indices;
}

template <class Scalar>
std::vector<Scalar> random_values(std::mt19937& random, std::int64_t size) {
  std::uniform_real_distribution<Scalar> uniform(-1, 1);
  std::vector<Scalar> values(size);
  for (auto& value : values) value = uniform(random);
  return values;
}

/// Reference sums in double. The magnitudes of their terms bound the rounding error that a kernel may have.
struct Expected {
  std::vector<double> values, magnitudes;

  explicit Expected(std::int64_t size) : values(size), magnitudes(size) {}

  void add(std::int64_t index, double term) {
    values[index] += term;
    magnitudes[index] += std::abs(term);
  }

  template <class Scalar>
  int mismatches(const std::vector<Scalar>& actual) const {
    REQUIRE(actual.size() == values.size());
    int count = 0;
    for (std::size_t k = 0; k < values.size(); ++k) {
      count += std::abs(actual[k] - values[k]) <= 16 * std::numeric_limits<Scalar>::epsilon() * magnitudes[k] ? 0 : 1;
    }
    return count;
  }
};

/// Runs `action` twice and returns the number of launches of the second run. It checks that this run launches only
/// labelled kernels, on a GPU only on `space`, and neither allocates nor fences.
template <class Action>
std::size_t checked_launch_count(const Space& space, const Action& action) {
  action();
  const Events events = watch(action);
  space.fence();
  CHECK(events.allocations == 0);
  CHECK(events.fences == 0);
  CHECK(!events.kernels.empty());
  for (const auto& label : events.kernels) CHECK(label.rfind("kmlip::", 0) == 0);
  if constexpr (!on_cpu) {  // Kokkos gives all instances of a CPU space the same id.
    for (const auto instance : events.instances) CHECK(instance == Kokkos::Tools::Experimental::device_id(space));
  }
  return events.kernels.size();
}

}  // namespace kmlip::testing
