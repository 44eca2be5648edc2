// pair_vectors, which is linear in the positions and cells but for its padding, and its transpose. Each is
// the other's backward. They take a cell per atom, so that gather_rows does the long sum for the cell's gradient.
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros_like.h>

#include <kmlip/backend/neighbors.hpp>
#include <tuple>

#include "dispatch/loader.hpp"
#include "dispatch/operator.hpp"

namespace kmlip::ops {
namespace {

using at::Tensor;
using backend::NeighborsTable;

Tensor checked_shifts(const OptionalTensor& shifts, const Pairs& pairs, const Named& values) {
  if (!shifts) return {};
  expect_same_device({"shifts", *shifts}, values);
  expect_dtype({"shifts", *shifts}, at::kInt);
  expect_shape({"shifts", *shifts}, {n_items_of(pairs.by_first), 3}, "(pairs, 3)");
  return shifts->contiguous();
}

Tensor vectors_kernel(const Tensor& positions, const OptionalTensor& atom_cells, const OptionalTensor& given_shifts,
                      double padding_length, KMLIP_PAIRS_PARAMETERS) {
  const Named leader{"positions", positions};
  const backend::Precision precision = precision_of(leader);
  const Pairs pairs = checked(KMLIP_PAIRS_FROM_PARAMETERS, leader);
  const Tensor shifts = checked_shifts(given_shifts, pairs, leader);
  expect_shape(leader, {pairs.n_atoms, 3}, "(atoms, 3)");
  TORCH_CHECK_VALUE(atom_cells.has_value() == shifts.defined(), "atom_cells and shifts must be given together");
  if (atom_cells) {
    expect_same_dtype({"cell", *atom_cells}, leader);
    expect_shape({"atom_cells", *atom_cells}, {pairs.n_atoms, 3, 3}, "(atoms, 3, 3)");
  }
  Tensor vectors = allocate({n_items_of(pairs.by_first), 3}, positions);
  if (positions.is_meta()) return vectors;

  const Target target(positions.device());
  const Tensor dense_positions = positions.contiguous();
  const Tensor dense_cells = contiguous(tensor_of(atom_cells));
  target.table<NeighborsTable>().pair_vectors(
      target.launch(), {precision, data_of(dense_positions), data_of(dense_cells), data_of(vectors), data_of(pairs),
                        data_of<std::int32_t>(shifts), padding_length});
  return vectors;
}

// Without shifts the second result has no rows.
std::tuple<Tensor, Tensor> transpose_kernel(const Tensor& vectors, const OptionalTensor& given_shifts,
                                            KMLIP_PAIRS_PARAMETERS) {
  const Named leader{"vectors", vectors};
  const backend::Precision precision = precision_of(leader);
  const Pairs pairs = checked(KMLIP_PAIRS_FROM_PARAMETERS, leader);
  const Tensor shifts = checked_shifts(given_shifts, pairs, leader);
  expect_by_second(pairs, "The gradient of pair_vectors");
  expect_shape(leader, {n_items_of(pairs.by_first), 3}, "(pairs, 3)");
  Tensor positions = allocate({pairs.n_atoms, 3}, vectors);
  Tensor atom_cells = allocate({shifts.defined() ? pairs.n_atoms : 0, 3, 3}, vectors);
  if (vectors.is_meta()) return {positions, atom_cells};

  const Target target(vectors.device());
  const Tensor dense_vectors = vectors.contiguous();
  target.table<NeighborsTable>().pair_vectors_transpose(
      target.launch(), {precision, data_of(positions), shifts.defined() ? data_of(atom_cells) : nullptr,
                        data_of(dense_vectors), data_of(pairs), data_of<std::int32_t>(shifts), 0});
  return {positions, atom_cells};
}

// The functions below carry the shifts, where there are any, in pairs.shifts.
Tensor call_vectors(const Tensor& positions, const OptionalTensor& atom_cells, double padding_length,
                    const Pairs& pairs) {
  static const auto handle = find_operator<decltype(vectors_kernel)>("pair_vectors");
  return call_with_pairs(handle, pairs, positions, atom_cells, optional_of(pairs.shifts), padding_length);
}

std::tuple<Tensor, Tensor> call_transpose(const Tensor& vectors, const Pairs& pairs) {
  static const auto handle = find_operator<decltype(transpose_kernel)>("pair_vectors_transpose");
  return call_with_pairs(handle, pairs, vectors, optional_of(pairs.shifts));
}

Pairs with_shifts(Pairs pairs, Tensor shifts) {
  pairs.shifts = std::move(shifts);
  return pairs;
}

struct PairVectors : torch::autograd::Function<PairVectors> {
  static Tensor forward(AutogradContext* context, const Tensor& positions, const OptionalTensor& atom_cells,
                        double padding_length, const Pairs& pairs) {
    save_with_pairs(context, {pairs.shifts}, pairs);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return call_vectors(positions, atom_cells, padding_length, pairs);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const bool for_cells = saved[0].defined() && context->needs_input_grad(1);
    auto [positions, atom_cells] =
        call_transpose(gradients[0], with_shifts(saved_pairs(context, saved), for_cells ? saved[0] : Tensor()));
    return {positions, for_cells ? atom_cells : Tensor(), {}, {}};
  }
};

struct PairVectorsTranspose : torch::autograd::Function<PairVectorsTranspose> {
  static variable_list forward(AutogradContext* context, const Tensor& vectors, const Pairs& pairs) {
    save_with_pairs(context, {pairs.shifts}, pairs);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    auto [positions, atom_cells] = call_transpose(vectors, pairs);
    return {positions, atom_cells};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const OptionalTensor atom_cells = saved[0].defined() ? OptionalTensor(gradients[1]) : std::nullopt;
    return {call_vectors(gradients[0], atom_cells, 0, with_shifts(saved_pairs(context, saved), saved[0])), {}};
  }
};

Tensor vectors_autograd(const Tensor& positions, const OptionalTensor& atom_cells, const OptionalTensor& shifts,
                        double padding_length, KMLIP_PAIRS_PARAMETERS) {
  const Pairs pairs = with_shifts(KMLIP_PAIRS_FROM_PARAMETERS, tensor_of(shifts));
  if (is_differentiated(positions) || is_differentiated(tensor_of(atom_cells)))
    return PairVectors::apply(positions, atom_cells, padding_length, pairs);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_vectors(positions, atom_cells, padding_length, pairs);
}

std::tuple<Tensor, Tensor> transpose_autograd(const Tensor& vectors, const OptionalTensor& shifts,
                                              KMLIP_PAIRS_PARAMETERS) {
  const Pairs pairs = with_shifts(KMLIP_PAIRS_FROM_PARAMETERS, tensor_of(shifts));
  if (is_differentiated(vectors)) {
    const variable_list results = PairVectorsTranspose::apply(vectors, pairs);
    return {results[0], results[1]};
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_transpose(vectors, pairs);
}

}  // namespace

Tensor pair_vectors(const Tensor& positions, const Pairs& pairs, const OptionalTensor& cell) {
  TORCH_CHECK_VALUE(cell.has_value() == pairs.shifts.defined(),
                    "cell must be given exactly when the pairs were searched with one");
  if (!cell) return call_vectors(positions, std::nullopt, 0, pairs);
  const Segments& systems = pairs.by_system;
  if (cell->dim() == 3) return call_vectors(positions, gather_rows(*cell, systems), 0, pairs);
  const Segments all_atoms{
      at::zeros_like(systems.ids), at::arange(2, systems.offsets.options()).mul(positions.size(0)), {}, systems.status};
  return call_vectors(positions, gather_rows(cell->unsqueeze(0), all_atoms), 0, pairs);
}

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  library.def(
      "pair_vectors(Tensor positions, Tensor? atom_cells, Tensor? shifts, float padding_length, " KMLIP_PAIRS_SCHEMA
      ") -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def("pair_vectors_transpose(Tensor vectors, Tensor? shifts, " KMLIP_PAIRS_SCHEMA
              ") -> (Tensor positions, Tensor atom_cells)",
              {at::Tag::pt2_compliant_tag});
  register_differentiable(library, "pair_vectors", TORCH_FN(vectors_kernel), TORCH_FN(vectors_autograd));
  register_differentiable(library, "pair_vectors_transpose", TORCH_FN(transpose_kernel), TORCH_FN(transpose_autograd));
}

}  // namespace kmlip::ops
