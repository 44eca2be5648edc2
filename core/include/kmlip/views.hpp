// The argument types that all families share.
//
// Every function takes an execution space instance, enqueues its kernels there and returns: it neither
// allocates nor fences. It writes every element of its outputs, and throws std::invalid_argument for shapes
// that disagree.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstddef>
#include <cstdint>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "kmlip finds faults by their NaN and relies on the order of its sums: compile it without -ffast-math or -Ofast"
#endif

namespace kmlip {

/// The one view type: contiguous, row-major and unmanaged.
template <class Space, class Data>
using View =
    Kokkos::View<Data, Kokkos::LayoutRight, typename Space::memory_space, Kokkos::MemoryTraits<Kokkos::Unmanaged>>;

namespace detail {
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

/// Items grouped by id. Segment s holds the items order[offsets[s]] to order[offsets[s + 1] - 1]. The items
/// from slot offsets[n] on are padding and belong to no segment.
template <class Space>
struct Segments {
  View<Space, const std::int64_t*> ids;      ///< One per item; -1 for padding.
  View<Space, const std::int32_t*> offsets;  ///< n + 1 of them.
  View<Space, const std::int32_t*> order;    ///< One per item, or empty where slot k holds item k.
  View<Space, const std::int32_t> status;    ///< Unless this is 0, whatever uses the segments writes NaN.

  std::int64_t n_items() const { return static_cast<std::int64_t>(ids.extent(0)); }
  std::int64_t n_segments() const { return static_cast<std::int64_t>(offsets.extent(0)) - 1; }
};

/// Pair p has the receiver by_first.ids[p] and the sender by_second.ids[p]. The receivers are the first atoms.
/// Both members share one status word. by_second.offsets may be empty for functions that do not sum by sender.
template <class Space>
struct Pairs {
  Segments<Space> by_first;
  Segments<Space> by_second;
};

}  // namespace kmlip
