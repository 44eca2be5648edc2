// The environment matrix from positions, with a search or on a given table. Each form is a single operator, and its
// first derivative is one more, because calling several would take the CPU longer than the kernels take on a GPU.
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <numeric>
#include <span>

#include "env_mat/env_mat.hpp"

namespace kmlip::ops::env {
namespace {

/// Searches for the table, and gives the results from rij to the shifts. The place of the matrix is left undefined.
void find_table(Call& call, const TableSearch& search, const Tensor& types, double rcut) {
  const auto& sel = search.sel;
  expect_dimensions(call.leader, 3, "(frames, atoms, 3)");
  const c10::SymInt n_frames = search.positions.sym_size(0);
  const c10::SymInt n_atoms = search.positions.sym_size(1);
  expect_positive("rcut", rcut);
  TORCH_CHECK_VALUE(!sel.empty() && sel.size() <= max_type_blocks, "sel must hold from 1 to ", max_type_blocks,
                    " numbers; got ", sel.size());
  for (const std::int64_t size : sel) expect_within_limit("each number of sel", size);
  const std::int64_t n_slots = std::reduce(sel.begin(), sel.end());
  expect_within_limit("the sum of sel", n_slots);
  expect_within_limit("the number of atoms", n_frames * n_atoms);
  expect_within_limit("the sum of sel times the number of atoms", n_frames * n_atoms * n_slots);

  EnvSearch<void> arrays{};
  std::tie(arrays.n_frames, arrays.n_atoms, arrays.n_types) =
      std::tuple(known(n_frames), known(n_atoms), search.n_types);
  std::tie(arrays.axes, arrays.rcut, arrays.sel, arrays.n_blocks) =
      std::tuple(search.axes, rcut, sel.data(), sel.size());
  arrays.truncation = search.nearest_first ? Truncation::nearest : Truncation::per_type;
  arrays.positions = call.values(call.leader, {n_frames, n_atoms, 3}, "(frames, atoms, 3)");
  arrays.cells = call.values({"cell", search.cell}, {n_frames, 3, 3}, "(frames, 3, 3)");
  arrays.pbc = call.array({"pbc", search.pbc}, at::kBool, {n_frames, 3}, "(frames, 3)");
  arrays.types = call.indices({"types", types}, {n_frames, n_atoms}, "(frames, atoms)");
  call.results.emplace_back();
  arrays.rij = call.result({n_frames, n_atoms, n_slots, 3});
  arrays.status = call.result({}, at::kInt);
  arrays.nlist = call.result({n_frames, n_atoms, n_slots}, at::kLong);
  arrays.dropped = call.result({n_frames}, at::kInt);
  arrays.outcome = call.result({}, at::kInt);
  if (search.with_shifts) arrays.shifts = call.result({n_frames, n_atoms, n_slots, 3}, at::kInt);
  call.run(&EnvMatTable::neighbors, call.precision(), arrays,
           call.workspace(&EnvMatTable::neighbors_workspace, call.precision(), arrays));
}

/// For DeePMD-kit, which asks for the table and the matrix in separate calls.
Three table_kernel(const Tensor& positions, const Tensor& types, const Tensor& cell, double rcut,
                   const std::vector<std::int64_t>& sel, std::int64_t n_types) {
  Call call("positions", positions);
  find_table(call, {positions, cell, {}, {true, true, true}, sel, true, true, n_types}, types, rcut);
  return {call.results[nlist_result], call.results[shifts_result], call.results[status_result]};
}

Tensors searched_kernel(const TableSearch& search, bool with_deriv, const Terms& terms) {
  Call call("positions", search.positions);
  find_table(call, search, terms.types, terms.rcut);
  const Rows rows{terms, call.results[nlist_result]};
  EnvRows<void> arrays = rows.arrays(call);
  arrays.rij.value = address(call.results[rij_result]);
  arrays.em.value = address(call.results[em_result] = call.allocate(rows.shape({4})));
  if (with_deriv) arrays.em_deriv = call.result(rows.shape({4, 3}));
  call.run(&EnvMatTable::rows, call.precision(), arrays, Derivative::none);
  return std::move(call.results);
}

Tensors given_kernel(const Tensor& positions, const Tensor& cell, const Tensor& shifts, bool with_switches,
                     std::int64_t n_types, bool with_deriv, const Rows& rows) {
  Call call("positions", positions);
  expect_dimensions(call.leader, 3, "(frames, atoms, 3)");
  TORCH_CHECK_VALUE(cell.defined() == shifts.defined(), "cell and shifts must be given together; got one");
  const Table table{rows.nlist, shifts, {}, positions.sym_size(1)};
  EnvTable entries = table.arrays(call);
  EnvRows<void> arrays = rows.arrays(call);
  arrays.em.value = call.result(rows.shape({4}));
  const Address rij = call.result(rows.shape({3}));
  entries.status = call.result({}, at::kInt);
  if (with_switches) arrays.switches.value = call.result(rows.shape({}));
  if (with_deriv) arrays.em_deriv = call.result(rows.shape({4, 3}));
  call.run(&EnvMatTable::rows_of_table, call.precision(), entries,
           call.values(call.leader, {table.n_frames(), table.n_atoms, 3}, "(frames, atoms, 3)"),
           call.values({"cell", cell}, {table.n_frames(), 3, 3}, "(frames, 3, 3)"), n_types, rij, arrays);
  return std::move(call.results);
}

/// The gradient for the positions, and with shifts that for the cell. It has no derivative of its own.
Tensors plain_gradient_kernel(const Tensor& rij, const Tensor& grad_em, const Tensor& grad_switches,
                              const Tensor& shifts, const Tensor& status, const c10::SymInt& n_atoms,
                              const Rows& rows) {
  Call call("rij", rij);
  const EnvTable entries = Table{rows.nlist, shifts, status, n_atoms}.arrays(call);
  EnvRows<void> arrays = rows.arrays(call, grad_em, grad_switches);
  arrays.rij.value = call.values(call.leader, rows.shape({3}), "(frames, centers, slots, 3)");
  const Address grad_positions = call.result({rij.sym_size(0), n_atoms, 3});
  const Address grad_cell = shifts.defined() ? call.result({rij.sym_size(0), 3, 3}) : Address{};
  call.run(&EnvMatTable::gradient, call.precision(), entries, arrays, grad_positions, grad_cell,
           call.workspace(&EnvMatTable::gradient_workspace, call.precision(), entries));
  return std::move(call.results);
}

/// Copies of the inputs that are given, in one launch: three calls of clone() would add a sixth to a matrix's time.
Tensors copies_kernel(const Tensor& types, const Tensor& nlist, const Tensor& dstd) {
  Call call(dstd.defined() ? "dstd" : "types", dstd.defined() ? dstd : types);
  const auto copy = [&](const Named& source, bool holds_values) {
    if (!source.tensor.defined()) return backend::ArrayCopy{};
    const c10::SymIntArrayRef shape = source.tensor.sym_sizes();
    return backend::ArrayCopy{holds_values ? call.values(source, shape, "") : call.indices(source, shape, ""),
                              call.result(shape, holds_values ? dstd.scalar_type() : at::kLong),
                              known(source.tensor.sym_numel())};
  };
  call.run(
      &EnvMatTable::copy, dstd.defined() ? call.precision() : backend::Precision{},
      backend::EnvCopies{copy({"types", types}, false), copy({"nlist", nlist}, false), copy({"dstd", dstd}, true)});
  return std::move(call.results);
}

const Operator table_op(
    "_env_table(Tensor positions, Tensor types, Tensor? cell, float rcut, int[] sel, int n_types) -> "
    "(Tensor nlist, Tensor shifts, Tensor status)",
    table_kernel, {.no_gradient = true});
const Operator searched_op("env_mat({}, bool with_deriv, {}) -> Tensor[]", searched_kernel);
const Operator given_op(
    "env_mat_of_table(Tensor positions, Tensor? cell, Tensor? shifts, bool with_switches, int n_types, "
    "bool with_deriv, {}) -> Tensor[]",
    given_kernel);
const Operator plain_gradient_op(
    "_env_gradient(Tensor rij, Tensor? by_em, Tensor? by_switches, Tensor? shifts, Tensor status, "
    "SymInt n_atoms, {}) -> Tensor[]",
    plain_gradient_kernel);
const Operator copies_op("_env_copies(Tensor types, Tensor? nlist, Tensor? dstd) -> Tensor[]", copies_kernel,
                         {.no_gradient = true});

/// What the backward pass needs: the vectors, the table, its terms, and while tracing also the positions and cell. The
/// shifts are saved only where the cell needs a gradient.
Stack saved_for_matrix(const Tensor& positions, const Tensor& cell, const Tensors& results, const Rows& rows,
                       const Tensor& shifts) {
  const bool for_cell = cell.defined() && cell.requires_grad();
  TORCH_CHECK_VALUE(shifts.defined() || !for_cell,
                    "with_shifts must be true where cell requires a gradient; got false");
  const bool is_traced = c10::impl::TorchDispatchModeTLS::any_modes_set();
  Stack saved;
  push(saved, Three{results[rij_result], is_traced ? positions : Tensor(), is_traced && for_cell ? cell : Tensor()});
  push(saved, Table{rows.nlist, for_cell ? shifts : Tensor(), results[status_result], positions.sym_size(1)});
  push(saved, static_cast<const Terms&>(rows));
  return saved;
}

Tensors matrix_backward(const Backward& backward) {
  const auto& [grad_em, grad_rij] = std::tie(backward.grad_results[em_result], backward.grad_results[rij_result]);
  // Of the results that may or may not be there, only the switches and em_deriv are not integers.
  Tensor grad_switches;
  for (const Tensor& gradient : std::span(backward.grad_results).subspan(status_result)) {
    if (!gradient.defined()) continue;
    TORCH_CHECK(gradient.dim() == 3, "em_deriv has no derivative. Differentiate em, or use prod_force.");
    grad_switches = gradient;
  }
  auto [rij, positions, cell, table, terms] =
      take_all<Tensor, Tensor, Tensor, Table, Terms>(Stack(backward.extras).data());
  const Rows rows{terms, table.nlist};
  if (positions.defined() && at::GradMode::is_enabled()) {
    // make_fx records a saved result as detached, so the vectors get their history back from the inputs.
    const Tensor linear = slot_vectors_op(positions, cell, table)[0];
    rij = rij.detach().add(linear.sub(linear.detach()));
  }
  if (!grad_rij.defined() && !is_differentiated(rij) && !is_differentiated(grad_em) &&
      !is_differentiated(grad_switches))
    return plain_gradient_op(rij, grad_em, grad_switches, table.shifts, table.status, table.n_atoms, rows);
  Tensor total = grad_rij;
  if (grad_em.defined() || grad_switches.defined()) {
    const Tensor through_rows = rows_gradient(rij, grad_em, grad_switches, rows);
    total = total.defined() ? total.add(through_rows) : through_rows;
  }
  const auto [grad_positions, grad_cell] = slot_transpose_op(total, {}, table);
  return {grad_positions, grad_cell};
}

const Gradient searched_rule(
    searched_op, 2, Saves::only_extras, [](auto& backward, auto&...) { return matrix_backward(backward); },
    [](auto& results, auto& search, bool, auto& terms) {
      const Tensor shifts = search.with_shifts ? results[shifts_result] : Tensor();
      return saved_for_matrix(search.positions, search.cell, results, {terms, results[nlist_result]}, shifts);
    });

const Gradient given_rule(
    given_op, 2, Saves::only_extras, [](auto& backward, auto&...) { return matrix_backward(backward); },
    [](auto& results, auto& positions, auto& cell, auto& shifts, bool, auto, bool, auto& rows) {
      return saved_for_matrix(positions, cell, results, rows, shifts);
    });

}  // namespace

Tensors searched_matrix(const TableSearch& search, bool with_deriv, const Terms& terms) {
  return searched_op(search, with_deriv, terms);
}

Tensors matrix_of_table(const Tensor& positions, const Tensor& cell, const Tensor& shifts, std::int64_t n_types,
                        bool with_deriv, const Rows& rows) {
  return given_op(positions, cell, shifts, false, n_types, with_deriv, rows);
}

Tensors copies_of(const Tensor& types, const Tensor& nlist, const Tensor& dstd) {
  return copies_op(types, nlist, dstd);
}

}  // namespace kmlip::ops::env
