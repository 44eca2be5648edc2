#include "dispatch/autograd.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

namespace kmlip::ops {
namespace {

using torch::autograd::AutogradContext;

/// The tensors among some values, with an undefined one for each None.
Tensors tensors_among(const c10::IValue* begin, const c10::IValue* end) {
  Tensors tensors;
  for (const c10::IValue* value = begin; value != end; ++value) {
    if (value->isTensorList()) {
      std::ranges::move(value->toTensorVector(), std::back_inserter(tensors));
    } else {
      tensors.push_back(value->isNone() ? Tensor() : value->toTensor());
    }
  }
  return tensors;
}

void call_below_autograd(const AnyOperator& op, c10::DispatchKeySet keys, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  op.handle().redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
}

struct OperatorNode : torch::autograd::Function<OperatorNode> {
  static Tensors forward(AutogradContext* context, at::TensorList inputs, const AnyOperator* op,
                         c10::DispatchKeySet keys, Stack* stack, std::int64_t given) {
    const Gradient& rule = *op->gradient;
    const auto start = stack->size() - op->handle().schema().arguments().size();
    Stack call(stack->data() + start, stack->data() + stack->size());
    call_below_autograd(*op, keys, *stack);
    Tensors results = tensors_among(stack->data() + start, stack->data() + stack->size());
    if (rule.also_save) std::ranges::move(rule.also_save(results, call), std::back_inserter(call));

    // Autograd must hold the tensors itself, to notice a write to one and to run the hooks for saved tensors.
    Tensors saved;
    for_each_tensor(call.data(), call.data() + call.size(),
                    [&](Tensor& tensor) { saved.push_back(std::exchange(tensor, {})); });
    const auto n_needed = std::ranges::count_if(inputs, &Tensor::requires_grad);
    auto slot = saved.begin();
    for (const Tensor& tensor : inputs) {
      slot = std::find_if(slot, saved.end(), std::mem_fn(&Tensor::defined));
      const bool serves_another = n_needed > int{tensor.requires_grad()};
      if (rule.saves == Saves::no_inputs || (rule.saves == Saves::other_inputs && !serves_another)) slot->reset();
      ++slot;
    }
    context->save_for_backward(std::move(saved));
    context->saved_data["call"] = c10::ivalue::Tuple::create(std::move(call));
    context->saved_data["operator"] = reinterpret_cast<std::int64_t>(op);
    context->saved_data["given"] = given;
    context->set_materialize_grads(false);
    return results;
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a node can save only torch's own types.
    const auto& op = *reinterpret_cast<const AnyOperator*>(context->saved_data["operator"].toInt());
    Stack call = context->saved_data["call"].toTupleRef().elements().vec();
    Tensors saved = context->get_saved_variables();
    auto next = saved.begin();
    for_each_tensor(call.data(), call.data() + call.size(), [&](Tensor& tensor) { tensor = std::move(*next++); });

    Backward backward{tensors_among(call.data(), call.data() + op.gradient->n_leading),
                      {},
                      std::move(gradients),
                      Stack(call.begin() + std::ssize(op.handle().schema().arguments()), call.end())};
    // An input that was None has no edge in the graph.
    const std::bitset<32> has_edge(context->saved_data["given"].toInt());
    for (std::size_t k = 0, edge = 0; k < backward.inputs.size(); ++k)
      backward.needs[k] = has_edge[k] && context->needs_input_grad(edge++);
    const bool is_zero = std::ranges::none_of(backward.grad_results, &Tensor::defined);
    Tensors found = is_zero ? Tensors() : op.gradient->backward(backward, Stack(call));
    found.resize(backward.inputs.size());
    Tensors by_edge;
    for (std::size_t k = 0; k < found.size(); ++k) {
      if (has_edge[k]) by_edge.push_back(backward.needs[k] ? found[k] : Tensor());
    }
    by_edge.resize(by_edge.size() + 4);  // The four other arguments of forward have no gradient.
    return by_edge;
  }
};

}  // namespace

void call_with_autograd(const AnyOperator& op, c10::DispatchKeySet keys, Stack& stack) {
  const c10::FunctionSchema& schema = op.handle().schema();
  const std::size_t start = stack.size() - schema.arguments().size();
  const std::size_t n_leading = op.gradient != nullptr ? op.gradient->n_leading : 0;
  for (std::size_t k = n_leading; k < schema.arguments().size(); ++k) {
    for_each_tensor(&stack[start + k], &stack[start + k] + 1, [&](const Tensor& tensor) {
      TORCH_CHECK(!is_differentiated(tensor), schema.name(), " has no derivative for ", schema.arguments()[k].name(),
                  "; got one that requires a gradient or has a tangent");
    });
  }
  Tensors inputs = tensors_among(stack.data() + start, stack.data() + start + n_leading);
  if (std::ranges::none_of(inputs, is_differentiated)) return call_below_autograd(op, keys, stack);
  std::int64_t given = 0;
  for (std::size_t k = 0; k < inputs.size(); ++k) given |= std::int64_t{inputs[k].defined()} << k;
  std::erase_if(inputs, [](const Tensor& tensor) { return !tensor.defined(); });
  Tensors results = OperatorNode::apply(at::TensorList(inputs), &op, keys, &stack, given);
  auto next = results.begin();
  for_each_tensor(stack.data() + start, stack.data() + stack.size(),
                  [&](Tensor& result) { result = std::move(*next++); });
}

Multilinear::Multilinear(std::initializer_list<const AnyOperator*> operators) {
  const int n_inputs = int(operators.size()) - 1;
  for (int computed = 0; computed <= n_inputs; ++computed) {
    const auto rule = [=, family = std::vector(operators)](const Backward& backward, Stack arrays) {
      arrays.emplace(arrays.begin() + computed, backward.grad_results[0]);
      Tensors gradients(n_inputs);
      for (int k = 0; k < n_inputs; ++k) {
        if (!backward.needs[k]) continue;
        const int array = k < computed ? k : k + 1;
        Stack stack = arrays;
        stack.erase(stack.begin() + array);
        family[array]->call(stack);
        gradients[k] = std::move(stack[0]).toTensor();
      }
      return gradients;
    };
    rules_.emplace_back(*operators.begin()[computed], n_inputs, Saves::other_inputs, rule);
  }
}

Tensors twice_differentiable(const Backward& backward, const DerivativeCall& call,
                             c10::function_ref<Placed(Derivative, const Placed&, Wanted)> derive) {
  Placed given;
  Wanted needed;
  for (std::size_t k = 0; k < call.inputs.size(); ++k) {
    given[call.inputs[k]] = backward.inputs[k];
    needed[call.inputs[k]] = backward.needs[k];
  }
  // The gradient that comes in for an output is an output's gradient. That for an input's gradient is a tangent.
  Placed with_grad_outputs = given;
  Placed with_tangents = given;
  std::fill(&with_grad_outputs[output], &with_grad_outputs[known_output], Tensor());
  std::fill(&with_tangents[tangent], with_tangents.end(), Tensor());
  bool has_grad_outputs = false;
  bool has_tangents = false;
  for (std::size_t k = 0; k < call.results.size(); ++k) {
    const auto place = call.results[k];
    if (place == no_place || !backward.grad_results[k].defined()) continue;
    (place < output ? with_tangents[tangent + place] : with_grad_outputs[place]) = backward.grad_results[k];
    (place < output ? has_tangents : has_grad_outputs) = true;
  }

  const Wanted of_inputs = needed & Wanted((1 << output) - 1);
  const Wanted of_arrays = needed & Wanted((1 << known_output) - 1);
  Placed found;
  const auto add = [&](bool has_term, Derivative derivative, const Placed& arguments, Wanted wanted, int offset) {
    if (!has_term || wanted.none()) return;
    const Placed terms = derive(derivative, arguments, wanted);
    for (int place = 0; place < known_output; ++place) {
      if (wanted[place])
        found[offset + place] =
            found[offset + place].defined() ? found[offset + place].add(terms[place]) : terms[place];
    }
  };
  if (call.derivative == Derivative::none) add(has_grad_outputs, Derivative::first, with_grad_outputs, of_inputs, 0);
  if (call.derivative == Derivative::first) add(has_tangents, Derivative::second, with_tangents, of_arrays, 0);
  if (call.derivative == Derivative::second) {
    TORCH_CHECK(
        !has_tangents || of_arrays.none(), "kmlip::", call.name,
        " has two derivatives, which serve force training and Hessians; a third was asked for. For a Hessian or "
        "its product with a vector, give the energy, not the forces, to torch.autograd.functional.hessian or "
        "hvp. To train on Hessians, or for cubic force constants, take finite differences of the forces.");
    // The results are the Jacobian and the symmetric Hessian times the tangents. Neither has a third derivative in its
    // gradient for the tangents, nor has the first in its gradient for the inputs.
    add(has_grad_outputs, Derivative::second, with_grad_outputs, of_inputs, 0);
    std::fill(&with_grad_outputs[tangent], with_grad_outputs.end(), Tensor());
    add(has_grad_outputs, Derivative::first, with_grad_outputs, needed >> tangent, tangent);
    add(has_tangents, Derivative::second, with_tangents, needed >> tangent, tangent);
  }
  Tensors gradients;
  for (const auto place : call.inputs) gradients.push_back(found[place]);
  return gradients;
}

}  // namespace kmlip::ops
