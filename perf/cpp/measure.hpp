// Times a call, and measures the hardware's peak bandwidth and arithmetic rate.
#pragma once

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <chrono>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <vector>

#include "arrays.hpp"

namespace kmlip::perf {

using namespace oracle;

struct Timing {
  double median_ms;
  double spread_ms;  // The interquartile range.
};

/// Measures the wall time until the work has finished, after a warm-up. Slow calls are repeated less often.
template <class Call>
Timing time_of(const Call& call) {
  std::vector<double> times;
  double total_ms = 0;
  for (int repeat = -3; repeat < 5 || (repeat < 41 && total_ms < 500); ++repeat) {
    Kokkos::fence();
    const auto start = std::chrono::steady_clock::now();
    call();
    Space().fence();
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    if (repeat < 0) continue;
    times.push_back(elapsed.count());
    total_ms += elapsed.count();
  }
  std::sort(times.begin(), times.end());
  return {times[times.size() / 2], times[times.size() * 3 / 4] - times[times.size() / 4]};
}

/// Bytes read plus bytes written by a copy far larger than any cache, in GB/s.
inline double copy_bandwidth() {
  using Unit = detail::Pack<float>;
  const std::int64_t size = (std::int64_t{1} << (on_cpu ? 29 : 30)) / std::int64_t{sizeof(Unit)};
  const auto source = poisoned<Unit>(size);
  const auto target = poisoned<Unit>(size);
  const auto copy = KOKKOS_LAMBDA(std::int64_t k) { target(k) = source(k); };
  return 2.0 * double(size) * sizeof(Unit) /
         time_of([&] { detail::launch_range("copy", Space(), size, copy); }).median_ms / 1e6;
}

template <class Scalar, class Value>
struct MultiplyAdd {
  static constexpr int n_chains = 12;
  int n_steps;
  Scalar factor;
  Scalar* sink;

  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    Value chains[n_chains];
    for (int k = 0; k < n_chains; ++k) chains[k] = Value{} + Scalar(index + k);
    for (int step = 0; step < n_steps; ++step) {
      for (auto& chain : chains) chain = chain * factor + factor;
    }
    for (int k = 1; k < n_chains; ++k) chains[0] += chains[k];
    reinterpret_cast<Value*>(sink)[index] = chains[0];
  }
};

/// The rate of independent multiply-adds in registers, in GFLOP/s.
template <class Scalar>
double arithmetic_rate() {
  constexpr int lanes = on_cpu ? detail::simd_bytes / int{sizeof(Scalar)} : 1;
  const std::int64_t n_workers = std::int64_t{Space().concurrency()} * (on_cpu ? 1 : 4);
  const int n_steps = on_cpu ? 1 << 21 : 1 << 12;
  const auto sink = poisoned<Scalar>(n_workers * lanes);
  const auto run = [&](auto value) {
    using Kernel = MultiplyAdd<Scalar, decltype(value)>;
    const Timing timing = time_of([&] {
      detail::launch_range("multiply_add", Space(), n_workers, Kernel{n_steps, Scalar(0.5), sink.data()});
    });
    return 2.0 * Kernel::n_chains * lanes * n_steps * double(n_workers) / timing.median_ms / 1e6;
  };
  if constexpr (on_cpu) {
    return run(typename detail::Simd<Scalar, lanes>::Vector{});
  } else {
    return run(Scalar{});
  }
}

}  // namespace kmlip::perf
