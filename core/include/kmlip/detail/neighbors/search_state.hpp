// The arguments and the workspace that all stages of a search share, in both the CPU and the GPU form.
//
// The search is a cell list. Each atom lies in a bin of its system's grid, and bins are hashed into buckets. The atoms
// are sorted by bucket and then by index, and a position in that order is called a slot. The bins around an atom are
// its stencil, the atoms in their buckets are its candidates, and a candidate within the cutoff is a hit. An atom
// receives the pairs that list it as `first`, and sends those that list it as `second`. Only the first n_centers atoms,
// the centres, receive pairs. The others are ghosts.
#pragma once

#include <Kokkos_Core.hpp>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/relaxed_atomics.hpp>
#include <kmlip/detail/common/scan.hpp>
#include <kmlip/detail/neighbors/atoms.hpp>
#include <kmlip/detail/neighbors/grid.hpp>
#include <kmlip/detail/neighbors/hit_masks_cpu.hpp>
#include <kmlip/search_options.hpp>
#include <kmlip/status.hpp>
#include <kmlip/systems.hpp>
#include <kmlip/views.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

/// The GPU form tests candidates in chunks of this many, and gets a word with one bit for each.
inline constexpr int chunk_size = 32;
/// The GPU form of the count keeps the results of this many chunks per atom. Later stages test any further chunks
/// again.
inline constexpr int kept_chunks = 36;
/// Along the last axis, bins are hashed in blocks of this many. The bins of a block have consecutive buckets, so their
/// atoms have consecutive slots.
inline constexpr int block_bins = 256;

/// A bin: its system, and its index along each axis of that system's grid.
struct alignas(16) Bin {
  int system;
  int along[3];

  /// Tells apart atoms whose bins were hashed to the same bucket. The tags differ between systems, and between any two
  /// blocks of bins that could both hold neighbours of one atom. An atom from another bin that has the same tag is too
  /// far away to pass the distance test.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t tag() const {
    return std::uint32_t(system) << 5 | (std::uint32_t(along[0]) & 3) << 3 | (std::uint32_t(along[1]) & 3) << 1 |
           (std::uint32_t(along[2]) / block_bins & 1);
  }
  KOKKOS_FORCEINLINE_FUNCTION int place_in_block() const { return int(std::uint32_t(along[2]) % block_bins); }
};

/// An atom's position, wrapped into the cell and divided by the cutoff, with the tag of its bin. The coordinates are
/// NaN if the position is too large for a float32 test to be trusted, which sends all its pairs to the float64 test.
struct alignas(16) ScaledPosition {
  float x, y, z;
  std::uint32_t tag;
};

/// The CPU form stores the scaled positions in the same memory as one array per member, which suits SIMD loads.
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

/// The atom in a slot.
struct alignas(16) SortedAtom {
  int index;     // Its index in the caller's arrays.
  int wraps[3];  // The shift from its wrapped position to its position as given.
};

/// Where the counting sort puts an atom.
struct alignas(8) BucketPlace {
  int bucket;         // -1 for an atom that is masked or has a fault.
  int arrival_order;  // The number of atoms that were counted into the bucket before this one.
};

/// The arrays in the workspace of a search. The stencil of an atom is divided into parts, each for one thread.
struct SearchLayout {
  std::int64_t n_bucket_offsets;
  std::int64_t n_starts;
  std::int64_t* scan_states;
  Grid* grids;
  std::int32_t* bucket_offsets;      // The first slot of each bucket. The last entry is the number of slots.
  BucketPlace* places;               // For each atom.
  std::int32_t* bucket_atoms;        // Atom indices grouped by bucket, at first in any order within a bucket.
  ScaledPosition* scaled_positions;  // This and the next two have an entry for each slot.
  SortedAtom* sorted_atoms;
  Bin* bins;
  std::uint32_t* kept_hits;  // Hit masks from the count. The CPU form keeps a KeptHitMasks here.
  /// For each part of each atom: first the number of pairs that it receives and, after the scan, where they start in
  /// the list.
  std::int32_t* starts;
  /// The same for the pairs that it sends. It is the same array as `starts` unless these are counted separately.
  std::int32_t* sender_starts;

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

/// What every kernel of the search needs. The kernels derive from it.
struct SearchState {
  Atoms atoms;
  SearchLayout work;
  SearchSummary* summary;
  double cutoff;
  double threshold;  // A pair is within the cutoff if its squared length is below this.
  int n_centers;
  int n_parts;        // The parts of a stencil: 3 or 9 in the GPU form, and 1 in the CPU form.
  int kept_per_part;  // Each part's share of kept_chunks.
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
  /// The first slot in [begin, end) that holds a ghost, or `end`. The slots must be those of one bucket, in which the
  /// centres come first because they have the lower indices.
  KOKKOS_FORCEINLINE_FUNCTION int end_of_centers(int begin, int end) const {
    return partition_point(begin, end, [&](int slot) { return !holds_ghost(slot); });
  }
  /// Whether sent pairs are counted separately. That is needed to group a list by `second` if the list is not
  /// symmetric, which means that it is a half list or has ghosts.
  KOKKOS_FORCEINLINE_FUNCTION bool counts_senders() const { return work.sender_starts != work.starts; }
  /// The limit on the number of pairs, if (i, j) and (j, i) count as two even in a half list.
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

  KOKKOS_FORCEINLINE_FUNCTION bool faulted() const {
    return relaxed_load(&summary->first_fault) != SearchSummary::no_fault;
  }
  /// Records a fault and the atom or system that caused it. The lowest code wins, whichever thread reports first.
  KOKKOS_FUNCTION void report(std::int32_t fault, std::int64_t culprit) const {
    const std::int64_t code = (std::int64_t{fault} << 32) + culprit;
    if (code < relaxed_load(&summary->first_fault)) Kokkos::atomic_min(&summary->first_fault, code);
  }
  /// SearchSummary::fault for use in kernels. It is valid once the count has ended.
  KOKKOS_FORCEINLINE_FUNCTION std::int32_t final_fault() const {
    if (summary->first_fault != SearchSummary::no_fault) return std::int32_t(summary->first_fault >> 32);
    return summary->n_pairs > max_items ? std::int32_t{too_many_pairs} : 0;
  }
};

/// The threshold for which `square < threshold` is exactly equivalent to `sqrt(square) < cutoff` in float64.
inline double squared_threshold(double cutoff) {
  double threshold = cutoff * cutoff;
  while (threshold > 0 && std::sqrt(std::nextafter(threshold, 0.0)) >= cutoff) {
    threshold = std::nextafter(threshold, 0.0);
  }
  while (std::sqrt(threshold) < cutoff) threshold = std::nextafter(threshold, HUGE_VAL);
  return threshold;
}

/// The number of threads that share one atom's stencil. With few atoms the GPU form uses 9, one per row of bins, to
/// hide latency. With many it uses 3, one per plane of bins, which repeats less work.
template <class Space, class Schedule>
int parts_for(const Atoms& atoms, const Schedule& schedule) {
  return !uses_gpu_form<Space, Schedule> ? 1 : atoms.n_atoms <= schedule.search_atoms_by_row ? 9 : 3;
}

inline bool counts_senders(const Atoms& atoms, const SearchOptions& options) {
  return options.by_second && (options.half || (options.n_centers >= 0 && options.n_centers < atoms.n_atoms));
}

/// Checks the arguments of a search, and lays out its arrays in the workspace.
template <class Space, class Scalar, class Schedule>
SearchState search_state(const Systems<Space, Scalar>& systems, const SearchOptions& options, SearchSummary* summary,
                         Workspace<Space> workspace, const Schedule& schedule) {
  if (!(options.cutoff > 0) || !std::isfinite(options.cutoff)) {
    throw std::invalid_argument("kmlip: cutoff must be positive and finite; got " + std::to_string(options.cutoff));
  }
  if (summary == nullptr)
    throw std::invalid_argument("kmlip: summary must refer to a SearchSummary; got a null pointer");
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
