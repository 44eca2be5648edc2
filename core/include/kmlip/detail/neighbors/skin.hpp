// The skin check of a Verlet list, with the same kernels on a CPU and a GPU: decides whether a list that was searched
// at cutoff + skin may lack a pair that is now within the cutoff.
//
// Let F be the linear map from the old cell to the new one, and let u = x - x0 F be the part of an atom's displacement
// that F does not explain. A pair that was not listed had a vector D0 with |D0| >= cutoff + skin, and now has the
// vector D = D0 F + u[second] - u[first]. So the list stays valid while every |u| < (s (cutoff + skin) - cutoff) / 2,
// where s is a lower bound on the singular values of F.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/math/vector3.hpp>
#include <kmlip/detail/neighbors/atoms.hpp>
#include <kmlip/detail/neighbors/lattice.hpp>

namespace kmlip::detail {

/// Initialises `stale`: true if the list has a fault, and otherwise false.
struct StartSkinCheck {
  const std::int32_t* status;  // May be null.
  bool* stale;

  KOKKOS_FUNCTION void operator()(std::int64_t /*index*/) const { *stale = status != nullptr && *status != 0; }
};

/// Sets `stale` if any atom has moved too far, or its system, mask or periodicity has changed.
struct CheckSkin {
  Atoms now, then;
  double cutoff, skin;
  bool* stale;

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    if (!holds_for(int(atom)) && !*stale) *stale = true;
  }

  /// Whether the list is still valid as far as this atom is concerned. It is false if a position or cell is not finite,
  /// so that the search runs again and reports the fault.
  KOKKOS_FORCEINLINE_FUNCTION bool holds_for(int atom) const {
    const std::int64_t system = now.system_of(atom);
    if (!now.has_valid_system(atom) || system != then.system_of(atom) || now.is_real(atom) != then.is_real(atom)) {
      return false;
    }
    if (!now.is_real(atom)) return true;
    const Lattice lattice = now.lattice_of(system);
    Lattice old = then.lattice_of(system);
    Vector3 changes[3];
    bool deformed = false;
    for (int a = 0; a < 3; ++a) {
      if (lattice.periodic[a] != old.periodic[a]) return false;
      changes[a] = lattice.vectors[a] - old.vectors[a];
      deformed |= changes[a].sum_of_magnitudes() != 0;
    }

    const Vector3 start = then.position(atom);
    Vector3 motion = now.position(atom) - start;
    double stretch = 1;
    if (deformed) {
      old.complete_basis();
      Vector3 rows[3] = {Vector3::axis(0), Vector3::axis(1), Vector3::axis(2)};
      for (int a = 0; a < 3; ++a) {
        const Vector3 reciprocal = old.reciprocal(a);
        motion = motion - changes[a] * start.dot(reciprocal);
        rows[0] = rows[0] + changes[a] * reciprocal.x;
        rows[1] = rows[1] + changes[a] * reciprocal.y;
        rows[2] = rows[2] + changes[a] * reciprocal.z;
      }
      stretch = least_stretch(rows);
    }
    // The factor 1 - 1e-6 leaves a margin for rounding.
    const double allowed = (stretch * (cutoff + skin) * (1 - 1e-6) - cutoff) / 2;
    return allowed > 0 && motion.square() < allowed * allowed;
  }

  /// A lower bound on the singular values of F, from the Gershgorin discs of F F^T. It is 1 for a rotation, so rotating
  /// the cell uses up none of the skin.
  KOKKOS_FORCEINLINE_FUNCTION static double least_stretch(const Vector3 (&rows)[3]) {
    double least = rows[0].square();
    for (int a = 0; a < 3; ++a) {
      least = smaller(least, rows[a].square() - Kokkos::abs(rows[a].dot(rows[(a + 1) % 3])) -
                                 Kokkos::abs(rows[a].dot(rows[(a + 2) % 3])));
    }
    return least > 0 ? Kokkos::sqrt(least) : 0;
  }
};

}  // namespace kmlip::detail
