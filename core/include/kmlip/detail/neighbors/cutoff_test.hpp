// Decides whether a candidate is a neighbour, for the count and later stages in both the CPU and the GPU form. A
// float32 test decides all candidates but those in a thin shell around the cutoff, which are tested again in float64.
// The result is therefore the same as with float64 alone. An atom's pairs are ordered by stencil step and then by slot,
// so their order does not depend on the other systems in the batch.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/neighbors/stencil.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// The second atom of a pair and the pair's shift, as the caller sees them.
struct alignas(16) Neighbor {
  int index;
  int shift[3];
};

/// Converts `shift`, which applies to the wrapped positions, to the shift for the positions as given.
KOKKOS_FORCEINLINE_FUNCTION Neighbor neighbor_of(const SortedAtom& center, SortedAtom other, const int (&shift)[3]) {
  Neighbor neighbor{other.index, {}};
  for (int a = 0; a < 3; ++a) neighbor.shift[a] = center.wraps[a] - other.wraps[a] + shift[a];
  return neighbor;
}

/// The vector of a pair in float64. The vectors of (i, j, S) and (j, i, -S) are exact negatives of each other.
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

/// The squared length. The fused multiply-adds are explicit, so that every kernel and backend rounds it alike.
KOKKOS_FORCEINLINE_FUNCTION double exact_square(const Vector3& vector) {
  return Kokkos::fma(vector.z, vector.z, Kokkos::fma(vector.y, vector.y, vector.x * vector.x));
}

/// A float32 squared distance, in cutoffs, that is this close to 1 is tested again in float64. `error` bounds the error
/// of the distance.
KOKKOS_FORCEINLINE_FUNCTION float float32_margin_of(float error) { return error * (2 + error); }

/// The atom whose neighbours are being searched for. It can be a ghost when sent pairs are counted or linked.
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

  /// Whether a half list has this atom as `first` in its pair with the atom in `other_slot`.
  KOKKOS_FORCEINLINE_FUNCTION bool is_first_in_half_list(const Run& run, int other_slot) const {
    const bool forwards = (run.shift[0] != 0 ? run.shift[0] : run.shift[1] != 0 ? run.shift[1] : run.shift[2]) > 0;
    return atom.index < search.work.sorted_atoms[other_slot].index + (forwards ? 1 : 0);
  }

  /// Whether the list has a pair with the atom in `other_slot` as `first` and this atom as `second`, given a hit.
  KOKKOS_FORCEINLINE_FUNCTION bool sends(const Run& run, int other_slot) const {
    return search.work.sorted_atoms[other_slot].index < search.n_centers &&
           !(search.half && is_first_in_half_list(run, other_slot));
  }

  /// Stores the numbers of pairs of one part of the stencil. Large counts are also added to a running total, so that a
  /// search with too many pairs stops early.
  KOKKOS_FORCEINLINE_FUNCTION void store_counts(int part, std::int64_t n_received, std::int64_t n_sent) const {
    // Counts up to this cannot add up to a long search, so they skip the atomic.
    constexpr int small_count = 256;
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
