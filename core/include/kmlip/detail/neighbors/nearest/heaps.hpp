// The fallback for selecting the nearest neighbours, in both the CPU and the GPU form. It uses heaps, and takes the
// rows that cannot be ranked because they are too long or their hits do not fit in a StagedHit.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/neighbors/count_cpu.hpp>
#include <kmlip/detail/neighbors/count_gpu.hpp>
#include <kmlip/detail/neighbors/nearest/table.hpp>

namespace kmlip::detail {

/// One thread keeps a max-heap in each block of an atom's row, in the table's own memory, with the furthest neighbour
/// on top.
struct RowHeaps : NearestTable {
  KOKKOS_FORCEINLINE_FUNCTION bool uses_heaps(int atom) const { return n_neighbors(atom) > 0 && !is_ranked(atom); }

  /// Fills the row with empty entries, which count as infinitely far away.
  KOKKOS_FORCEINLINE_FUNCTION void start(int atom) const {
    for (int column = 0; column < n_columns; ++column)
      put(wide_product(atom, n_columns) + column, {Kokkos::Experimental::infinity<double>::value, {-1, {}}});
  }

  /// Puts a neighbour into the heap of its block, if it is nearer than the furthest one there.
  KOKKOS_FORCEINLINE_FUNCTION void offer(int atom, const Candidate& found) const {
    const Slots columns = columns_of(block_of(found.neighbor.index));
    const std::int64_t heap = wide_product(atom, n_columns) + columns.begin;
    if (columns.size() > 0 && found < get(heap)) replace_top(heap, columns.size(), found);
  }

  /// Heap-sorts each block of the row, nearest first, and records the number of neighbours that did not fit.
  KOKKOS_FORCEINLINE_FUNCTION void sort(int atom) const {
    int n_dropped = n_neighbors(atom);
    for (int block = 0; block < n_blocks; ++block) {
      const std::int64_t heap = wide_product(atom, n_columns) + columns_of(block).begin;
      for (int size = columns_of(block).size(); size-- > 0;) {
        const Candidate top = get(heap);
        replace_top(heap, size, get(heap + size));
        put(heap + size, top);
        n_dropped -= top.neighbor.index >= 0 ? 1 : 0;
      }
    }
    record_dropped(atom, n_dropped);
  }

  KOKKOS_FORCEINLINE_FUNCTION Candidate get(std::int64_t entry) const {
    const std::int32_t* shift = heap_shifts + 3 * entry;
    return {heap_squares[entry], {int(rows.indices[entry]), {shift[0], shift[1], shift[2]}}};
  }
  KOKKOS_FORCEINLINE_FUNCTION void put(std::int64_t entry, const Candidate& value) const {
    heap_squares[entry] = value.square;
    rows.indices[entry] = value.neighbor.index;
    for (int a = 0; a < 3; ++a) heap_shifts[3 * entry + a] = value.neighbor.shift[a];
  }

  /// Replaces the top of the heap of `size` entries that starts at the entry `row`, and sifts the new value down.
  KOKKOS_FUNCTION void replace_top(std::int64_t row, int size, const Candidate& value) const {
    std::int64_t hole = 0;
    for (std::int64_t child = 1; child < size; hole = child, child = 2 * child + 1) {
      if (child + 1 < size && get(row + child) < get(row + child + 1)) ++child;
      if (!(value < get(row + child))) break;
      put(row + hole, get(row + child));
    }
    put(row + hole, value);
  }
};

/// The GPU form: one thread passes all the hits of one atom through its heaps.
struct HeapHits : RowHeaps {
  KOKKOS_FUNCTION void operator()(std::int64_t slot) const {
    if (final_fault() != 0 || slot >= n_slots()) return;
    const int atom = work.sorted_atoms[slot].index;
    if (!uses_heaps(atom)) return;
    start(atom);
    for (int part = 0; part < n_parts; ++part) {
      const HitFinder finder(*this, int(slot), part);
      finder.for_each_received([&](const Run& run, int begin, std::uint32_t bits) {
        for_each_bit(
            bits, [&](int k) { offer(atom, candidate(finder.stencil.grid, atom, finder.neighbor(run, begin + k))); });
      });
    }
    sort(atom);
  }
};

/// The CPU form: the atoms of a BinAtoms group share a window, and pass their hits through their heaps.
struct HeapFromWindows : RowHeaps {
  template <class Team>
  void operator()(const Team& team) const {
    if (final_fault() != 0) return;
    BinAtoms::for_each_of_centers(*this, team, [&](BinAtoms group) {
      const auto for_each_heap_row = [&](const auto& visit) {
        for (int slot = group.begin; slot < group.begin + group.size; ++slot) {
          if (const Center center(*this, slot); uses_heaps(center.atom.index)) visit(center, center.atom.index);
        }
      };
      bool any = false;
      for_each_heap_row([&](const Center& /*center*/, int atom) {
        start(atom);
        any = true;
      });
      if (!any) return;
      Window window(*this, group);
      window.slide([&] {
        for_each_heap_row([&](const Center& center, int atom) {
          window.received(center).for_each([&](int other) {
            offer(atom, candidate(window.grid(), atom, center.neighbor(window.run(other), window.slot(other))));
          });
        });
      });
      for_each_heap_row([&](const Center& /*center*/, int atom) { sort(atom); });
    });
  }
};

}  // namespace kmlip::detail
