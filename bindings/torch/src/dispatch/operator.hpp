// Declares an operator of torch.ops.kmlip. docs/internals.md shows how to add one.
#pragma once

#include <functional>
#include <memory>

#include "dispatch/fields.hpp"

namespace c10 {
class OperatorHandle;
}

namespace kmlip::ops {

struct Traits {
  /// The function only calls other operators, through which autograd and the tracers follow it.
  bool composite = false;
  /// Under autocast, half-precision arguments become float32. Only a composite operator may leave that to its parts.
  bool widens = !composite;
  /// No result has a gradient. Without this or a Gradient, an argument that requires one is refused.
  bool no_gradient = false;
  /// The function reads from the device, so no CUDA graph may hold it.
  bool reads_device = false;
  /// The sizes of the results depend on the data, so Python registers the fake kernel.
  bool dynamic_shape = false;
};

class Gradient;

/// The part of an Operator that does not depend on its signature. It is compiled once.
class AnyOperator {
 public:
  /// Gets the first of the operator's arguments on a stack, and adds its results to `results`.
  using Kernel = std::function<void(c10::IValue* arguments, Stack& results)>;

  AnyOperator(const std::string& schema, const Kernel& kernel, Traits traits);

  /// Replaces the arguments on the stack by the results, through torch's dispatcher.
  void call(Stack& stack) const;
  const c10::OperatorHandle& handle() const { return *handle_; }

  /// Set by a Gradient of autograd.hpp.
  mutable const Gradient* gradient = nullptr;

 protected:
  void add_kernel(c10::DispatchKey key, const Kernel& kernel) const;

 private:
  std::shared_ptr<c10::OperatorHandle> handle_;
};

/// Registers a function as an operator, and calls it through the dispatcher. Each "{}" in the schema stands for the
/// next group among the function's parameters and its result.
template <class Result, class... Parameters>
class Operator : public AnyOperator {
 public:
  using Function = std::function<Result(Parameters...)>;

  Operator(std::string schema, const Function& function, Traits traits = {})
      : AnyOperator(expanded(std::move(schema)), boxed(function), traits) {}

  Result operator()(const std::decay_t<Parameters>&... arguments) const {
    Stack stack;
    stack.reserve(24);
    (push(stack, arguments), ...);
    call(stack);
    [[maybe_unused]] c10::IValue* results = stack.data();
    if constexpr (!std::is_void_v<Result>) return take<Result>(results);
  }

  /// Registers another function for one of torch's dispatch keys.
  void on_key(c10::DispatchKey key, const Function& function) const { add_kernel(key, boxed(function)); }

 private:
  static std::string expanded(std::string schema) {
    (expand_group<std::decay_t<Parameters>>(schema), ..., expand_group<Result>(schema));
    return schema;
  }

  static Kernel boxed(const Function& function) {
    return [function](c10::IValue* arguments, [[maybe_unused]] Stack& results) {
      if constexpr (std::is_void_v<Result>) {
        std::apply(function, take_all<Parameters...>(arguments));
      } else {
        push(results, std::apply(function, take_all<Parameters...>(arguments)));
      }
    };
  }
};

template <class Result, class... Parameters>
Operator(std::string, Result (*)(Parameters...), Traits = {}) -> Operator<Result, Parameters...>;

}  // namespace kmlip::ops
