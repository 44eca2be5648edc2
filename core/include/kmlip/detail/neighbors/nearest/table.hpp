// The output table of the selection of the nearest neighbours, and the order of its entries. The CPU and GPU forms
// share it.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/relaxed_atomics.hpp>
#include <kmlip/detail/neighbors/cutoff_test.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <type_traits>

namespace kmlip::detail {

/// A neighbour that competes for a place in a row, with its squared distance in float64.
struct Candidate {
  double square;
  Neighbor neighbor;

  /// Orders by distance, then index, then shift, so that the order does not depend on the binning.
  KOKKOS_FORCEINLINE_FUNCTION bool operator<(const Candidate& other) const {
    if (square != other.square) return square < other.square;
    if (neighbor.index != other.neighbor.index) return neighbor.index < other.neighbor.index;
    for (int a = 0; a < 2; ++a) {
      if (neighbor.shift[a] != other.neighbor.shift[a]) return neighbor.shift[a] < other.neighbor.shift[a];
    }
    return neighbor.shift[2] < other.neighbor.shift[2];
  }
};

/// The arrays of a table, with a row for each centre. `shifts` and `species` may be null.
struct TableRows {
  std::int64_t* indices;
  std::int32_t* shifts;
  void* vectors;  // float or double, like the positions.
  std::int64_t* species;
};

/// The table to be filled, together with the search whose hits fill it.
struct NearestTable : SearchState {
  TableRows rows;
  std::int32_t* dropped;
  std::int32_t* status;
  std::int32_t* outcome;
  const std::int64_t* atom_species;
  double* heap_squares;  // The heaps keep their entries in these two arrays and in rows.indices.
  std::int32_t* heap_shifts;
  int n_columns;
  /// A row can be divided into blocks of columns. If there are several, block b takes the neighbours of species b.
  int n_blocks = 1;
  const std::int32_t* block_starts = nullptr;
  /// If this is not 0, every system has this many atoms. The table's indices are then relative to the start of the
  /// system, and `dropped` has one total per system.
  int system_size = 0;
  int longest_ranked = 0;  // Atoms with more neighbours than this use heaps.

  KOKKOS_FORCEINLINE_FUNCTION int n_neighbors(int atom) const {
    return work.starts[start_index(atom, n_parts)] - work.starts[start_index(atom)];
  }
  KOKKOS_FORCEINLINE_FUNCTION const Grid& grid_for(int atom) const { return grid_of(int(atoms.system_of(atom))); }
  /// Whether the ranking kernel writes this atom's row. Any other row that has neighbours is selected with heaps.
  KOKKOS_FORCEINLINE_FUNCTION bool is_ranked(int atom) const {
    return n_neighbors(atom) > 0 && n_neighbors(atom) <= longest_ranked && grid_for(atom).fits_staged_hit;
  }

  KOKKOS_FORCEINLINE_FUNCTION int block_of(int atom) const { return n_blocks > 1 ? int(atom_species[atom]) : 0; }
  KOKKOS_FORCEINLINE_FUNCTION Slots columns_of(int block) const {
    return n_blocks > 1 ? Slots{block_starts[block], block_starts[block + 1]} : Slots{0, n_columns};
  }
  KOKKOS_FORCEINLINE_FUNCTION int first_index_of(int system) const { return system * system_size; }

  KOKKOS_FORCEINLINE_FUNCTION Candidate candidate(const Grid& grid, int atom, const Neighbor& neighbor) const {
    return {exact_square(exact_vector(atoms, grid, atom, neighbor)), neighbor};
  }

  /// Records how many of an atom's neighbours did not fit in its row.
  KOKKOS_FORCEINLINE_FUNCTION void record_dropped(int atom, int count) const {
    if (system_size == 0) dropped[atom] = count;
    if (count == 0) return;
    if (system_size > 0) Kokkos::atomic_add(dropped + atom / system_size, count);
    if (relaxed_load(&summary->truncated) == 0) relaxed_store(&summary->truncated, 1);
  }

  /// Writes one entry of the table in its final form. A negative neighbour index makes it an empty entry.
  KOKKOS_FORCEINLINE_FUNCTION void write_entry(std::int64_t entry, int first_index, const Neighbor& neighbor,
                                               const Vector3& vector) const {
    const auto store_vector = [&](auto* vectors) {
      using Scalar = std::remove_pointer_t<decltype(vectors)>;
      vectors[3 * entry] = Scalar(vector.x);
      vectors[3 * entry + 1] = Scalar(vector.y);
      vectors[3 * entry + 2] = Scalar(vector.z);
    };
    if (rows.species != nullptr) rows.species[entry] = neighbor.index >= 0 ? atom_species[neighbor.index] : -1;
    rows.indices[entry] = neighbor.index >= 0 ? neighbor.index - first_index : -1;
    for (int a = 0; a < 3 && rows.shifts != nullptr; ++a) rows.shifts[3 * entry + a] = neighbor.shift[a];
    atoms.in_double ? store_vector(static_cast<double*>(rows.vectors))
                    : store_vector(static_cast<float*>(rows.vectors));
  }
};

}  // namespace kmlip::detail
