// Finds, from mu and sigma, which of HIP-NN's sensitivities matter at each distance. Needs no Kokkos.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <kmlip/detail/potential/packed_model.hpp>
#include <limits>
#include <vector>

namespace kmlip::detail {

/// Returns the begin and the end of each bin's band. A band leaves out a sensitivity only if, throughout the bin, that
/// one is zero or below 1/32 of the rounding error of the largest. It is never empty, so that a NaN is passed on.
template <class Scalar>
std::vector<std::int32_t> bands_of(const std::vector<double>& inverse_mu, const std::vector<double>& sigma,
                                   double cutoff) {
  const double negligible = (std::numeric_limits<Scalar>::digits + 6) * std::log(2.0);
  constexpr double exponent_of_zero = -40;  // As in the sensitivities of pair_geometry.
  const auto count = std::int32_t(sigma.size());
  const auto exponent = [&](int k, double inverse) { return -std::pow(sigma[k] * (inverse - inverse_mu[k]), 2) / 2; };
  std::vector<std::int32_t> bands;
  for (int bin = 0; bin < n_band_bins; ++bin) {
    // The bins overlap a little, since a kernel finds a pair's bin with rounding errors.
    const double far = n_band_bins / ((bin + 1.01) * cutoff);
    const double near = bin > 0 ? n_band_bins / ((bin - 0.01) * cutoff) : std::numeric_limits<float>::max();
    double least = exponent_of_zero;
    for (int k = 0; k < count; ++k) least = std::max(least, std::min(exponent(k, far), exponent(k, near)) - negligible);
    std::int32_t begin = count - 1;
    std::int32_t end = 0;
    for (std::int32_t k = 0; k < count; ++k) {
      if (exponent(k, std::clamp(inverse_mu[k], far, std::max(far, near))) < least) continue;
      begin = std::min(begin, k);
      end = k + 1;
    }
    bands.insert(bands.end(), {begin, std::max(end, begin + 1)});
  }
  return bands;
}

}  // namespace kmlip::detail
