// Records the launches, allocations and fences of a piece of code, through the Kokkos Tools interface.
#pragma once

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace kmlip::oracle {

struct Events {
  std::vector<std::string> kernels;
  std::vector<std::uint32_t> instances;
  int allocations = 0;
  int fences = 0;
  std::int64_t live_bytes = 0;
  std::int64_t peak_bytes = 0;
};

inline Events watched;

template <class Action>
Events watch(const Action& action) {
  namespace tools = Kokkos::Tools::Experimental;
  watched = {};
  const auto on_kernel = [](const char* label, std::uint32_t instance, std::uint64_t* /*id*/) {
    watched.kernels.emplace_back(label);
    watched.instances.push_back(instance);
  };
  tools::set_begin_parallel_for_callback(on_kernel);
  tools::set_begin_parallel_reduce_callback(on_kernel);
  tools::set_begin_parallel_scan_callback(on_kernel);
  tools::set_begin_fence_callback([](const char* label, std::uint32_t /*instance*/, std::uint64_t* /*id*/) {
    // Kokkos itself fences around every kernel while a tool is attached.
    if (std::string(label).find("Profile Tool Fence") == std::string::npos) ++watched.fences;
  });
  tools::set_allocate_data_callback(
      [](Kokkos_Profiling_SpaceHandle /*space*/, const char* /*label*/, const void* /*data*/, std::uint64_t size) {
        watched.allocations += size > 0 ? 1 : 0;
        watched.live_bytes += std::int64_t(size);
        watched.peak_bytes = std::max(watched.peak_bytes, watched.live_bytes);
      });
  tools::set_deallocate_data_callback([](Kokkos_Profiling_SpaceHandle /*space*/, const char* /*label*/,
                                         const void* /*data*/,
                                         std::uint64_t size) { watched.live_bytes -= std::int64_t(size); });
  action();
  tools::set_callbacks({});
  return watched;
}

}  // namespace kmlip::oracle
