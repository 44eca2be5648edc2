// A hit packed into 8 bytes, as it waits in scratch memory between being found and being written. The GPU form of the
// write stage uses it, and so do both forms of the selection of the nearest neighbours.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/neighbors/grid.hpp>
#include <kmlip/detail/neighbors/stencil.hpp>

namespace kmlip::detail {

/// The neighbour's slot, and the step and shift of the run that it was found in.
struct alignas(8) StagedHit {
  int slot;
  std::uint32_t step_and_shift;

  /// The value of step_and_shift for a run. It is valid only if Grid::fits_staged_hit is true.
  KOKKOS_FORCEINLINE_FUNCTION static std::uint32_t packed(const Run& run) {
    std::uint32_t bits = run.step;
    for (int a = 2; a >= 0; --a) bits = bits << staged_shift_bits | std::uint32_t(run.shift[a] + bias);
    return bits;
  }
  KOKKOS_FORCEINLINE_FUNCTION int step() const { return int(step_and_shift >> 3 * staged_shift_bits); }
  KOKKOS_FORCEINLINE_FUNCTION int shift(int axis) const {
    return int(step_and_shift >> staged_shift_bits * axis & (2 * bias - 1)) - bias;
  }

  /// Added to each component of a shift, so that it is stored as an unsigned number.
  static constexpr int bias = 1 << (staged_shift_bits - 1);
};

}  // namespace kmlip::detail
