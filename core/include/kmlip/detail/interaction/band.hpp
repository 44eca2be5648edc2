// Finds a pair's band of sensitivities, on a CPU or a GPU.
#pragma once

#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <type_traits>

namespace kmlip::detail {

/// The range of a pair's sensitivities that holds all but the negligible ones. It is never empty, so that a NaN in the
/// sender's rows still reaches the result. Magnitudes are compared by their bits, which vectorises and keeps a NaN.
/// The row is read `Lanes` scalars at a time.
template <int Lanes = 1, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Slots band_of(const Scalar* sensitivities, int count) {
  using Format = FloatFormat<Scalar>;
  using Bits = std::make_signed_t<typename Format::Bits>;
  // The six extra bits are for the derivatives, in which the tail of a Gaussian counts for more.
  constexpr Bits negligible = Bits{Format::fraction_bits + 1 + 6} << Format::fraction_bits;
  const auto for_each_magnitude = [&](const auto& visit) KMLIP_INLINE {
    for (int k = 0; k < count; k += Lanes) {
      // GCC does not vectorise a loop that copies a pack.
      const std::conditional_t<Lanes == 1, const Pack<Scalar, 1>&, Pack<Scalar, Lanes>> run =
          pack_at<Lanes>(sensitivities + k);
      for (int lane = 0; lane < Lanes; ++lane) visit(k + lane, Bits(Format::bits(run.lane[lane]) << 1 >> 1));
    }
  };
  Bits largest = 0;
  for_each_magnitude([&](int /*k*/, Bits magnitude) KMLIP_INLINE { largest = larger(largest, magnitude); });
  if (largest == 0) return {0, smaller(count, 1)};
  const Bits least = larger<Bits>(largest - negligible, 0);
  Slots band{count, 0};
  for_each_magnitude([&](int k, Bits magnitude) KMLIP_INLINE {
    const int keep = -int(magnitude > least);
    band = {smaller(band.begin, count - ((count - k) & keep)), larger(band.end, (k + 1) & keep)};
  });
  return band;
}

}  // namespace kmlip::detail
