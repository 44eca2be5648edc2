// The table that the nearest neighbours are written to, and their order.
#pragma once

#include <cstdint>
#include <kmlip/detail/center.hpp>
#include <type_traits>

namespace kmlip::detail {

struct Candidate {
  double square;
  Neighbor neighbor;

  /// By distance, index and shift, so that the order does not depend on the bins.
  KOKKOS_FORCEINLINE_FUNCTION bool operator<(const Candidate& other) const {
    if (square != other.square) return square < other.square;
    if (neighbor.index != other.neighbor.index) return neighbor.index < other.neighbor.index;
    for (int a = 0; a < 2; ++a) {
      if (neighbor.shift[a] != other.neighbor.shift[a]) return neighbor.shift[a] < other.neighbor.shift[a];
    }
    return neighbor.shift[2] < other.neighbor.shift[2];
  }
};

struct Selection : SearchState {
  std::int64_t* indices;
  std::int32_t* shifts;
  double* squares;
  const std::int64_t* atom_species;  // With `species`, null where not wanted.
  std::int64_t* species;
  void* vectors;  // Of the positions' type.
  std::int32_t* dropped;
  std::int32_t* flags;
  int n_columns;
  int longest_ranked;  // Other rows go through a heap.

  KOKKOS_FORCEINLINE_FUNCTION int n_neighbors(int atom) const {
    return work.starts[start_index(atom, n_parts)] - work.starts[start_index(atom)];
  }
  KOKKOS_FORCEINLINE_FUNCTION const Grid& grid_for(int atom) const { return grid_of(int(atoms.system_of(atom))); }
  KOKKOS_FORCEINLINE_FUNCTION bool is_ranked(int atom) const {
    return n_neighbors(atom) > 0 && n_neighbors(atom) <= longest_ranked && grid_for(atom).compact;
  }

  KOKKOS_FORCEINLINE_FUNCTION Candidate candidate(const Grid& grid, int atom, const Neighbor& neighbor) const {
    return {exact_square(exact_vector(atoms, grid, atom, neighbor)), neighbor};
  }

  KOKKOS_FORCEINLINE_FUNCTION Neighbor load(std::int64_t entry) const {
    return {int(indices[entry]), {shifts[3 * entry], shifts[3 * entry + 1], shifts[3 * entry + 2]}};
  }
  KOKKOS_FORCEINLINE_FUNCTION void store(std::int64_t entry, const Neighbor& neighbor) const {
    indices[entry] = neighbor.index;
    for (int a = 0; a < 3; ++a) shifts[3 * entry + a] = neighbor.shift[a];
  }

  KOKKOS_FORCEINLINE_FUNCTION void finish(std::int64_t entry, const Neighbor& neighbor, const Vector3& vector) const {
    const auto store_vector = [&](auto* rows) {
      using Scalar = std::remove_pointer_t<decltype(rows)>;
      rows[3 * entry] = Scalar(vector.x);
      rows[3 * entry + 1] = Scalar(vector.y);
      rows[3 * entry + 2] = Scalar(vector.z);
    };
    if (species != nullptr) species[entry] = neighbor.index >= 0 ? atom_species[neighbor.index] : -1;
    store(entry, neighbor);
    atoms.in_double ? store_vector(static_cast<double*>(vectors)) : store_vector(static_cast<float*>(vectors));
  }
};

}  // namespace kmlip::detail
