// Divides the space of one system into bins, at least a cutoff thick where the cell allows. Open axes have
// bins without end.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/neighbors/lattice.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// Bins are this much thicker than they need be, which covers the rounding of the furthest legal position.
inline constexpr double bin_margin = 1 + 1e-5;

inline constexpr int staged_step_bits = 11;
inline constexpr int staged_shift_bits = 7;

/// One period along an axis of the reduced lattice.
struct alignas(16) Period {
  int shift[3];
  int n_bins;       // 0 for an open axis.
  float vector[3];  // In cutoffs.
  int reach;        // In bins. Above 1 only where the period is a single bin.
};

struct Grid {
  Period periods[3];
  Vector3 cell[3];             // As given, with zeros for open axes.
  Vector3 to_bins[3];          // A position's dot product with these counts bins along the reduced axes.
  double stencil_shift_terms;  // Bounds the terms of shift · cell over the stencil.
  double fewest_images;        // Of an atom, within the cutoff of any point that the short axes span.
  double half_edges;           // Half the sum of the short axes, in cutoffs.
  double cells_in_ball;        // The measure of a ball of one cutoff along the short axes, over that of their cell.
  std::int32_t fault;
  bool is_short[3];      // Periodic, and so far below the cutoff that its images can be counted by their density.
  bool skips_hashing;    // Its bins are so few, and so alone, that each is a bucket.
  bool fits_staged_hit;  // Its steps and shifts fit in a StagedHit.

  KOKKOS_FORCEINLINE_FUNCTION int width(int axis) const { return 2 * periods[axis].reach + 1; }
  KOKKOS_FORCEINLINE_FUNCTION int stencil_size() const { return width(0) * width(1) * width(2); }

  /// The sum of the magnitudes of the terms of shift · cell, which bounds its rounding.
  KOKKOS_FORCEINLINE_FUNCTION double sum_of_shift_terms(const Vector3& shift) const {
    return Kokkos::abs(shift.x) * cell[0].sum_of_magnitudes() + Kokkos::abs(shift.y) * cell[1].sum_of_magnitudes() +
           Kokkos::abs(shift.z) * cell[2].sum_of_magnitudes();
  }

  KOKKOS_FORCEINLINE_FUNCTION bool is_short_throughout() const { return is_short[0] && is_short[1] && is_short[2]; }

  /// At least so many images of an atom lie within the cutoff of a point that is `offset` cutoffs from it: the cells
  /// that are centred on its images along the short axes cover a ball that is smaller by the half edges.
  KOKKOS_FORCEINLINE_FUNCTION double fewest_images_at(const Vector3& offset) const {
    double square = 1;  // Of the ball's radius, which shrinks with the offset across the short axes.
    Vector3 across{};
    for (int a = 0; a < 3; ++a) {
      if (is_short[a]) continue;
      const Vector3 normal = to_bins[a] - across * across.dot(to_bins[a]);
      across = normal * (1 / normal.length());
      square -= offset.dot(across) * offset.dot(across) * bin_margin;
    }
    return images_within(Kokkos::sqrt(larger(square, 0.0)));
  }

  /// Returns a Fault, or 0. `epsilon` is the precision that the cell came in.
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
      const double spanned = cutoff * bin_margin * reciprocal.length();  // The periods in one cutoff.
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
  KOKKOS_FORCEINLINE_FUNCTION double images_within(double radius) const {
    double images = cells_in_ball;
    for (const bool counts : is_short) images *= counts ? larger(radius - half_edges, 0.0) : 1;
    return images;
  }

  KOKKOS_FORCEINLINE_FUNCTION void measure_short_axes(const Lattice& lattice, double cutoff) {
    int n_short = 0;
    Vector3 span{};  // The first edge, and then the normal of the first two.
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
