#include "dispatch/call.hpp"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <unistd.h>

#include <cmath>

#include "dispatch/host_pool.hpp"

namespace kmlip::ops {
namespace {

const pid_t loading_process = getpid();

auto name_of(at::ScalarType dtype) { return c10::getDtypeNames(dtype).first; }

}  // namespace

void expect_dimensions(const Named& argument, std::int64_t n_dimensions, const char* meaning) {
  TORCH_CHECK_VALUE(argument.tensor.dim() == n_dimensions, argument.name, " must have shape ", meaning, "; got ",
                    argument.tensor.sym_sizes());
}

void expect_shape(const Named& argument, c10::SymIntArrayRef shape, const char* meaning) {
  const c10::SymIntArrayRef sizes = argument.tensor.sym_sizes();
  TORCH_CHECK_VALUE(std::ranges::equal(sizes, shape, [](auto& size, auto& other) { return holds(size.sym_eq(other)); }),
                    argument.name, " must have shape ", meaning, " = ", shape, "; got ", sizes);
}

void expect_integers(const Named& argument) {
  const at::ScalarType dtype = argument.tensor.scalar_type();
  TORCH_CHECK_TYPE(dtype == at::kInt || dtype == at::kLong, argument.name, " must be int32 or int64; got ",
                   name_of(dtype));
}

void expect_same_device(const Named& argument, const Named& other) {
  TORCH_CHECK_VALUE(argument.tensor.device() == other.tensor.device(), argument.name, " must be on the device of ",
                    other.name, ", ", other.tensor.device(), "; got ", argument.tensor.device());
}

void expect_same_dtype(const Named& argument, const Named& other) {
  expect_same_device(argument, other);
  TORCH_CHECK_TYPE(argument.tensor.scalar_type() == other.tensor.scalar_type(), argument.name,
                   " must have the dtype of ", other.name, ", ", name_of(other.tensor.scalar_type()), "; got ",
                   name_of(argument.tensor.scalar_type()));
}

void expect_within_limit(const char* name, const c10::SymInt& size, std::int64_t limit) {
  // A symbolic size passes, since a bound on it would become a guard of the traced program.
  TORCH_CHECK_VALUE(known(size) >= 0 && known(size) <= limit, name, " must be from 0 to ", limit, "; got ", size);
}

void expect_positive(const char* name, double value) {
  TORCH_CHECK_VALUE(value > 0 && std::isfinite(value), name, " must be positive and finite; got ", value);
}

void expect_not_negative(const char* name, double value) {
  TORCH_CHECK_VALUE(value >= 0 && std::isfinite(value), name, " must be finite and not negative; got ", value);
}

void expect_nowhere(const Tensor& is_wrong, const Tensor& values, const std::string& rule) {
  const Tensor places = is_wrong.nonzero();
  if (places.size(0) == 0) return;
  Tensor culprit = values;
  for (std::int64_t axis = 0; axis < places.size(1); ++axis) culprit = culprit[places[0][axis].item<std::int64_t>()];
  TORCH_CHECK_VALUE(false, rule, "; got ", culprit.dim() == 0 ? c10::str(culprit.item()) : listed(culprit), " at ",
                    listed(places[0]));
}

std::string listed(const Tensor& values) {
  const auto text_of = [&]<class Number>(Number /*zero*/) {
    const Tensor numbers = values.detach().to(at::kCPU, c10::CppTypeToScalarType<Number>::value).contiguous();
    return c10::str(c10::ArrayRef<Number>(numbers.const_data_ptr<Number>(), numbers.numel()));
  };
  return values.is_floating_point() ? text_of(0.0) : text_of(std::int64_t{0});
}

Address address(const Tensor& tensor) {
  return {tensor.defined() && !tensor.is_meta() && tensor.numel() > 0 ? const_cast<void*>(tensor.const_data_ptr())
                                                                      : nullptr};
}

Call::Call(const char* name, const Tensor& tensor)
    : leading_tensor(tensor), leader{name, leading_tensor}, guard_(tensor.device()) {
  results.reserve(12);
}

backend::Precision Call::precision() const {
  const at::ScalarType dtype = leader.tensor.scalar_type();
  TORCH_CHECK_TYPE(dtype == at::kFloat || dtype == at::kDouble, leader.name, " must be float32 or float64; got ",
                   name_of(dtype));
  return dtype == at::kFloat ? backend::Precision::float32 : backend::Precision::float64;
}

Address Call::values(const Named& argument, c10::SymIntArrayRef shape, const char* meaning) {
  if (!argument.tensor.defined()) return {};
  precision();
  expect_same_dtype(argument, leader);
  return array(argument, leader.tensor.scalar_type(), shape, meaning);
}

Address Call::indices(const Named& argument, c10::SymIntArrayRef shape, const char* meaning) {
  const Tensor& given = argument.tensor;
  if (!given.defined() || given.scalar_type() == at::kLong) return array(argument, at::kLong, shape, meaning);
  expect_integers(argument);
  return array({argument.name, Tensor(temporaries_.emplace_back(given.to(at::kLong)))}, at::kLong, shape, meaning);
}

Address Call::array(const Named& argument, at::ScalarType dtype, c10::SymIntArrayRef shape, const char* meaning) {
  const Tensor& given = argument.tensor;
  if (!given.defined()) return {};
  expect_same_device(argument, leader);
  TORCH_CHECK_TYPE(given.scalar_type() == dtype, argument.name, " must be ", name_of(dtype), "; got ",
                   name_of(given.scalar_type()));
  expect_shape(argument, shape, meaning);
  if (is_fake()) return {};
  const bool is_misaligned =
      aligns && is_on_gpu() && given.is_floating_point() && std::uintptr_t(given.const_data_ptr()) % 16 != 0;
  if (given.is_contiguous() && !is_misaligned) return address(given);
  return address(temporaries_.emplace_back(given.clone(at::MemoryFormat::Contiguous)));
}

Tensor Call::allocate(c10::SymIntArrayRef shape, std::optional<at::ScalarType> dtype) const {
  const at::ScalarType type = dtype.value_or(leader.tensor.scalar_type());
  if (leader.tensor.is_cpu()) return empty_on_host(C10_AS_INTARRAYREF_SLOW(shape), type);
  return at::empty_symint(shape, leader.tensor.options().dtype(type));
}

Address Call::result(c10::SymIntArrayRef shape, std::optional<at::ScalarType> dtype) {
  return address(results.emplace_back(allocate(shape, dtype)));
}

backend::Launch Call::launch() const {
  const c10::Device device = leader.tensor.device();
  if (is_on_gpu())
    return {c10::impl::VirtualGuardImpl(device.type()).getStream(device).native_handle(), device.index(), 0};
  // GNU OpenMP hangs in a forked child once the parent has used it, so a child runs Serial.
  return {nullptr, 0, at::in_parallel_region() || getpid() != loading_process ? 1 : at::get_num_threads()};
}

bool Call::is_capturing() const { return backend::table_for<backend::Runtime>(is_on_gpu()).is_capturing(launch()); }

void Call::expect_to_read(const char* what) const {
  TORCH_CHECK(
      !is_capturing(), what,
      " reads from the device, which a graph cannot capture. Build the index before the capture, or use the form "
      "that reads nothing: max_pairs for a search, check=False for the rest.");
}

}  // namespace kmlip::ops
