// Shows a process another NVIDIA card's limits, so that Kokkos accepts and sizes launches as it would there. Preload it
// with KMLIP_CARD naming one of cards.hpp; docs/building.md has the commands.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "cards.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): it stands in for CUDA's function.
extern "C" cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  // The runtime is loaded for kmlip's library alone, where RTLD_NEXT does not look.
  const std::string runtime = "libcudart.so." + std::to_string(CUDART_VERSION / 1000);
  void* const real = dlsym(dlopen(runtime.c_str(), RTLD_LAZY),
                           CUDART_VERSION / 1000 == 12 ? "cudaGetDeviceProperties_v2" : "cudaGetDeviceProperties");
  const cudaError_t status = reinterpret_cast<decltype(&cudaGetDeviceProperties)>(real)(properties, device);
  const char* const name = std::getenv("KMLIP_CARD");
  for (const auto& card : kmlip::testing::nvidia_cards()) {
    if (name == nullptr || card.name != name) continue;
    properties->sharedMemPerMultiprocessor = std::size_t(card.scratch_kib) * 1024;
    properties->maxBlocksPerMultiProcessor = card.most_blocks;
    properties->maxThreadsPerMultiProcessor = card.most_threads;
    return status;
  }
  std::fputs("KMLIP_CARD must name a card, such as sm_75\n", stderr);
  std::abort();
}
