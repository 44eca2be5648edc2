#include "dispatch/operator.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <span>

#include "dispatch/autograd.hpp"

namespace kmlip::ops {
namespace {

using c10::DispatchKey;
using BoxedFunction = std::function<void(const c10::OperatorHandle&, c10::DispatchKeySet, Stack&)>;

torch::Library& library() {
  static torch::Library instance(torch::Library::FRAGMENT, "kmlip", std::nullopt, __FILE__, __LINE__);
  return instance;
}

void register_boxed(const c10::OperatorHandle& handle, DispatchKey key, BoxedFunction function) {
  struct Functor : c10::OperatorKernel {
    BoxedFunction function;
    void operator()(const c10::OperatorHandle& called, c10::DispatchKeySet keys, Stack* stack) const {
      function(called, keys, *stack);
    }
  };
  auto functor = std::make_unique<Functor>();
  functor->function = std::move(function);
  library().impl(handle.schema().name().c_str(),
                 torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(functor))));
}

Tensor widened(const Tensor& tensor) {
  const bool is_half = tensor.defined() && (tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16);
  return is_half ? tensor.to(at::kFloat) : tensor;
}

void widen_and_call(const c10::OperatorHandle& handle, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  for (c10::IValue& argument : std::span(stack).last(handle.schema().arguments().size())) {
    if (argument.isTensor()) argument = widened(argument.toTensor());
    if (!argument.isTensorList()) continue;
    Tensors list = argument.toTensorVector();
    std::ranges::transform(list, list.begin(), widened);
    argument = std::move(list);
  }
  handle.callBoxed(stack);
}

}  // namespace

AnyOperator::AnyOperator(const std::string& schema, const Kernel& kernel, Traits traits) {
  std::vector tags{at::Tag::pt2_compliant_tag};
  if (traits.reads_device) tags.push_back(at::Tag::cudagraph_unsafe);
  if (traits.dynamic_shape) tags.push_back(at::Tag::dynamic_output_shape);
  library().def(schema.c_str(), std::as_const(tags));
  const std::string name = "kmlip::" + schema.substr(0, schema.find('('));
  handle_ = std::make_shared<c10::OperatorHandle>(c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), ""));

  for (const auto key : {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA}) {
    traits.widens ? register_boxed(*handle_, key, widen_and_call) : add_kernel(key, kernel);
  }
  if (traits.composite) {
    // With the last two keys vmap and torch.jit.trace see the inner operators, as they would see a Python function's.
    for (const auto key :
         {DispatchKey::CompositeImplicitAutograd, DispatchKey::FuncTorchBatchedDecomposition, DispatchKey::Tracer})
      add_kernel(key, kernel);
    return;
  }
  add_kernel(DispatchKey::CPU, kernel);
  add_kernel(DispatchKey::CUDA, kernel);
  if (!traits.dynamic_shape) add_kernel(DispatchKey::Meta, kernel);
  if (traits.no_gradient) {
    library().impl(name.c_str(), torch::dispatch(DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
  } else {
    register_boxed(*handle_, DispatchKey::Autograd,
                   [this](const auto& /*handle*/, auto keys, Stack& stack) { call_with_autograd(*this, keys, stack); });
  }
}

void AnyOperator::call(Stack& stack) const { handle_->callBoxed(stack); }

void AnyOperator::add_kernel(DispatchKey key, const Kernel& kernel) const {
  register_boxed(*handle_, key, [kernel](const c10::OperatorHandle& handle, auto /*keys*/, Stack& stack) {
    const auto& declared = handle.schema().arguments();
    const auto start = std::ssize(stack) - std::ssize(declared);
    for (std::size_t k = 0; k < declared.size(); ++k) {
      // Torch lets None through for any tensor.
      const c10::IValue& argument = stack[start + k];
      const bool is_none = argument.isNone() || (argument.isTensor() && !argument.toTensor().defined());
      TORCH_CHECK_TYPE(!is_none || declared[k].type()->kind() == c10::TypeKind::OptionalType, declared[k].name(),
                       " must be a Tensor; got None");
    }
    kernel(stack.data() + start, stack);
    stack.erase(stack.begin() + start, stack.begin() + start + std::ssize(declared));
  });
}

}  // namespace kmlip::ops
