// Checks a result before it is timed: all of it for NaN, and a sample against the formula in double.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

#include "workloads.hpp"

namespace kmlip::perf {

enum class Output : std::uint8_t { env, sense, features };

template <class Scalar>
struct SampleError {
  Output output;
  Array<Scalar*> result;
  Array<std::int64_t*> first, second;
  Array<Scalar***> env;
  Array<Scalar**> sense, features;

  KOKKOS_FUNCTION void operator()(int sample, double& worst) const {
    const std::size_t n_sensitivities = sense.extent(1);
    const std::size_t n_features = features.extent(1);
    const std::size_t index = (sample * 0x9e3779b97f4a7c15ULL >> 16) % result.size();
    double sum = 0;
    double magnitude = 1e-300;
    const auto add = [&](double a, double b) {
      sum += a * b;
      magnitude += Kokkos::abs(a * b);
    };
    if (output == Output::sense) {
      const std::size_t pair = index / n_sensitivities;
      for (std::size_t f = 0; f < n_features; ++f)
        add(env(first(pair), index % n_sensitivities, f), features(second(pair), f));
    } else {
      const auto row = std::int64_t(index / n_features);
      const std::size_t f = index % n_features;
      const auto receiver = std::int64_t(row / n_sensitivities);
      for (std::size_t pair = 0; pair < first.size(); ++pair) {
        if (output == Output::env && first(pair) == receiver)
          add(sense(pair, row % n_sensitivities), features(second(pair), f));
        if (output != Output::features || second(pair) != row) continue;
        for (std::size_t v = 0; v < n_sensitivities; ++v) add(env(first(pair), v, f), sense(pair, v));
      }
    }
    worst = Kokkos::max(worst, Kokkos::abs(result(index) - sum) / magnitude);
  }
};

/// Returns the largest error relative to the terms of a sum, or throws. `result` must have been poisoned.
template <class Scalar>
double checked_error(const std::string& name, const Workload<Scalar>& work, Output output,
                     const Array<Scalar*>& result) {
  std::int64_t n_missing = 0;
  Kokkos::parallel_reduce(
      "missing", result.size(),
      KOKKOS_LAMBDA(std::size_t k, std::int64_t & count) { count += Kokkos::isfinite(result(k)) ? 0 : 1; }, n_missing);
  double error = 0;
  Kokkos::parallel_reduce("samples", 256,
                          SampleError<Scalar>{output, result, upload(work.list.first), upload(work.list.second),
                                              work.env, work.sense, work.features},
                          Kokkos::Max<double>(error));
  if (n_missing > 0 || !(error < 16 * std::numeric_limits<Scalar>::epsilon())) {
    throw std::runtime_error(name + " is wrong: " + std::to_string(n_missing) +
                             " elements are not finite, and the error is " + std::to_string(error));
  }
  return error;
}

}  // namespace kmlip::perf
