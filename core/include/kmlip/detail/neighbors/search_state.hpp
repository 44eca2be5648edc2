// The workspace and arguments that every stage of a search shares.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/scan.hpp>
#include <kmlip/detail/neighbors/atoms.hpp>
#include <kmlip/detail/neighbors/grid.hpp>
#include <kmlip/detail/neighbors/hit_masks_cpu.hpp>
#include <kmlip/search_options.hpp>

namespace kmlip::detail {

/// Candidates are tested so many at a time, giving one bit each.
inline constexpr int chunk_size = 32;
/// On a GPU the count keeps so many of an atom's results for the later stages, which test the rest again.
inline constexpr int kept_chunks = 36;
/// Along the last axis, the bins of a block have consecutive buckets.
inline constexpr int block_bins = 256;

struct alignas(16) Bin {
  int system;
  int along[3];

  /// Differs between any two rows of bins that could both hold neighbours of one atom, and between systems.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t tag() const {
    return std::uint32_t(system) << 5 | (std::uint32_t(along[0]) & 3) << 3 | (std::uint32_t(along[1]) & 3) << 1 |
           (std::uint32_t(along[2]) / block_bins & 1);
  }
  KOKKOS_FORCEINLINE_FUNCTION int place_in_block() const { return int(std::uint32_t(along[2]) % block_bins); }
};

/// An atom's image in the home cell, in cutoffs. NaN where float32 could say nothing about its distances.
struct alignas(16) ScaledPosition {
  float x, y, z;
  std::uint32_t tag;
};

/// The probes as a host keeps them, for its vector loads.
struct ScaledPositionColumns {
  float *x, *y, *z;
  std::uint32_t* tags;

  KOKKOS_FORCEINLINE_FUNCTION ScaledPositionColumns(ScaledPosition* memory, std::int64_t n_atoms)
      : x(reinterpret_cast<float*>(memory)),
        y(x + n_atoms + chunk_size),
        z(y + n_atoms + chunk_size),
        tags(reinterpret_cast<std::uint32_t*>(z + n_atoms + chunk_size)) {}

  ScaledPosition operator[](int slot) const { return {x[slot], y[slot], z[slot], tags[slot]}; }
};

struct alignas(16) SortedAtom {
  int index;
  int wraps[3];  // The shift from its image in the home cell to the atom.
};

struct alignas(8) BucketPlace {
  int bucket;  // -1 for an atom that takes no part.
  int arrival_order;
};

/// The atoms are sorted by bucket and then by index, and a place in that order is a slot. The stencil of an atom is
/// divided into parts, each for one thread.
struct SearchLayout {
  std::int64_t n_bucket_offsets;
  std::int64_t n_starts;
  std::int64_t* scan_states;
  Grid* grids;
  std::int32_t* bucket_offsets;
  BucketPlace* places;
  std::int32_t* bucket_atoms;  // By bucket, in any order within it.
  ScaledPosition* scaled_positions;
  SortedAtom* sorted_atoms;
  Bin* bins;
  std::uint32_t* kept_hits;     // KeptMarks on a host.
  std::int32_t* starts;         // Of the pairs that each part of each atom receives.
  std::int32_t* sender_starts;  // Of those that it sends. The same array for a symmetric list.

  static constexpr int n_scan_words = 3 * scan_state_size;

  SearchLayout(Arena& arena, std::int64_t n_atoms, std::int64_t n_grids, int n_parts, bool counts_senders)
      : n_bucket_offsets(smaller(n_atoms + block_bins + 1, max_items)),
        n_starts(n_atoms * n_parts + 1),
        scan_states(arena.take<std::int64_t>(n_scan_words)),
        grids(arena.take<Grid>(n_grids)),
        bucket_offsets(arena.take<std::int32_t>(n_bucket_offsets)),
        places(arena.take<BucketPlace>(n_atoms)),
        bucket_atoms(arena.take<std::int32_t>(n_atoms)),
        scaled_positions(arena.take<ScaledPosition>(n_atoms + chunk_size)),
        sorted_atoms(arena.take<SortedAtom>(n_atoms)),
        bins(arena.take<Bin>(n_atoms)),
        kept_hits(
            arena.take<std::uint32_t>(n_parts > 1 ? n_atoms * kept_chunks : KeptHitMasks::bytes_for(n_atoms) / 4)),
        starts(arena.take<std::int32_t>(n_starts)),
        sender_starts(counts_senders ? arena.take<std::int32_t>(n_starts) : starts) {}

  std::int64_t* scan_state(int index) const { return scan_states + std::ptrdiff_t{index} * scan_state_size; }
};

struct SearchState {
  Atoms atoms;
  SearchLayout work;
  SearchSummary* summary;
  double cutoff;
  double threshold;  // For squared lengths.
  int n_centers;
  int n_parts;  // 3 or 9, and 1 on a host.
  int kept_per_part;
  bool half;
  bool by_second;

  KOKKOS_FORCEINLINE_FUNCTION const Grid& grid_of(int system) const {
    return work.grids[atoms.n_grids > 1 ? system : 0];
  }
  KOKKOS_FORCEINLINE_FUNCTION int n_slots() const { return work.bucket_offsets[work.n_bucket_offsets - 1]; }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t start_index(int atom, int part = 0) const {
    return wide_product(atom, n_parts) + part;
  }
  KOKKOS_FORCEINLINE_FUNCTION bool has_ghosts() const { return n_centers < atoms.n_atoms; }
  KOKKOS_FORCEINLINE_FUNCTION bool holds_ghost(int slot) const { return work.sorted_atoms[slot].index >= n_centers; }
  /// Of the slots of one bucket. Its centres come first, since they have the lower indices.
  KOKKOS_FORCEINLINE_FUNCTION int end_of_centers(int begin, int end) const {
    return partition_point(begin, end, [&](int slot) { return !holds_ghost(slot); });
  }
  KOKKOS_FORCEINLINE_FUNCTION bool counts_senders() const { return work.sender_starts != work.starts; }
  /// The pairs, counted in both directions, that exceed the limit.
  KOKKOS_FORCEINLINE_FUNCTION double max_directed_pairs() const { return double(max_items) * (half ? 2 : 1); }

  /// Bins are hashed into about as many buckets as there are atoms, so time and memory never depend on a volume.
  /// The order of the pairs does not depend on the buckets.
  KOKKOS_FORCEINLINE_FUNCTION int bucket_of(const Bin& bin, const Grid& grid) const {
    const auto n_hashes = std::uint32_t(work.n_bucket_offsets - block_bins - 1);
    if (grid.skips_hashing)
      return (bin.along[0] * grid.periods[1].n_bins + bin.along[1]) * grid.periods[2].n_bins + bin.along[2];
    std::uint32_t hash =
        std::uint32_t(bin.system) * 0x27d4eb2fU + std::uint32_t(bin.along[2]) / block_bins * 0x165667b1U;
    hash = (hash ^ hash >> 15) * 0x85ebca6bU + std::uint32_t(bin.along[0]) * 0xc13fa9a9U;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35U + std::uint32_t(bin.along[1]) * 0x9e3779b1U;
    return int(std::uint64_t{hash} * n_hashes >> 32) + bin.place_in_block();
  }

  KOKKOS_FORCEINLINE_FUNCTION bool faulted() const { return peek(&summary->first_fault) != SearchSummary::no_fault; }
  KOKKOS_FUNCTION void report(std::int32_t fault, std::int64_t culprit) const {
    const std::int64_t code = (std::int64_t{fault} << 32) + culprit;
    if (code < peek(&summary->first_fault)) Kokkos::atomic_min(&summary->first_fault, code);
  }
  /// As SearchSummary::fault, once the count has ended.
  KOKKOS_FORCEINLINE_FUNCTION std::int32_t final_fault() const {
    if (summary->first_fault != SearchSummary::no_fault) return std::int32_t(summary->first_fault >> 32);
    return summary->n_pairs > max_items ? std::int32_t{too_many_pairs} : 0;
  }
};

/// The square below which a length, rounded as sqrt rounds it, is under the cutoff.
inline double squared_threshold(double cutoff) {
  double threshold = cutoff * cutoff;
  while (threshold > 0 && std::sqrt(std::nextafter(threshold, 0.0)) >= cutoff) {
    threshold = std::nextafter(threshold, 0.0);
  }
  while (std::sqrt(threshold) < cutoff) threshold = std::nextafter(threshold, HUGE_VAL);
  return threshold;
}

/// A thread per row of the stencil hides latency where atoms are few, and a thread per plane repeats less work.
template <class Space, class Schedule>
int parts_for(const Atoms& atoms, const Schedule& schedule) {
  return !uses_gpu_form<Space, Schedule> ? 1 : atoms.n_atoms <= schedule.search_atoms_by_row ? 9 : 3;
}

inline bool counts_senders(const Atoms& atoms, const SearchOptions& options) {
  return options.by_second && (options.half || (options.n_centers >= 0 && options.n_centers < atoms.n_atoms));
}

template <class Space, class Scalar, class Schedule>
SearchState search_state(const Systems<Space, Scalar>& systems, const SearchOptions& options, SearchSummary* summary,
                         Workspace<Space> workspace, const Schedule& schedule) {
  if (!(options.cutoff > 0) || !std::isfinite(options.cutoff)) {
    throw std::invalid_argument("kmlip: cutoff must be positive and finite; got " + std::to_string(options.cutoff));
  }
  if (summary == nullptr) throw std::invalid_argument("kmlip: a search needs a summary");
  const Atoms atoms = atoms_of(systems);
  const std::int64_t n_centers = options.n_centers < 0 ? atoms.n_atoms : options.n_centers;
  expect_size("n_centers", n_centers, atoms.n_atoms);
  const int n_parts = parts_for<Space>(atoms, schedule);
  return {atoms,
          lay_out<SearchLayout>(workspace, atoms.n_atoms, atoms.n_grids, n_parts, counts_senders(atoms, options)),
          summary,
          options.cutoff,
          squared_threshold(options.cutoff),
          int(n_centers),
          n_parts,
          kept_chunks / n_parts,
          options.half,
          options.by_second};
}

}  // namespace kmlip::detail
