// The member type of every argument struct, and the structs that all families share. Needs no Kokkos.
//
// A struct is declared once and comes in two forms. For a Kokkos execution space its arrays are views, whose layout and
// memory space the compiler checks. For `Pointers` they are plain pointers, for code that does not include Kokkos.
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
};

template <class Data>
struct ArrayOf<Pointers, Data*> : ArrayOf<Pointers, Data> {};

}  // namespace detail

/// `Data` has a star for each axis, as in a Kokkos::View.
template <class Space, class Data>
using Array = typename detail::ArrayOf<Space, Data>::type;

/// Items grouped by id. Segment s holds the items order[offsets[s]] to order[offsets[s + 1] - 1]. The items
/// from slot offsets[n] on are padding and belong to no segment.
template <class Space>
struct Segments {
  Array<Space, const std::int64_t*> ids;      ///< One per item; -1 for padding.
  Array<Space, const std::int32_t*> offsets;  ///< n + 1 of them.
  Array<Space, const std::int32_t*> order;    ///< One per item, or empty where slot k holds item k.
  Array<Space, const std::int32_t> status;    ///< Unless this is 0, whatever uses the segments writes NaN.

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

/// The arrays of a Segments, to be filled. The number of segments is one less than that of the offsets.
template <class Space>
struct SegmentArrays {
  Array<Space, std::int64_t*> ids;
  Array<Space, std::int32_t*> offsets;
  Array<Space, std::int32_t*> order;
  Array<Space, std::int32_t> status;  ///< Faults are added to what it holds, so start it at 0.

  Segments<Space> segments() const { return {ids, offsets, order, status}; }
};

}  // namespace kmlip
