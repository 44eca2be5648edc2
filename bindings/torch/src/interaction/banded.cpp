// The two sums of an interaction in one pass, over each pair's band of sensitivities.
#include "interaction/banded.hpp"

#include <kmlip/backend/interaction.hpp>

#include "dispatch/autograd.hpp"

namespace kmlip::ops {
namespace {

struct BandedInputs {
  Tensor harmonics, sense, weighted;
};
struct BandedTangents : BandedInputs {};

void fields(BandedInputs& inputs, auto&& field) {
  field("Tensor harmonics", inputs.harmonics);
  field("Tensor sense", inputs.sense);
  field("Tensor weighted", inputs.weighted);
}

void fields(BandedTangents& tangents, auto&& field) {
  field("Tensor? tangent_harmonics", tangents.harmonics);
  field("Tensor? tangent_sense", tangents.sense);
  field("Tensor? tangent_weighted", tangents.weighted);
}

Derivative derivative_for(const Tensor& grad_tensors, const BandedTangents& along) {
  if (along.harmonics.defined() || along.sense.defined() || along.weighted.defined()) return Derivative::second;
  return grad_tensors.defined() ? Derivative::first : Derivative::none;
}

/// Gives the gradients of the three inputs, and then the tensors. With a tangent, it gives their changes along it. A
/// result that is not wanted is empty.
std::array<Tensor, 4> banded_kernel(const BandedInputs& inputs, const Tensor& grad_tensors, const BandedTangents& along,
                                    std::array<bool, 4> wanted, const Pairs& pairs) {
  Call call("harmonics", inputs.harmonics);
  TORCH_CHECK_VALUE(inputs.harmonics.is_cpu() || inputs.harmonics.is_meta(),
                    "This program was traced on a CPU, whose interaction has its own kernels. Trace it again on ",
                    inputs.harmonics.device());
  const Derivative derivative = derivative_for(grad_tensors, along);
  const bool is_unwritten = derivative == Derivative::none ? wanted[0] || wanted[1] || wanted[2]
                                                           : derivative == Derivative::first && wanted[3];
  TORCH_CHECK_VALUE(!is_unwritten, "wanted must name only gradients with grad_tensors, and only the tensors without");
  expect_by_second(pairs, "The interaction");
  expect_dimensions(call.leader, 2, "(pairs, components)");
  expect_dimensions({"weighted", inputs.weighted}, 3, "(atoms, sensitivities, out)");
  const c10::SymInt n_pairs = n_items_of(pairs.by_first);
  const c10::SymInt n_components = inputs.harmonics.sym_size(1);
  const c10::SymInt n_sensitivities = inputs.weighted.sym_size(1);
  const c10::SymInt n_out = inputs.weighted.sym_size(2);
  const auto input_of = [&](const Named& value, const Tensor& direction, const Shape& shape, const char* meaning) {
    return Input<void>{call.values(value, shape, meaning), call.values({"its tangent", direction}, shape, meaning),
                       call.result(wanted[call.results.size()] ? shape : Shape{0})};
  };
  const Shape sums{pairs.n_centers(), n_components, n_out};
  const BandedMessages<void> arrays{
      input_of(call.leader, along.harmonics, {n_pairs, n_components}, "(pairs, components)"),
      input_of({"sense", inputs.sense}, along.sense, {n_pairs, n_sensitivities}, "(pairs, sensitivities)"),
      input_of({"weighted", inputs.weighted}, along.weighted, {pairs.n_atoms, n_sensitivities, n_out},
               "(atoms, sensitivities, out)"),
      {call.result(wanted[3] ? sums : Shape{0}),
       call.values({"grad_tensors", grad_tensors}, sums, "(centers, components, out)")},
      known(n_components),
      known(n_sensitivities),
      known(n_out)};
  call.run(&backend::InteractionTable::banded_messages, call.precision(), arrays, sized(call, pairs), derivative);
  return call.result_array<4>();
}

const Operator banded_op(
    "_banded_messages({}, Tensor? grad_tensors, {}, bool[4] wanted, {}) -> (Tensor, Tensor, Tensor, Tensor)",
    banded_kernel);

Tensors banded_backward(const Backward& backward, const BandedInputs& /*inputs*/, const Tensor& /*grad_tensors*/,
                        const BandedTangents& /*along*/, std::array<bool, 4> had, const Pairs& pairs) {
  const auto derive = [&](Derivative /*next*/, const Placed& given, Wanted wanted) {
    const auto found = banded_op({given[input], given[input + 1], given[input + 2]}, given[output],
                                 {{given[tangent], given[tangent + 1], given[tangent + 2]}},
                                 {wanted[input], wanted[input + 1], wanted[input + 2], wanted[output]}, pairs);
    return Placed{found[0], found[1], found[2], {}, found[3]};
  };
  const Tensors& saved = backward.inputs;
  constexpr std::array<std::int64_t, 7> places{input, input + 1, input + 2, output, tangent, tangent + 1, tangent + 2};
  std::array<std::int64_t, 4> results{};
  for (int k = 0; k < 4; ++k) results[k] = had[k] ? places[k] : std::int64_t{no_place};
  const Derivative derivative = derivative_for(saved[3], {{saved[4], saved[5], saved[6]}});
  return twice_differentiable(backward, {"_banded_messages", derivative, places, results}, derive);
}

const Gradient banded_rule(banded_op, 7, Saves::all_inputs, banded_backward);

}  // namespace

Tensor banded_messages(const Tensor& harmonics, const Tensor& sense, const Tensor& weighted, const Pairs& pairs) {
  return banded_op({harmonics, sense, weighted}, {}, {}, {false, false, false, true}, pairs)[3];
}

}  // namespace kmlip::ops
