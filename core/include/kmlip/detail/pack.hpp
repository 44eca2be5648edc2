// Scalars that move as one access.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>

namespace kmlip::detail {

template <class Scalar>
inline constexpr int pack_lanes = 16 / int{sizeof(Scalar)};

template <class Scalar, int Lanes = pack_lanes<Scalar>>
struct alignas(Lanes * sizeof(Scalar)) Pack {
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

/// The most scalars, up to a pack, that one aligned access can move in every row of a matrix.
template <class Scalar>
int access_lanes(const Scalar* data, std::int64_t n_columns) {
  int lanes = pack_lanes<Scalar>;
  while (lanes > 1 &&
         (n_columns % lanes != 0 || reinterpret_cast<std::uintptr_t>(data) % (lanes * sizeof(Scalar)) != 0)) {
    lanes /= 2;
  }
  return lanes;
}

}  // namespace kmlip::detail
