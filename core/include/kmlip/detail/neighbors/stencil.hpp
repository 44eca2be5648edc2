// Walks the bins round an atom. Bins that follow each other along the last axis form a run of consecutive slots.
#pragma once

#include <cstdint>
#include <kmlip/detail/neighbors/search_state.hpp>

namespace kmlip::detail {

/// A distance between probes has at most ten roundings, each of at most 2^-24 of the magnitude of its terms.
inline constexpr float float32_relative_error = 0x1p-20F;

struct Run {
  int begin, end;
  /// Ascends along the walk. The reverse of a pair is found as many steps from the end of the stencil.
  int step;
  int shift[3];           // Of the image that is visited.
  ScaledPosition center;  // As that image sees it, with the tag of the run.
  float error;            // Bounds that of a distance between probes, in cutoffs.

  KOKKOS_FORCEINLINE_FUNCTION bool is_shifted() const { return (shift[0] | shift[1] | shift[2]) != 0; }
};

/// One part of the stencil of the atom in one slot.
struct Stencil {
  const SearchState& search;
  const Grid& grid;
  Bin home;
  ScaledPosition center;

  /// Parts are whole rows, and mirror each other as the rows do. A ghost asks for `centers_only`: it pairs with no
  /// other ghost, and testing them all would take time in their number squared. It then gets a run for each bin.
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
  KOKKOS_FORCEINLINE_FUNCTION int first_row(int part, int n_rows) const {
    const int ninths = part * (search.n_parts == 9 ? 1 : search.n_parts == 3 ? 3 : 9);
    return n_rows / 9 * ninths + (n_rows % 9 * ninths + 4) / 9;
  }

  /// Sets the bin that lies `offset` from home along an axis, and returns the periods that lead to it.
  KOKKOS_FORCEINLINE_FUNCTION int offset_bin(Bin& bin, int axis, int offset) const {
    const int n_bins = grid.periods[axis].n_bins;
    const int unwrapped = home.along[axis] + offset;
    const int image = n_bins <= 1 ? n_bins * offset : unwrapped < 0 ? -1 : unwrapped >= n_bins ? 1 : 0;
    bin.along[axis] = unwrapped - image * n_bins;
    return image;
  }

  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void visit_row(int a, int b, int step, bool centers_only, const Visit& visit) const {
    const int n_bins = grid.periods[2].n_bins;
    const int reach = grid.periods[2].reach;
    Bin bin = home;
    int image[3] = {offset_bin(bin, 0, a), offset_bin(bin, 1, b), 0};
    step += home.place_in_block() == 0 ? 0 : 1;  // The run that is level with home always has the middle step.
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
