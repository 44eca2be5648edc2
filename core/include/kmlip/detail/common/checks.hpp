// Checks of sizes and shapes, and the division of a workspace into arrays. All of it runs before any kernel is
// launched.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/status.hpp>
#include <kmlip/views.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

/// The extent of a view as a signed number.
template <class AnyView>
std::int64_t extent(const AnyView& view, int axis) {
  return static_cast<std::int64_t>(view.extent(axis));
}

template <class AnyView>
auto data_or_null(const AnyView& view) {
  return view.size() > 0 ? view.data() : nullptr;
}

/// Throws std::invalid_argument unless 0 <= size <= limit.
inline void expect_size(const char* name, std::int64_t size, std::int64_t limit = max_items) {
  if (size < 0 || size > limit) {
    throw std::invalid_argument(std::string("kmlip: ") + name + " must be from 0 to " + std::to_string(limit) +
                                "; got " + std::to_string(size));
  }
}

/// Throws std::invalid_argument unless the view's extents are `sizes`.
template <class AnyView, class... Sizes>
void expect_shape(const char* name, const AnyView& view, Sizes... sizes) {
  const std::array<std::int64_t, sizeof...(Sizes)> expected{sizes...};
  bool same = true;
  for (std::size_t axis = 0; axis < expected.size(); ++axis) same &= extent(view, int(axis)) == expected[axis];
  if (same) return;
  std::string wanted;
  std::string given;
  for (std::size_t axis = 0; axis < expected.size(); ++axis) {
    wanted.append(axis > 0 ? ", " : "").append(std::to_string(expected[axis]));
    given.append(axis > 0 ? ", " : "").append(std::to_string(view.extent(axis)));
  }
  throw std::invalid_argument(std::string("kmlip: ") + name + " must have shape (" + wanted + "); got (" + given + ")");
}

/// Hands out consecutive arrays of a workspace, each aligned to 16 bytes. Without a workspace it only adds up their
/// sizes.
class Arena {
 public:
  explicit Arena(std::byte* base = nullptr) : base_(base) {}

  template <class Type>
  Type* take(std::int64_t count) {
    std::byte* start = base_ != nullptr ? base_ + used_ : nullptr;
    used_ += round_up(count * std::int64_t{sizeof(Type)}, 16);
    return reinterpret_cast<Type*>(start);
  }

  std::int64_t used() const { return used_; }

 private:
  std::byte* base_;
  std::int64_t used_ = 0;
};

/// The size of the workspace that a layout needs. A layout is a struct of pointers whose constructor takes an Arena and
/// the sizes of the problem.
template <class Layout, class... Sizes>
std::int64_t bytes_of(Sizes... sizes) {
  Arena arena;
  static_cast<void>(Layout(arena, sizes...));
  return arena.used();
}

template <class Bytes>
void expect_workspace(const Bytes& workspace, std::int64_t bytes) {
  if (extent(workspace, 0) < bytes || reinterpret_cast<std::uintptr_t>(workspace.data()) % 16 != 0) {
    throw std::invalid_argument("kmlip: workspace must be aligned to 16 bytes and hold at least " +
                                std::to_string(bytes) + " bytes; got " + std::to_string(workspace.extent(0)) +
                                " bytes");
  }
}

/// Checks that the workspace is large enough and aligned, and places a layout's arrays in it.
template <class Layout, class Bytes, class... Sizes>
Layout lay_out(const Bytes& workspace, Sizes... sizes) {
  expect_workspace(workspace, bytes_of<Layout>(sizes...));
  Arena arena(workspace.data());
  return Layout(arena, sizes...);
}

}  // namespace kmlip::detail
