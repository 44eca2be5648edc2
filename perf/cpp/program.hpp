// The command line and the main function that the C++ benchmarks share.
#pragma once

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "measure.hpp"
#include "report.hpp"

namespace kmlip::perf {

struct Options {
  bool float64 = false;
  std::string json;
  std::vector<std::size_t> chosen;  // Indices into the names of the workloads.

  /// The first `n_default` workloads run if none is named.
  Options(const std::vector<std::string>& words, const std::vector<std::string>& names, std::size_t n_default) {
    for (auto word = words.begin() + 1; word != words.end(); ++word) {
      if (const auto named = std::find(names.begin(), names.end(), *word); named != names.end()) {
        chosen.push_back(named - names.begin());
      } else if (*word == "--float64") {
        float64 = true;
      } else if (*word == "--json" && word + 1 != words.end()) {
        json = *++word;
      } else {
        std::string listed;
        for (const std::string& name : names) listed += (listed.empty() ? "" : "|") + name;
        throw std::invalid_argument("usage: " + words[0] + " [--float64] [--json FILE] [" + listed +
                                    "]...\nnot understood: " + *word);
      }
    }
    for (std::size_t k = chosen.empty() ? 0 : n_default; k < n_default; ++k) chosen.push_back(k);
  }
};

/// Calls run_workload(index, zero, report) for each chosen workload, with a zero of the scalar type.
template <class RunWorkload>
int run_program(const std::vector<std::string>& words, const std::vector<std::string>& names, std::size_t n_default,
                const RunWorkload& run_workload) {
  try {
    const Options options(words, names, n_default);
    const Kokkos::ScopeGuard kokkos(Kokkos::InitializationSettings().set_disable_warnings(true));
    // Opened to append, so that a bad path is refused at once and an older result outlives a failed run.
    if (!options.json.empty() && !std::ofstream(options.json, std::ios::app))
      throw std::invalid_argument("cannot write " + options.json);
    Report report{options.float64 ? "float64" : "float32",
                  copy_bandwidth(),
                  options.float64 ? arithmetic_rate<double>() : arithmetic_rate<float>(),
                  {}};
    report.print_header();
    for (const std::size_t index : options.chosen)
      options.float64 ? run_workload(index, 0.0, report) : run_workload(index, 0.0F, report);
    if (options.json.empty()) return 0;
    std::ofstream file(options.json);
    report.write_json(file);
    if (!file.flush()) throw std::runtime_error("cannot write " + options.json);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}

}  // namespace kmlip::perf
