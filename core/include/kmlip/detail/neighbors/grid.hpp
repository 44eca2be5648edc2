// The grid of bins of one system, which the binning stage builds in both the CPU and the GPU form. Bins are at least
// one cutoff thick, unless the cell itself is thinner. Along an open axis the grid is unbounded.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/math/vector3.hpp>
#include <kmlip/detail/neighbors/lattice.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// Bins are thicker than the cutoff by this factor, so that rounding cannot move a neighbour out of the stencil, even
/// at the furthest legal position.
inline constexpr double bin_margin = 1 + 1e-5;

/// The bits that a StagedHit has for a stencil step, and for each component of a shift.
inline constexpr int staged_step_bits = 11;
inline constexpr int staged_shift_bits = 7;

/// One axis of the reduced lattice.
struct alignas(16) Period {
  int shift[3];     // Its lattice vector as an integer combination of the caller's cell vectors.
  int n_bins;       // The bins in one period, or 0 for an open axis.
  float vector[3];  // Its lattice vector, divided by the cutoff.
  int reach;        // The stencil extends this many bins to each side. Above 1 only if n_bins is 1.
};

/// A periodic axis is "short" if its vector is under 0.6 cutoffs. An atom then has so many images that their density
/// gives a lower bound on their number, which PairLimit uses to refuse a search with too many pairs.
struct Grid {
  Period periods[3];
  Vector3 cell[3];             // The caller's cell vectors, with zeros for open axes.
  Vector3 to_bins[3];          // A position's dot product with one of these is its coordinate in bins.
  double stencil_shift_terms;  // An upper bound on sum_of_shift_terms() for the shifts in the stencil.
  /// A lower bound on an atom's images within the cutoff of any point that is offset from it along short axes only.
  double fewest_images;
  double half_edges;     // Half the summed lengths of the short axes, in cutoffs.
  double cells_in_ball;  // In the span of the short axes: the volume of the cutoff ball over that of the cell.
  std::int32_t fault;    // The Fault of this cell, or 0.
  bool is_short[3];
  bool skips_hashing;    // One periodic system with few bins: they index the buckets directly.
  bool fits_staged_hit;  // Every step and shift of the stencil fits in the bits of a StagedHit.

  KOKKOS_FORCEINLINE_FUNCTION int width(int axis) const { return 2 * periods[axis].reach + 1; }
  KOKKOS_FORCEINLINE_FUNCTION int stencil_size() const { return width(0) * width(1) * width(2); }

  /// The sum of the magnitudes of the terms of shift · cell. The rounding error of that product is proportional to it.
  KOKKOS_FORCEINLINE_FUNCTION double sum_of_shift_terms(const Vector3& shift) const {
    return Kokkos::abs(shift.x) * cell[0].sum_of_magnitudes() + Kokkos::abs(shift.y) * cell[1].sum_of_magnitudes() +
           Kokkos::abs(shift.z) * cell[2].sum_of_magnitudes();
  }

  KOKKOS_FORCEINLINE_FUNCTION bool is_short_throughout() const { return is_short[0] && is_short[1] && is_short[2]; }

  /// A lower bound on the images of an atom within the cutoff of a point at `offset` from it, in cutoffs. Centre a cell
  /// of the short axes on each such image: together these cells cover a ball whose radius is smaller by `half_edges`.
  KOKKOS_FORCEINLINE_FUNCTION double fewest_images_at(const Vector3& offset) const {
    // The squared radius of the ball. It shrinks with the part of the offset that is normal to the short axes.
    double square = 1;
    Vector3 across{};
    for (int a = 0; a < 3; ++a) {
      if (is_short[a]) continue;
      const Vector3 normal = to_bins[a] - across * across.dot(to_bins[a]);
      across = normal * (1 / normal.length());
      square -= offset.dot(across) * offset.dot(across) * bin_margin;
    }
    return images_within(Kokkos::sqrt(larger(square, 0.0)));
  }

  /// Fills in a zeroed grid, and returns a Fault or 0. `epsilon` is that of the caller's floating-point type, and
  /// decides when a cell counts as singular.
  KOKKOS_FORCEINLINE_FUNCTION std::int32_t build(Lattice lattice, double cutoff, double epsilon) {
    double edge_product = 1;
    for (int a = 0; a < 3; ++a) {
      cell[a] = lattice.vectors[a];
      edge_product *= lattice.periodic[a] ? cell[a].length() : 1;
    }
    const double measure = lattice.complete_basis();
    if (!(measure > 16 * epsilon * edge_product)) return cell_singular;
    lattice.reduce();

    double stencil = 1;
    double largest_shift = 0;
    for (int a = 0; a < 3; ++a) {
      const bool periodic = lattice.periodic[a];
      const Vector3 reciprocal = lattice.reciprocal(a);
      const double spanned = cutoff * bin_margin * reciprocal.length();  // The cutoff, in periods of this axis.
      const double bins =
          periodic ? smaller(larger(Kokkos::floor(1 / spanned), 1.0), double(max_distance_in_cells)) : 0;
      const double reach = periodic ? larger(Kokkos::ceil(spanned), 1.0) : 1;
      const Vector3& shift = lattice.multiples[a];
      stencil *= 2 * reach + 1;
      largest_shift += reach * shift.sum_of_magnitudes();
      if (!(stencil <= double(max_items))) return too_many_pairs;
      if (largest_shift > 2 * double(max_distance_in_cells)) return cell_singular;
      stencil_shift_terms += reach * sum_of_shift_terms(shift);
      to_bins[a] = reciprocal * (periodic ? bins : 1 / spanned);
      const Vector3 vector = lattice.vectors[a] * (periodic ? 1 / cutoff : 0);
      is_short[a] = periodic && vector.square() < 0.36;
      periods[a] = {{int(shift.x), int(shift.y), int(shift.z)},
                    int(bins),
                    {float(vector.x), float(vector.y), float(vector.z)},
                    int(reach)};
    }

    if (is_short[0] || is_short[1] || is_short[2]) measure_short_axes(lattice, cutoff);
    fits_staged_hit = stencil <= 1 << staged_step_bits && largest_shift < 1 << (staged_shift_bits - 1);
    return 0;
  }

 private:
  /// A lower bound on the images of an atom in a ball of `radius` cutoffs in the span of the short axes.
  KOKKOS_FORCEINLINE_FUNCTION double images_within(double radius) const {
    double images = cells_in_ball;
    for (const bool counts : is_short) images *= counts ? larger(radius - half_edges, 0.0) : 1;
    return images;
  }

  /// Sets half_edges, cells_in_ball and fewest_images. A unit ball has the volume 2, pi or 4 pi / 3 in 1, 2 or 3
  /// dimensions.
  KOKKOS_FORCEINLINE_FUNCTION void measure_short_axes(const Lattice& lattice, double cutoff) {
    int n_short = 0;
    Vector3 span{};  // The first short edge, and later the cross product of the first two.
    for (int a = 0; a < 3; ++a) {
      if (!is_short[a]) continue;
      const Vector3 edge = lattice.vectors[a] * (1 / cutoff);
      half_edges += edge.length() / 2;
      if (++n_short == 3) {
        cells_in_ball = 4.18879 / Kokkos::abs(span.dot(edge));
      } else {
        span = n_short == 1 ? edge : span.cross(edge);
        cells_in_ball = (n_short == 1 ? 2 : 3.14159) / span.length();
      }
    }
    fewest_images = images_within(1);
  }
};

}  // namespace kmlip::detail
