// A vector of three doubles, for the geometry of cells on a CPU or a GPU.
#pragma once

#include <Kokkos_Core.hpp>

namespace kmlip::detail {

struct Vector3 {
  double x, y, z;

  template <class Scalar>
  KOKKOS_FORCEINLINE_FUNCTION static Vector3 from(const Scalar* values) {
    return {double(values[0]), double(values[1]), double(values[2])};
  }
  KOKKOS_FORCEINLINE_FUNCTION static Vector3 axis(int index) {
    return {double(index == 0), double(index == 1), double(index == 2)};
  }

  KOKKOS_FORCEINLINE_FUNCTION Vector3 operator+(const Vector3& other) const {
    return {x + other.x, y + other.y, z + other.z};
  }
  KOKKOS_FORCEINLINE_FUNCTION Vector3 operator-(const Vector3& other) const {
    return {x - other.x, y - other.y, z - other.z};
  }
  KOKKOS_FORCEINLINE_FUNCTION Vector3 operator*(double factor) const { return {x * factor, y * factor, z * factor}; }
  KOKKOS_FORCEINLINE_FUNCTION double dot(const Vector3& other) const { return x * other.x + y * other.y + z * other.z; }
  KOKKOS_FORCEINLINE_FUNCTION Vector3 cross(const Vector3& other) const {
    return {y * other.z - z * other.y, z * other.x - x * other.z, x * other.y - y * other.x};
  }
  KOKKOS_FORCEINLINE_FUNCTION double square() const { return dot(*this); }
  KOKKOS_FORCEINLINE_FUNCTION double length() const { return Kokkos::sqrt(square()); }
  KOKKOS_FORCEINLINE_FUNCTION double largest_magnitude() const {
    return Kokkos::max(Kokkos::abs(x), Kokkos::max(Kokkos::abs(y), Kokkos::abs(z)));
  }
  KOKKOS_FORCEINLINE_FUNCTION double sum_of_magnitudes() const {
    return Kokkos::abs(x) + Kokkos::abs(y) + Kokkos::abs(z);
  }
  KOKKOS_FORCEINLINE_FUNCTION bool is_finite() const {
    return Kokkos::isfinite(x) && Kokkos::isfinite(y) && Kokkos::isfinite(z);
  }
};

}  // namespace kmlip::detail
