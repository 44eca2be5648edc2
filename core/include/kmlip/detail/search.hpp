// Finds the neighbours of binned atoms, a thread per atom: once to count them and once to write them. An
// atom's pairs come by step of the stencil and then by index, which no other system can change.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/binning.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// The square below which a length, rounded as sqrt rounds it, is under the cutoff.
inline double squared_threshold(double cutoff) {
  double threshold = cutoff * cutoff;
  while (threshold > 0 && std::sqrt(std::nextafter(threshold, 0.0)) >= cutoff)
    threshold = std::nextafter(threshold, 0.0);
  while (std::sqrt(threshold) < cutoff) threshold = std::nextafter(threshold, HUGE_VAL);
  return threshold;
}

struct Neighbor {
  int index;
  int shift[3];
  int step;  // Of the stencil. The reverse pair is found that many steps from its end.
  double squared_length;
};

struct Traversal : SearchState {
  double threshold;

  /// Every rounding is spelled out, so that (i, j, S) and (j, i, -S) agree exactly, in every kernel and backend.
  KOKKOS_FORCEINLINE_FUNCTION static double squared_length(const Vector3& from, const Vector3& to,
                                                           const int (&shift)[3], const Vector3 (&cell)[3]) {
    const auto component = [&](double difference, double a, double b, double c) {
      return difference + Kokkos::fma(double(shift[2]), c, Kokkos::fma(double(shift[1]), b, shift[0] * a));
    };
    const double x = component(to.x - from.x, cell[0].x, cell[1].x, cell[2].x);
    const double y = component(to.y - from.y, cell[0].y, cell[1].y, cell[2].y);
    const double z = component(to.z - from.z, cell[0].z, cell[1].z, cell[2].z);
    return Kokkos::fma(z, z, Kokkos::fma(y, y, x * x));
  }

  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_neighbor(const BinnedAtom& center, const Visit& visit) const {
    const Grid grid = grid_of(center.bin.system);
    Bin bin = center.bin;
    const auto move = [&](int axis, int offset) {
      const int unwrapped = center.bin.along[axis] + offset;
      const int period = grid.n_bins[axis];
      const int image = period == 0 ? 0 : unwrapped / period - (unwrapped % period < 0 ? 1 : 0);
      bin.along[axis] = unwrapped - image * period;
      return grid.multiples[axis] * image;
    };
    int step = 0;
    for (int a = -grid.reach[0]; a <= grid.reach[0]; ++a) {
      const Vector3 plane = move(0, a);
      for (int b = -grid.reach[1]; b <= grid.reach[1]; ++b) {
        const Vector3 line = plane + move(1, b);
        for (int c = -grid.reach[2]; c <= grid.reach[2]; ++c) {
          const Vector3 image = line + move(2, c);
          visit_bin(center, grid, bin, image, step++, visit);
        }
      }
    }
  }

  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void visit_bin(const BinnedAtom& center, const Grid& grid, const Bin& bin,
                                             const Vector3& image, int step, const Visit& visit) const {
    const int bucket = bin.bucket(work.n_buckets);
    const int base[3] = {center.wraps[0] + int(image.x), center.wraps[1] + int(image.y),
                         center.wraps[2] + int(image.z)};
    const int end = work.bucket_offsets[bucket + 1];
    for (int slot = work.bucket_offsets[bucket]; slot < end; ++slot) {
      const BinnedAtom& other = work.atoms[slot];
      if (!(other.bin == bin)) continue;
      Neighbor neighbor{
          other.index, {base[0] - other.wraps[0], base[1] - other.wraps[1], base[2] - other.wraps[2]}, step, 0};
      neighbor.squared_length = squared_length(center.position, other.position, neighbor.shift, grid.cell);
      const bool is_self =
          other.index == center.index && (neighbor.shift[0] | neighbor.shift[1] | neighbor.shift[2]) == 0;
      if (neighbor.squared_length < threshold && !is_self) visit(neighbor);
    }
  }
};

// Three lower bounds on the number of pairs stop a hopeless search early: from the images that a small cell
// must have, from a clump of atoms that are all neighbours, and from the pairs counted so far.
struct CountNeighbors : Traversal {
  std::int32_t* counts;

  KOKKOS_FUNCTION void operator()(std::int64_t slot) const {
    if (slot == n_atoms) {
      counts[n_atoms] = 0;
      return;
    }
    const BinnedAtom center = work.atoms[slot];
    counts[center.index] = faulted() ? 0 : count(center);
  }

  KOKKOS_FUNCTION int count(const BinnedAtom& center) const {
    std::int64_t n_pairs = 0;
    double clump = 0;
    bool too_many = fewest_pairs(center.bin.system) > double(max_items);
    if (!too_many) {
      for_each_neighbor(center, [&](const Neighbor& neighbor) {
        ++n_pairs;
        const bool same_cell = (neighbor.shift[0] | neighbor.shift[1] | neighbor.shift[2]) == 0;
        clump += same_cell && 4 * neighbor.squared_length < threshold ? 1 : 0;
      });
      constexpr int cheap_row = 1024;  // Shorter rows cannot add up to a long wait, so they spare the atomic.
      too_many =
          clump * clump > double(max_items) ||
          (n_pairs > cheap_row && Kokkos::atomic_fetch_add(&summary->pairs_so_far, n_pairs) + n_pairs > max_items);
    }
    if (too_many) report(too_many_pairs, center.bin.system);
    return too_many ? 0 : int(n_pairs);
  }

  KOKKOS_FUNCTION double fewest_pairs(int system) const {
    const Grid& grid = grid_of(system);
    if (grid.fewest_images <= 1) return 0;
    const auto start = [&](int of) { return partition_point(0, n_atoms, [&](int k) { return batch[k] < of; }); };
    const double size = batch != nullptr ? start(system + 1) - start(system) : n_atoms;
    return size * ((grid.fully_periodic ? size : 1) * grid.fewest_images - 1);
  }
};

struct CheckTotal : SearchState {
  KOKKOS_FUNCTION void operator()(std::int64_t /*index*/) const {
    if (summary->n_pairs > max_items) report(too_many_pairs, 0);
  }
};

struct PairWriter : Traversal {
  const std::int32_t* offsets;
  std::int64_t* first;
  std::int64_t* second;
  std::int32_t* shifts;
  std::int32_t* steps;  // Null with no `reverse`.
  std::int32_t* reverse;
  std::int64_t* systems;
};

struct WriteNeighbors : PairWriter {
  KOKKOS_FUNCTION void operator()(std::int64_t slot) const {
    const BinnedAtom center = work.atoms[slot];
    systems[center.index] = center.bin.system;
    std::int64_t pair = offsets[center.index];
    for_each_neighbor(center, [&](const Neighbor& neighbor) {
      first[pair] = center.index;
      second[pair] = neighbor.index;
      for (int a = 0; a < 3; ++a) shifts[3 * pair + a] = neighbor.shift[a];
      if (steps != nullptr) steps[pair] = neighbor.step;
      ++pair;
    });
  }
};

// In a full list the pairs that an atom sends are the reverses of those that it receives. So the grouping by
// sender has the same offsets, and its order is the reverse of each pair: no sort is needed.
struct FindReversePairs : PairWriter {
  KOKKOS_FUNCTION void operator()(std::int64_t pair) const {
    const std::int64_t atom = first[pair];
    const std::int64_t other = second[pair];
    const int step = grid_of(int(systems[atom])).stencil_size() - 1 - steps[pair];
    reverse[pair] = partition_point(offsets[other], offsets[other + 1],
                                    [&](int k) { return steps[k] < step || (steps[k] == step && second[k] < atom); });
  }
};

}  // namespace kmlip::detail
