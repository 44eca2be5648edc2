// The options of a neighbour search. Needs no Kokkos.
#pragma once

#include <cstdint>

namespace kmlip {

struct SearchOptions {
  double cutoff;
  /// Lists each pair in one direction only: first < second, or for an atom and its own image, the direction whose first
  /// non-zero shift is positive.
  bool half = false;
  bool by_second = true;        ///< Also groups the pairs by `second`.
  std::int64_t n_centers = -1;  ///< Only atoms below this index are `first`. Negative means all atoms.
  /// Null, or a flag in the execution space's memory. If the flag is false, the search leaves its outputs unchanged.
  const bool* only_if = nullptr;
};

}  // namespace kmlip
