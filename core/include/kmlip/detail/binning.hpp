// Sorts atoms by bin. Bins are hashed into about as many buckets as there are atoms, so time and memory never
// depend on a volume. An atom keeps its true bin, which tells apart the bins that share a bucket.
#pragma once

#include <cstdint>
#include <kmlip/detail/arguments.hpp>
#include <kmlip/detail/grid.hpp>
#include <kmlip/detail/grouping.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

struct Bin {
  int system;
  int along[3];

  KOKKOS_FORCEINLINE_FUNCTION bool operator==(const Bin& other) const {
    return system == other.system && along[0] == other.along[0] && along[1] == other.along[1] &&
           along[2] == other.along[2];
  }

  /// Bins that follow each other along the last axis get consecutive buckets.
  KOKKOS_FORCEINLINE_FUNCTION int bucket(int n_buckets) const {
    std::uint32_t hash = std::uint32_t(system);
    for (int a = 0; a < 2; ++a) {
      hash = (hash * 0x9e3779b1U + std::uint32_t(along[a])) * 0x85ebca6bU;
      hash ^= hash >> 15;
    }
    return int((hash + std::uint32_t(along[2])) & std::uint32_t(n_buckets - 1));
  }
};

struct BinnedAtom {
  Vector3 position;  // As given.
  Bin bin;
  int wraps[3];  // The shift from its image in the home cell to the atom.
  int index;
};

struct SearchLayout {
  int n_buckets;
  GroupingLayout grouping;
  Grid* grids;
  BinnedAtom* atoms;  // By bucket, then by index.
  std::int32_t* bucket_offsets;
  std::int32_t* atom_order;

  SearchLayout(Arena& arena, std::int64_t n_atoms, std::int64_t n_grids)
      : n_buckets(1 << smaller(ceil_log2(n_atoms), 30)),
        grouping(arena, n_atoms),
        grids(arena.take<Grid>(n_grids)),
        atoms(arena.take<BinnedAtom>(n_atoms)),
        bucket_offsets(arena.take<std::int32_t>(n_buckets + 1)),
        atom_order(arena.take<std::int32_t>(n_atoms)) {}
};

/// What every stage of the search needs.
struct SearchState {
  SearchLayout work;
  SearchSummary* summary;
  const std::int64_t* batch;  // Null for one system.
  std::int64_t n_systems;     // Negative where the batch decides.
  int n_atoms;
  int n_grids;  // 1 where all systems share one.
  double cutoff;

  KOKKOS_FUNCTION const Grid& grid_of(int system) const { return work.grids[n_grids > 1 ? system : 0]; }
  KOKKOS_FUNCTION bool faulted() const { return Kokkos::atomic_load(&summary->first_fault) != SearchSummary::no_fault; }
  KOKKOS_FUNCTION void report(std::int32_t fault, std::int64_t culprit) const {
    const std::int64_t code = (std::int64_t{fault} << 32) + culprit;
    if (code < Kokkos::atomic_load(&summary->first_fault)) Kokkos::atomic_min(&summary->first_fault, code);
  }
};

struct ResetSummary : SearchState {
  KOKKOS_FUNCTION void operator()(std::int64_t /*index*/) const {
    const std::int64_t in_batch = batch != nullptr ? smaller<std::int64_t>(batch[n_atoms - 1], max_items - 1) + 1 : 1;
    *summary = {0, n_systems >= 0 ? n_systems : in_batch, SearchSummary::no_fault, 0};
  }
};

template <class Scalar>
struct BuildGrids : SearchState {
  const Scalar* cells;
  const bool* pbc;
  int cell_stride, pbc_stride;

  KOKKOS_FUNCTION void operator()(std::int64_t system) const {
    Grid grid{};
    const std::int32_t fault = grid.build(cells != nullptr ? cells + system * cell_stride : nullptr,
                                          pbc != nullptr ? pbc + system * pbc_stride : nullptr, cutoff,
                                          Kokkos::Experimental::epsilon<Scalar>::value);
    if (fault != 0) report(fault, system);
    work.grids[system] = fault == 0 ? grid : Grid{};
  }
};

template <class Scalar>
struct AtomLocator : SearchState {
  const Scalar* positions;

  /// Returns a Fault, or 0.
  KOKKOS_FUNCTION std::int32_t locate(int index, BinnedAtom& atom) const {
    const std::int64_t system = batch != nullptr ? batch[index] : 0;
    const bool descends = batch != nullptr && index > 0 && system < batch[index - 1];
    if (descends || system < 0 || system >= max_items || (n_systems >= 0 && system >= n_systems))
      return batch_malformed;
    atom.index = index;
    atom.bin.system = int(system);
    atom.position = Vector3::from(positions + std::int64_t{3} * index);
    if (!atom.position.is_finite()) return position_not_finite;

    const Grid& grid = grid_of(int(system));
    const auto limit = double(max_distance_in_cells);
    Vector3 wraps{};
    double largest_shift = 0;
    for (int a = 0; a < 3; ++a) {
      const double bins = Kokkos::floor(atom.position.dot(grid.to_bins[a]));
      if (!(Kokkos::abs(bins) <= limit)) return position_too_far;
      const double periods = grid.n_bins[a] > 0 ? Kokkos::floor(bins / grid.n_bins[a]) : 0;
      atom.bin.along[a] = int(bins - periods * grid.n_bins[a]);
      wraps = wraps + grid.multiples[a] * periods;
      largest_shift = larger(largest_shift, grid.multiples[a].sum_of_magnitudes() * Kokkos::abs(periods));
    }
    if (largest_shift > limit ||
        larger(Kokkos::abs(wraps.x), larger(Kokkos::abs(wraps.y), Kokkos::abs(wraps.z))) >= limit)
      return position_too_far;
    atom.wraps[0] = int(wraps.x);
    atom.wraps[1] = int(wraps.y);
    atom.wraps[2] = int(wraps.z);
    return 0;
  }
};

template <class Scalar>
struct HashAtoms : AtomLocator<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    BinnedAtom atom{};
    const std::int32_t fault = this->locate(int(index), atom);
    if (fault != 0) this->report(fault, index);
    this->work.grouping.keys[index] = fault == 0 ? atom.bin.bucket(this->work.n_buckets) : 0;
  }
};

template <class Scalar>
struct CopySortedAtoms : AtomLocator<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t slot) const {
    BinnedAtom atom{};
    atom.index = this->work.atom_order[slot];
    this->locate(atom.index, atom);
    this->work.atoms[slot] = atom;
  }
};

}  // namespace kmlip::detail
