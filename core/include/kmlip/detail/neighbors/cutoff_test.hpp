// What makes a candidate the neighbour of an atom, on any backend. float32 settles all but a thin shell round the
// cutoff, and float64 the rest, so the result is that of float64 alone. An atom's pairs come by step and then by
// slot, which no other system can change.
#pragma once

#include <cstdint>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/neighbors/stencil.hpp>

namespace kmlip::detail {

struct alignas(16) Neighbor {
  int index;
  int shift[3];
};

/// `shift` leads from the home cell to the image of `other`.
KOKKOS_FORCEINLINE_FUNCTION Neighbor neighbor_of(const SortedAtom& center, SortedAtom other, const int (&shift)[3]) {
  Neighbor neighbor{other.index, {}};
  for (int a = 0; a < 3; ++a) neighbor.shift[a] = center.wraps[a] - other.wraps[a] + shift[a];
  return neighbor;
}

/// Those of (i, j, S) and (j, i, -S) agree exactly, but for the sign.
KOKKOS_FORCEINLINE_FUNCTION Vector3 exact_vector(const Atoms& atoms, const Grid& grid, int center,
                                                 const Neighbor& neighbor) {
  Vector3 vector = atoms.position(neighbor.index) - atoms.position(center);
  const int(&shift)[3] = neighbor.shift;
  if ((shift[0] | shift[1] | shift[2]) == 0) return vector;
  const Vector3(&cell)[3] = grid.cell;
  return vector + Vector3{shift_times(shift, cell[0].x, cell[1].x, cell[2].x),
                          shift_times(shift, cell[0].y, cell[1].y, cell[2].y),
                          shift_times(shift, cell[0].z, cell[1].z, cell[2].z)};
}

KOKKOS_FORCEINLINE_FUNCTION double exact_square(const Vector3& vector) {
  return Kokkos::fma(vector.z, vector.z, Kokkos::fma(vector.y, vector.y, vector.x * vector.x));
}

/// Within so much of 1, the square of a distance between probes settles nothing.
KOKKOS_FORCEINLINE_FUNCTION float float32_margin_of(float error) { return error * (2 + error); }

struct Center {
  const SearchState& search;
  int slot;
  SortedAtom atom;

  KOKKOS_FORCEINLINE_FUNCTION Center(const SearchState& state, int center_slot)
      : search(state), slot(center_slot), atom(state.work.sorted_atoms[center_slot]) {}

  KOKKOS_FORCEINLINE_FUNCTION bool is_ghost() const { return atom.index >= search.n_centers; }

  KOKKOS_FORCEINLINE_FUNCTION Neighbor neighbor(const Run& run, int other_slot) const {
    return neighbor_of(atom, search.work.sorted_atoms[other_slot], run.shift);
  }

  KOKKOS_FORCEINLINE_FUNCTION bool passes_float64_test(const Grid& grid, const Run& run, int other_slot) const {
    return exact_square(exact_vector(search.atoms, grid, atom.index, neighbor(run, other_slot))) < search.threshold;
  }

  /// Whether a half list has their pair with this atom first.
  KOKKOS_FORCEINLINE_FUNCTION bool is_first_in_half_list(const Run& run, int other_slot) const {
    const bool forwards = (run.shift[0] != 0 ? run.shift[0] : run.shift[1] != 0 ? run.shift[1] : run.shift[2]) > 0;
    return atom.index < search.work.sorted_atoms[other_slot].index + (forwards ? 1 : 0);
  }

  /// Whether the list has their pair with this atom second.
  KOKKOS_FORCEINLINE_FUNCTION bool sends(const Run& run, int other_slot) const {
    return search.work.sorted_atoms[other_slot].index < search.n_centers &&
           !(search.half && is_first_in_half_list(run, other_slot));
  }

  KOKKOS_FORCEINLINE_FUNCTION void store_counts(int part, std::int64_t n_received, std::int64_t n_sent) const {
    constexpr int small_count = 256;  // Shorter parts cannot add up to a long wait, so they spare the atomic.
    if (n_received > small_count &&
        Kokkos::atomic_fetch_add(&search.summary->pairs_so_far, n_received) + n_received > max_items) {
      search.report(too_many_pairs, search.work.bins[slot].system);
      return;
    }
    const std::int64_t index = search.start_index(atom.index, part);
    search.work.starts[index] = int(n_received);
    if (search.counts_senders()) search.work.sender_starts[index] = int(smaller<std::int64_t>(n_sent, max_items));
  }
};

}  // namespace kmlip::detail
