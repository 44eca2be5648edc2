// The operators that report on the build, for kmlip.build_info and the benchmarks.
#include <torch/version.h>

#include <kmlip/backend/loader.hpp>
#include <kmlip/torch/build_info.hpp>

#include "dispatch/operator.hpp"

namespace kmlip::ops {
namespace {

const backend::Runtime& runtime_of(c10::Device device) {
  return backend::table_for<backend::Runtime>(!device.is_cpu());
}

// The GPU library is not opened for this: it needs a driver, which a login node lacks.
std::vector<std::string> build_facts() {
  const backend::Runtime& cpu = runtime_of(at::kCPU);
  return {KMLIP_VERSION,           cpu.backend,
          cpu.architecture,        cpu.kokkos_version,
          backend::device_library, backend::device_architecture};
}

std::int64_t launch_count(c10::Device device) { return runtime_of(device).launch_count(); }

/// For perf/tune.py, while no call is running. Returns the size as it was.
std::int64_t exchange_tile_size(c10::Device device, const std::string& name, std::optional<std::int64_t> size) {
  int* current = runtime_of(device).tile_size(name.c_str());
  return std::exchange(*current, static_cast<int>(size.value_or(*current)));
}

const Operator build_facts_op("_build_facts() -> str[]", build_facts, {.composite = true});
const Operator launch_count_op("_launch_count(Device device) -> int", launch_count, {.composite = true});
const Operator exchange_tile_size_op("_exchange_tile_size(Device device, str name, int? size) -> int",
                                     exchange_tile_size, {.composite = true});

}  // namespace

BuildInfo build_info() {
  const std::vector<std::string> facts = build_facts();
  const auto if_built = [&](const std::string& fact) {
    return facts[4] != "none" ? std::optional(fact) : std::nullopt;
  };
  return {facts[0], TORCH_VERSION, facts[3], facts[1], facts[2], if_built(facts[4]), if_built(facts[5])};
}

}  // namespace kmlip::ops
