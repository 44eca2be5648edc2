// The symmetric contraction, as a polynomial with coefficients by element.
#include <kmlip/backend/equivariant.hpp>

#include "dispatch/operands.hpp"
#include "segments/groups.hpp"

namespace kmlip::ops {
namespace {

Operands<2>::Results contraction_kernel(const Operands<2>& operands, const Tensor& terms, std::int64_t n_outputs,
                                        const Segments& elements) {
  Call call("features", operands.inputs[0]);
  call.aligns = true;
  constexpr const char* features_shape = "(atoms, components, channels)";
  expect_dimensions(call.leader, 3, features_shape);
  expect_dimensions({"terms", terms}, 2, "(terms, 4)");
  TORCH_CHECK_VALUE(n_outputs >= 0, "n_outputs must not be negative; got ", n_outputs);
  expect_within_limit("n_outputs", n_outputs, max_channels);
  const c10::SymInt n_atoms = n_items_of(elements);
  const c10::SymInt n_inputs = call.leading_tensor.sym_size(1);
  const c10::SymInt n_channels = call.leading_tensor.sym_size(2);
  const c10::SymInt n_terms = terms.sym_size(0);
  const SymmetricContraction<void> arrays{
      operands.next_input(call, "features", {n_atoms, n_inputs, n_channels}, features_shape),
      operands.next_input(call, "coefficients", {elements.n(), n_terms, n_channels}, "(elements, terms, channels)"),
      operands.result(call, {n_atoms, n_outputs, n_channels}, "(atoms, outputs, channels)"),
      call.indices({"terms", terms}, {n_terms, 4}, "(terms, 4)"),
      known(n_inputs),
      n_outputs,
      known(n_terms),
      known(n_channels)};
  call.run(&backend::EquivariantTable::contract, call.precision(), arrays, sized(call, elements),
           operands.derivative());
  return call.result_array<3>();
}

const Operator contraction_op(
    "_contract(Tensor features, Tensor coefficients, Tensor? grad_result, Tensor? tangent_features, "
    "Tensor? tangent_coefficients, bool[3] wanted, Tensor terms, int n_outputs, {}) -> (Tensor, Tensor, Tensor)",
    contraction_kernel);
const Gradient contraction_rule = two_derivatives(contraction_op, "symmetric_contraction");

}  // namespace

Tensor symmetric_contraction(const Tensor& features, const Tensor& coefficients, const Tensor& terms,
                             std::int64_t n_outputs, const Segments& elements) {
  return contraction_op({{features, coefficients}}, terms, n_outputs, elements).back();
}

}  // namespace kmlip::ops
