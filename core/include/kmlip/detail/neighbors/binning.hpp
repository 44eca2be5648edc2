// The binning stage, in both the CPU and the GPU form: checks the input, builds the grids, and sorts the atoms by
// bucket. It is a counting sort, so the number of launches does not depend on the size of the input.
#pragma once

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/scan.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/neighbors/pair_limit.hpp>
#include <kmlip/detail/neighbors/search_state.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// Zeroes the counters and the summary, and builds the grid of each system.
struct PrepareSearch : SearchState {
  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    if (index < work.n_bucket_offsets) work.bucket_offsets[index] = 0;
    if (index < SearchLayout::n_scan_words) work.scan_states[index] = 0;
    for (int part = 0; part < n_parts && index < atoms.n_atoms; ++part) {
      work.starts[wide_product(part, atoms.n_atoms) + index] = 0;
      if (counts_senders()) work.sender_starts[wide_product(part, atoms.n_atoms) + index] = 0;
    }
    if (index < atoms.n_grids) work.grids[index] = grid_for(index);
    if (index > 0) return;
    const std::int64_t last = atoms.n_systems < 0 && atoms.n_atoms > 0 ? atoms.system_of(atoms.n_atoms - 1) : 0;
    *summary = {0,
                atoms.n_systems >= 0 ? atoms.n_systems : smaller(last, max_systems - 1) + 1,
                SearchSummary::no_fault,
                0,
                0,
                0,
                0};
    work.starts[work.n_starts - 1] = work.sender_starts[work.n_starts - 1] = 0;
  }

  KOKKOS_FORCEINLINE_FUNCTION Grid grid_for(std::int64_t system) const {
    Grid grid{};
    for (int a = 0; a < 3; ++a) {
      if (!atoms.cell_vector(system, a).is_finite()) grid.fault = cell_not_finite;
    }
    const double epsilon =
        atoms.in_double ? Kokkos::Experimental::epsilon<double>::value : Kokkos::Experimental::epsilon<float>::value;
    if (grid.fault == 0) grid.fault = grid.build(atoms.lattice_of(system), cutoff, epsilon);
    const double n_bins = double(grid.periods[0].n_bins) * grid.periods[1].n_bins * grid.periods[2].n_bins;
    const bool is_one_system = atoms.batch == nullptr || atoms.n_systems == 1;
    grid.skips_hashing = is_one_system && n_bins > 0 && n_bins < double(work.n_bucket_offsets);
    return grid;
  }
};

/// An atom's bin, and the shift from its wrapped position to its position as given.
struct Location {
  Vector3 position;
  Vector3 wraps;
  Bin bin;

  /// Fills in a zeroed Location, and returns a Fault or 0. The atom's system must be valid and its grid free of faults.
  KOKKOS_FORCEINLINE_FUNCTION std::int32_t find(const SearchState& search, int atom) {
    bin.system = int(search.atoms.system_of(atom));
    position = search.atoms.position(atom);
    if (!position.is_finite()) return position_not_finite;
    const Grid& grid = search.grid_of(bin.system);
    const auto limit = double(max_distance_in_cells);
    double largest_shift = 0;
    for (int a = 0; a < 3; ++a) {
      const Period& period = grid.periods[a];
      double bins = Kokkos::floor(position.dot(grid.to_bins[a]));
      if (!(Kokkos::abs(bins) <= limit)) return position_too_far;
      if (period.n_bins == 0) {
        bins += block_bins * 0.5;  // Puts the origin mid-block, so that a molecule near it lies in one block.
      } else if (bins < 0 || bins >= period.n_bins) {
        const double periods = Kokkos::floor(bins / period.n_bins);
        const Vector3 shift = Vector3::from(period.shift) * periods;
        bins -= periods * period.n_bins;
        wraps = wraps + shift;
        largest_shift = larger(largest_shift, shift.sum_of_magnitudes());
      }
      bin.along[a] = int(bins);
    }
    return largest_shift > limit || wraps.largest_magnitude() >= limit ? std::int32_t{position_too_far} : 0;
  }
};

/// Counts the atoms in each bucket, and reports the faults of cells and atoms.
struct CountBuckets : SearchState {
  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    if (index < atoms.n_grids && work.grids[index].fault != 0) report(work.grids[index].fault, index);
    if (index >= atoms.n_atoms) return;
    const int atom = int(index);
    const int bucket = checked_bucket(atom);
    work.places[atom] = {bucket, bucket >= 0 ? Kokkos::atomic_fetch_add(work.bucket_offsets + bucket, 1) : 0};
  }

  /// The atom's bucket, or -1 if the atom is masked or it or its cell has a fault.
  KOKKOS_FORCEINLINE_FUNCTION int checked_bucket(int atom) const {
    if (!atoms.has_valid_system(atom)) {
      report(batch_malformed, atom);
      return -1;
    }
    const int system = int(atoms.system_of(atom));
    const Grid& grid = grid_of(system);
    if (!atoms.is_real(atom) || grid.fault != 0) return -1;
    Location location{};
    if (const std::int32_t fault = location.find(*this, atom)) {
      report(fault, atom);
      return -1;
    }
    return bucket_of(location.bin, grid);
  }
};

/// Groups the atoms' indices by bucket, in the order in which they were counted.
struct ScatterAtoms : SearchState {
  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    const BucketPlace place = work.places[atom];
    if (place.bucket >= 0) work.bucket_atoms[work.bucket_offsets[place.bucket] + place.arrival_order] = int(atom);
  }
};

/// The CPU form of sorting each bucket by atom index. The work item of the atom that was counted first does the sort.
struct SortBuckets : SearchState {
  void operator()(std::int64_t atom) const {
    const BucketPlace place = work.places[atom];
    if (place.bucket < 0 || place.arrival_order > 0) return;
    std::sort(work.bucket_atoms + work.bucket_offsets[place.bucket],
              work.bucket_atoms + work.bucket_offsets[place.bucket + 1]);
  }
};

/// Sorts each bucket of more than `threshold_size` atoms with a bitonic network, one team per bucket. The GPU form
/// otherwise sorts in PlaceAtoms, in time quadratic in the size of the bucket. That is acceptable for centres, whose
/// pairs grow as fast, but ghosts can fill a bucket and still have few pairs.
struct SortLargeBuckets : SearchState {
  static constexpr int threshold_size = 1024;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    // Each team looks at one multiple of threshold_size. A large bucket contains at least one such slot, and the team
    // with the first of them sorts it.
    const int checked_slot = team.league_rank() * threshold_size;
    if (checked_slot >= n_slots()) return;
    const int next = partition_point(0, int(work.n_bucket_offsets),
                                     [&](int bucket) { return work.bucket_offsets[bucket] <= checked_slot; });
    const int begin = work.bucket_offsets[next - 1];
    const std::int64_t size = work.bucket_offsets[next] - begin;
    if (size <= threshold_size || checked_slot - begin >= threshold_size) return;
    std::int32_t* const values = work.bucket_atoms + begin;
    for (std::int64_t sorted = 1; sorted < size; sorted *= 2) {
      for (std::int64_t stride = sorted; stride > 0; stride /= 2) {
        for (std::int64_t low = team.team_rank(); low < size; low += team.team_size()) {
          const std::int64_t high = low ^ (stride == sorted ? 2 * sorted - 1 : stride);
          if (low < high && high < size && values[high] < values[low]) Kokkos::kokkos_swap(values[low], values[high]);
        }
        team.team_barrier();
      }
    }
  }
};

/// Gives each atom its slot, and fills in the arrays that are indexed by slot. A work item is an entry of bucket_atoms.
/// In the GPU form most buckets are still unsorted, so an atom finds its slot by counting the smaller indices in its
/// bucket.
template <bool GpuForm>
struct PlaceAtoms : SearchState {
  KOKKOS_FUNCTION void operator()(std::int64_t entry) const {
    if (entry >= n_slots()) {
      store(entry, {});  // Zeroes the padding, because the distance tests read past the last atom.
      return;
    }
    const int atom = work.bucket_atoms[entry];
    KOKKOS_IF_ON_HOST((prefetch(work.bucket_atoms[smaller<std::int64_t>(entry + 16, n_slots() - 1)]);))
    const int bucket = work.places[atom].bucket;
    const int begin = work.bucket_offsets[bucket];
    const int end = work.bucket_offsets[bucket + 1];
    if (PairLimit{*this, atom, begin, end}.is_exceeded(int(entry))) return;
    const bool is_sorted = !GpuForm || (has_ghosts() && end - begin > SortLargeBuckets::threshold_size);
    int slot = is_sorted ? int(entry) : begin;
    for (int other = begin; !is_sorted && other < end; ++other) slot += work.bucket_atoms[other] < atom ? 1 : 0;

    Location location{};
    location.find(*this, atom);
    work.bins[slot] = location.bin;
    work.sorted_atoms[slot] = {atom, {int(location.wraps.x), int(location.wraps.y), int(location.wraps.z)}};
    store(slot, scaled_position_of(location));
  }

  __attribute__((always_inline)) void prefetch(int atom) const {
    __builtin_prefetch(work.places + atom);
    __builtin_prefetch(static_cast<const char*>(atoms.positions) + wide_product(atom, atoms.in_double ? 24 : 12));
  }

  KOKKOS_FORCEINLINE_FUNCTION ScaledPosition scaled_position_of(const Location& location) const {
    const Grid& grid = grid_of(location.bin.system);
    const Vector3& wraps = location.wraps;
    const Vector3 home = location.position - (grid.cell[0] * wraps.x + grid.cell[1] * wraps.y + grid.cell[2] * wraps.z);
    // Within these bounds a scaled position is finite, and the float64 test rounds far less than the float32 test, so
    // the float32 error bound covers both.
    const bool usable = home.largest_magnitude() < 0x1p17 * cutoff &&
                        grid.sum_of_shift_terms(wraps) + grid.stencil_shift_terms < 0x1p24 * cutoff;
    const Vector3 scaled = home * (usable ? 1 / cutoff : not_a_number<double>);
    return {float(scaled.x), float(scaled.y), float(scaled.z), location.bin.tag()};
  }

  KOKKOS_FORCEINLINE_FUNCTION void store(std::int64_t slot, const ScaledPosition& position) const {
    if constexpr (GpuForm) {
      work.scaled_positions[slot] = position;
    } else {
      const ScaledPositionColumns columns(work.scaled_positions, atoms.n_atoms);
      columns.x[slot] = position.x;
      columns.y[slot] = position.y;
      columns.z[slot] = position.z;
      columns.tags[slot] = position.tag;
    }
  }
};

/// The default for each of the FusedKernels.
struct NoKernel {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(std::int64_t /*index*/) const {}
};

/// Kernels of the caller that run inside the search's first two launches, because a launch of their own would cost the
/// host more time than they take on a GPU. Both must ignore indices beyond their own sizes. `prepare` runs for at least
/// `n_prepared` indices, and may fill the batch and the mask if the number of systems is given. `check` runs for every
/// atom, and may report a fault.
template <class Prepare = NoKernel, class Check = NoKernel>
struct FusedKernels {
  std::int64_t n_prepared = 0;
  Prepare prepare;
  Check check;
};

/// Launches the kernels of the binning stage.
template <class Space, class Prepare, class Check, class Schedule>
void bin_atoms(const Space& space, const SearchState& search, const bool* only_if,
               const FusedKernels<Prepare, Check>& fused, const Schedule& schedule) {
  constexpr bool tiled = uses_gpu_form<Space, Schedule>;
  const SearchLayout& work = search.work;
  const std::int64_t n_atoms = search.atoms.n_atoms;
  const std::int64_t n_grids = search.atoms.n_grids;
  const auto run = [&](const char* label, std::int64_t size, auto kernel) {
    launch_range(label, space, size, OnlyIf<decltype(kernel)>{only_if, kernel});
  };
  run("kmlip::search::prepare",
      std::max({work.n_bucket_offsets, n_grids, std::int64_t{SearchLayout::n_scan_words}, fused.n_prepared}),
      Both{PrepareSearch{search}, fused.prepare});
  run("kmlip::search::count_buckets", larger(n_atoms, n_grids), Both{CountBuckets{search}, fused.check});
  exclusive_scan(space, work.bucket_offsets, work.n_bucket_offsets, nullptr, work.scan_state(0), only_if, schedule);
  run("kmlip::search::scatter", n_atoms, ScatterAtoms{search});
  if constexpr (!tiled) {
    run("kmlip::search::sort_buckets", n_atoms, SortBuckets{search});
  } else if (search.has_ghosts()) {
    const TeamShape shape{divide_up(n_atoms, SortLargeBuckets::threshold_size), schedule.grouping_threads, 0};
    launch_teams("kmlip::search::sort_large_buckets", space, shape, OnlyIf<SortLargeBuckets>{only_if, {search}});
  }
  run("kmlip::search::place", n_atoms + chunk_size, PlaceAtoms<tiled>{search});
}

}  // namespace kmlip::detail
