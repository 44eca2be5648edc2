// What belongs to no family: autocast, and the facts of the build.
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dispatch/loader.hpp"
#include "dispatch/operator.hpp"

namespace kmlip::ops {
namespace {

at::Tensor widened(const at::Tensor& tensor) {
  const bool narrow = tensor.defined() && (tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16);
  return narrow ? tensor.to(at::kFloat) : tensor;
}

void widen_and_call(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  for (auto argument = stack->end() - std::ssize(handle.schema().arguments()); argument != stack->end(); ++argument) {
    if (argument->isTensor()) *argument = widened(argument->toTensor());
    if (!argument->isTensorList()) continue;
    c10::List<at::Tensor> list;
    for (const at::Tensor& tensor : argument->toTensorVector()) list.push_back(widened(tensor));
    *argument = list;
  }
  handle.callBoxed(stack);
}

// The GPU library is not opened for this: it needs a driver, which a login node lacks.
std::vector<std::string> build_facts() {
  const auto& host = table_for<backend::Runtime>(at::kCPU);
  return {KMLIP_VERSION, host.backend, host.architecture, host.kokkos_version, KMLIP_DEVICE_LIBRARY, KMLIP_DEVICE_ARCH};
}

std::int64_t launch_count(c10::Device device) { return table_for<backend::Runtime>(device).launch_count(); }

/// For perf/tune.py, while no call is running. Returns the size as it was.
std::int64_t exchange_tile_size(c10::Device device, const std::string& name, std::optional<std::int64_t> size) {
  int* current = table_for<backend::Runtime>(device).tile_size(name.c_str());
  return std::exchange(*current, static_cast<int>(size.value_or(*current)));
}

}  // namespace

void register_autocast(torch::Library& library, const char* name) {
  for (const auto key : {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA}) {
    library.impl(name, torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<widen_and_call>()));
  }
}

TORCH_LIBRARY(kmlip, library) {
  library.def("_build_facts() -> str[]", build_facts);
  library.def("_launch_count(Device device) -> int", launch_count);
  library.def("_exchange_tile_size(Device device, str name, int? size) -> int", exchange_tile_size);
}

}  // namespace kmlip::ops
