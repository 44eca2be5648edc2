// Refuses a search that must exceed the limit on pairs before the count begins, which would take minutes to get there.
// The usual cause is a cell or positions in the wrong unit. Every estimate here is a lower bound, so a legal search is
// never refused. What these miss, a GPU counts quickly and a CPU samples.
#pragma once

#include <cstdint>
#include <kmlip/detail/neighbors/search_state.hpp>

namespace kmlip::detail {

/// What one atom can tell from the arrivals in its bucket, which are the real atoms alone.
struct PairLimit {
  const SearchState& search;
  int atom;
  int begin, end;

  /// Returns whether the search has a fault, where there was reason to look for one.
  KOKKOS_FORCEINLINE_FUNCTION bool is_exceeded(int entry) const {
    const std::int64_t system = search.atoms.system_of(atom);
    const bool cell_is_tiny = search.grid_of(int(system)).fewest_images > 32;
    const bool is_crowded = double(end - begin) * (end - begin) > search.max_directed_pairs();
    if (!cell_is_tiny && !is_crowded) return false;
    if (search.faulted()) return true;
    if (atom >= search.n_centers) return false;
    constexpr int atoms_per_check = 4096;  // A look for a clump reads the whole bucket.
    const double fewest = cell_is_tiny                             ? add_images(system)
                          : (entry - begin) % atoms_per_check == 0 ? pairs_in_cluster(system)
                                                                   : 0;
    if (fewest > search.max_directed_pairs()) search.report(too_many_pairs, system);
    return search.faulted();
  }

 private:
  /// Adds the periodic images that this atom must pair with to those of all other atoms, and returns the sum so far.
  KOKKOS_FUNCTION double add_images(std::int64_t system) const {
    const Atoms& atoms = search.atoms;
    const Grid& grid = search.grid_of(int(system));
    double images = 0;
    if (grid.is_short_throughout() && (atoms.batch == nullptr || atoms.n_systems == 1)) {
      images = (end - begin) * grid.fewest_images;
    } else {
      constexpr int max_partners = 1 << 16;  // So many partners for as many atoms are past the limit.
      for (int k = begin; k < end && k - begin < max_partners; ++k) {
        const int other = search.work.bucket_atoms[k];
        if (atoms.system_of(other) != system) continue;
        images += grid.is_short_throughout()
                      ? grid.fewest_images
                      : grid.fewest_images_at((atoms.position(other) - atoms.position(atom)) * (1 / search.cutoff));
      }
    }
    const auto pairs = std::int64_t(smaller(larger(images - 1, 0.0), 2 * search.max_directed_pairs()));
    return double(Kokkos::atomic_fetch_add(&search.summary->pairs_foreseen, pairs) + pairs);
  }

  /// The atoms within half a cutoff of this one are all neighbours of each other.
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
