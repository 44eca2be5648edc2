// Short arrays of scalars that are loaded and stored with one aligned access, and loops over their lanes. Both the CPU
// and the GPU forms of kernels use them.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstddef>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <stdexcept>
#include <type_traits>

namespace kmlip::detail {

/// The number of scalars in 16 bytes, which is the widest access of a GPU thread.
template <class Scalar>
inline constexpr int pack_lanes = 16 / int{sizeof(Scalar)};

template <class Scalar, int Lanes = pack_lanes<Scalar>>
struct alignas(smaller<std::size_t>(Lanes * sizeof(Scalar), 16)) Pack {
  Scalar lane[Lanes];

  KOKKOS_FORCEINLINE_FUNCTION static Pack filled(Scalar value) {
    Pack pack;
    for (int k = 0; k < Lanes; ++k) pack.lane[k] = value;
    return pack;
  }

  KOKKOS_FORCEINLINE_FUNCTION void add(const Pack& other) {
    for (int k = 0; k < Lanes; ++k) lane[k] += other.lane[k];
  }

  KOKKOS_FORCEINLINE_FUNCTION void add_product(Scalar factor, const Pack& other) {
    for (int k = 0; k < Lanes; ++k) lane[k] += factor * other.lane[k];
  }
};

/// The pack that starts at an aligned address. By default it is a whole one.
template <int Lanes = 0, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION auto& pack_at(Scalar* aligned) {
  using Unit = Pack<std::remove_const_t<Scalar>, Lanes == 0 ? pack_lanes<Scalar> : Lanes>;
  return *reinterpret_cast<std::conditional_t<std::is_const_v<Scalar>, const Unit, Unit>*>(aligned);
}

/// Loads up to `count` scalars from any address, and leaves zeros in the other lanes.
template <int Lanes, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Pack<Scalar, Lanes> partial_pack(const Scalar* start, int count) {
  Pack<Scalar, Lanes> pack;
  for (int k = 0; k < Lanes; ++k) pack.lane[k] = k < count ? start[k] : 0;
  return pack;
}

// Marks a lambda that must be inlined however large the enclosing function is. A CPU compiler vectorises a loop only if
// the lambdas in it are inlined.
#define KMLIP_INLINE __attribute__((always_inline))

#if defined(__GNUC__) && !defined(__clang__) && !defined(__NVCC__)
#define KMLIP_GCC_PRAGMA(text) _Pragma(text)
#else
#define KMLIP_GCC_PRAGMA(text)
#endif

/// Calls action(lane) for each lane. No lane may read what another writes. GCC is told not to unroll the loop, because
/// it would then no longer vectorise it.
template <int Lanes, class Action>
KOKKOS_FORCEINLINE_FUNCTION void for_lanes(const Action& action) {
  KMLIP_GCC_PRAGMA("GCC ivdep")
  KMLIP_GCC_PRAGMA("GCC unroll 1")
  for (int lane = 0; lane < Lanes; ++lane) action(lane);
}

/// The largest number of scalars, up to a full pack, that one aligned access can move in every row of a matrix.
template <class Scalar>
int access_lanes(const Scalar* data, std::int64_t n_columns) {
  int lanes = pack_lanes<Scalar>;
  while (lanes > 1 &&
         (n_columns % lanes != 0 || reinterpret_cast<std::uintptr_t>(data) % (lanes * sizeof(Scalar)) != 0)) {
    lanes /= 2;
  }
  return lanes;
}

/// Whether every row of each array starts on a whole pack. An array may be null.
template <class... Scalar>
bool are_in_packs(std::int64_t n_columns, const Scalar*... arrays) {
  return ((access_lanes(arrays, n_columns) == pack_lanes<Scalar>)&&...);
}

/// For kernels in which packs change the order of a sum. Only the sizes may then decide, so an address that would rule
/// packs out is refused.
template <class Scalar, class... Others>
bool takes_packs(std::int64_t n_columns, const Scalar* array, const Others*... others) {
  if (n_columns % pack_lanes<Scalar> != 0) return false;
  if (are_in_packs(n_columns, array, others...)) return true;
  throw std::invalid_argument("kmlip: on a GPU, this function's arrays must start at a multiple of 16 bytes");
}

/// Calls run(lanes), where `lanes` is a std::integral_constant with the widest access that suits the rows of both
/// arrays.
template <class Scalar, class Run>
void with_access_lanes(const Scalar* one, const Scalar* other, int n_columns, const Run& run) {
  const int lanes = smaller(access_lanes(one, n_columns), access_lanes(other, n_columns));
  if (lanes == pack_lanes<Scalar>) {
    run(std::integral_constant<int, pack_lanes<Scalar>>{});
  } else if (lanes == pack_lanes<Scalar> / 2) {
    run(std::integral_constant<int, pack_lanes<Scalar> / 2>{});
  } else {
    run(std::integral_constant<int, 1>{});
  }
}

}  // namespace kmlip::detail
