// Finds how many of its weighted rows each sender needs, so that a CPU can leave out the others. The rows are in order
// of falling distance. Most ghosts have only far pairs or none, and no atom of a solid has very close ones.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <kmlip/detail/potential/hipnn/pair_terms.hpp>

namespace kmlip::detail {

/// Writes the bin of each sender's shortest pair, or n_band_bins if it has none within the cutoff.
template <class Scalar>
struct FindNearestBins : Messages<Scalar> {
  std::int32_t* nearest_bins;

  void operator()(std::int64_t sender) const {
    const Slots slots = this->pairs.senders.slots(int(sender));
    Scalar least = 4 * this->cutoff * this->cutoff;
    for (int slot = slots.begin; slot < slots.end; ++slot) {
      const Scalar* const vector = this->vectors + wide_product(this->pairs.senders.item(slot), 3);
      const Scalar square = vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2];
      least = smaller(least, square >= 0 ? square : 0);  // A NaN takes the first bin's band.
    }
    // One bin less allows for the other rounding of the kernel that reads the rows.
    nearest_bins[sender] = std::clamp(int(Kokkos::sqrt(least) / this->cutoff * n_band_bins) - 1, 0, int{n_band_bins});
  }
};

/// One work item sorts a chunk of senders by falling bin, so that neighbours in that order need about as many rows.
struct SortByReach {
  const std::int32_t *nearest_bins, *bands;
  int count, width;
  std::int32_t* order;
  std::int32_t* reaches;  // In the sorted order: how many scalars of its weighted rows each sender needs.

  void operator()(std::int64_t /*item*/) const {
    std::array<int, n_band_bins + 1> places{};
    std::array<int, n_band_bins + 1> ends{};
    for (int k = 0; k < count; ++k) ++places[nearest_bins[k]];
    for (int bin = n_band_bins, total = 0; bin >= 0; --bin) {
      total += places[bin];
      places[bin] = total - places[bin];
      if (bin < n_band_bins) ends[bin] = std::max(ends[bin + 1], bands[2 * bin + 1]);
    }
    for (int k = 0; k < count; ++k) {
      const int place = places[nearest_bins[k]]++;
      order[place] = k;
      reaches[place] = ends[nearest_bins[k]] * width;
    }
  }
};

}  // namespace kmlip::detail
