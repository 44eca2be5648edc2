// Gives operators their derivatives. One autograd node serves them all: it saves a call, and hands it to a rule in the
// backward pass. Most operators take one of the two shared rules, Multilinear and twice_differentiable.
#pragma once

#include <ATen/core/grad_mode.h>

#include <bitset>
#include <kmlip/derivatives.hpp>
#include <list>

#include "dispatch/operator.hpp"

namespace kmlip::ops {

/// Whether autograd must see this tensor, in reverse or in forward mode.
inline bool is_differentiated(const Tensor& tensor) {
  return tensor.defined() && ((tensor.requires_grad() && at::GradMode::is_enabled()) || tensor._fw_grad(0).defined());
}

/// Which inputs a backward pass needs. The other arguments are saved too, except with only_extras.
enum class Saves : std::uint8_t {
  all_inputs,
  other_inputs,  ///< For a product, where the gradient for one input needs only the others.
  no_inputs,     ///< For a linear operator.
  only_extras,   ///< No tensor among the arguments is saved.
};

/// What a rule gets besides the arguments of the call. The inputs are the tensors among its leading arguments.
struct Backward {
  Tensors inputs;         ///< Undefined where one was None or is not saved.
  std::bitset<32> needs;  ///< Whether each input needs its gradient.
  Tensors grad_results;   ///< Undefined stands for zeros. At least one is defined.
  Stack extras;           ///< What the Gradient's `extras` returned.

  /// The gradient of one of two results, or zeros where only the other has one.
  Tensor or_zeros(int k, c10::SymIntArrayRef shape) const {
    return grad_results[k].defined() ? grad_results[k] : grad_results[1 - k].new_zeros_symint(shape);
  }
};

/// Gives an operator its derivative. Its first `n_leading` arguments are the inputs, and no other may require a
/// gradient.
///
///     Tensors rule(const Backward&, arguments...)           A gradient for each input that needs one.
///     Stack extras(const Tensors& results, arguments...)    Optional: what the rule needs beyond the arguments.
class Gradient {
 public:
  int n_leading;
  Saves saves;
  std::function<Tensors(const Backward&, Stack arguments)> backward;
  std::function<Stack(const Tensors& results, Stack arguments)> also_save;

  Gradient(const AnyOperator& op, int n_inputs, Saves saved, decltype(backward) rule)
      : n_leading(n_inputs), saves(saved), backward(std::move(rule)) {
    op.gradient = this;
  }

  template <class Result, class... Parameters>
  Gradient(const Operator<Result, Parameters...>& op, int n_inputs, Saves saved, auto rule, auto... extras)
      : Gradient(static_cast<const AnyOperator&>(op), n_inputs, saved, unpacking<Parameters...>(rule)) {
    ((also_save = unpacking<Parameters...>(extras)), ...);
  }

 private:
  template <class... Parameters>
  static auto unpacking(auto function) {
    return [function](const auto& first, auto&& arguments) {
      return std::apply([&](auto&&... values) { return function(first, values...); },
                        take_all<Parameters...>(arguments.data()));
    };
  }
};

/// For the partial derivatives of one form that is linear in each of several arrays. Operator k computes array k. It
/// takes the other arrays in order, and then the same arguments as the rest. So its gradients are the other operators.
class Multilinear {
 public:
  Multilinear(std::initializer_list<const AnyOperator*> operators);

 private:
  std::list<Gradient> rules_;
};

/// The places of the arrays of y = f(x) and its derivatives, for up to five inputs and two outputs. As an argument, an
/// output's place holds the gradient of that output. As a result, an input's place holds the gradient of that input.
enum Place : std::int8_t { no_place = -1, input = 0, output = 5, known_output = 7, tangent = 8, n_places = 13 };
using Placed = std::array<Tensor, n_places>;
using Wanted = std::bitset<n_places>;

/// One call of a twice-differentiable function: the derivative that it gave, and the places of its inputs and results.
struct DerivativeCall {
  const char* name;
  Derivative derivative;
  at::IntArrayRef inputs, results;
};

/// The rule for every operator of a function with two derivatives. `derive` calls the operators that give the wanted
/// results of Derivative::first or Derivative::second.
Tensors twice_differentiable(const Backward& backward, const DerivativeCall& call,
                             c10::function_ref<Placed(Derivative, const Placed&, Wanted)> derive);

/// The kernel of the Autograd key.
void call_with_autograd(const AnyOperator& op, c10::DispatchKeySet keys, Stack& stack);

}  // namespace kmlip::ops
