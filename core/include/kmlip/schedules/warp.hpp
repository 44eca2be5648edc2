// What the threads of a warp need from the hardware to work without the rest of their team. Kokkos has no portable form
// of these. On a CPU each thread counts as a warp of its own.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define KMLIP_IN_GPU_CODE 1
// An array stays in registers only if every loop that indexes it is unrolled.
#define KMLIP_UNROLL _Pragma("unroll")
#define KMLIP_NO_UNROLL _Pragma("unroll 1")
#else
#define KMLIP_IN_GPU_CODE 0
#define KMLIP_UNROLL
#define KMLIP_NO_UNROLL
#endif

namespace kmlip::detail {

/// On an AMD card this is half a wavefront, so that a sum has the same order on every card.
inline constexpr int warp_size = 32;

/// Orders the memory accesses of a warp's threads, or of the whole team's.
template <bool WholeTeam>
KOKKOS_FORCEINLINE_FUNCTION void wait_for_threads() {
#if defined(__CUDA_ARCH__)
  WholeTeam ? __syncthreads() : __syncwarp();
#elif defined(__HIP_DEVICE_COMPILE__)
  WholeTeam ? __syncthreads() : __threadfence_block();
#endif
}

/// A bit for each thread of the warp, which is set if that thread passes true.
KOKKOS_FORCEINLINE_FUNCTION std::uint32_t votes_of_warp(bool vote) {
#if defined(__CUDA_ARCH__)
  return __ballot_sync(~0U, vote);
#elif defined(__HIP_DEVICE_COMPILE__)
  return std::uint32_t(__ballot(vote) >> (__lane_id() & warp_size));
#else
  return vote ? 1 : 0;
#endif
}

}  // namespace kmlip::detail
