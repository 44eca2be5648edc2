// What a neighbour search is to find. Needs no Kokkos.
#pragma once

#include <cstdint>

namespace kmlip {

struct SearchOptions {
  double cutoff;
  /// Lists a pair only where first < second, or where they are equal and the first non-zero shift is positive.
  bool half = false;
  bool by_second = true;        ///< Also groups the pairs by `second`.
  std::int64_t n_centers = -1;  ///< Only so many atoms are ever `first`. Negative for all.
  /// A flag in the space's memory, or null. Where it is false, a search leaves all its outputs as they are.
  const bool* only_if = nullptr;
};

}  // namespace kmlip
