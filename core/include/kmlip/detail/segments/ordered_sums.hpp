// Sums a few columns over a range of terms in a fixed order, within one thread. It has a CPU and a GPU form.
#pragma once

#include <cstddef>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/segments/reader.hpp>

namespace kmlip::detail {

/// The components of a 3-vector that one work item sums. The GPU form gives each component a thread of its own.
template <bool GpuForm>
inline constexpr int components_per_item = GpuForm ? 1 : 3;

/// Adds term(k) to `sums` for each k of the range, in order. term(k) returns an array like `sums`. The GPU form loads
/// several terms at a time, so that their latencies overlap.
template <bool GpuForm, class Scalar, std::size_t Width, class Term>
KOKKOS_FORCEINLINE_FUNCTION void add_terms(Kokkos::Array<Scalar, Width>& sums, Slots range, const Term& term) {
  if constexpr (GpuForm) {
    constexpr int in_flight = 8;
    for (int left = range.size(); left > 0; left -= in_flight) {
      Kokkos::Array<Scalar, Width> terms[in_flight];
      for (int k = 0; k < in_flight; ++k) terms[k] = term(range.end - larger(left - k, 1));
      // Terms past the end are masked. With a branch, the compiler would move the loads into it, and they would not
      // overlap.
      for (int k = 0; k < in_flight; ++k) {
        for (std::size_t column = 0; column < Width; ++column) sums[column] += zero_if(k >= left, terms[k][column]);
      }
    }
  } else {
    for (int k = range.begin; k < range.end; ++k) {
      const Kokkos::Array<Scalar, Width> values = term(k);
      for (std::size_t column = 0; column < Width; ++column) sums[column] += values[column];
    }
  }
}

}  // namespace kmlip::detail
