// Checks an operator's arguments, allocates its results and launches its kernels. All of it goes by symbolic sizes, so
// the same function serves the fake tensors of a tracer, for which nothing is launched.
#pragma once

#include <c10/core/DeviceGuard.h>

#include <kmlip/backend/loader.hpp>
#include <kmlip/status.hpp>

#include "dispatch/fields.hpp"

namespace kmlip::ops {

using Shape = c10::SymDimVector;

/// A tensor and the name by which messages call it.
struct Named {
  const char* name;
  const Tensor& tensor;
};

/// While tracing, a condition on symbolic sizes becomes a guard or an assertion.
inline bool holds(const c10::SymBool& condition) { return condition.expect_true(__FILE__, __LINE__); }
/// A size for a kernel. A symbolic one never reaches a kernel, and gives 0.
inline std::int64_t known(const c10::SymInt& size) { return size.maybe_as_int().value_or(0); }

// `meaning` is the shape in words, such as "(atoms, 3)".
void expect_dimensions(const Named& argument, std::int64_t n_dimensions, const char* meaning);
void expect_shape(const Named& argument, c10::SymIntArrayRef shape, const char* meaning);
void expect_integers(const Named& argument);
void expect_same_device(const Named& argument, const Named& other);
void expect_same_dtype(const Named& argument, const Named& other);
void expect_within_limit(const char* name, const c10::SymInt& size, std::int64_t limit = max_items);
void expect_positive(const char* name, double value);
void expect_not_negative(const char* name, double value);
/// Reads `is_wrong`, and throws if any element is true. The message has `rule`, and the first such value and its index.
void expect_nowhere(const Tensor& is_wrong, const Tensor& values, const std::string& rule);
/// The numbers of a small tensor, for a message.
std::string listed(const Tensor& values);

/// An untyped pointer that converts to whichever pointer type a kernel's argument has.
struct Address {
  void* data = nullptr;

  template <class Element>
  operator Element*() const {
    return static_cast<Element*>(data);
  }
};

/// The memory of a contiguous tensor. It is null for an undefined, empty or fake one.
Address address(const Tensor& tensor);

/// One call of an operator, on the device and the current stream of its leading tensor.
class Call {
 public:
  Call(const char* name, const Tensor& tensor);

  const Tensor leading_tensor;
  const Named leader;
  Tensors results;
  /// Set it for a kernel whose GPU form needs its floating-point arguments at multiples of 16 bytes. Others are copied.
  bool aligns = false;

  /// Expects the leading tensor to be float32 or float64.
  backend::Precision precision() const;

  // Each of these checks an argument, copies it unless it is contiguous, and gives its memory. An argument that was
  // left out gives null. Values have the leading tensor's dtype. Indices may be int32, and are then widened to int64.
  Address values(const Named& argument, c10::SymIntArrayRef shape, const char* meaning);
  Address indices(const Named& argument, c10::SymIntArrayRef shape, const char* meaning);
  Address array(const Named& argument, at::ScalarType dtype, c10::SymIntArrayRef shape, const char* meaning);

  /// Uninitialised memory, by default of the leading tensor's dtype.
  Tensor allocate(c10::SymIntArrayRef shape, std::optional<at::ScalarType> dtype = {}) const;
  /// Allocates the next of `results`.
  Address result(c10::SymIntArrayRef shape, std::optional<at::ScalarType> dtype = {});
  template <std::size_t Size>
  std::array<Tensor, Size> result_array() {
    std::array<Tensor, Size> all;
    std::move(results.begin(), results.begin() + Size, all.begin());
    return all;
  }

  /// Allocates as many bytes as a function of a backend's table asks for. They last as long as this call.
  template <class Table, class Function>
  backend::Bytes workspace(Function Table::*size_of, const auto&... arguments) {
    const std::int64_t size = is_fake() ? 0 : (backend::table_for<Table>(is_on_gpu()).*size_of)(arguments...);
    return {size > 0 ? address(temporaries_.emplace_back(allocate({size}, at::kByte))) : Address{}, size};
  }

  /// Launches a function of a backend's table.
  template <class Table, class Function>
  void run(Function Table::*kernel, const auto&... arguments) const {
    if (!is_fake()) (backend::table_for<Table>(is_on_gpu()).*kernel)(launch(), arguments...);
  }

  bool is_capturing() const;
  /// Throws under graph capture, saying that `what` reads from the device.
  void expect_to_read(const char* what) const;

 private:
  bool is_fake() const { return leader.tensor.is_meta(); }
  bool is_on_gpu() const { return !leader.tensor.is_cpu(); }
  backend::Launch launch() const;

  c10::DeviceGuard guard_;
  c10::SmallVector<Tensor, 4> temporaries_;
};

}  // namespace kmlip::ops
