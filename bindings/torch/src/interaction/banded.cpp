// The two sums of an interaction in one pass, over each pair's band of sensitivities.
#include "interaction/banded.hpp"

#include <kmlip/backend/interaction.hpp>

#include "dispatch/operands.hpp"

namespace kmlip::ops {
namespace {

Operands<3>::Results banded_kernel(const Operands<3>& operands, const Pairs& pairs) {
  const auto& [harmonics, sense, weighted] = operands.inputs;
  Call call("harmonics", harmonics);
  call.aligns = true;
  expect_by_second(pairs, "The interaction");
  expect_dimensions(call.leader, 2, "(pairs, components)");
  expect_dimensions({"weighted", weighted}, 3, "(atoms, sensitivities, out)");
  const c10::SymInt n_pairs = n_items_of(pairs.by_first);
  const c10::SymInt n_components = harmonics.sym_size(1);
  const c10::SymInt n_sensitivities = weighted.sym_size(1);
  const c10::SymInt n_out = weighted.sym_size(2);
  const BandedMessages<void> arrays{
      operands.next_input(call, "harmonics", {n_pairs, n_components}, "(pairs, components)"),
      operands.next_input(call, "sense", {n_pairs, n_sensitivities}, "(pairs, sensitivities)"),
      operands.next_input(call, "weighted", {pairs.n_atoms, n_sensitivities, n_out}, "(atoms, sensitivities, out)"),
      operands.result(call, {pairs.n_centers(), n_components, n_out}, "(centers, components, out)"),
      known(n_components),
      known(n_sensitivities),
      known(n_out)};
  call.run(&backend::InteractionTable::banded_messages, call.precision(), arrays, sized(call, pairs),
           operands.derivative());
  return call.result_array<4>();
}

const Operator banded_op(
    "_banded_messages(Tensor harmonics, Tensor sense, Tensor weighted, Tensor? grad_result, "
    "Tensor? tangent_harmonics, Tensor? tangent_sense, Tensor? tangent_weighted, bool[4] wanted, {}) -> "
    "(Tensor, Tensor, Tensor, Tensor)",
    banded_kernel);
const Gradient banded_rule = two_derivatives(banded_op, "_banded_messages");

}  // namespace

Tensor banded_messages(const Tensor& harmonics, const Tensor& sense, const Tensor& weighted, const Pairs& pairs) {
  return banded_op({{harmonics, sense, weighted}}, pairs).back();
}

}  // namespace kmlip::ops
