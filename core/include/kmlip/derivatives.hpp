// The arguments of kernels that compute a function, its gradient or its second derivative. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <kmlip/arrays.hpp>
#include <type_traits>

namespace kmlip {

/// Selects what a kernel computes for y = f(x), given a gradient g of the outputs and a tangent t of the inputs.
enum class Derivative : std::uint8_t {
  none,    ///< Writes y to the outputs' values.
  first,   ///< Writes the gradient of g · f(x) with respect to x to the inputs' gradients.
  second,  ///< Writes the derivatives of both of those results along t, to the same arrays.
};

namespace detail {

/// `Element` with a star for each axis.
template <class Element, int Rank>
struct WithAxes : WithAxes<Element*, Rank - 1> {};

template <class Element>
struct WithAxes<Element, 0> {
  using type = Element;
};

template <class Space, class Element, int Rank>
using ArrayOfRank = ArrayMember<Space, typename WithAxes<Element, Rank>::type>;

}  // namespace detail

/// An input of a kernel: three arrays of one shape, with `Rank` axes. A tangent that is left out stands for zeros, and
/// a gradient that is left out is not computed.
template <class Scalar, class Space = Pointers, int Rank = 0>
struct Input {
  detail::ArrayOfRank<Space, const Scalar, Rank> value{};
  detail::ArrayOfRank<Space, const Scalar, Rank> tangent{};
  detail::ArrayOfRank<Space, Scalar, Rank> gradient{};
};

/// An output of a kernel: two arrays of one shape. A value that is left out is not computed, and a gradient that is
/// left out stands for zeros.
template <class Scalar, class Space = Pointers, int Rank = 0>
struct Output {
  detail::ArrayOfRank<Space, Scalar, Rank> value{};
  detail::ArrayOfRank<Space, const Scalar, Rank> gradient{};
};

/// The Input or Output that an argument struct holds. A pointer has no rank, so for Pointers these are Input<Scalar>
/// and Output<Scalar> whatever the rank is.
template <class Scalar, class Space, int Rank>
using InputOf = Input<Scalar, Space, std::is_same_v<Space, Pointers> ? 0 : Rank>;

template <class Scalar, class Space, int Rank>
using OutputOf = Output<Scalar, Space, std::is_same_v<Space, Pointers> ? 0 : Rank>;

}  // namespace kmlip
