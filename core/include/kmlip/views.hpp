// The views that all families take.
//
// Every function takes an execution space instance, enqueues its kernels there and returns: it neither
// allocates nor fences. It writes every element of its outputs, and throws std::invalid_argument for shapes
// that disagree.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstddef>
#include <cstdint>
#include <kmlip/arrays.hpp>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "kmlip finds faults by their NaN and relies on the order of its sums: compile it without -ffast-math or -Ofast"
#endif

namespace kmlip {

/// The one view type: contiguous, row-major and unmanaged.
template <class Space, class Data>
using View =
    Kokkos::View<Data, Kokkos::LayoutRight, typename Space::memory_space, Kokkos::MemoryTraits<Kokkos::Unmanaged>>;

namespace detail {

template <class Space, class Data>
struct ArrayOf {
  using type = View<Space, Data>;
};

template <class Type>
struct NotDeduced {
  using type = Type;
};

}  // namespace detail

/// A View that takes no part in template deduction, so that managed and non-const views convert to it.
template <class Space, class Data>
using Argument = typename detail::NotDeduced<View<Space, Data>>::type;

/// Uninitialised bytes, aligned to 16.
template <class Space>
using Workspace = Argument<Space, std::byte*>;

}  // namespace kmlip
