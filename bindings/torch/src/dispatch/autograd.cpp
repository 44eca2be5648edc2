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
  tensors.reserve(end - begin);
  for (const c10::IValue* value = begin; value != end; ++value) {
    if (value->isList()) {
      std::ranges::move(value->toTensorVector(), std::back_inserter(tensors));
    } else {
      tensors.push_back(value->isNone() ? Tensor() : value->toTensor());
    }
  }
  return tensors;
}

bool holds_differentiated(const c10::IValue& value) {
  if (value.isTensor()) return is_differentiated(value.toTensor());
  return value.isList() && std::ranges::any_of(value.toListRef(), holds_differentiated);
}

void call_below_autograd(const AnyOperator& op, c10::DispatchKeySet keys, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  op.handle().redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
}

/// Saves a call with its node. Autograd holds the tensors, so that it notices a write to one and runs the hooks for
/// saved tensors. Every other value has an entry of its own, since compiled autograd cannot hash a mixed collection.
/// The layout has a letter for each value: 't' for a tensor, 'u' for one that is not saved, 'v' for another value and
/// '-' for None. The letters of a list of tensors stand in brackets.
struct SavedCall {
  AutogradContext& context;
  std::string layout{};
  Tensors tensors{};

  static std::string key_of(std::size_t letter) { return std::to_string(letter); }

  void add(const c10::IValue& value, c10::function_ref<bool(const Tensor&)> is_saved) {
    if (value.isList() && value.isTensorList()) {
      layout += '[';
      for (const c10::IValue& item : value.toListRef()) add(item, is_saved);
      layout += ']';
    } else if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) {
      layout += '-';
    } else if (!value.isTensor()) {
      context.saved_data[key_of(layout.size())] = value;
      layout += 'v';
    } else if (is_saved(value.toTensor())) {
      tensors.push_back(value.toTensor());
      layout += 't';
    } else {
      layout += 'u';
    }
  }

  /// The values that were added, with None for a tensor that is not saved.
  static Stack restored(AutogradContext& context, const std::string& layout) {
    Tensors tensors = context.get_saved_variables();
    auto next = tensors.begin();
    Stack values;
    values.reserve(layout.size() + 1);
    for (std::size_t k = 0; k < layout.size(); ++k) {
      if (layout[k] == '[') {
        Tensors list;
        while (layout[++k] != ']') list.push_back(layout[k] == 't' ? std::move(*next++) : Tensor());
        values.emplace_back(std::move(list));
      } else if (layout[k] == 't') {
        values.emplace_back(std::move(*next++));
      } else {
        values.push_back(layout[k] == 'v' ? context.saved_data[key_of(k)] : c10::IValue());
      }
    }
    return values;
  }
};

struct OperatorNode : torch::autograd::Function<OperatorNode> {
  static Tensors forward(AutogradContext* context, at::TensorList inputs, const AnyOperator* op,
                         c10::DispatchKeySet keys, Stack* stack) {
    const Gradient& rule = *op->gradient;
    const std::size_t start = stack->size() - op->handle().schema().arguments().size();
    const auto n_needed = std::ranges::count_if(inputs, &Tensor::requires_grad);
    SavedCall saved{*context};
    saved.tensors.reserve(stack->size());
    for (std::size_t k = start; k < stack->size(); ++k) {
      saved.add((*stack)[k], [&](const Tensor& tensor) {
        if (rule.saves == Saves::only_extras || rule.saves == Saves::all_inputs) return rule.saves == Saves::all_inputs;
        const bool serves_another_input = n_needed > int{tensor.requires_grad()};
        return k >= start + rule.n_leading || (rule.saves == Saves::other_inputs && serves_another_input);
      });
    }
    Stack arguments = rule.also_save ? Stack(stack->data() + start, stack->data() + stack->size()) : Stack();
    call_below_autograd(*op, keys, *stack);
    Tensors results = tensors_among(stack->data() + start, stack->data() + stack->size());
    if (rule.also_save) {
      for (const c10::IValue& extra : rule.also_save(results, std::move(arguments)))
        saved.add(extra, [](auto&) { return true; });
    }
    context->save_for_backward(std::move(saved.tensors));
    context->saved_data["layout"] = std::move(saved.layout);
    context->saved_data["operator"] = reinterpret_cast<std::int64_t>(op);
    context->set_materialize_grads(false);
    return results;
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a node can save only torch's own types.
    const auto& op = *reinterpret_cast<const AnyOperator*>(context->saved_data["operator"].toInt());
    const std::string& layout = context->saved_data["layout"].toStringRef();
    Stack call = SavedCall::restored(*context, layout);
    const auto extras = call.begin() + std::ssize(op.handle().schema().arguments());
    Backward backward{tensors_among(call.data(), call.data() + op.gradient->n_leading),
                      {},
                      std::move(gradients),
                      Stack(std::move_iterator(extras), std::move_iterator(call.end()))};
    call.erase(extras, call.end());
    // An input that was None has no edge in the graph.
    at::DimVector input_of_edge;
    for (std::size_t letter = 0, k = 0; k < backward.inputs.size(); ++letter) {
      if (layout[letter] == '[' || layout[letter] == ']') continue;
      if (layout[letter] != '-') {
        backward.needs[k] = context->needs_input_grad(input_of_edge.size());
        input_of_edge.push_back(k);
      }
      ++k;
    }
    Tensors by_edge(input_of_edge.size() + 3);  // The three other arguments of forward have no gradient.
    if (std::ranges::none_of(backward.grad_results, &Tensor::defined)) return by_edge;
    Tensors found = op.gradient->backward(backward, std::move(call));
    for (std::size_t edge = 0; edge < input_of_edge.size(); ++edge) {
      if (backward.needs[input_of_edge[edge]]) by_edge[edge] = std::move(found.at(input_of_edge[edge]));
    }
    return by_edge;
  }
};

}  // namespace

void call_with_autograd(const AnyOperator& op, c10::DispatchKeySet keys, Stack& stack) {
  const c10::FunctionSchema& schema = op.handle().schema();
  const std::size_t start = stack.size() - schema.arguments().size();
  const std::size_t n_leading = op.gradient != nullptr ? op.gradient->n_leading : 0;
  bool needs_node = false;
  for (std::size_t k = 0; k < schema.arguments().size(); ++k) {
    if (!holds_differentiated(stack[start + k])) continue;
    TORCH_CHECK(k < n_leading, schema.name(), " has no derivative for ", schema.arguments()[k].name(),
                "; got one that requires a gradient or has a tangent");
    needs_node = true;
  }
  if (!needs_node) return call_below_autograd(op, keys, stack);
  Tensors inputs = tensors_among(stack.data() + start, stack.data() + start + n_leading);
  std::erase_if(inputs, [](const Tensor& tensor) { return !tensor.defined(); });
  Tensors results = OperatorNode::apply(at::TensorList(inputs), &op, keys, &stack);
  // The results are either one list or single tensors.
  for (std::size_t k = start; k < stack.size(); ++k)
    stack[k] = stack[k].isList() ? c10::IValue(results) : c10::IValue(std::move(results[k - start]));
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
        Stack stack = (backward.needs >> (k + 1)).any() ? arrays : std::exchange(arrays, {});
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
  // Sorts the incoming gradients. Where the result was an output of f, its gradient goes to that output's place. Where
  // the result was the gradient of an input, its gradient acts as that input's tangent.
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
    // This call gave the Jacobian times the tangents, and the symmetric Hessian times the tangents. Both are linear in
    // the tangents, so only the gradient of the Hessian's product for the other arrays needs a third derivative.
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
