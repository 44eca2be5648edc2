// HIP-NN's residual layer, skip + outer(softplus(hidden)), on the products of dense.hpp. Autograd would make some
// twenty nodes of it, and an eager step on a GPU would then wait for the host. So it has one node for each derivative.
// They save intermediate values that the schema does not return, which the shared node cannot do.
#include <ATen/ops/softplus.h>
#include <torch/csrc/autograd/custom_function.h>

#include "dispatch/operator.hpp"
#include "interaction/dense.hpp"

namespace kmlip::ops {
namespace {

using torch::autograd::AutogradContext;

Tensor through_softplus(const Tensor& grad_output, const Tensor& outer, const Tensor& hidden) {
  return dense(grad_output, outer, {.slopes_at = hidden});
}

/// On a GPU, torch's sum over the rows takes several times as long as this product.
Tensor column_sums(const Tensor& rows) {
  return rows.is_cuda() ? rows.t().mv(rows.new_ones_symint({rows.sym_size(0)})) : rows.sum(0);
}

/// With an `inner` weight this gives the gradient for the layer's input, and without one that for its hidden values.
struct InputGradient : torch::autograd::Function<InputGradient> {
  static Tensor forward(AutogradContext* context, const Tensor& grad_output, const Tensor& hidden, const Tensor& outer,
                        const std::optional<Tensor>& inner) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const Tensor grad_hidden = through_softplus(grad_output, outer, hidden);
    context->save_for_backward({grad_output, hidden, outer, inner.value_or(Tensor()), grad_hidden});
    return inner ? dense(grad_hidden, *inner, {.addend = grad_output}) : grad_hidden;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const auto& [grad_output, hidden, outer, inner] = std::tie(saved[0], saved[1], saved[2], saved[3]);
    // What forward computed has no history, which a further derivative needs.
    const Tensor grad_hidden = at::GradMode::is_enabled() ? through_softplus(grad_output, outer, hidden) : saved[4];
    const Tensor& tangent = gradients[0];
    const Tensor before = inner.defined() ? dense(tangent, inner.t()) : tangent;
    const Tensor after = times_slope(before, hidden);
    Tensors results(4);
    if (context->needs_input_grad(0))
      results[0] = dense(after, outer.t(), {.addend = inner.defined() ? tangent : Tensor()});
    if (context->needs_input_grad(1))
      results[1] = before.sub(after).mul(grad_hidden);  // The slope s has s' = s (1 - s).
    if (context->needs_input_grad(2)) results[2] = transposed_product(grad_output, after);
    if (inner.defined() && context->needs_input_grad(3)) results[3] = transposed_product(grad_hidden, tangent);
    return results;
  }
};

Tensor input_gradient(const Tensor& grad_output, const Tensor& hidden, const Tensor& outer,
                      const std::optional<Tensor>& inner) {
  const c10::DispatchKeySet vmap_keys({c10::DispatchKey::Batched, c10::DispatchKey::FuncTorchBatched});
  if (!grad_output.key_set().has_any(vmap_keys)) return InputGradient::apply(grad_output, hidden, outer, inner);
  // Under vmap a node of our own would be attached to the batch's wrapper, and lost with it.
  const Tensor grad_hidden = through_softplus(grad_output, outer, hidden);
  return inner ? grad_output.add(grad_hidden.mm(*inner)) : grad_hidden;
}

/// With an `inner_bias`, `source` is the inner weight: the hidden values are computed from `skip`, and are a second
/// result. Without one, `source` holds the hidden values themselves.
struct Residual : torch::autograd::Function<Residual> {
  enum Argument : std::uint8_t { of_skip, of_outer, of_outer_bias, of_source, of_inner_bias, n_arguments };

  static Tensors forward(AutogradContext* context, const Tensor& skip, const Tensor& outer, const Tensor& outer_bias,
                         const Tensor& source, const std::optional<Tensor>& inner_bias) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [hidden, activated] =
        inner_bias ? activated_dense(skip, source.t(), *inner_bias) : std::pair(source, at::softplus(source));
    const Tensor output = dense(activated, outer.t(), {outer_bias, skip});
    // A GPU is short of memory and takes softplus again at little cost. On a CPU that can be a tenth of a step.
    context->save_for_backward({hidden, outer, inner_bias ? source : Tensor(), inner_bias ? skip : Tensor(),
                                skip.is_cpu() ? activated : Tensor()});
    context->set_materialize_grads(false);
    return inner_bias ? Tensors{output, hidden} : Tensors{output};
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const auto& [hidden, outer, inner, skip] = std::tie(saved[0], saved[1], saved[2], saved[3]);
    const auto needs = [&](Argument argument) { return context->needs_input_grad(argument); };
    const Tensor& grad_output = gradients[0];
    Tensors results(n_arguments);
    if (grad_output.defined() && needs(of_outer)) {
      // What forward computed has no history, which a further derivative needs.
      const bool takes_saved = saved[4].defined() && !at::GradMode::is_enabled();
      results[of_outer] = transposed_product(grad_output, takes_saved ? saved[4] : at::softplus(hidden));
    }
    if (grad_output.defined() && needs(of_outer_bias)) results[of_outer_bias] = column_sums(grad_output);
    if (!inner.defined()) {
      results[of_skip] = grad_output;
      if (grad_output.defined() && needs(of_source))
        results[of_source] = input_gradient(grad_output, hidden, outer, {});
      return results;
    }

    Tensor grad_hidden = gradients[1];
    if (grad_output.defined() && !grad_hidden.defined() && !needs(of_source) && !needs(of_inner_bias)) {
      if (needs(of_skip)) results[of_skip] = input_gradient(grad_output, hidden, outer, inner);
      return results;
    }
    if (grad_output.defined()) {
      const Tensor through_output = through_softplus(grad_output, outer, hidden);
      grad_hidden = grad_hidden.defined() ? through_output.add(grad_hidden) : through_output;
    }
    if (!grad_hidden.defined()) return results;
    if (needs(of_skip)) results[of_skip] = dense(grad_hidden, inner, {.addend = grad_output});
    if (needs(of_source)) results[of_source] = transposed_product(grad_hidden, skip);
    if (needs(of_inner_bias)) results[of_inner_bias] = column_sums(grad_hidden);
    return results;
  }
};

Tensor residual_layer(const Tensor& skip, const Tensor& outer, const Tensor& outer_bias, const Tensor& source,
                      const std::optional<Tensor>& inner_bias) {
  return Residual::apply(skip, outer, outer_bias, source, inner_bias)[0];
}

const Operator residual_op(
    "_residual(Tensor skip, Tensor outer, Tensor outer_bias, Tensor source, Tensor? inner_bias) -> Tensor",
    residual_layer, {.composite = true});

}  // namespace
}  // namespace kmlip::ops
