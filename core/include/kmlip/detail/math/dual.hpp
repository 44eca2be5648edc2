// Numbers that carry their derivative along one direction. A function and its gradient, run on these, give their own
// derivatives, so no second derivative is written by hand.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/derivatives.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <type_traits>

namespace kmlip::detail {

template <class Scalar>
struct Dual {
  Scalar value, slope;

  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator+(Dual a, Scalar b) { return {a.value + b, a.slope}; }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope - b.slope}; }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator-(Dual a) { return {-a.value, -a.slope}; }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.value * b.slope + a.slope * b.value};
  }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator*(Dual a, Scalar b) { return {a.value * b, a.slope * b}; }
  KOKKOS_FORCEINLINE_FUNCTION Dual& operator+=(Dual other) { return *this = *this + other; }
};

template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar value_of(Scalar number) {
  return number;
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar value_of(Dual<Scalar> number) {
  return number.value;
}

/// What a kernel stores of a number.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar result_of(Scalar number) {
  return number;
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar result_of(Dual<Scalar> number) {
  return number.slope;
}

/// sum + result_of(a * b), in fused steps.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar plus_result(Scalar sum, Scalar a, Scalar b) {
  return sum + a * b;
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar plus_result(Scalar sum, Dual<Scalar> a, Dual<Scalar> b) {
  return sum + a.value * b.slope + a.slope * b.value;
}

/// f(x), from its value and its derivative there.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar chained(Scalar /*x*/, Scalar value, Scalar /*derivative*/) {
  return value;
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Dual<Scalar> chained(Dual<Scalar> x, Scalar value, Scalar derivative) {
  return {value, derivative * x.slope};
}

template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Dual<Scalar> zero_if(bool condition, Dual<Scalar> number) {
  return {zero_if(condition, number.value), zero_if(condition, number.slope)};
}

/// Unlike ?:, it lets a host vectorise the arithmetic of both sides.
template <class Number>
KOKKOS_FORCEINLINE_FUNCTION Number chosen(bool condition, Number one, Number other) {
  KOKKOS_IF_ON_DEVICE((return condition ? one : other;))
  KOKKOS_IF_ON_HOST((return zero_if(!condition, one) + zero_if(condition, other);))
}

/// An array that keeps the slopes apart from the values, so that loops over it vectorise.
template <class Scalar, int Size>
struct alignas(16) Numbers {
  Scalar values[Size];

  KOKKOS_FORCEINLINE_FUNCTION Numbers<Scalar, 4> four_from(int first) const {
    const auto four = *reinterpret_cast<const Pack<Scalar, 4>*>(values + first);
    return {{four.lane[0], four.lane[1], four.lane[2], four.lane[3]}};
  }
  KOKKOS_FORCEINLINE_FUNCTION Scalar operator[](int k) const { return values[k]; }
  KOKKOS_FORCEINLINE_FUNCTION void set(int k, Scalar number) { values[k] = number; }
};

template <class Scalar, int Size>
struct Numbers<Dual<Scalar>, Size> {
  Numbers<Scalar, Size> plain, slopes;

  KOKKOS_FORCEINLINE_FUNCTION Numbers<Dual<Scalar>, 4> four_from(int first) const {
    return {plain.four_from(first), slopes.four_from(first)};
  }
  KOKKOS_FORCEINLINE_FUNCTION Dual<Scalar> operator[](int k) const { return {plain[k], slopes[k]}; }
  KOKKOS_FORCEINLINE_FUNCTION void set(int k, Dual<Scalar> number) {
    plain.set(k, number.value);
    slopes.set(k, number.slope);
  }
};

template <class Number>
KOKKOS_FORCEINLINE_FUNCTION Number reciprocal(Number x) {
  const auto value = 1 / value_of(x);
  return chained(x, value, -value * value);
}

template <class Number>
KOKKOS_FORCEINLINE_FUNCTION Number root(Number x) {
  const auto value = Kokkos::sqrt(value_of(x));
  return chained(x, value, 1 / (2 * value));
}

template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Dual<Scalar> exponential(Dual<Scalar> x) {
  const Scalar value = exponential(x.value);
  return chained(x, value, value);
}

template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number load(const Input<Scalar>& input, std::int64_t index) {
  if constexpr (std::is_same_v<Number, Scalar>) {
    return input.value[index];
  } else {
    return {input.value[index], input.tangent != nullptr ? input.tangent[index] : Scalar(0)};
  }
}

template <class Number>
struct Length {
  Number value, inverse;  // The inverse of 0 is 0, which gives coincident atoms the finite gradients of torch's norm.

  KOKKOS_FORCEINLINE_FUNCTION static Length of_square(Number square) {
    const auto length = Kokkos::sqrt(value_of(square));
    const auto inverse = zero_if(length == 0, 1 / length);
    const Number value = chained(square, length, inverse / 2);
    return {value, chained(value, inverse, -inverse * inverse)};
  }
};

template <class Number>
struct Triad {
  Number x, y, z;

  KOKKOS_FORCEINLINE_FUNCTION Number dot(const Triad& other) const { return x * other.x + y * other.y + z * other.z; }
  KOKKOS_FORCEINLINE_FUNCTION void add_product(Number factor, const Triad& other) {
    *this = {x + factor * other.x, y + factor * other.y, z + factor * other.z};
  }
};

template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Triad<Number> load_row(const Input<Scalar>& input, std::int64_t row) {
  return {load<Number>(input, 3 * row), load<Number>(input, 3 * row + 1), load<Number>(input, 3 * row + 2)};
}

template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar gradient_at(const Output<Scalar>& output, std::int64_t index) {
  return output.gradient != nullptr ? output.gradient[index] : Scalar(0);
}

/// Calls run(zero) with the kind of number that gives a derivative.
template <class Scalar, class Run>
void with_number(Derivative derivative, const Run& run) {
  derivative == Derivative::second ? run(Dual<Scalar>{}) : run(Scalar{});
}

}  // namespace kmlip::detail
