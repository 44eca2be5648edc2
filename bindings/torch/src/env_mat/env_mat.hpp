// What the operators of the environment matrix share.
#pragma once

#include <kmlip/backend/env_mat.hpp>

#include "dispatch/autograd.hpp"
#include "dispatch/call.hpp"

namespace kmlip::ops::env {

using backend::EnvMatTable;
using Two = std::array<Tensor, 2>;
using Three = std::array<Tensor, 3>;

/// A table of neighbours, with a row of slots for each centre of each frame.
struct Table {
  Tensor nlist, shifts, status;
  c10::SymInt n_atoms;

  c10::SymInt n_frames() const { return nlist.sym_size(0); }
  Shape slot_vectors() const { return {n_frames(), nlist.sym_size(1), nlist.sym_size(2), 3}; }
  /// Checks the table, and gives it as a kernel takes it.
  EnvTable arrays(Call& call) const;
};

void fields(Table& table, auto&& field) {
  field("Tensor nlist", table.nlist);
  field("Tensor? shifts", table.shifts);
  field("Tensor status", table.status);
  field("SymInt n_atoms", table.n_atoms);
}

/// What turns the vectors of the slots into the matrix.
struct Terms {
  Tensor types, davg, dstd;
  double rcut, rcut_smth, protection;
};

void fields(Terms& terms, auto&& field) {
  field("Tensor types", terms.types);
  field("Tensor? davg", terms.davg);
  field("Tensor? dstd", terms.dstd);
  field("float rcut", terms.rcut);
  field("float rcut_smth", terms.rcut_smth);
  field("float protection", terms.protection);
}

struct Rows : Terms {
  Tensor nlist;

  /// The shape of an array with these axes for each slot.
  Shape shape(std::initializer_list<c10::SymInt> per_slot) const;
  /// Checks the terms and any gradients of the results, and gives a kernel's arrays with only those filled in.
  EnvRows<void> arrays(Call& call, const Tensor& grad_em = {}, const Tensor& grad_switches = {}) const;
};

void fields(Rows& rows, auto&& field) {
  field("Tensor nlist", rows.nlist);
  fields(static_cast<Terms&>(rows), field);
}

/// searched_matrix and matrix_of_table both return the first three, and the search goes on with the others. After those
/// come the results that were asked for: any shifts or switches, and last em_deriv.
enum Result : std::uint8_t {
  em_result,
  rij_result,
  status_result,
  nlist_result,
  dropped_result,
  outcome_result,
  shifts_result
};

struct TableSearch {
  Tensor positions, cell, pbc;
  std::array<bool, 3> axes;
  std::vector<std::int64_t> sel;
  bool nearest_first, with_shifts;
  std::int64_t n_types;
};

void fields(TableSearch& search, auto&& field) {
  field("Tensor positions", search.positions);
  field("Tensor? cell", search.cell);
  field("Tensor? pbc", search.pbc);
  field("bool[3] axes", search.axes);
  field("int[] sel", search.sel);
  field("bool nearest_first", search.nearest_first);
  field("bool with_shifts", search.with_shifts);
  field("int n_types", search.n_types);
}

Tensors searched_matrix(const TableSearch& search, bool with_deriv, const Terms& terms);
Tensors matrix_of_table(const Tensor& positions, const Tensor& cell, const Tensor& shifts, std::int64_t n_types,
                        bool with_deriv, const Rows& rows);
/// Copies of those arguments that are defined, with the indices in int64.
Tensors copies_of(const Tensor& types, const Tensor& nlist, const Tensor& dstd);

// The linear maps of table_maps.cpp. A second result that a map does not have is empty.
using MapOperator = Operator<Two, const Tensor&, const Tensor&, const Table&>;
extern const MapOperator slot_vectors_op, slot_transpose_op, outer_sums_op;

/// The gradient for rij, of an energy with these gradients for the matrix and the switches.
Tensor rows_gradient(const Tensor& rij, const Tensor& grad_em, const Tensor& grad_switches, const Rows& rows);

}  // namespace kmlip::ops::env
