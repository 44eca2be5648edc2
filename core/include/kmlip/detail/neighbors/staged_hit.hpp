// A hit on its way through scratch, from the thread that found it to those that write its atom's row.
#pragma once

#include <cstdint>
#include <kmlip/detail/neighbors/stencil.hpp>

namespace kmlip::detail {

struct alignas(8) StagedHit {
  int slot;
  std::uint32_t step_and_shift;

  /// The run's grid must be compact.
  KOKKOS_FORCEINLINE_FUNCTION static std::uint32_t packed(const Run& run) {
    std::uint32_t bits = run.step;
    for (int a = 2; a >= 0; --a) bits = bits << staged_shift_bits | std::uint32_t(run.shift[a] + bias);
    return bits;
  }
  KOKKOS_FORCEINLINE_FUNCTION int step() const { return int(step_and_shift >> 3 * staged_shift_bits); }
  KOKKOS_FORCEINLINE_FUNCTION int shift(int axis) const {
    return int(step_and_shift >> staged_shift_bits * axis & (2 * bias - 1)) - bias;
  }

  static constexpr int bias = 1 << (staged_shift_bits - 1);
};

}  // namespace kmlip::detail
