// The views that all families take.
//
// Every function takes an execution space instance, enqueues its kernels there and returns: it neither
// allocates nor fences. It writes every element of its outputs. Before it launches anything, it throws
// std::invalid_argument for a view that has the wrong shape, has gaps between its rows, or is required but left out.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstddef>
#include <cstdint>
#include <kmlip/arrays.hpp>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "kmlip finds faults by their NaN and relies on the order of its sums: compile it without -ffast-math or -Ofast"
#endif

namespace kmlip {

/// The view type of every array: contiguous, row-major and unmanaged. A LayoutLeft view with two or more axes does not
/// compile as one, and neither does a view in memory that `Space` cannot use. Kokkos does convert a LayoutStride view,
/// and aborts the program unless its strides are those of LayoutRight.
template <class Space, class Data>
using View =
    Kokkos::View<Data, Kokkos::LayoutRight, typename Space::memory_space, Kokkos::MemoryTraits<Kokkos::Unmanaged>>;

namespace detail {

template <class Space, class Data>
struct ArrayOf {
  using type = View<Space, Data>;
  using on_host = View<Kokkos::HostSpace, Data>;
};

template <class Type>
struct NotDeduced {
  using type = Type;
};

}  // namespace detail

/// A View that takes no part in template deduction, so that managed and non-const views convert to it.
template <class Space, class Data>
using Argument = typename detail::NotDeduced<View<Space, Data>>::type;

/// Temporary memory for one call: uninitialised bytes, aligned to 16. For a function f, f_workspace gives their number.
template <class Space>
using Workspace = Argument<Space, std::byte*>;

}  // namespace kmlip
