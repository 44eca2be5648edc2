// Registers and calls operators, and carries a pair list through them and through autograd.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <initializer_list>
#include <string>

#include "dispatch/checks.hpp"

// A pair list as the last arguments of an operator: in its schema, in its function, and back as a Pairs.
#define KMLIP_PAIRS_SCHEMA                                                                                   \
  "Tensor first, Tensor second, Tensor first_offsets, Tensor? first_order, Tensor? second_offsets, Tensor? " \
  "second_order, Tensor status, SymInt n_atoms"
#define KMLIP_PAIRS_PARAMETERS                                                                                     \
  const at::Tensor &first, const at::Tensor &second, const at::Tensor &first_offsets,                              \
      const OptionalTensor &first_order, const OptionalTensor &second_offsets, const OptionalTensor &second_order, \
      const at::Tensor &status, c10::SymInt n_atoms
#define KMLIP_PAIRS_FROM_PARAMETERS                                                                      \
  Pairs {                                                                                                \
    {first, first_offsets, tensor_of(first_order), status},                                              \
        {second, tensor_of(second_offsets), tensor_of(second_order), status}, std::move(n_atoms), {}, {} \
  }

#define KMLIP_SEGMENTS_SCHEMA "Tensor ids, Tensor offsets, Tensor? order, Tensor status"
#define KMLIP_SEGMENTS_PARAMETERS \
  const at::Tensor &ids, const at::Tensor &offsets, const OptionalTensor &order, const at::Tensor &status
#define KMLIP_SEGMENTS_FROM_PARAMETERS \
  Segments { ids, offsets, tensor_of(order), status }

namespace kmlip::ops {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow((std::string("kmlip::") + name).c_str(), "").typed<Signature>();
}

template <class Handle, class... Leading>
auto call_with_pairs(const Handle& handle, const Pairs& pairs, const Leading&... leading) {
  return handle.call(leading..., pairs.by_first.ids, pairs.by_second.ids, pairs.by_first.offsets,
                     optional_of(pairs.by_first.order), optional_of(pairs.by_second.offsets),
                     optional_of(pairs.by_second.order), pairs.by_first.status, pairs.n_atoms);
}

template <class Handle, class... Leading>
auto call_with_segments(const Handle& handle, const Segments& segments, const Leading&... leading) {
  return handle.call(leading..., segments.ids, segments.offsets, optional_of(segments.order), segments.status);
}

/// One function is the kernel for every device, and the fake one.
template <class Kernel>
void register_kernel(torch::Library& library, const char* name, Kernel kernel) {
  for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA, c10::DispatchKey::Meta}) {
    library.impl(name, torch::dispatch(key, Kernel(kernel)));
  }
}

/// Under autocast, half-precision arguments become float32.
void register_autocast(torch::Library& library, const char* name);

template <class Kernel, class Derivative>
void register_differentiable(torch::Library& library, const char* name, Kernel kernel, Derivative with_autograd) {
  register_kernel(library, name, kernel);
  register_autocast(library, name);
  library.impl(name, torch::dispatch(c10::DispatchKey::Autograd, std::move(with_autograd)));
}

/// Whether a call must go through its autograd Function, which is also what refuses forward mode.
inline bool is_differentiated(const at::Tensor& tensor) {
  return tensor.defined() && ((at::GradMode::is_enabled() && tensor.requires_grad()) || tensor._fw_grad(0).defined());
}

/// Whether a gradient stands for a batch of them, under either kind of torch's vmap.
inline bool is_batched(const at::Tensor& tensor) {
  return tensor.defined() &&
         tensor.key_set().has_any(c10::DispatchKeySet({c10::DispatchKey::Batched, c10::DispatchKey::FuncTorchBatched}));
}

inline void refuse_third_derivative(bool is_asked_for, const char* name) {
  TORCH_CHECK(!is_asked_for, "kmlip::", name,
              " has two derivatives, which serve force training and Hessians; a third was asked for. For a Hessian or "
              "its product with a vector, give the energy, not the forces, to torch.autograd.functional.hessian or "
              "hvp. To train on Hessians, or for cubic force constants, take finite differences of the forces.");
}

/// Saves `tensors` and then the pair list.
inline void save_with_pairs(AutogradContext* context, variable_list tensors, const Pairs& pairs) {
  const Segments& first = pairs.by_first;
  const Segments& second = pairs.by_second;
  tensors.insert(tensors.end(),
                 {first.ids, first.offsets, first.order, second.ids, second.offsets, second.order, first.status});
  context->save_for_backward(std::move(tensors));
  context->saved_data["n_atoms"] = pairs.n_atoms;
}

inline Pairs saved_pairs(AutogradContext* context, const variable_list& saved) {
  const auto tensors = saved.end() - 7;
  return {{tensors[0], tensors[1], tensors[2], tensors[6]},
          {tensors[3], tensors[4], tensors[5], tensors[6]},
          context->saved_data["n_atoms"].toSymInt(),
          {},
          {}};
}

}  // namespace kmlip::ops
