// Segments as the kernels read them, on a CPU or a GPU. Every index is clamped, so that faulty or corrupted segments
// cannot make a kernel access memory out of bounds.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/views.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

/// The range of indices from `begin` up to, but not including, `end`.
struct Slots {
  int begin;
  int end;

  KOKKOS_FORCEINLINE_FUNCTION int size() const { return end - begin; }
};

/// The arrays of a Segments, as plain pointers. A slot is a position in the order that sorts the items by segment.
struct Groups {
  const std::int64_t* ids;
  const std::int32_t* offsets;
  const std::int32_t* order;  // Null where slot k holds item k.
  const std::int32_t* status;
  int n_items;
  int n_segments;

  KOKKOS_FORCEINLINE_FUNCTION int start(int segment) const { return smaller(larger(offsets[segment], 0), n_items); }

  KOKKOS_FORCEINLINE_FUNCTION Slots slots(int segment) const {
    const int begin = start(segment);
    return {begin, larger(begin, start(segment + 1))};
  }

  /// The slots of the items that belong to no segment.
  KOKKOS_FORCEINLINE_FUNCTION Slots padding() const { return {start(n_segments), n_items}; }

  KOKKOS_FORCEINLINE_FUNCTION int item(int slot) const {
    return order != nullptr ? int(smaller(unsigned(order[slot]), unsigned(n_items - 1))) : slot;
  }

  /// The segment of an item, which must not be padding. Where `ids` is null, each item is a segment of its own.
  KOKKOS_FORCEINLINE_FUNCTION int id(int item) const {
    return ids != nullptr ? int(smaller(unsigned(ids[item]), unsigned(n_segments - 1))) : item;
  }

  KOKKOS_FORCEINLINE_FUNCTION bool in_a_segment(std::int64_t item) const {
    return ids[item] >= 0 && ids[item] < n_segments;
  }

  /// The value that every sum starts from, and that padding gets: 0, or NaN after a fault.
  template <class Scalar>
  KOKKOS_FORCEINLINE_FUNCTION Scalar blank() const {
    return nan_if<Scalar>(*status != 0);
  }
};

/// Checks segments for a kernel that reads only their ids, and so needs no offsets and no order.
template <class Space>
Groups ids_of(const Segments<Space>& segments, std::int64_t n_segments) {
  expect_size("the number of items", segments.n_items());
  expect_size("the number of segments", n_segments);
  if (segments.status.data() == nullptr) throw std::invalid_argument("kmlip: the segments have no status word");
  return {segments.ids.data(), nullptr, nullptr, segments.status.data(), int(segments.n_items()), int(n_segments)};
}

/// Checks segments for a kernel that reads all of their arrays.
template <class Space>
Groups groups_of(const Segments<Space>& segments) {
  if (segments.n_segments() < 0) throw std::invalid_argument("kmlip: the segments have no offsets");
  Groups groups = ids_of(segments, segments.n_segments());
  groups.offsets = segments.offsets.data();
  if (segments.order.extent(0) > 0) {
    expect_shape("order", segments.order, segments.n_items());
    groups.order = segments.order.data();
  }
  return groups;
}

struct PairGroups {
  Groups receivers;
  Groups senders;
};

/// Checks a list of pairs. Without `by_sender`, only the ids of the senders can be read.
template <class Space>
PairGroups groups_of(const Pairs<Space>& pairs, std::int64_t n_atoms, bool by_sender) {
  expect_shape("second", pairs.by_second.ids, pairs.by_first.n_items());
  if (by_sender) expect_shape("by_second.offsets", pairs.by_second.offsets, n_atoms + 1);
  if (pairs.by_first.status.data() != pairs.by_second.status.data())
    throw std::invalid_argument("kmlip: by_first and by_second must share one status word");
  if (pairs.by_first.n_segments() > n_atoms) {
    throw std::invalid_argument("kmlip: the pairs have " + std::to_string(pairs.by_first.n_segments()) +
                                " receivers, but there are only " + std::to_string(n_atoms) + " atoms");
  }
  return {groups_of(pairs.by_first), by_sender ? groups_of(pairs.by_second) : ids_of(pairs.by_second, n_atoms)};
}

}  // namespace kmlip::detail
