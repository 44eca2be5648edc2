// Adds a few columns over a range of terms, in order.
#pragma once

#include <kmlip/detail/groups.hpp>
#include <kmlip/detail/launch.hpp>

namespace kmlip::detail {

/// A GPU gives each component of a vector a thread of its own.
template <class Space>
inline constexpr int components_per_item = on_host<Space> ? 3 : 1;

/// term(k) is an array like `sums`. A GPU loads several at a time, so that their latencies overlap.
template <class Scalar, std::size_t Width, class Term>
KOKKOS_FORCEINLINE_FUNCTION void add_terms(Kokkos::Array<Scalar, Width>& sums, Slots range, const Term& term) {
  const auto add = [&](const Kokkos::Array<Scalar, Width>& values) {
    for (std::size_t k = 0; k < Width; ++k) sums[k] += values[k];
  };
  KOKKOS_IF_ON_HOST((for (int k = range.begin; k < range.end; ++k) add(term(k));))
  KOKKOS_IF_ON_DEVICE(({
    constexpr int in_flight = Width > 1 ? 8 : 16;
    for (int left = range.size(); left > 0; left -= in_flight) {
      Kokkos::Array<Scalar, Width> terms[in_flight];
      for (int k = 0; k < in_flight; ++k) terms[k] = term(range.end - larger(left - k, 1));
      for (int k = 0; k < in_flight; ++k) {
        if (k < left) add(terms[k]);
      }
    }
  }))
}

}  // namespace kmlip::detail
