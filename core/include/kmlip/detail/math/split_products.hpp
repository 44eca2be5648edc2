// Matrix products in float32 on tensor cores, which keep only 11 bits of each factor. A factor is split in two, and
// three products of the parts stand for one of floats.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/schedules/warp.hpp>
#include <type_traits>

namespace kmlip::detail {

template <class Schedule, class Scalar>
inline constexpr bool can_split_products = Schedule::has_tile_products && std::is_same_v<Scalar, float>;

/// From this many terms on, a sum of split products has a smaller error than one of fused multiply-adds.
inline constexpr int least_split_depth = 48;

/// The threads that hold one row of a tile. Each holds as many adjacent terms of the sum.
inline constexpr int quad = 4, split_depth = quad * quad;

struct SplitFloat {
  float high, low;

  KOKKOS_FORCEINLINE_FUNCTION static SplitFloat of(float value) {
    const auto high = Kokkos::bit_cast<float>((Kokkos::bit_cast<std::uint32_t>(value) + 0x1000U) & ~0x1fffU);
    return {high, value - high};
  }
};

/// The warp multiplies 16 by split_depth with split_depth by 8. With g = thread / 4 and q = thread % 4, a thread gives
/// the terms from 4q on of the rows g and g + 8 and of the column g. It gets those rows' columns 2q and 2q + 1.
///
/// A tensor core rounds toward zero. So the small products come first, and the caller adds the result to its own sums.
template <class Schedule>
KOKKOS_FORCEINLINE_FUNCTION Pack<float> split_product(const SplitFloat (&rows)[2][quad],
                                                      const SplitFloat (&column)[quad]) {
  Pack<float> product{};
  const auto add = [&](float SplitFloat::*left, float SplitFloat::*right) KMLIP_INLINE {
    KMLIP_UNROLL
    for (int k = 0; k < quad; k += 2) {
      Schedule::add_tile_product(product.lane,
                                 {rows[0][k].*left, rows[1][k].*left, rows[0][k + 1].*left, rows[1][k + 1].*left},
                                 {column[k].*right, column[k + 1].*right});
    }
  };
  add(&SplitFloat::low, &SplitFloat::high);
  add(&SplitFloat::high, &SplitFloat::low);
  add(&SplitFloat::high, &SplitFloat::high);
  return product;
}

}  // namespace kmlip::detail
