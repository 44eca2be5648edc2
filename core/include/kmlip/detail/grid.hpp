// Divides the space of one system into bins, at least a cutoff thick where the cell allows. Open axes have
// bins without end, and ignore their cell vectors.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/integers.hpp>
#include <kmlip/detail/vector3.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// Bins are this much thicker than they need be, which covers the rounding of the furthest legal position.
inline constexpr double bin_margin = 1 + 1e-5;

/// A basis of the lattice, and its vectors as multiples of the given ones.
struct Lattice {
  Vector3 vectors[3];
  Vector3 multiples[3];
  bool periodic[3];

  /// Replaces each open axis by a unit vector normal to the others. Returns the measure of the periodic cell.
  KOKKOS_FUNCTION double complete() {
    Vector3 normals[3] = {};
    const auto residual = [&](Vector3 vector) {
      for (const Vector3& normal : normals) vector = vector - normal * normal.dot(vector);
      return vector;
    };
    double measure = 1;
    for (int a = 0; a < 3; ++a) {
      if (!periodic[a]) continue;
      const Vector3 rest = residual(vectors[a]);
      measure *= rest.length();
      normals[a] = rest * (1 / rest.length());
    }
    for (int a = 0; a < 3; ++a) {
      if (periodic[a]) continue;
      Vector3 best = residual(Vector3::axis(a));
      for (int k = 0; k < 3; ++k) {
        if (residual(Vector3::axis(k)).length() > best.length()) best = residual(Vector3::axis(k));
      }
      vectors[a] = normals[a] = best * (1 / best.length());
    }
    return measure;
  }

  /// Shortens the vectors, so that a skewed cell costs no more than the same lattice in a compact one.
  KOKKOS_FUNCTION void reduce() {
    bool changed = true;
    for (int sweep = 0; changed && sweep < 200; ++sweep) {
      changed = false;
      for (int a = 0; a < 3; ++a) {
        if (!periodic[a]) continue;
        const int b = (a + 1) % 3;
        const int c = (a + 2) % 3;
        changed |= shorten(a, nearest_multiple(a, b), 0);
        changed |= shorten(a, 0, nearest_multiple(a, c));
        for (int signs = 0; signs < 4 && periodic[b] && periodic[c]; ++signs) {
          changed |= shorten(a, signs % 2 == 0 ? 1 : -1, signs < 2 ? 1 : -1);
        }
      }
    }
  }

 private:
  KOKKOS_FUNCTION double nearest_multiple(int a, int b) const {
    return periodic[b] ? Kokkos::round(vectors[a].dot(vectors[b]) / vectors[b].dot(vectors[b])) : 0;
  }

  KOKKOS_FUNCTION bool shorten(int a, double of_next, double of_last) {
    const Vector3 trial = vectors[a] - vectors[(a + 1) % 3] * of_next - vectors[(a + 2) % 3] * of_last;
    if (!(trial.length() < vectors[a].length() * (1 - 1e-6))) return false;
    vectors[a] = trial;
    multiples[a] = multiples[a] - multiples[(a + 1) % 3] * of_next - multiples[(a + 2) % 3] * of_last;
    return true;
  }
};

struct Grid {
  Vector3 cell[3];       // As given, with zeros for open axes.
  Vector3 to_bins[3];    // A position's dot product with these counts bins along the reduced axes.
  Vector3 multiples[3];  // The shift of one period along each reduced axis.
  int n_bins[3];         // Per period; 0 for an open axis.
  int reach[3];          // In bins.
  double fewest_images;  // Of an atom, within the cutoff of any point that its lattice spans.
  bool fully_periodic;

  KOKKOS_FUNCTION int stencil_size() const { return (2 * reach[0] + 1) * (2 * reach[1] + 1) * (2 * reach[2] + 1); }

  /// Returns a Fault, or 0. `vectors` may be null. `epsilon` is the precision that they came in.
  template <class Scalar>
  KOKKOS_FUNCTION std::int32_t build(const Scalar* vectors, const bool* periodic, double cutoff, double epsilon) {
    Lattice lattice{};
    double edge_product = 1;
    int n_periodic = 0;
    for (int a = 0; a < 3; ++a) {
      const Vector3 given = vectors != nullptr ? Vector3::from(vectors + 3 * a) : Vector3{};
      if (!given.is_finite()) return cell_not_finite;
      lattice.periodic[a] = periodic != nullptr ? periodic[a] : vectors != nullptr;
      lattice.vectors[a] = cell[a] = lattice.periodic[a] ? given : Vector3{};
      lattice.multiples[a] = Vector3::axis(a);
      edge_product *= lattice.periodic[a] ? given.length() : 1;
      n_periodic += lattice.periodic[a] ? 1 : 0;
    }
    const double measure = lattice.complete();
    if (!(measure > 16 * epsilon * edge_product)) return cell_singular;
    lattice.reduce();

    double stencil = 1;
    double largest_shift = 0;
    double clear_radius = cutoff;
    for (int a = 0; a < 3; ++a) {
      const Vector3 normal = lattice.vectors[(a + 1) % 3].cross(lattice.vectors[(a + 2) % 3]);
      const Vector3 reciprocal = normal * (1 / normal.dot(lattice.vectors[a]));
      const double periods = cutoff * bin_margin * reciprocal.length();  // That one cutoff spans.
      const double bins =
          lattice.periodic[a] ? smaller(larger(Kokkos::floor(1 / periods), 1.0), double(max_distance_in_cells)) : 0;
      const double steps = lattice.periodic[a] ? larger(Kokkos::ceil(periods), 1.0) : 1;
      stencil *= 2 * steps + 1;
      if (!(stencil <= double(max_items))) return too_many_pairs;
      largest_shift += steps * lattice.multiples[a].sum_of_magnitudes();
      clear_radius -= lattice.periodic[a] ? lattice.vectors[a].length() / 2 : 0;
      to_bins[a] = reciprocal * (lattice.periodic[a] ? bins : 1 / periods);
      multiples[a] = lattice.multiples[a];
      n_bins[a] = int(bins);
      reach[a] = int(steps);
    }
    if (largest_shift > 2 * double(max_distance_in_cells)) return cell_singular;

    // Cells centred on the images within the cutoff cover a ball of the clear radius.
    const double unit_ball[4] = {0, 2, 3.14159, 4.18879};
    fewest_images = unit_ball[n_periodic] / measure;
    for (int a = 0; a < n_periodic; ++a) fewest_images *= larger(clear_radius, 0.0);
    fully_periodic = n_periodic == 3;
    return 0;
  }
};

}  // namespace kmlip::detail
