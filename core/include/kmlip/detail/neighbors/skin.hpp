// Decides whether a list that was searched at cutoff + skin may have lost a pair.
//
// Let F map the old cell to the new, and let u = x - x0 F be an atom's motion beyond that. A pair that was not
// listed had |D0| >= cutoff + skin and now has D = D0 F + u[second] - u[first]. So the list holds while every
// |u| < (s (cutoff + skin) - cutoff) / 2, where s is a lower bound on the singular values of F.
#pragma once

#include <cstdint>
#include <kmlip/detail/neighbors/atoms.hpp>

namespace kmlip::detail {

struct StartSkinCheck {
  const std::int32_t* status;  // May be null.
  bool* stale;

  KOKKOS_FUNCTION void operator()(std::int64_t /*index*/) const { *stale = status != nullptr && *status != 0; }
};

struct CheckSkin {
  Atoms now, then;
  double cutoff, skin;
  bool* stale;

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    if (!holds_for(int(atom)) && !*stale) *stale = true;
  }

  /// False for anything that is not finite, which the search then reports.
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
    const double allowed = (stretch * (cutoff + skin) * (1 - 1e-6) - cutoff) / 2;  // Less the rounding.
    return allowed > 0 && motion.square() < allowed * allowed;
  }

  /// By Gershgorin's discs of F F^T, so that a rotation costs nothing.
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
