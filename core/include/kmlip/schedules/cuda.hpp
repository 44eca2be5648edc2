// The schedule for NVIDIA GPUs. Any compiler can include it, because only CUDA device code sees the intrinsics.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/schedules/default.hpp>
#include <type_traits>

namespace kmlip {

/// The sizes were tuned on an H100, and also launch on cards with less shared memory.
struct CudaSchedule : DefaultSchedule {
  static constexpr int envsum_resident = 4;
  static constexpr int sensesum_resident = 4;
  static constexpr int featsum_resident = 3;
  static constexpr int count_resident = 3;
  static constexpr int nearest_resident = 3;
  static constexpr int resident_warp_step = 4;
  static constexpr int aev_thread_limit = 32;
  static constexpr int aev_values_resident[4] = {32, 24, 16, 12};
  static constexpr int aev_gradients_resident[4] = {28, 20, 16, 12};

  CudaSchedule() {
    team_granule = aev_threads = 32;
    scratch_bytes = 32 * 1024;
  }

#if defined(KOKKOS_ENABLE_CUDA) && defined(__CUDA_ARCH__)
  template <class Type>
  KOKKOS_FORCEINLINE_FUNCTION static Type* known_scratch(Type* pointer) {
    extern __shared__ __align__(16) char dynamic_scratch[];
    const auto offset =
        static_cast<unsigned>(__cvta_generic_to_shared(pointer) - __cvta_generic_to_shared(dynamic_scratch));
    return reinterpret_cast<Type*>(dynamic_scratch + offset);
  }

  KOKKOS_FORCEINLINE_FUNCTION static void prefetch(const void* global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
  }

  template <class Unit>
  using WordsOf = std::conditional_t<sizeof(Unit) == 16, int4, std::conditional_t<sizeof(Unit) == 8, int2, int>>;

  template <class Unit>
  KOKKOS_FORCEINLINE_FUNCTION static Unit load_once(const Unit* global) {
    return Kokkos::bit_cast<Unit>(__ldcs(reinterpret_cast<const WordsOf<Unit>*>(global)));
  }

  template <class Unit>
  KOKKOS_FORCEINLINE_FUNCTION static void store_for_later(Unit* global, const Unit& value) {
    __stcs(reinterpret_cast<WordsOf<Unit>*>(global), Kokkos::bit_cast<WordsOf<Unit>>(value));
  }

  using DefaultSchedule::power_of_two;
  using DefaultSchedule::quotient;

  // These are the instructions that exp2f and division use, without the extra steps that handle denormal numbers.
  KOKKOS_FORCEINLINE_FUNCTION static float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  KOKKOS_FORCEINLINE_FUNCTION static float quotient(float dividend, float divisor) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(divisor));
    return dividend * divisor;
  }
#endif

#if defined(KOKKOS_ENABLE_CUDA) && defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  // These copies bypass the registers, so a thread can have any number of them in flight.
  template <class Unit>
  KOKKOS_FORCEINLINE_FUNCTION static void start_copy(Unit* scratch, const Unit* global) {
    const auto target = static_cast<unsigned>(__cvta_generic_to_shared(scratch));
    if constexpr (sizeof(Unit) == 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(global));
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(global), "n"(sizeof(Unit)));
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION static void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#endif

// On the other cards, tensor cores have at most twice the rate of float32.
#if defined(KOKKOS_ENABLE_CUDA) && (defined(KOKKOS_ARCH_AMPERE80) || defined(KOKKOS_ARCH_HOPPER90))
  static constexpr bool has_tile_products = true;

  /// A build for sm_80 also runs on sm_86 and sm_89, which are among those other cards.
  static bool are_tile_products_fast(const Kokkos::Cuda& space) { return space.cuda_device_prop().minor == 0; }

  /// The warp adds a product of 16 by 8 and 8 by 8, in TF32. With g = thread / 4 and q = thread % 4, a thread holds:
  ///   left   (g, q), (g + 8, q), (g, q + 4), (g + 8, q + 4)
  ///   right  (q, g), (q + 4, g)
  ///   sums   (g, 2q), (g, 2q + 1), (g + 8, 2q), (g + 8, 2q + 1)
  KOKKOS_FORCEINLINE_FUNCTION static void add_tile_product([[maybe_unused]] float (&sums)[4],
                                                           [[maybe_unused]] const float (&left)[4],
                                                           [[maybe_unused]] const float (&right)[2]) {
#ifdef __CUDA_ARCH__
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(left[0])), "r"(__float_as_uint(left[1])), "r"(__float_as_uint(left[2])),
          "r"(__float_as_uint(left[3])), "r"(__float_as_uint(right[0])), "r"(__float_as_uint(right[1])));
#endif
  }
#endif
};

}  // namespace kmlip
