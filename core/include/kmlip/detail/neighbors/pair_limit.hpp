// Part of the binning stage, in both the CPU and the GPU form: refuses a search that is certain to exceed the limit on
// pairs, because the count could take minutes to reach that limit. The usual cause is a cell or positions in the wrong
// unit. Every estimate here is a lower bound, so it never refuses a legal search. The cases that it misses are quick to
// count on a GPU, and on a CPU is_sample_past_limit looks for them.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/neighbors/search_state.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// Lower bounds on the number of pairs, from one atom and the entries [begin, end) of bucket_atoms that make up its
/// bucket. Masked atoms are in no bucket, so they do not count.
struct PairLimit {
  const SearchState& search;
  int atom;
  int begin, end;

  /// If the cell is tiny or the bucket very full, reports too_many_pairs where a bound exceeds the limit, and returns
  /// whether the search has any fault. Otherwise returns false. `entry` is the atom's index in bucket_atoms.
  KOKKOS_FORCEINLINE_FUNCTION bool is_exceeded(int entry) const {
    const std::int64_t system = search.atoms.system_of(atom);
    const bool cell_is_tiny = search.grid_of(int(system)).fewest_images > 32;
    const bool is_crowded = double(end - begin) * (end - begin) > search.max_directed_pairs();
    if (!cell_is_tiny && !is_crowded) return false;
    if (search.faulted()) return true;
    if (atom >= search.n_centers) return false;
    // pairs_in_cluster reads the whole bucket, so only one atom in this many calls it.
    constexpr int atoms_per_check = 4096;
    const double fewest = cell_is_tiny                             ? add_images(system)
                          : (entry - begin) % atoms_per_check == 0 ? pairs_in_cluster(system)
                                                                   : 0;
    if (fewest > search.max_directed_pairs()) search.report(too_many_pairs, system);
    return search.faulted();
  }

 private:
  /// Adds a lower bound on this atom's pairs with periodic images to a total that all atoms share, and returns the
  /// total.
  KOKKOS_FUNCTION double add_images(std::int64_t system) const {
    const Atoms& atoms = search.atoms;
    const Grid& grid = search.grid_of(int(system));
    double images = 0;
    if (grid.is_short_throughout() && (atoms.batch == nullptr || atoms.n_systems == 1)) {
      images = (end - begin) * grid.fewest_images;
    } else {
      // A bucket with this many atoms that all pair with each other already exceeds the limit.
      constexpr int max_partners = 1 << 16;
      for (int k = begin; k < end && k - begin < max_partners; ++k) {
        const int other = search.work.bucket_atoms[k];
        if (atoms.system_of(other) != system) continue;
        images += grid.is_short_throughout()
                      ? grid.fewest_images
                      : grid.fewest_images_at((atoms.position(other) - atoms.position(atom)) * (1 / search.cutoff));
      }
    }
    const auto pairs = std::int64_t(smaller(larger(images - 1, 0.0), 2 * search.max_directed_pairs()));
    return double(Kokkos::atomic_fetch_add(&search.summary->pairs_lower_bound, pairs) + pairs);
  }

  /// A lower bound on the pairs in the bucket: the atoms within half a cutoff of this one are all neighbours of each
  /// other.
  KOKKOS_FUNCTION double pairs_in_cluster(std::int64_t system) const {
    const Atoms& atoms = search.atoms;
    double n_centers = 0;
    double n_atoms = 0;
    for (int k = begin; k < end && n_centers * (n_atoms - 1) <= search.max_directed_pairs(); ++k) {
      const int other = search.work.bucket_atoms[k];
      const bool close = 4.001 * (atoms.position(other) - atoms.position(atom)).square() < search.threshold;
      if (!close || atoms.system_of(other) != system) continue;
      n_atoms += 1;
      n_centers += other < search.n_centers ? 1 : 0;
    }
    return n_centers * (n_atoms - 1);
  }
};

}  // namespace kmlip::detail
