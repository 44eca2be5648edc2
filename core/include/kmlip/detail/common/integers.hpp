// Integer arithmetic for kernels and their launches, on any backend.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>

namespace kmlip::detail {

template <class Integer>
KOKKOS_FORCEINLINE_FUNCTION constexpr Integer divide_up(Integer value, int divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <class Integer>
KOKKOS_FORCEINLINE_FUNCTION constexpr Integer round_up(Integer value, int multiple) {
  return divide_up(value, multiple) * multiple;
}

/// Unlike Kokkos::min and max, these two take their arguments by value, so device code can pass namespace-scope
/// constants.
template <class Integer>
KOKKOS_FORCEINLINE_FUNCTION constexpr Integer smaller(Integer a, Integer b) {
  return b < a ? b : a;
}

template <class Integer>
KOKKOS_FORCEINLINE_FUNCTION constexpr Integer larger(Integer a, Integer b) {
  return a < b ? b : a;
}

/// The 64-bit product of two non-negative ints. It multiplies them as unsigned, which is a single instruction on a GPU.
KOKKOS_FORCEINLINE_FUNCTION constexpr std::int64_t wide_product(int a, int b) {
  return std::int64_t(std::uint64_t{std::uint32_t(a)} * std::uint32_t(b));
}

/// The block size that splits `total` into the fewest blocks of at most `limit`, as evenly as possible. It is at least
/// 1.
constexpr int even_block(int total, int limit) {
  return total <= 0 ? 1 : divide_up(total, divide_up(total, larger(limit, 1)));
}

constexpr int ceil_log2(std::int64_t value) {
  int bits = 0;
  while ((std::int64_t{1} << bits) < value) ++bits;
  return bits;
}

/// The first index in [begin, end) at which `is_before` is false, or `end`, by binary search. `is_before` must be false
/// for all later indices too.
template <class Predicate>
KOKKOS_FORCEINLINE_FUNCTION int partition_point(int begin, int end, const Predicate& is_before) {
  while (begin < end) {
    const int middle = begin + (end - begin) / 2;
    if (is_before(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

}  // namespace kmlip::detail
