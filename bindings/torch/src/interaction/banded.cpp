#include "interaction/banded.hpp"

#include <kmlip/backend/interaction.hpp>

#include "dispatch/operands.hpp"

namespace kmlip::ops {
namespace {

using backend::InteractionTable;

/// Checks the first four inputs, which both operators have.
struct BandedCall : Call {
  GaussianPairs<void> terms{};
  c10::SymInt n_sensitivities;
  Shape leading_axes;  ///< Of the result.
  backend::Bytes bytes{};

  BandedCall(const Operands<5>& operands, double cutoff, const Pairs& pairs) : Call("geometry", operands.inputs[0]) {
    const auto& [geometry, harmonics, mu, sigma, rows] = operands.inputs;
    expect_positive("cutoff", cutoff);
    if (harmonics.defined()) expect_dimensions({"harmonics", harmonics}, 2, "(pairs, components)");
    const c10::SymInt n_pairs = n_items_of(pairs.by_first);
    const c10::SymInt n_components = harmonics.defined() ? harmonics.sym_size(1) : 1;
    n_sensitivities = mu.sym_numel();
    leading_axes = harmonics.defined() ? Shape{pairs.n_centers(), n_components} : Shape{pairs.n_centers()};
    (geometry.dim() == 1 ? terms.lengths : terms.vectors) = operands.next_input(
        *this, "geometry", geometry.dim() == 1 ? Shape{n_pairs} : Shape{n_pairs, 3}, "(pairs,) or (pairs, 3)");
    terms.harmonics = operands.next_input(*this, "harmonics", {n_pairs, n_components}, "(pairs, components)");
    terms.mu = operands.next_input(*this, "mu", Shape(mu.sym_sizes()), "of mu");
    terms.sigma = operands.next_input(*this, "sigma", Shape(mu.sym_sizes()), "of mu");
    terms.n_components = known(n_components);
    terms.n_sensitivities = known(n_sensitivities);
    terms.cutoff = cutoff;
    bytes = workspace(&InteractionTable::banded_workspace, precision(), terms, known(n_pairs), known(pairs.n_atoms));
  }

  Shape result_shape(const Shape& last_axes) const {
    Shape shape = leading_axes;
    shape.append(last_axes);
    return shape;
  }
};

Operands<5>::Results messages_kernel(const Operands<5>& operands, double cutoff, const Pairs& pairs) {
  BandedCall call(operands, cutoff, pairs);
  call.aligns = true;
  if (operands.grad_result.defined()) expect_by_second(pairs, "The gradient of the interaction");
  constexpr const char* meaning = "(atoms, sensitivities, out)";
  expect_dimensions({"weighted", operands.inputs[4]}, 3, meaning);
  const c10::SymInt n_out = operands.inputs[4].sym_size(2);
  const BandedMessages<void> arrays{
      call.terms, operands.next_input(call, "weighted", {pairs.n_atoms, call.n_sensitivities, n_out}, meaning),
      operands.result(call, call.result_shape({n_out}), "of the result"), known(pairs.n_atoms), known(n_out)};
  call.run(&InteractionTable::banded_messages, call.precision(), arrays, sized(call, pairs), operands.derivative(),
           call.bytes);
  return call.result_array<6>();
}

Operands<5>::Results environments_kernel(const Operands<5>& operands, double cutoff, const Pairs& pairs) {
  BandedCall call(operands, cutoff, pairs);
  if (operands.wanted[4]) expect_by_second(pairs, "The gradient for features");
  expect_dimensions({"features", operands.inputs[4]}, 2, "(atoms, in)");
  const c10::SymInt n_in = operands.inputs[4].sym_size(1);
  const BandedEnvironments<void> arrays{
      call.terms, operands.next_input(call, "features", {pairs.n_atoms, n_in}, "(atoms, in)"),
      operands.result(call, call.result_shape({n_in, call.n_sensitivities}), "of the result"), known(pairs.n_atoms),
      known(n_in)};
  call.run(&InteractionTable::banded_environments, call.precision(), arrays, sized(call, pairs), operands.derivative(),
           call.bytes);
  return call.result_array<6>();
}

const std::string banded_signature =
    "(Tensor geometry, Tensor? harmonics, Tensor mu, Tensor sigma, Tensor rows, Tensor? grad_result, "
    "Tensor? tangent_geometry, Tensor? tangent_harmonics, Tensor? tangent_mu, Tensor? tangent_sigma, "
    "Tensor? tangent_rows, bool[6] wanted, float cutoff, {}) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)";

const Operator messages_op("_banded_messages" + banded_signature, messages_kernel);
const Gradient messages_rule = two_derivatives(messages_op, "_banded_messages");

const Operator environments_op("_banded_environments" + banded_signature, environments_kernel);
const Gradient environments_rule = two_derivatives(environments_op, "_banded_environments");

}  // namespace

Tensor banded_messages(const Gaussians& terms, const Tensor& weighted, const Pairs& pairs) {
  return messages_op({{terms.geometry, terms.harmonics, terms.mu, terms.sigma, weighted}}, terms.cutoff, pairs).back();
}

Tensor banded_environments(const Gaussians& terms, const Tensor& features, const Pairs& pairs) {
  return environments_op({{terms.geometry, terms.harmonics, terms.mu, terms.sigma, features}}, terms.cutoff, pairs)
      .back();
}

}  // namespace kmlip::ops
