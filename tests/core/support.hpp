// The schedules that every kernel is tested with, and checks that the test files share.
#pragma once

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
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

/// The backend's own schedule.
struct Tuned {
  static Space space() { return {}; }
  static backend::Schedule schedule() { return backend::built_schedule(); }
};

#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)

/// The GPU kernels without intrinsics, on an instance of their own.
struct Portable {
  static Space space() { return Kokkos::Experimental::partition_space(Space(), 1)[0]; }
  static DefaultSchedule schedule() { return {}; }
};

using Wide = Portable;

#else

/// The GPU kernels on a host, with teams and scratch so small that every loop of theirs repeats.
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
/// The same with teams of 64: a wavefront, two warps, and the most that OpenMP allows. Their barriers are slow on few
/// cores, so its cases are small.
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

/// Sums in double, with the bound on rounding that their terms allow.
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

/// Once warm, `action` launches labelled kernels on `space` alone, and neither allocates nor fences.
template <class Action>
std::size_t checked_launch_count(const Space& space, const Action& action) {
  action();
  const Events events = watch(action);
  space.fence();
  CHECK(events.allocations == 0);
  CHECK(events.fences == 0);
  CHECK(!events.kernels.empty());
  for (const auto& label : events.kernels) CHECK(label.rfind("kmlip::", 0) == 0);
  for (const auto instance : events.instances) CHECK(instance == Kokkos::Tools::Experimental::device_id(space));
  return events.kernels.size();
}

}  // namespace kmlip::testing
