// Selects the nearest neighbours with a heap, for rows of any length.
#pragma once

#include <cstdint>
#include <kmlip/detail/hits.hpp>
#include <kmlip/detail/selection.hpp>
#include <kmlip/detail/window.hpp>

namespace kmlip::detail {

/// One thread keeps a heap in an atom's row, with the furthest on top.
struct RowHeaps : Selection {
  /// Returns whether the atom's row is for the heap.
  KOKKOS_FORCEINLINE_FUNCTION bool start(int atom) const {
    if (n_neighbors(atom) > n_columns && summary->truncated == 0) publish(&summary->truncated, 1);
    return n_neighbors(atom) > 0 && n_columns > 0 && !is_ranked(atom);
  }

  KOKKOS_FORCEINLINE_FUNCTION void offer(int atom, int& size, const Candidate& found) const {
    const std::int64_t row = wide_product(atom, n_columns);
    if (size < n_columns) {
      rise(row, size++, found);
    } else if (found < get(row)) {
      sink(row, size, found);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void sort(int atom, int size) const {
    const std::int64_t row = wide_product(atom, n_columns);
    while (--size > 0) {
      const Candidate last = get(row + size);
      put(row + size, get(row));
      sink(row, size, last);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION Candidate get(std::int64_t entry) const { return {squares[entry], load(entry)}; }
  KOKKOS_FORCEINLINE_FUNCTION void put(std::int64_t entry, const Candidate& value) const {
    squares[entry] = value.square;
    store(entry, value.neighbor);
  }

  KOKKOS_FUNCTION void rise(std::int64_t row, int hole, const Candidate& value) const {
    for (; hole > 0 && get(row + (hole - 1) / 2) < value; hole = (hole - 1) / 2) {
      put(row + hole, get(row + (hole - 1) / 2));
    }
    put(row + hole, value);
  }

  /// Replaces the top.
  KOKKOS_FUNCTION void sink(std::int64_t row, int size, const Candidate& value) const {
    std::int64_t hole = 0;
    for (std::int64_t child = 1; child < size; hole = child, child = 2 * child + 1) {
      if (child + 1 < size && get(row + child) < get(row + child + 1)) ++child;
      if (!(value < get(row + child))) break;
      put(row + hole, get(row + child));
    }
    put(row + hole, value);
  }
};

/// For the long rows of a GPU.
struct HeapHits : RowHeaps {
  KOKKOS_FUNCTION void operator()(std::int64_t slot) const {
    if (final_fault() != 0 || slot >= n_slots()) return;
    const int atom = work.identities[slot].index;
    if (!start(atom)) return;
    int size = 0;
    for (int part = 0; part < n_parts; ++part) {
      const Hits hits(*this, int(slot), part);
      hits.for_each_received([&](const Run& run, int begin, std::uint32_t bits) {
        for_each_bit(
            bits, [&](int k) { offer(atom, size, candidate(hits.stencil.grid, atom, hits.neighbor(run, begin + k))); });
      });
    }
    sort(atom, size);
  }
};

struct HeapFromWindows : RowHeaps {
  template <class Team>
  void operator()(const Team& team) const {
    if (final_fault() != 0) return;
    Cohort::for_each(*this, team, [&](Cohort cohort) {
      int sizes[Cohort::limit] = {};
      Window window(*this, cohort);
      window.slide([&] {
        for (int k = 0; k < cohort.size; ++k) {
          const Center center(*this, cohort.begin + k);
          if (!start(center.identity.index)) continue;
          window.received(center).for_each([&](int other) {
            offer(center.identity.index, sizes[k],
                  candidate(window.grid(), center.identity.index,
                            center.neighbor(window.run(other), window.slot(other))));
          });
        }
      });
      for (int k = 0; k < cohort.size; ++k) sort(work.identities[cohort.begin + k].index, sizes[k]);
    });
  }
};

}  // namespace kmlip::detail
