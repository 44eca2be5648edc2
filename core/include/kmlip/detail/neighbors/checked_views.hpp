// Refuses the views of a search or of pair vectors whose shapes are right but whose rows have gaps.
#pragma once

#include <kmlip/detail/common/view_checks.hpp>
#include <kmlip/systems.hpp>

namespace kmlip::detail {

template <class Space, class Scalar>
void expect_contiguous_systems(const Systems<Space, Scalar>& systems) {
  expect_contiguous("positions", systems.positions);
  expect_contiguous("cells", systems.cells);
  expect_contiguous("pbc", systems.pbc);
}

template <class Positions, class Cells, class Shifts, class Vectors>
void expect_contiguous_vectors(const Positions& positions, const Cells& atom_cells, const Shifts& shifts,
                               const Vectors& vectors) {
  expect_contiguous("positions", positions);
  expect_contiguous("vectors", vectors);
  expect_contiguous("atom_cells", atom_cells);
  if (atom_cells.size() > 0) expect_contiguous("shifts", shifts);
}

}  // namespace kmlip::detail
