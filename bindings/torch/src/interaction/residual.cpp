// HIP-NN's residual layer, skip + outer(softplus(hidden)), as one autograd node per derivative. The arithmetic is
// torch's. Left to itself, autograd makes some twenty nodes of it, and an eager step on a GPU then waits for the host.
#include <ATen/ops/addmm.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/softplus_backward.h>

#include "dispatch/operator.hpp"

namespace kmlip::ops {
namespace {

using at::Tensor;

Tensor times_slope(const Tensor& factor, const Tensor& hidden) { return at::softplus_backward(factor, hidden, 1, 20); }

/// The gradient for the input of a layer with an `inner` weight, or else for its hidden values.
struct InputGradient : torch::autograd::Function<InputGradient> {
  static Tensor forward(AutogradContext* context, const Tensor& by_output, const Tensor& hidden, const Tensor& outer,
                        const OptionalTensor& inner) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const Tensor by_hidden = times_slope(by_output.mm(outer), hidden);
    context->save_for_backward({by_output, hidden, outer, tensor_of(inner), by_hidden});
    return inner ? at::addmm(by_output, by_hidden, *inner) : by_hidden;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const auto& [by_output, hidden, outer, inner] = std::tie(saved[0], saved[1], saved[2], saved[3]);
    // What forward computed has no history, which a further derivative needs.
    const Tensor by_hidden = at::GradMode::is_enabled() ? times_slope(by_output.mm(outer), hidden) : saved[4];
    const Tensor& tangent = gradients[0];
    const Tensor before = inner.defined() ? tangent.mm(inner.t()) : tangent;
    const Tensor after = times_slope(before, hidden);
    variable_list results(4);
    if (context->needs_input_grad(0))
      results[0] = inner.defined() ? at::addmm(tangent, after, outer.t()) : after.mm(outer.t());
    if (context->needs_input_grad(1)) results[1] = before.sub(after).mul(by_hidden);  // The slope s has s' = s (1 - s).
    if (context->needs_input_grad(2)) results[2] = by_output.t().mm(after);
    if (inner.defined() && context->needs_input_grad(3)) results[3] = by_hidden.t().mm(tangent);
    return results;
  }
};

Tensor input_gradient(const Tensor& by_output, const Tensor& hidden, const Tensor& outer, const OptionalTensor& inner) {
  if (!is_batched(by_output)) return InputGradient::apply(by_output, hidden, outer, inner);
  // Under vmap a node of our own would be attached to the batch's wrapper, and lost with it.
  const Tensor by_hidden = times_slope(by_output.mm(outer), hidden);
  return inner ? by_output.add(by_hidden.mm(*inner)) : by_hidden;
}

/// With an `inner_bias`, `source` is the weight that makes the hidden values of `skip`, and they are a second result.
/// Without, `source` is the hidden values.
struct Residual : torch::autograd::Function<Residual> {
  enum Argument : std::uint8_t { of_skip, of_outer, of_outer_bias, of_source, of_inner_bias, n_arguments };

  static variable_list forward(AutogradContext* context, const Tensor& skip, const Tensor& outer,
                               const Tensor& outer_bias, const Tensor& source, const OptionalTensor& inner_bias) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const Tensor hidden = inner_bias ? at::addmm(*inner_bias, skip, source.t()) : source;
    const Tensor activated = at::softplus(hidden);
    const Tensor output = skip.add(outer_bias).addmm_(activated, outer.t());
    context->save_for_backward(
        {hidden, activated, outer, inner_bias ? source : Tensor(), inner_bias ? skip : Tensor()});
    context->set_materialize_grads(false);
    return inner_bias ? variable_list{output, hidden} : variable_list{output};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const auto& [hidden, outer, inner, skip] = std::tie(saved[0], saved[2], saved[3], saved[4]);
    const auto needs = [&](Argument argument) { return context->needs_input_grad(argument); };
    const Tensor& by_output = gradients[0];
    const bool has_history = at::GradMode::is_enabled();
    variable_list results(n_arguments);
    if (by_output.defined() && needs(of_outer))
      results[of_outer] = by_output.t().mm(has_history ? at::softplus(hidden) : saved[1]);
    if (by_output.defined() && needs(of_outer_bias)) results[of_outer_bias] = by_output.sum(0);
    if (!inner.defined()) {
      results[of_skip] = by_output;
      if (by_output.defined() && needs(of_source)) results[of_source] = input_gradient(by_output, hidden, outer, {});
      return results;
    }

    Tensor by_hidden = gradients[1];
    if (by_output.defined() && !by_hidden.defined() && !needs(of_source) && !needs(of_inner_bias)) {
      if (needs(of_skip)) results[of_skip] = input_gradient(by_output, hidden, outer, inner);
      return results;
    }
    if (by_output.defined()) {
      const Tensor through_output = times_slope(by_output.mm(outer), hidden);
      by_hidden = by_hidden.defined() ? through_output.add(by_hidden) : through_output;
    }
    if (!by_hidden.defined()) return results;
    if (needs(of_skip))
      results[of_skip] = by_output.defined() ? at::addmm(by_output, by_hidden, inner) : by_hidden.mm(inner);
    if (needs(of_source)) results[of_source] = by_hidden.t().mm(skip);
    if (needs(of_inner_bias)) results[of_inner_bias] = by_hidden.sum(0);
    return results;
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  library.def(
      "_residual(Tensor skip, Tensor outer, Tensor outer_bias, Tensor source, Tensor? inner_bias) -> Tensor",
      [](const Tensor& skip, const Tensor& outer, const Tensor& outer_bias, const Tensor& source,
         const OptionalTensor& inner_bias) { return Residual::apply(skip, outer, outer_bias, source, inner_bias)[0]; });
}

}  // namespace kmlip::ops
