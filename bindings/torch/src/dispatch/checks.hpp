// Checks arguments, allocates results and takes the pointers of both. One function serves real and fake
// tensors: it checks and allocates by symbolic sizes, and returns before the launch where the tensors are meta.
#pragma once

#include <ATen/core/Tensor.h>

#include <kmlip/backend/runtime.hpp>
#include <kmlip/status.hpp>
#include <kmlip/torch.hpp>
#include <optional>

namespace kmlip::ops {

using OptionalTensor = std::optional<at::Tensor>;

inline OptionalTensor optional_of(const at::Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

inline at::Tensor tensor_of(const OptionalTensor& tensor) { return tensor.value_or(at::Tensor()); }

inline at::Tensor contiguous(const at::Tensor& tensor) { return tensor.defined() ? tensor.contiguous() : tensor; }

/// Contiguous and in int64. It asks first, because even a conversion that does nothing goes through the dispatcher.
inline at::Tensor as_indices(const at::Tensor& tensor) {
  return (tensor.scalar_type() == at::kLong ? tensor : tensor.to(at::kLong)).contiguous();
}

/// Null for an undefined tensor. Inputs and outputs share the fields of a call, hence no const.
template <class Element = void>
Element* data_of(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<Element*>(const_cast<void*>(tensor.const_data_ptr())) : nullptr;
}

/// A tensor and the name by which messages call it.
struct Named {
  const char* name;
  const at::Tensor& tensor;
};

/// While tracing, a condition on symbolic sizes becomes a guard or an assertion.
inline bool holds(const c10::SymBool& condition) { return condition.expect_true(__FILE__, __LINE__); }

void expect_dimensions(const Named& argument, std::int64_t n_dimensions, const char* meaning);
void expect_shape(const Named& argument, c10::SymIntArrayRef shape, const char* meaning);
void expect_dtype(const Named& argument, at::ScalarType dtype);
void expect_integers(const Named& argument);
void expect_same_device(const Named& argument, const Named& other);
/// Also expects the same device.
void expect_same_dtype(const Named& argument, const Named& other);
void expect_within_limit(const char* name, const c10::SymInt& size, std::int64_t limit = max_items);
backend::Precision precision_of(const Named& argument);

/// Segments as an operator receives them, checked against the device of `values` and made contiguous.
Segments checked(const Segments& segments, const Named& values);
Pairs checked(const Pairs& pairs, const Named& values);
void expect_by_second(const Pairs& pairs, const char* needed_by);

inline c10::SymInt n_items_of(const Segments& segments) { return segments.ids.sym_size(0); }
inline c10::SymInt n_segments_of(const Segments& segments) { return segments.offsets.sym_size(0) - 1; }

backend::SegmentsData data_of(const Segments& segments, std::int64_t n_segments);
backend::PairsData data_of(const Pairs& pairs);

/// An uninitialised tensor on the device of `like`, by default of its dtype too.
at::Tensor allocate(c10::SymIntArrayRef shape, const at::Tensor& like, std::optional<at::ScalarType> dtype = {});

class Workspace {
 public:
  Workspace(std::int64_t size, const at::Tensor& like);

  backend::Bytes bytes() const { return {data_of<std::byte>(tensor_), tensor_.defined() ? tensor_.numel() : 0}; }

 private:
  at::Tensor tensor_;
};

}  // namespace kmlip::ops
