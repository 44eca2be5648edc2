// The geometry of one cell: its reduced basis and its reciprocal vectors. The binning stage and the skin check use it,
// in both the CPU and the GPU form.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/detail/math/vector3.hpp>

namespace kmlip::detail {

/// A basis of the lattice. The vector of an open (not periodic) axis is zero until complete_basis() replaces it.
struct Lattice {
  Vector3 vectors[3];
  Vector3 multiples[3];  // Each of `vectors` as an integer combination of the caller's cell vectors.
  bool periodic[3];

  /// Replaces the vector of each open axis by a unit vector normal to the others. Returns the volume, area or length
  /// that the periodic vectors span, or 1 if there are none.
  KOKKOS_FORCEINLINE_FUNCTION double complete_basis() {
    if (periodic[0] && periodic[1] && periodic[2]) return Kokkos::abs(vectors[0].dot(vectors[1].cross(vectors[2])));
    if (!periodic[0] && !periodic[1] && !periodic[2]) {
      for (int a = 0; a < 3; ++a) vectors[a] = Vector3::axis(a);
      return 1;
    }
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
        const Vector3 trial = residual(Vector3::axis(k));
        if (trial.square() > best.square()) best = trial;
      }
      vectors[a] = normals[a] = best * (1 / best.length());
    }
    return measure;
  }

  /// Lattice reduction: makes the vectors as short as it can without changing the lattice, so that a skewed cell is no
  /// slower to search than a compact cell of the same lattice.
  KOKKOS_FORCEINLINE_FUNCTION void reduce() {
    bool changed = true;
    for (int sweep = 0; changed && sweep < 200; ++sweep) {
      changed = shorten<0, 1, 2>();
      changed |= shorten<1, 2, 0>();
      changed |= shorten<2, 0, 1>();
    }
  }

  /// The reciprocal vector of axis `a`: its dot product with a position is the fractional coordinate along that axis.
  /// The basis must be complete.
  KOKKOS_FORCEINLINE_FUNCTION Vector3 reciprocal(int a) const {
    const Vector3 normal = vectors[(a + 1) % 3].cross(vectors[(a + 2) % 3]);
    return normal * (1 / normal.dot(vectors[a]));
  }

 private:
  /// Subtracts multiples of vectors B and C from vector A where that shortens it. Returns whether A changed.
  template <int A, int B, int C>
  KOKKOS_FORCEINLINE_FUNCTION bool shorten() {
    if (!periodic[A] || (vectors[A].dot(vectors[B]) == 0 && vectors[A].dot(vectors[C]) == 0)) return false;
    bool changed = false;
    const auto subtract = [&](double of_b, double of_c) {
      const Vector3 trial = vectors[A] - vectors[B] * of_b - vectors[C] * of_c;
      if (!(trial.square() < vectors[A].square() * (1 - 2e-6))) return;
      vectors[A] = trial;
      multiples[A] = multiples[A] - multiples[B] * of_b - multiples[C] * of_c;
      changed = true;
    };
    if (periodic[B]) subtract(Kokkos::round(vectors[A].dot(vectors[B]) / vectors[B].square()), 0);
    if (periodic[C]) subtract(0, Kokkos::round(vectors[A].dot(vectors[C]) / vectors[C].square()));
    for (int signs = 0; signs < 4 && periodic[B] && periodic[C]; ++signs) {
      subtract(signs % 2 == 0 ? 1 : -1, signs < 2 ? 1 : -1);
    }
    return changed;
  }
};

}  // namespace kmlip::detail
