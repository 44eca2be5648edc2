// The input of a search as its kernels read it, in both the CPU and the GPU form. Positions and cells are converted to
// float64 as they are loaded, so no kernel of the search is a template on their type.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/math/vector3.hpp>
#include <kmlip/detail/neighbors/lattice.hpp>
#include <kmlip/status.hpp>
#include <kmlip/systems.hpp>
#include <kmlip/views.hpp>
#include <type_traits>

namespace kmlip::detail {

/// The arrays of a Systems as plain pointers. `in_double` gives the type of `positions` and `cells`.
struct Atoms {
  const void* positions;
  const void* cells;  // `cells`, `pbc`, `batch` and `mask` may each be null.
  const bool* pbc;
  const std::int64_t* batch;
  const bool* mask;
  std::int64_t n_systems;  // Negative if the last entry of `batch` gives the number.
  int n_atoms;
  int n_grids;  // One per system, or 1 if all systems share their cell and periodicity.
  bool cell_per_system, pbc_per_system, in_double;
  bool axes[3];  // False makes that axis open (not periodic) in every system.

  KOKKOS_FORCEINLINE_FUNCTION Vector3 row(const void* rows, std::int64_t index) const {
    return in_double ? Vector3::from(static_cast<const double*>(rows) + 3 * index)
                     : Vector3::from(static_cast<const float*>(rows) + 3 * index);
  }
  KOKKOS_FORCEINLINE_FUNCTION Vector3 position(int atom) const { return row(positions, atom); }
  KOKKOS_FORCEINLINE_FUNCTION bool is_real(int atom) const { return mask == nullptr || mask[atom]; }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t system_of(int atom) const { return batch != nullptr ? batch[atom] : 0; }

  /// Whether the atom's entry in `batch` is in range and no smaller than the entry before it.
  KOKKOS_FORCEINLINE_FUNCTION bool has_valid_system(int atom) const {
    const std::int64_t system = system_of(atom);
    return system >= 0 && system < (n_systems >= 0 ? n_systems : max_systems) &&
           (atom == 0 || system >= system_of(atom - 1));
  }

  /// The index of the first atom whose system is `system` or a later one, or n_atoms if there is none.
  KOKKOS_FUNCTION int first_atom_of(std::int64_t system) const {
    if (batch == nullptr) return system > 0 ? n_atoms : 0;
    return partition_point(0, n_atoms, [&](int atom) { return batch[atom] < system; });
  }

  KOKKOS_FORCEINLINE_FUNCTION Vector3 cell_vector(std::int64_t system, int axis) const {
    return cells != nullptr ? row(cells, (cell_per_system ? 3 * system : 0) + axis) : Vector3{};
  }

  KOKKOS_FORCEINLINE_FUNCTION Lattice lattice_of(std::int64_t system) const {
    Lattice lattice{};
    for (int a = 0; a < 3; ++a) {
      lattice.periodic[a] = axes[a] && (pbc != nullptr ? pbc[(pbc_per_system ? 3 * system : 0) + a] : cells != nullptr);
      lattice.vectors[a] = lattice.periodic[a] ? cell_vector(system, a) : Vector3{};
      lattice.multiples[a] = Vector3::axis(a);
    }
    return lattice;
  }
};

/// Checks the shapes of the arrays, and throws std::invalid_argument if they disagree.
template <class Space, class Scalar>
Atoms atoms_of(const Systems<Space, Scalar>& systems) {
  static_assert(std::is_same_v<Scalar, float> || std::is_same_v<Scalar, double>);
  const std::int64_t n_atoms = extent(systems.positions, 0);
  const std::int64_t n_cells = extent(systems.cells, 0);
  const std::int64_t n_pbc = extent(systems.pbc, 0);
  const auto n_grids = larger<std::int64_t>(larger(n_cells, n_pbc), 1);
  const std::int64_t n_systems = systems.n_systems < 0 && n_grids > 1 ? n_grids : systems.n_systems;
  expect_size("the number of atoms", n_atoms);
  expect_size("the number of systems", larger(n_systems, n_grids), max_systems);
  expect_shape("positions", systems.positions, n_atoms, 3);
  if (n_cells > 0) expect_shape("cells", systems.cells, n_cells > 1 ? n_systems : 1, 3, 3);
  if (n_pbc > 0) expect_shape("pbc", systems.pbc, n_pbc > 1 ? n_systems : 1, 3);
  if (systems.batch.size() > 0) expect_shape("batch", systems.batch, n_atoms);
  if (systems.mask.size() > 0) expect_shape("mask", systems.mask, n_atoms);
  return {systems.positions.data(),
          data_or_null(systems.cells),
          data_or_null(systems.pbc),
          data_or_null(systems.batch),
          data_or_null(systems.mask),
          n_systems,
          int(n_atoms),
          int(n_grids),
          n_cells > 1,
          n_pbc > 1,
          std::is_same_v<Scalar, double>,
          {systems.axes[0], systems.axes[1], systems.axes[2]}};
}

}  // namespace kmlip::detail
