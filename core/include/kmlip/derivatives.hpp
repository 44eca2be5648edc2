// The arguments of kernels that give a function, its gradient or its second derivative.
#pragma once

#include <cstdint>

namespace kmlip {

/// For y = f(x), a gradient g of the outputs and a tangent t of the inputs:
enum class Derivative : std::uint8_t {
  none,    ///< Writes y to the outputs' values.
  first,   ///< Writes the derivative of g · f(x) to the inputs' gradients.
  second,  ///< Writes the derivatives of both of these along t, to the same places.
};

/// Row-major arrays of one shape, in the memory of the execution space. A null tangent or output gradient stands
/// for zeros, and nothing is written to null.
template <class Scalar>
struct Input {
  const Scalar* value = nullptr;
  const Scalar* tangent = nullptr;
  Scalar* gradient = nullptr;
};

template <class Scalar>
struct Output {
  Scalar* value = nullptr;
  const Scalar* gradient = nullptr;
};

}  // namespace kmlip
