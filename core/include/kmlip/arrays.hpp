// The member type of every argument struct, and the structs that all families share. Needs no Kokkos.
//
// A struct is declared once and comes in two forms. For a Kokkos execution space its arrays are views, whose layout and
// memory space the compiler checks. For `Pointers` they are plain pointers, for code that does not include Kokkos.
// To leave out an optional array, pass a default-constructed view or a null pointer.
#pragma once

#include <cstdint>

namespace kmlip {

/// Stands in for the execution space where the arrays are plain pointers to contiguous, row-major memory.
struct Pointers {};

namespace detail {

/// views.hpp defines this for Kokkos' spaces.
template <class Space, class Data>
struct ArrayOf;

template <class Element>
struct ArrayOf<Pointers, Element> {
  using type = Element*;
  using on_host = Element*;
};

template <class Data>
struct ArrayOf<Pointers, Data*> : ArrayOf<Pointers, Data> {};

}  // namespace detail

/// An array in the memory of `Space`. `Data` has a star for each axis, as in a Kokkos::View.
template <class Space, class Data>
using ArrayMember = typename detail::ArrayOf<Space, Data>::type;

/// An array that stays in host memory, even where the kernels run on a GPU.
template <class Space, class Data>
using HostArray = typename detail::ArrayOf<Space, Data>::on_host;

/// Items grouped by id. Segment s holds the items order[offsets[s]] to order[offsets[s + 1] - 1]. With n
/// segments, the items from slot offsets[n] on are padding and belong to no segment.
template <class Space>
struct Segments {
  ArrayMember<Space, const std::int64_t*> ids;      ///< (items): the segment of each item, or -1 for padding.
  ArrayMember<Space, const std::int32_t*> offsets;  ///< (segments + 1)
  ArrayMember<Space, const std::int32_t*> order;    ///< (items), or left out if the items are already sorted by id.
  ArrayMember<Space, const std::int32_t> status;    ///< Unless this is 0, every function that uses them writes NaN.

  std::int64_t n_items() const { return static_cast<std::int64_t>(ids.extent(0)); }
  std::int64_t n_segments() const { return static_cast<std::int64_t>(offsets.extent(0)) - 1; }
};

/// A list of pairs, grouped by each of its two atoms. Pair p has the receiver by_first.ids[p] and the sender
/// by_second.ids[p]. If only some atoms receive, they must have the lowest indices. Both members must share one status
/// word. by_second.offsets may be left out for functions that do not sum by sender.
template <class Space>
struct Pairs {
  Segments<Space> by_first;
  Segments<Space> by_second;
};

/// The arrays of a Segments, for group_ids to fill. The length of `offsets` sets the number of segments.
template <class Space>
struct SegmentArrays {
  ArrayMember<Space, std::int64_t*> ids;
  ArrayMember<Space, std::int32_t*> offsets;
  ArrayMember<Space, std::int32_t*> order;
  ArrayMember<Space, std::int32_t> status;  ///< Set it to 0 first: a fault sets its bit, and none is cleared.

  Segments<Space> segments() const { return {ids, offsets, order, status}; }
};

}  // namespace kmlip
