// For a function of a few tensors whose one operator gives its result and both of its derivatives.
#pragma once

#include <algorithm>

#include "dispatch/autograd.hpp"
#include "dispatch/call.hpp"

namespace kmlip::ops {

/// The leading arguments of such an operator, which its schema lists itself. It returns the gradient of each input, and
/// then the result. With a tangent, it returns their changes along it. One that is not wanted is empty.
template <std::size_t Size>
struct Operands {
  using Results = std::array<Tensor, Size + 1>;

  std::array<Tensor, Size> inputs;
  Tensor grad_result{};
  std::array<Tensor, Size> tangents{};
  std::array<bool, Size + 1> wanted = only_the_result();

  Derivative derivative() const {
    if (std::ranges::any_of(tangents, &Tensor::defined)) return Derivative::second;
    return grad_result.defined() ? Derivative::first : Derivative::none;
  }

  /// Checks the next input, and allocates its gradient.
  Input<void> next_input(Call& call, const char* name, const Shape& shape, const char* meaning) const {
    const std::size_t k = call.results.size();
    TORCH_CHECK_VALUE(!wanted[k] || derivative() != Derivative::none,
                      "wanted must name no gradient without grad_result");
    return {call.values({name, inputs[k]}, shape, meaning), call.values({"its tangent", tangents[k]}, shape, meaning),
            call.result(wanted[k] ? shape : Shape{0})};
  }

  /// Call it after the last input.
  Output<void> result(Call& call, const Shape& shape, const char* meaning) const {
    TORCH_CHECK_VALUE(!wanted[Size] || derivative() != Derivative::first,
                      "wanted must name only gradients with grad_result");
    return {call.result(wanted[Size] ? shape : Shape{0}), call.values({"grad_result", grad_result}, shape, meaning)};
  }

 private:
  static std::array<bool, Size + 1> only_the_result() {
    std::array<bool, Size + 1> flags{};
    flags[Size] = true;
    return flags;
  }
};

template <std::size_t Size>
void fields(Operands<Size>& operands, auto&& field) {
  fields(operands.inputs, field);
  field("", operands.grad_result);
  fields(operands.tangents, field);
  field("", operands.wanted);
}

/// The derivatives of such an operator. `name` is for the message that refuses a third.
template <std::size_t Size, class... Others>
Gradient two_derivatives(const Operator<std::array<Tensor, Size + 1>, const Operands<Size>&, Others...>& op,
                         const char* name) {
  const auto rule = [&op, name](const Backward& backward, const Operands<Size>& saved, const auto&... others) {
    std::array<std::int64_t, 2 * Size + 1> places{};
    std::array<std::int64_t, Size + 1> results{};
    for (std::size_t k = 0; k < places.size(); ++k)
      places[k] = std::int64_t(k < Size ? input + k : k == Size ? std::size_t{output} : tangent + k - Size - 1);
    for (std::size_t k = 0; k <= Size; ++k) results[k] = saved.wanted[k] ? places[k] : std::int64_t{no_place};
    const auto derive = [&](Derivative /*next*/, const Placed& given, Wanted wanted) {
      Operands<Size> next{{}, given[output]};
      std::copy_n(&given[input], Size, next.inputs.begin());
      std::copy_n(&given[tangent], Size, next.tangents.begin());
      for (std::size_t k = 0; k <= Size; ++k) next.wanted[k] = wanted[places[k]];
      const auto found = op(next, others...);
      Placed placed;
      for (std::size_t k = 0; k <= Size; ++k) placed[places[k]] = found[k];
      return placed;
    };
    return twice_differentiable(backward, {name, saved.derivative(), places, results}, derive);
  };
  return {op, 2 * Size + 1, Saves::all_inputs, rule};
}

}  // namespace kmlip::ops
