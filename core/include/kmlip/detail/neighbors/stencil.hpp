// Walks the stencil of an atom: the bins around it that can hold its neighbours. The count and all later stages use it,
// in both the CPU and the GPU form. Bins that are adjacent along the last axis mostly have consecutive slots, so the
// walk visits them together, as one run.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/neighbors/grid.hpp>
#include <kmlip/detail/neighbors/search_state.hpp>

namespace kmlip::detail {

/// Bounds the error of a float32 distance between scaled positions, relative to the summed magnitudes of its terms. The
/// distance takes at most ten roundings, each of at most 2^-24 of that sum.
inline constexpr float float32_relative_error = 0x1p-20F;

/// Consecutive slots [begin, end) whose atoms are candidates in the same periodic image.
struct Run {
  int begin, end;
  /// The run's position in the stencil, which increases along the walk. If a pair is found at step s, its reverse is
  /// found at step stencil_size() - 1 - s of the other atom's stencil.
  int step;
  int shift[3];           // The shift of the periodic image.
  ScaledPosition center;  // The centre's position less that shift, with the tag that candidates must have.
  float error;            // Bounds the error of a float32 distance from `center`, in cutoffs.

  KOKKOS_FORCEINLINE_FUNCTION bool is_shifted() const { return (shift[0] | shift[1] | shift[2]) != 0; }
};

/// The stencil of the atom at `center`, which lies in the bin `home`.
struct Stencil {
  const SearchState& search;
  const Grid& grid;
  Bin home;
  ScaledPosition center;

  /// Calls visit(run) for each non-empty run of one part of the stencil. A part consists of whole rows of bins, and the
  /// reverse of a pair in part p lies in part n_parts - 1 - p.
  ///
  /// With `centers_only` there is a run for each bin, which holds only its centres. Ghosts use this: two ghosts never
  /// form a pair, and testing them against each other would take time quadratic in their number.
  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_run(int part, bool centers_only, const Visit& visit) const {
    const int width = grid.width(1);
    const int n_rows = grid.width(0) * width;
    int row = first_row(part, n_rows);
    int a = (n_rows == 9 ? row / 3 : row / width) - grid.periods[0].reach;
    int b = row - (a + grid.periods[0].reach) * width - width / 2;
    for (const int end = first_row(part + 1, n_rows); row < end; ++row) {
      visit_row(a, b, row * grid.width(2), centers_only, visit);
      if (++b <= width / 2) continue;
      b = -(width / 2);
      ++a;
    }
  }

 private:
  /// The first row of a part: n_rows * part / n_parts rounded to the nearest integer, so that the parts are symmetric.
  KOKKOS_FORCEINLINE_FUNCTION int first_row(int part, int n_rows) const {
    const int ninths = part * (search.n_parts == 9 ? 1 : search.n_parts == 3 ? 3 : 9);
    return n_rows / 9 * ninths + (n_rows % 9 * ninths + 4) / 9;
  }

  /// Sets one coordinate of `bin` to lie `offset` bins from `home`, wrapped into the cell. Returns the signed number of
  /// periods that the wrapping removed.
  KOKKOS_FORCEINLINE_FUNCTION int offset_bin(Bin& bin, int axis, int offset) const {
    const int n_bins = grid.periods[axis].n_bins;
    const int unwrapped = home.along[axis] + offset;
    const int image = n_bins <= 1 ? n_bins * offset : unwrapped < 0 ? -1 : unwrapped >= n_bins ? 1 : 0;
    bin.along[axis] = unwrapped - image * n_bins;
    return image;
  }

  /// Visits the row at the offsets (a, b) from `home`. A run ends at the edge of the cell or of a block of bins.
  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void visit_row(int a, int b, int step, bool centers_only, const Visit& visit) const {
    const int n_bins = grid.periods[2].n_bins;
    const int reach = grid.periods[2].reach;
    Bin bin = home;
    int image[3] = {offset_bin(bin, 0, a), offset_bin(bin, 1, b), 0};
    // The run with the bin at c = 0 must get the middle step. It is the row's first run unless `home` starts a block.
    step += home.place_in_block() == 0 ? 0 : 1;
    for (int c = -reach; c <= reach; ++step) {
      image[2] = offset_bin(bin, 2, c);
      int length = smaller(reach + 1 - c, block_bins - bin.place_in_block());
      if (n_bins > 0) length = smaller(length, n_bins - bin.along[2]);
      c += length;
      const std::int32_t* offsets = search.work.bucket_offsets + search.bucket_of(bin, grid);
      for (int k = 0; k < (centers_only ? length : 1); ++k) {
        const int end = centers_only ? search.end_of_centers(offsets[k], offsets[k + 1]) : offsets[length];
        Run run{offsets[k], end, step, {}, {center.x, center.y, center.z, bin.tag()}, 0};
        if (run.begin == run.end) continue;
        apply_image(run, image);
        visit(run);
      }
    }
  }

  /// Sets the run's shift, centre and error bound for the image that is `image` periods away along the reduced axes.
  KOKKOS_FORCEINLINE_FUNCTION void apply_image(Run& run, const int (&image)[3]) const {
    float magnitude = 2 + Kokkos::abs(center.x) + Kokkos::abs(center.y) + Kokkos::abs(center.z);
    for (int axis = 0; axis < 3; ++axis) {
      if (image[axis] == 0) continue;
      const Period period = grid.periods[axis];
      for (int k = 0; k < 3; ++k) run.shift[k] += image[axis] * period.shift[k];
      const auto times = float(image[axis]);
      run.center.x -= times * period.vector[0];
      run.center.y -= times * period.vector[1];
      run.center.z -= times * period.vector[2];
      for (const float component : period.vector) magnitude += Kokkos::abs(times * component);
    }
    run.error = magnitude * float32_relative_error;
  }
};

}  // namespace kmlip::detail
