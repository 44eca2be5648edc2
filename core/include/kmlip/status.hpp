// The limits of every kernel, and the faults that a status word can hold. Needs no Kokkos.
#pragma once

#include <cstdint>

namespace kmlip {

/// The most atoms, pairs or segments in one call. Arrays of values may have more elements.
inline constexpr std::int64_t max_items = 2147483647;

/// The most sensitivities or features. It is low enough that rounding them up to whole tiles cannot overflow an int.
inline constexpr std::int64_t max_channels = std::int64_t{1} << 30;

/// The most systems in one neighbour search.
inline constexpr std::int64_t max_systems = std::int64_t{1} << 27;

/// The bits of a status word. A kernel cannot throw, so it reports bad input by setting one of these in an int32.
enum Fault : std::int32_t {
  index_out_of_range = 1,
  count_out_of_range = 2,
  batch_malformed = 4,
  cell_not_finite = 8,
  cell_singular = 16,
  position_not_finite = 32,
  position_too_far = 64,
  too_many_pairs = 128,
  capacity_exceeded = 256,
  species_out_of_range = 512,
  atoms_coincide = 1024,
};

/// How a search for a table of nearest neighbours ended. It is one int32, so that a single copy to the host tells all.
enum Outcome : std::int32_t {  // NOLINT(performance-enum-size): kernels store it as an int32.
  table_complete = 0,
  table_truncated = 1,  ///< Some neighbours did not fit.
  table_faulted = 2,
};

/// A position may lie at most this many cutoffs, or cells, from the origin, so that every shift fits in an int32.
inline constexpr std::int64_t max_distance_in_cells = std::int64_t{1} << 29;

/// The result of count_neighbors. It is one struct, so that a single copy brings it to the host.
struct SearchSummary {
  static constexpr std::int64_t no_fault = std::int64_t{1} << 62;

  std::int64_t n_pairs;
  std::int64_t n_systems;
  std::int64_t first_fault;  ///< no_fault, or the lowest (Fault << 32) + the index of its atom or system.
  std::int64_t pairs_lower_bound, pairs_so_far, truncated, hit_masks_lost;  ///< Private to the search.

  /// Returns the Fault that stopped the search, or 0.
  std::int32_t fault() const {
    if (first_fault != no_fault) return static_cast<std::int32_t>(first_fault >> 32);
    return n_pairs > max_items ? std::int32_t{too_many_pairs} : 0;
  }
  /// Returns the index of the atom or system that caused the fault.
  std::int64_t culprit() const { return first_fault & 0xffffffff; }
};

}  // namespace kmlip
