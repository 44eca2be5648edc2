// The activation functions and their slopes, on a CPU or a GPU. They have no branch, so loops over them vectorise.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/potential/packed_model.hpp>
#include <type_traits>

namespace kmlip::detail {

// Chebyshev fits of exp(x^2 / 2) times the normal distribution's tail beyond x, in powers of (x - c) / (x + c). With
// c = 3 the first is accurate to 3e-8 for x up to 9, and with c = 4 the second to 3e-17 for x up to 12.7. Further out,
// exp(-x^2 / 2) is below any rounding error.
inline constexpr double normal_tail_in_float[] = {0.1215139521,   -0.2064025523,  0.1232249239,     -0.04621649871,
                                                  0.006129454568, 0.002931758287, -0.0009442779195, -0.0003886851606};
inline constexpr double normal_tail_in_double[] = {
    0.094410641301968936,    -0.17039772154845533,   0.12437925533926477,   -0.071707407337745656,
    0.030864804106173493,    -0.0084920954819942811, 0.0005075620798224005, 0.00063881385545508048,
    -0.00018718433782458008, -4.5555007989067997e-5, 2.8648804381453903e-5, 4.6327327265618914e-6,
    -4.3047523897535555e-6,  -8.351120388676506e-7,  6.5999721571336675e-7, 2.1838830731224176e-7,
    -8.0366545073820741e-8,  -5.8506997858291212e-8, -1.0190799481734169e-8};

struct NormalTailInFloat {
  static constexpr int center = 3, degree = 7;
  template <int K>
  static constexpr double coefficient = normal_tail_in_float[K];
};

struct NormalTailInDouble {
  static constexpr int center = 4, degree = 18;
  template <int K>
  static constexpr double coefficient = normal_tail_in_double[K];
};

template <class Scalar>
struct Activated {
  Scalar value, slope;
};

/// `yes` if the condition holds, and otherwise `no`, with no branch.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Scalar either(bool condition, Scalar yes, Scalar no) {
  return zero_if(!condition, yes) + zero_if(condition, no);
}

template <Activation::Kind Kind, class Math = PortableMath, class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Activated<Scalar> activated(Scalar x, [[maybe_unused]] Scalar alpha) {
  const bool is_negative = x < 0;
  const Scalar size = Kokkos::abs(x);
  if constexpr (Kind == Activation::softplus) {
    // torch's softplus is x itself above 20, which differs from the formula by 2e-9.
    const Scalar decay = zero_if(x > 20, exponential(-size));
    return {zero_if(is_negative, x) + binary_logarithm<Math>(1 + decay) * Scalar(Kokkos::numbers::ln2),
            Math::quotient(either(is_negative, decay, Scalar(1)), 1 + decay)};
  } else if constexpr (Kind == Activation::silu) {
    const Scalar decay = exponential(-size);
    const Scalar sigmoid = Math::quotient(either(is_negative, decay, Scalar(1)), 1 + decay);
    return {x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))};
  } else if constexpr (Kind == Activation::celu) {
    const Scalar slope = exponential(zero_if(x > 0, x) / alpha);
    return {zero_if(is_negative, x) + alpha * (slope - 1), slope};
  } else if constexpr (Kind == Activation::gelu) {
    using Tail = std::conditional_t<FloatFormat<Scalar>::is_single, NormalTailInFloat, NormalTailInDouble>;
    const Scalar bell = exponential(x * x * Scalar(-0.5));
    const Scalar tail = bell * polynomial<Tail, Tail::degree>(Math::quotient(size - Tail::center, size + Tail::center));
    const Scalar below = either(is_negative, tail, 1 - tail);
    return {x * below, below + x * bell * Scalar(Kokkos::numbers::inv_sqrtpi / Kokkos::numbers::sqrt2)};
  } else {
    const Scalar decay = exponential(-2 * size);
    const Scalar value = Math::quotient(1 - decay, 1 + decay);
    return {either(is_negative, -value, value), 1 - value * value};
  }
}

/// Calls run(kind) with the kind as a std::integral_constant, so that the choice is made outside the loops in `run`.
template <class Run>
KOKKOS_FORCEINLINE_FUNCTION void with_activation(Activation::Kind kind, const Run& run) {
  if (kind == Activation::softplus) run(std::integral_constant<Activation::Kind, Activation::softplus>{});
  if (kind == Activation::silu) run(std::integral_constant<Activation::Kind, Activation::silu>{});
  if (kind == Activation::celu) run(std::integral_constant<Activation::Kind, Activation::celu>{});
  if (kind == Activation::gelu) run(std::integral_constant<Activation::Kind, Activation::gelu>{});
  if (kind == Activation::tanh) run(std::integral_constant<Activation::Kind, Activation::tanh>{});
}

}  // namespace kmlip::detail
