// Checks a view against the shape that a call needs, and returns its pointer for the kernels.
#pragma once

#include <cstdint>
#include <kmlip/derivatives.hpp>
#include <kmlip/detail/common/checks.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

/// Some columns of a wider LayoutRight array still have the type of a LayoutRight view, so only their strides show
/// that the rows have gaps.
template <class AnyView>
void expect_contiguous(const char* name, const AnyView& view) {
  if constexpr (AnyView::rank() > 0) {
    std::int64_t stride = 1;
    for (int axis = int{AnyView::rank()} - 1; axis >= 0 && view.size() > 0; --axis) {
      if (extent(view, axis) > 1 && std::int64_t(view.stride(axis)) != stride) {
        throw std::invalid_argument(std::string("kmlip: ") + name + " must be contiguous, with a stride of " +
                                    std::to_string(stride) + " on axis " + std::to_string(axis) + "; got " +
                                    std::to_string(view.stride(axis)));
      }
      stride *= extent(view, axis);
    }
  }
}

/// Whether a view is default-constructed. One of shape (0, 3) is not: it was given, and has no rows.
template <class AnyView>
bool is_left_out(const AnyView& view) {
  for (int axis = 0; axis < int{AnyView::rank()}; ++axis) {
    if (extent(view, axis) != 0) return false;
  }
  return view.data() == nullptr;
}

/// For an array that the call needs. It may be left out only where its shape has no elements.
template <class AnyView, class... Sizes>
typename AnyView::pointer_type required_data(const std::string& name, const AnyView& view, Sizes... sizes) {
  static_assert(sizeof...(Sizes) == AnyView::rank());
  if (view.data() == nullptr && ((sizes > 0) && ...) && (is_left_out(view) || view.size() > 0))
    throw std::invalid_argument("kmlip: " + name + " is required; got a view with no data");
  if (is_left_out(view)) return nullptr;
  if constexpr (sizeof...(Sizes) > 0) expect_shape(name.c_str(), view, sizes...);
  expect_contiguous(name.c_str(), view);
  return view.data();
}

/// For an array that may be left out, which gives null.
template <class AnyView, class... Sizes>
typename AnyView::pointer_type optional_data(const std::string& name, const AnyView& view, Sizes... sizes) {
  return is_left_out(view) ? nullptr : required_data(name, view, sizes...);
}

/// The tangent and the gradient are always optional.
template <class Scalar, class Space, int Rank, class... Sizes>
Input<Scalar> optional_data(const std::string& name, const Input<Scalar, Space, Rank>& input, Sizes... sizes) {
  return {optional_data(name + ".value", input.value, sizes...),
          optional_data(name + ".tangent", input.tangent, sizes...),
          optional_data(name + ".gradient", input.gradient, sizes...)};
}

template <class Scalar, class Space, int Rank, class... Sizes>
Input<Scalar> required_data(const std::string& name, const Input<Scalar, Space, Rank>& input, Sizes... sizes) {
  required_data(name + ".value", input.value, sizes...);
  return optional_data(name, input, sizes...);
}

template <class Scalar, class Space, int Rank, class... Sizes>
Output<Scalar> optional_data(const std::string& name, const Output<Scalar, Space, Rank>& output, Sizes... sizes) {
  return {optional_data(name + ".value", output.value, sizes...),
          optional_data(name + ".gradient", output.gradient, sizes...)};
}

}  // namespace kmlip::detail
