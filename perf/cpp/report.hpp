// Prints results as a table, and writes them in the format of docs/performance/method.md.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdio>
#include <fstream>
#include <iomanip>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

#include "measure.hpp"

namespace kmlip::perf {

struct Result {
  std::string workload, kernel, implementation;
  std::size_t n_atoms, n_pairs, n_sensitivities, n_features;
  Timing timing;
  double floor_ms, peak_mib, error;
  std::size_t launches;
};

/// The rest of the first line that holds `key`.
inline std::string text_after(std::istream&& text, const std::string& key) {
  for (std::string line; std::getline(text, line);) {
    const std::size_t found = line.find(key);
    if (found == std::string::npos) continue;
    const std::size_t start = line.find_first_not_of(" \t:", found + key.size());
    if (start != std::string::npos) return line.substr(start);
  }
  return "unknown";
}

inline std::string device_name() {
#if defined(KOKKOS_ENABLE_CUDA)
  return Space().cuda_device_prop().name;
#elif defined(KOKKOS_ENABLE_HIP)
  return Space::hip_device_prop().name;
#else
  return text_after(std::ifstream("/proc/cpuinfo"), "model name");
#endif
}

struct Report {
  std::string dtype;
  double bandwidth_gb_s;
  double gflop_s;
  std::vector<Result> results;

  void print_header() const {
    std::printf("%s on %s, %s: %.0f GB/s, %.0f GFLOP/s\n", KMLIP_BACKEND_NAME, device_name().c_str(), dtype.c_str(),
                bandwidth_gb_s, gflop_s);
    std::printf("%-13s %-9s %-23s %10s %10s %10s %9s %8s\n", "workload", "kernel", "implementation", "median ms",
                "spread ms", "floor ms", "peak MiB", "launches");
  }

  void add(const Result& result) {
    results.push_back(result);
    std::printf("%-13s %-9s %-23s %10.4f %10.4f %10.4f %9.1f %8zu\n", result.workload.c_str(), result.kernel.c_str(),
                result.implementation.c_str(), result.timing.median_ms, result.timing.spread_ms, result.floor_ms,
                result.peak_mib, result.launches);
    std::fflush(stdout);
  }

  void write_json(std::ostream& out) const {
    out << R"({"format": "kmlip-benchmark", "version": 1, "harness": "cpp",)" << '\n'
        << R"( "build": {"version": ")" KMLIP_VERSION R"(", "backend": ")" KMLIP_BACKEND_NAME
           R"(", "architecture": ")" KMLIP_ARCHITECTURE R"(", "kokkos": ")" KMLIP_KOKKOS_RELEASE R"(", "compiler": )"
        << std::quoted(__VERSION__) << "},\n"
        << R"( "hardware": {"device": )" << std::quoted(device_name()) << R"(, "threads": )"
        << (on_cpu ? std::to_string(Space().concurrency()) : "null") << R"(, "bandwidth_gb_s": )" << bandwidth_gb_s
        << R"(, "gflop_s": {)" << std::quoted(dtype) << ": " << gflop_s << "}},\n"
        << R"( "results": [)";
    const char* separator = "\n";
    for (const Result& result : results) {
      out << separator << R"(  {"workload": )" << std::quoted(result.workload) << R"(, "dtype": )" << std::quoted(dtype)
          << R"(, "kernel": )" << std::quoted(result.kernel) << R"(, "implementation": )"
          << std::quoted(result.implementation) << R"(, "atoms": )" << result.n_atoms << R"(, "pairs": )"
          << result.n_pairs << R"(, "sensitivities": )" << result.n_sensitivities << R"(, "features": )"
          << result.n_features << R"(, "median_ms": )" << result.timing.median_ms << R"(, "spread_ms": )"
          << result.timing.spread_ms << R"(, "floor_ms": )" << result.floor_ms << R"(, "peak_mib": )" << result.peak_mib
          << R"(, "launches": )" << result.launches << R"(, "error": )" << result.error << "}";
      separator = ",\n";
    }
    out << "\n ]}\n";
  }
};

}  // namespace kmlip::perf
