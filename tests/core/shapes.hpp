// Checks that a function refuses, by name, every view that has a wrong shape or is missing.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <kmlip/derivatives.hpp>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "support.hpp"

namespace kmlip::testing {

/// Whether a program that converts `From` to `To` compiles. Kokkos 4 refuses a wrong layout or memory space by a
/// static_assert inside the constructor, which std::is_convertible cannot see.
template <class From, class To>
constexpr bool converts =
#if KOKKOS_VERSION >= 50000
    std::is_convertible_v<From, To>;
#else
    Kokkos::is_always_assignable<To, From>::value;
#endif

/// Whether a member accepts an owning row-major view, and refuses one that is column-major or in the wrong memory.
/// Kokkos checks a LayoutStride view only at run time, where it aborts.
template <class Member, class Data = typename Member::non_const_data_type>
constexpr bool takes_rows_only =
    converts<Array<Data>, Member> && !converts<Kokkos::View<Data, Kokkos::LayoutLeft, Space>, Member> &&
    converts<Kokkos::View<Data, Kokkos::LayoutRight, Kokkos::HostSpace>, Member> == on_cpu;

/// Owns arrays of zeros.
class Zeros {
 public:
  template <class Element = double, class... Sizes>
  auto array(Sizes... sizes) {
    const auto& bytes = owned_.emplace_back("zeros", (sizeof(Element) * ... * sizes));
    return shaped(reinterpret_cast<Element*>(bytes.data()), sizes...);
  }
  template <class... Sizes>
  Input<double, Space, sizeof...(Sizes)> input(Sizes... sizes) {
    return {array(sizes...), array(sizes...), array(sizes...)};
  }
  template <class... Sizes>
  Output<double, Space, sizeof...(Sizes)> output(Sizes... sizes) {
    return {array(sizes...), array(sizes...)};
  }
  Workspace<Space> workspace() { return array<std::byte>(1 << 20); }

 private:
  std::vector<Array<std::byte*>> owned_;
};

/// Repeats a valid call with one of its views replaced at a time. The call must read its views by reference.
class Refusals {
 public:
  explicit Refusals(std::function<void()> call) : call_(std::move(call)) { CHECK(message().empty()); }

  template <class AnyView>
  void required(const std::string& name, AnyView& view) const {
    wrong_shapes(name, view);
    CHECK(message_with(view, {}) == "kmlip: " + name + " is required; got a view with no data");
  }

  template <class AnyView>
  void optional(const std::string& name, AnyView& view) const {
    wrong_shapes(name, view);
    CHECK(message_with(view, {}).empty());
  }

  template <int Rank>
  void required(const std::string& name, Input<double, Space, Rank>& input) const {
    required(name + ".value", input.value);
    optional(name + ".tangent", input.tangent);
    optional(name + ".gradient", input.gradient);
  }

  template <int Rank>
  void optional(const std::string& name, Output<double, Space, Rank>& output) const {
    optional(name + ".value", output.value);
    optional(name + ".gradient", output.gradient);
  }

  /// Tries each axis one too long and one too short, the axes reversed, and gaps between the rows.
  template <class AnyView>
  void wrong_shapes(const std::string& name, AnyView& view) const {
    if constexpr (AnyView::rank() > 0) {
      using Shape = std::array<std::size_t, AnyView::rank()>;
      const Shape right = shape_of(view);
      std::vector<Shape> shapes(2 * right.size() + 1, right);
      for (std::size_t axis = 0; axis < right.size(); ++axis) {
        ++shapes[2 * axis][axis];
        --shapes[2 * axis + 1][axis];
      }
      std::reverse(shapes.back().begin(), shapes.back().end());
      for (const Shape& shape : shapes) {
        if (shape == right) continue;
        CHECK(message_with(view, reshaped(view, shape)) ==
              "kmlip: " + name + " must have shape " + text_of(right) + "; got " + text_of(shape));
      }
      gaps(name, view);
    }
  }

  /// Tries the first columns of a wider array, which have the right type and shape.
  template <class AnyView>
  void gaps(const std::string& name, AnyView& view) const {
    if constexpr (AnyView::rank() == 2) {
      const std::size_t width = view.extent(1);
      const AnyView wider(view.data(), view.extent(0), width + 1);
      CHECK(message_with(view,
                         AnyView(Kokkos::subview(wider, Kokkos::ALL, std::pair<std::size_t, std::size_t>(0, width)))) ==
            "kmlip: " + name + " must be contiguous, with a stride of " + std::to_string(width) + " on axis 0; got " +
                std::to_string(width + 1));
    }
  }

  /// Returns what the call throws while `place` holds `other`, or nothing if it succeeds.
  template <class Type>
  std::string message_with(Type& place, const std::common_type_t<Type>& other) const {
    const Type kept = std::exchange(place, other);
    std::string found = message();
    place = kept;
    return found;
  }

 private:
  std::string message() const {
    try {
      call_();
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
    Kokkos::fence();
    return "";
  }

  template <class AnyView>
  static auto shape_of(const AnyView& view) {
    std::array<std::size_t, AnyView::rank()> shape{};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = view.extent(axis);
    return shape;
  }

  template <class AnyView, class Shape>
  static AnyView reshaped(const AnyView& view, const Shape& shape) {
    return std::apply([&](auto... sizes) { return AnyView(view.data(), sizes...); }, shape);
  }

  template <class Shape>
  static std::string text_of(const Shape& shape) {
    std::string text;
    for (const std::size_t size : shape) text += (text.empty() ? "(" : ", ") + std::to_string(size);
    return text + ")";
  }

  std::function<void()> call_;
};

}  // namespace kmlip::testing
