// The arguments and the first half of a neighbour search, which all its forms share.
#pragma once

#include <kmlip/backend/neighbors.hpp>

#include "segments/groups.hpp"

namespace kmlip::ops {

using OptionalSize = std::optional<c10::SymInt>;

struct Search {
  Tensor positions;
  double cutoff;
  Tensor cell, pbc;
  std::array<bool, 3> axes;  ///< False opens an axis in every system, with no tensor on the device.
  Tensor batch;
  OptionalSize n_systems;
  Tensor mask;
  OptionalSize n_centers;

  c10::SymInt n_atoms() const { return positions.sym_size(0); }
  c10::SymInt n_rows() const { return n_centers.value_or(n_atoms()); }
  /// Checks the arguments. It fills in n_systems, unless only the values of `batch` tell it.
  backend::SizedSystems systems(Call& call);
  /// Raises the fault of a summary that has been read, and names its culprit.
  [[noreturn]] void raise(const SearchSummary& summary) const;
};

void fields(Search& search, auto&& field) {
  field("Tensor positions", search.positions);
  field("float cutoff", search.cutoff);
  field("Tensor? cell", search.cell);
  field("Tensor? pbc", search.pbc);
  field("bool[3] axes", search.axes);
  field("Tensor? batch", search.batch);
  field("SymInt? n_systems", search.n_systems);
  field("Tensor? mask", search.mask);
  field("SymInt? n_centers", search.n_centers);
}

}  // namespace kmlip::ops
