#pragma once

#include <cuda_runtime.h>

#include <Kokkos_Core.hpp>
#include <string>

#define KMLIP_NATIVE(name) cuda##name

namespace kmlip::backend::native {
using Space = Kokkos::Cuda;
}

#include "native_api.hpp"

namespace kmlip::backend::native {

inline int capability_of(int device) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  return 10 * major + minor;
}

inline std::string architecture_of(int device) { return "sm_" + std::to_string(capability_of(device)); }

inline bool runs_on(int device) {
  const int capability = capability_of(device);
  return capability / 10 == KOKKOS_IMPL_ARCH_NVIDIA_GPU / 10 && capability >= KOKKOS_IMPL_ARCH_NVIDIA_GPU;
}

}  // namespace kmlip::backend::native
