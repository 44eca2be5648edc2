// Owning arrays for the tests and the benchmark.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/segments.hpp>
#include <kmlip/views.hpp>
#include <vector>

namespace kmlip::oracle {

using Space = Kokkos::DefaultExecutionSpace;

inline constexpr bool on_cpu = Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible;

template <class Data>
using Array = Kokkos::View<Data, Kokkos::LayoutRight, Space>;

/// Returns an array with every bit set: NaN for floats and -1 for integers. An element that a kernel skips then shows.
template <class Element>
Array<Element*> poisoned(std::int64_t size) {
  Array<Element*> array(Kokkos::view_alloc(Kokkos::WithoutInitializing, "poisoned"), size);
  Kokkos::deep_copy(View<Space, std::uint8_t*>(reinterpret_cast<std::uint8_t*>(array.data()), size * sizeof(Element)),
                    0xff);
  return array;
}

template <class Element>
Array<Element*> upload(const std::vector<Element>& values) {
  Array<Element*> array("uploaded", values.size());
  Kokkos::deep_copy(array, View<Kokkos::Serial, const Element*>(values.data(), values.size()));
  return array;
}

template <class AnyView>
auto download(const AnyView& view) {
  using Element = typename AnyView::non_const_value_type;
  std::vector<Element> values(view.size());
  Kokkos::deep_copy(View<Kokkos::Serial, Element*>(values.data(), values.size()),
                    View<Space, const Element*>(view.data(), view.size()));
  return values;
}

/// Owns the arrays of a Segments.
struct Grouped {
  Array<std::int64_t*> ids;
  Array<std::int32_t*> offsets, order;
  Array<std::int32_t> status;

  Grouped(std::int64_t n_items, std::int64_t n_segments,
          const Array<std::int32_t>& shared_status = Array<std::int32_t>("status"))
      : ids(poisoned<std::int64_t>(n_items)),
        offsets(poisoned<std::int32_t>(n_segments + 1)),
        order(poisoned<std::int32_t>(n_items)),
        status(shared_status) {}

  SegmentArrays<Space> arrays() const { return {ids, offsets, order, status}; }
};

/// Owns the arrays of a Pairs. Entries from `count` on are padding.
struct GroupedPairs {
  Grouped by_first, by_second;

  /// A template, so that only the files that group pairs compile the kernels of the sort.
  template <class Id = std::int64_t>
  GroupedPairs(const std::vector<Id>& first, const std::vector<Id>& second, int n_centers, int n_atoms,
               std::int64_t count)
      : by_first(std::int64_t(first.size()), n_centers),
        by_second(std::int64_t(first.size()), n_atoms, by_first.status) {
    const Array<std::int64_t> n_real("count");
    Kokkos::deep_copy(n_real, count);
    const auto workspace = poisoned<std::byte>(group_ids_workspace(std::int64_t(first.size())));
    group_ids(Space(), View<Space, const Id*>(upload(first)), n_real, by_first.arrays(), workspace);
    group_ids(Space(), View<Space, const Id*>(upload(second)), n_real, by_second.arrays(), workspace);
    Kokkos::fence();
  }

  Pairs<Space> pairs() const { return {by_first.arrays().segments(), by_second.arrays().segments()}; }
};

}  // namespace kmlip::oracle
