// pair_vectors and its transpose. Apart from the padding, the vectors are linear in the positions and cells. Both take
// a cell per atom, so that the long sum for the gradient of a system's cell is left to gather_rows.
#include <kmlip/backend/neighbors.hpp>

#include "dispatch/autograd.hpp"
#include "segments/groups.hpp"

namespace kmlip::ops {
namespace {

/// A call with its indices filled in.
backend::VectorsCall vectors_call(Call& call, const Tensor& shifts, const Pairs& pairs, double padding_length) {
  return {call.precision(),
          nullptr,
          nullptr,
          nullptr,
          sized(call, pairs),
          call.array({"shifts", shifts}, at::kInt, {n_items_of(pairs.by_first), 3}, "(pairs, 3)"),
          padding_length};
}

Tensor vectors_kernel(const Tensor& positions, const Tensor& atom_cells, const Tensor& shifts, double padding_length,
                      const Pairs& pairs) {
  Call call("positions", positions);
  TORCH_CHECK_VALUE(atom_cells.defined() == shifts.defined(), "atom_cells and shifts must be given together");
  backend::VectorsCall work = vectors_call(call, shifts, pairs, padding_length);
  work.positions = call.values(call.leader, {pairs.n_atoms, 3}, "(atoms, 3)");
  work.atom_cells = call.values({"cell", atom_cells}, {pairs.n_atoms, 3, 3}, "(atoms, 3, 3)");
  work.vectors = call.result({n_items_of(pairs.by_first), 3});
  call.run(&backend::NeighborsTable::pair_vectors, work);
  return std::move(call.results[0]);
}

/// Without shifts the second result has no rows.
std::array<Tensor, 2> transpose_kernel(const Tensor& vectors, const Tensor& shifts, const Pairs& pairs) {
  Call call("vectors", vectors);
  expect_by_second(pairs, "The gradient of pair_vectors");
  backend::VectorsCall work = vectors_call(call, shifts, pairs, 0);
  work.vectors = call.values(call.leader, {n_items_of(pairs.by_first), 3}, "(pairs, 3)");
  work.positions = call.result({pairs.n_atoms, 3});
  work.atom_cells = call.result({shifts.defined() ? pairs.n_atoms : 0, 3, 3});
  call.run(&backend::NeighborsTable::pair_vectors_transpose, work);
  return call.result_array<2>();
}

const Operator vectors_op(
    "pair_vectors(Tensor positions, Tensor? atom_cells, Tensor? shifts, float padding_length, {}) -> Tensor",
    vectors_kernel);
const Operator transpose_op(
    "pair_vectors_transpose(Tensor vectors, Tensor? shifts, {}) -> (Tensor positions, Tensor atom_cells)",
    transpose_kernel);

Tensors vectors_backward(const Backward& backward, const Tensor& /*positions*/, const Tensor& /*atom_cells*/,
                         const Tensor& shifts, double /*padding_length*/, const Pairs& pairs) {
  const auto [positions, cells] = transpose_op(backward.grad_results[0], backward.needs[1] ? shifts : Tensor(), pairs);
  return {positions, cells};
}

Tensors transpose_backward(const Backward& backward, const Tensor& /*vectors*/, const Tensor& shifts,
                           const Pairs& pairs) {
  const Tensor cells = shifts.defined() ? backward.grad_results[1] : Tensor();
  return {vectors_op(backward.or_zeros(0, {pairs.n_atoms, 3}), cells, cells.defined() ? shifts : Tensor(), 0, pairs)};
}

const Gradient vectors_rule(vectors_op, 2, Saves::no_inputs, vectors_backward);
const Gradient transpose_rule(transpose_op, 1, Saves::no_inputs, transpose_backward);

Tensor cell_of_each_atom(const Tensor& cell, const Pairs& pairs) {
  TORCH_CHECK_VALUE(pairs.shifts.defined(),
                    "cell must be None, since the pairs were made without a cell or shifts; got a tensor");
  TORCH_CHECK_TYPE(cell.is_floating_point() && cell.device() == pairs.status().device(),
                   "cell must hold floats on the device of the pairs, ", pairs.status().device(), "; got ",
                   c10::getDtypeNames(cell.scalar_type()).first, " on ", cell.device());
  const bool is_shared = cell.dim() != 3;
  expect_shape({"cell", cell}, is_shared ? Shape{3, 3} : Shape{pairs.n_systems(), 3, 3}, "(3, 3) or (systems, 3, 3)");
  return gather_rows(is_shared ? cell.unsqueeze(0) : cell, systems_of(pairs, is_shared));
}

Tensor vectors_steps(const Tensor& positions, const Tensor& cell, const WholePairs& pairs) {
  TORCH_CHECK_VALUE(cell.defined() || !pairs.periodic(), "cell must be given, since the pairs are periodic; got None");
  const double padding_length = pairs.cutoff ? 2 * *pairs.cutoff : 1e3;
  const Tensor atom_cells = cell.defined() ? cell_of_each_atom(cell, pairs) : Tensor();
  return vectors_op(positions.dim() == 3 ? positions.flatten(0, 1) : positions, atom_cells,
                    cell.defined() ? pairs.shifts : Tensor(), padding_length, pairs);
}

const Operator vectors_of_op("_vectors_of(Tensor positions, Tensor? cell, {}) -> Tensor", vectors_steps,
                             {.composite = true});

}  // namespace

Tensor pair_vectors(const Tensor& positions, const Pairs& pairs, const std::optional<Tensor>& cell) {
  return vectors_steps(positions, cell.value_or(Tensor()), {{pairs}});
}

}  // namespace kmlip::ops
