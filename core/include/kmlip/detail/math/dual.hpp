// Dual numbers, for forward-mode differentiation on a CPU or a GPU. A kernel is written once for a type `Number`, which
// is either the plain `Scalar` or a `Dual` of it. Running a function and its gradient on duals gives their derivatives
// along a tangent, so no second derivative is written by hand.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/derivatives.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <type_traits>

namespace kmlip::detail {

/// A value, and its derivative along one direction of the inputs.
template <class Scalar>
struct Dual {
  Scalar value, tangent;

  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator+(Dual a, Dual b) {
    return {a.value + b.value, a.tangent + b.tangent};
  }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator+(Dual a, Scalar b) { return {a.value + b, a.tangent}; }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator-(Dual a, Dual b) {
    return {a.value - b.value, a.tangent - b.tangent};
  }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator-(Dual a) { return {-a.value, -a.tangent}; }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.value * b.tangent + a.tangent * b.value};
  }
  KOKKOS_FORCEINLINE_FUNCTION friend Dual operator*(Dual a, Scalar b) { return {a.value * b, a.tangent * b}; }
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

/// The part of a number that a kernel writes to its output: a plain number itself, or the tangent of a dual.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar stored_part(Scalar number) {
  return number;
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar stored_part(Dual<Scalar> number) {
  return number.tangent;
}

/// A number from its parts. A plain one has no tangent.
template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number number_of(Scalar value, [[maybe_unused]] Scalar tangent) {
  if constexpr (std::is_same_v<Number, Scalar>) {
    return value;
  } else {
    return {value, tangent};
  }
}

/// sum + stored_part(a * b), written so that every product can become a fused multiply-add.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar add_stored_product(Scalar sum, Scalar a, Scalar b) {
  return sum + a * b;
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar add_stored_product(Scalar sum, Dual<Scalar> a, Dual<Scalar> b) {
  return sum + a.value * b.tangent + a.tangent * b.value;
}

/// sum += a * b, likewise.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION void add_product(Scalar& sum, Scalar a, Scalar b) {
  sum += a * b;
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION void add_product(Dual<Scalar>& sum, Dual<Scalar> a, Dual<Scalar> b) {
  sum = {sum.value + a.value * b.value, add_stored_product(sum.tangent, a, b)};
}

/// f(x) as a plain or dual number, given the value and the derivative of f at value_of(x).
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar chain_rule(Scalar /*x*/, Scalar value, Scalar /*derivative*/) {
  return value;
}
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Dual<Scalar> chain_rule(Dual<Scalar> x, Scalar value, Scalar derivative) {
  return {value, derivative * x.tangent};
}

template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Dual<Scalar> zero_if(bool condition, Dual<Scalar> number) {
  return {zero_if(condition, number.value), zero_if(condition, number.tangent)};
}

/// condition ? one : other. On a CPU it masks the two operands, because a branch would keep the compiler from
/// vectorising the arithmetic that produces them.
template <class Number>
KOKKOS_FORCEINLINE_FUNCTION Number branchless_select(bool condition, Number one, Number other) {
  KOKKOS_IF_ON_DEVICE((return condition ? one : other;))
  KOKKOS_IF_ON_HOST((return zero_if(!condition, one) + zero_if(condition, other);))
}

/// An array of plain or dual numbers. For duals it stores the values and the tangents as two arrays, so that loops over
/// it vectorise.
template <class Scalar, int Size>
struct alignas(16) NumberArray {
  Scalar values[Size];

  /// Loads four entries as one pack. `first` must be a multiple of 4.
  KOKKOS_FORCEINLINE_FUNCTION NumberArray<Scalar, 4> four_from(int first) const {
    const auto four = pack_at<4>(values + first);
    return {{four.lane[0], four.lane[1], four.lane[2], four.lane[3]}};
  }
  KOKKOS_FORCEINLINE_FUNCTION Scalar operator[](int k) const { return values[k]; }
  KOKKOS_FORCEINLINE_FUNCTION void set(int k, Scalar number) { values[k] = number; }
};

template <class Scalar, int Size>
struct NumberArray<Dual<Scalar>, Size> {
  NumberArray<Scalar, Size> primals, tangents;

  KOKKOS_FORCEINLINE_FUNCTION NumberArray<Dual<Scalar>, 4> four_from(int first) const {
    return {primals.four_from(first), tangents.four_from(first)};
  }
  KOKKOS_FORCEINLINE_FUNCTION Dual<Scalar> operator[](int k) const { return {primals[k], tangents[k]}; }
  KOKKOS_FORCEINLINE_FUNCTION void set(int k, Dual<Scalar> number) {
    primals.set(k, number.value);
    tangents.set(k, number.tangent);
  }
};

/// Adjacent entries of an input from an aligned index on, as plain or dual numbers.
template <class Scalar, int Lanes>
struct NumberRun {
  Pack<Scalar, Lanes> values;

  KOKKOS_FORCEINLINE_FUNCTION Scalar operator[](int lane) const { return values.lane[lane]; }
  KOKKOS_FORCEINLINE_FUNCTION void load(const Input<Scalar>& input, std::int64_t index) {
    values = pack_at<Lanes>(input.value + index);
  }
};

template <class Scalar, int Lanes>
struct NumberRun<Dual<Scalar>, Lanes> {
  Pack<Scalar, Lanes> values, tangents;

  KOKKOS_FORCEINLINE_FUNCTION Dual<Scalar> operator[](int lane) const {
    return {values.lane[lane], tangents.lane[lane]};
  }
  KOKKOS_FORCEINLINE_FUNCTION void load(const Input<Scalar>& input, std::int64_t index) {
    values = pack_at<Lanes>(input.value + index);
    tangents = Pack<Scalar, Lanes>::filled(0);
    if (input.tangent != nullptr) tangents = pack_at<Lanes>(input.tangent + index);
  }
};

/// The arrays of an input from an offset on. One that is left out stays so.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Input<Scalar> advanced(const Input<Scalar>& input, std::int64_t offset) {
  const auto move = [&](auto* array) { return array != nullptr ? array + offset : nullptr; };
  return {move(input.value), move(input.tangent), move(input.gradient)};
}

template <class Number>
KOKKOS_FORCEINLINE_FUNCTION Number reciprocal(Number x) {
  const auto value = 1 / value_of(x);
  return chain_rule(x, value, -value * value);
}

template <class Number>
KOKKOS_FORCEINLINE_FUNCTION Number square_root(Number x) {
  const auto value = Kokkos::sqrt(value_of(x));
  return chain_rule(x, value, 1 / (2 * value));
}

template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Dual<Scalar> exponential(Dual<Scalar> x) {
  const Scalar value = exponential(x.value);
  return chain_rule(x, value, value);
}

/// Reads an entry of an input, with its tangent if Number is dual.
template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Number load(const Input<Scalar>& input, std::int64_t index) {
  if constexpr (std::is_same_v<Number, Scalar>) {
    return input.value[index];
  } else {
    return {input.value[index], input.tangent != nullptr ? input.tangent[index] : Scalar(0)};
  }
}

/// The length of a vector and its inverse. The inverse of a length of 0 is taken as 0, which gives coincident atoms the
/// same finite gradients as torch's norm does.
template <class Number>
struct Length {
  Number value, inverse;

  KOKKOS_FORCEINLINE_FUNCTION static Length of_square(Number square) {
    const auto length = Kokkos::sqrt(value_of(square));
    const auto inverse = zero_if(length == 0, 1 / length);
    const Number value = chain_rule(square, length, inverse / 2);
    return {value, chain_rule(value, inverse, -inverse * inverse)};
  }
};

/// A vector of three plain or dual numbers.
template <class Number>
struct Vector3Of {
  Number x, y, z;

  KOKKOS_FORCEINLINE_FUNCTION Number dot(const Vector3Of& other) const {
    return x * other.x + y * other.y + z * other.z;
  }
  KOKKOS_FORCEINLINE_FUNCTION void add_product(Number factor, const Vector3Of& other) {
    *this = {x + factor * other.x, y + factor * other.y, z + factor * other.z};
  }
};

/// Reads a row of an input that has three columns.
template <class Number, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Vector3Of<Number> load_row(const Input<Scalar>& input, std::int64_t row) {
  return {load<Number>(input, 3 * row), load<Number>(input, 3 * row + 1), load<Number>(input, 3 * row + 2)};
}

/// The incoming gradient of an entry of an output, or 0 if none is given.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar gradient_at(const Output<Scalar>& output, std::int64_t index) {
  return output.gradient != nullptr ? output.gradient[index] : Scalar(0);
}

/// Calls run(zero), where the type of `zero` is dual for a second derivative and plain otherwise.
template <class Scalar, class Run>
void with_number(Derivative derivative, const Run& run) {
  derivative == Derivative::second ? run(Dual<Scalar>{}) : run(Scalar{});
}

}  // namespace kmlip::detail
