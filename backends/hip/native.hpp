#pragma once

#include <hip/hip_runtime.h>

#include <Kokkos_Core.hpp>
#include <string>

#define KMLIP_NATIVE(name) hip##name

namespace kmlip::backend::native {
using Space = Kokkos::HIP;
}

#include "native_api.hpp"

namespace kmlip::backend::native {

inline std::string architecture_of(int device) {
  hipDeviceProp_t properties{};
  check(hipGetDeviceProperties(&properties, device));
  const std::string name = properties.gcnArchName;  // Such as gfx90a:sramecc+:xnack-.
  return name.substr(0, name.find(':'));
}

inline bool runs_on(int device) { return architecture_of(device) == KOKKOS_ARCH_AMD_GPU; }

}  // namespace kmlip::backend::native
