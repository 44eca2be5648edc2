// Four maps on a table of neighbours. Each is linear in each of its inputs, so its gradients are among the four.
#include "env_mat/env_mat.hpp"

namespace kmlip::ops::env {

using backend::EnvMap;

EnvTable Table::arrays(Call& call) const {
  expect_dimensions({"nlist", nlist}, 3, "(frames, centers, slots)");
  TORCH_CHECK_VALUE(holds(nlist.sym_size(1).sym_le(n_atoms)), "nlist must have at most a row for each of the ", n_atoms,
                    " atoms of a frame; got ", nlist.sym_size(1));
  expect_within_limit("the size of nlist", nlist.sym_numel());
  expect_within_limit("the number of atoms", n_frames() * n_atoms);
  return {known(n_frames()),
          known(n_atoms),
          known(nlist.sym_size(1)),
          known(nlist.sym_size(2)),
          call.array({"nlist", nlist}, at::kLong, nlist.sym_sizes(), ""),
          call.array({"shifts", shifts}, at::kInt, slot_vectors(), "(frames, centers, slots, 3)"),
          call.array({"status", status}, at::kInt, {}, "()")};
}

namespace {

Two compute_map(EnvMap map, const Tensor& first, const Tensor& second, const Table& table) {
  Call call("the first argument", first);
  backend::EnvMapCall work{map, call.precision(), table.arrays(call), {}, {}};
  const Shape positions{table.n_frames(), table.n_atoms, 3};
  const Shape matrices{table.n_frames(), table.n_atoms, 3, 3};
  const Shape totals{table.n_frames(), 3, 3};
  const Shape slots = table.slot_vectors();
  const Shape none{0};
  const Shape& cells = table.shifts.defined() ? totals : none;
  // The shapes of the two inputs and the two results of each map.
  const Shape* const forms[4][4] = {{&positions, &cells, &slots, &none},
                                    {&slots, &none, &positions, &cells},
                                    {&slots, &slots, &matrices, &totals},
                                    {&matrices, &slots, &slots, &none}};
  const auto& shapes = forms[int(map)];
  TORCH_CHECK_VALUE(second.defined() == (shapes[1] != &none), "cell and shifts must be given together; got one");
  work.inputs = {call.values(call.leader, *shapes[0], "that suits nlist"),
                 call.values({"the second argument", second}, *shapes[1], "that suits nlist")};
  work.outputs = {call.result(*shapes[2]), call.result(*shapes[3])};
  call.run(&EnvMatTable::map, work, call.workspace(&EnvMatTable::map_workspace, work));
  return call.result_array<2>();
}

template <EnvMap Map>
Two map_kernel(const Tensor& first, const Tensor& second, const Table& table) {
  return compute_map(Map, first, second, table);
}

const MapOperator spread_op("_env_spread(Tensor matrices, Tensor? vectors, {}) -> (Tensor, Tensor)",
                            map_kernel<EnvMap::spread>);

}  // namespace

const MapOperator slot_vectors_op("_env_vectors(Tensor positions, Tensor? cell, {}) -> (Tensor, Tensor)",
                                  map_kernel<EnvMap::vectors>);
const MapOperator slot_transpose_op("_env_vectors_transpose(Tensor by_rij, Tensor? nothing, {}) -> (Tensor, Tensor)",
                                    map_kernel<EnvMap::vectors_transpose>);
const MapOperator outer_sums_op("_env_outer_sums(Tensor left, Tensor? right, {}) -> (Tensor, Tensor)",
                                map_kernel<EnvMap::outer_sums>);

namespace {

Tensors slot_vectors_backward(const Backward& backward, const Tensor& /*positions*/, const Tensor& /*cell*/,
                              Table table) {
  if (!backward.needs[1]) table.shifts.reset();
  const auto [positions, cell] = slot_transpose_op(backward.or_zeros(0, table.slot_vectors()), {}, table);
  return {positions, cell};
}

Tensors slot_transpose_backward(const Backward& backward, const Tensor& /*rij*/, const Tensor& /*none*/, Table table) {
  if (!backward.grad_results[1].defined()) table.shifts.reset();
  const Tensor cell = table.shifts.defined() ? backward.grad_results[1] : Tensor();
  return {slot_vectors_op(backward.or_zeros(0, {table.n_frames(), table.n_atoms, 3}), cell, table)[0]};
}

Tensors outer_sums_backward(const Backward& backward, const Tensor& left, const Tensor& right, const Table& table) {
  // The sum of a frame is that of its atoms, so its gradient is added to theirs.
  Tensor matrices = backward.or_zeros(0, {table.n_frames(), table.n_atoms, 3, 3});
  if (backward.grad_results[1].defined()) matrices = matrices.add(backward.grad_results[1].unsqueeze(1));
  return {backward.needs[0] ? spread_op(matrices, right, table)[0] : Tensor(),
          backward.needs[1] ? spread_op(matrices.mT(), left, table)[0] : Tensor()};
}

Tensors spread_backward(const Backward& backward, const Tensor& matrices, const Tensor& vectors, const Table& table) {
  const Tensor gradient = backward.or_zeros(0, table.slot_vectors());
  return {backward.needs[0] ? outer_sums_op(gradient, vectors, table)[0] : Tensor(),
          backward.needs[1] ? spread_op(matrices.mT(), gradient, table)[0] : Tensor()};
}

const Gradient slot_vectors_rule(slot_vectors_op, 2, Saves::no_inputs, slot_vectors_backward);
const Gradient slot_transpose_rule(slot_transpose_op, 1, Saves::no_inputs, slot_transpose_backward);
const Gradient outer_sums_rule(outer_sums_op, 2, Saves::other_inputs, outer_sums_backward);
const Gradient spread_rule(spread_op, 2, Saves::other_inputs, spread_backward);

}  // namespace
}  // namespace kmlip::ops::env
