// Adds a few columns over a range of terms, in order.
#pragma once

#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/segments/reader.hpp>

namespace kmlip::detail {

/// The GPU form gives each component of a vector a thread of its own.
template <bool Tiled>
inline constexpr int components_per_item = Tiled ? 1 : 3;

/// term(k) is an array like `sums`. The GPU form loads several at a time, so that their latencies overlap.
template <bool Tiled, class Scalar, std::size_t Width, class Term>
KOKKOS_FORCEINLINE_FUNCTION void add_terms(Kokkos::Array<Scalar, Width>& sums, Slots range, const Term& term) {
  if constexpr (Tiled) {
    constexpr int in_flight = 8;
    for (int left = range.size(); left > 0; left -= in_flight) {
      Kokkos::Array<Scalar, Width> terms[in_flight];
      for (int k = 0; k < in_flight; ++k) terms[k] = term(range.end - larger(left - k, 1));
      // A branch here would draw the loads down into it.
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
