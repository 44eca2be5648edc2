// The vectors of a table's slots, and the sums over the slots that name an atom. Those slots are found with no atomics:
// the table is sorted stably by the index within a frame, which leaves each frame's side by side.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/elementary.hpp>
#include <kmlip/detail/groups.hpp>
#include <kmlip/detail/launch.hpp>
#include <kmlip/env_mat_arrays.hpp>

namespace kmlip::detail {

/// Every index is clamped, so that a corrupted table cannot lead a kernel out of bounds.
struct TableEntries {
  Groups by_neighbor;  // Its ids are the table.
  const std::int32_t* shifts;
  int n_frames, n_centers, n_slots;

  explicit TableEntries(const EnvTable& table, bool sums_by_neighbor = false) : shifts(table.shifts) {
    const auto n_copies = larger<std::int64_t>(table.n_frames, 1);
    expect_size("the number of frames", table.n_frames);
    expect_size("the number of atoms", table.n_atoms, max_items / n_copies);
    expect_size("the number of centers", table.n_centers, table.n_atoms);
    expect_size("the number of slots", table.n_slots, max_items / larger<std::int64_t>(n_copies * table.n_centers, 1));
    if (table.status == nullptr) throw std::invalid_argument("kmlip: the table has no status word");
    if (sums_by_neighbor && table.neighbor_offsets == nullptr)
      throw std::invalid_argument("kmlip: the table has not been indexed by neighbour");
    n_frames = int(table.n_frames);
    n_centers = int(table.n_centers);
    n_slots = int(table.n_slots);
    by_neighbor = {table.nlist,  table.neighbor_offsets,         table.neighbor_order,
                   table.status, n_frames * n_centers * n_slots, int(table.n_atoms)};
  }

  KOKKOS_FORCEINLINE_FUNCTION int n_entries() const { return by_neighbor.n_items; }
  KOKKOS_FORCEINLINE_FUNCTION int n_atoms() const { return by_neighbor.n_segments; }
  KOKKOS_FORCEINLINE_FUNCTION bool is_filled(std::int64_t entry) const { return by_neighbor.in_a_segment(entry); }

  KOKKOS_FORCEINLINE_FUNCTION Slots row(int frame, int center) const {
    if (center >= n_centers) return {0, 0};
    const int begin = (frame * n_centers + center) * n_slots;
    return {begin, begin + n_slots};
  }

  /// The slots of `by_neighbor` whose entries name an atom of a frame.
  KOKKOS_FORCEINLINE_FUNCTION Slots naming(int frame, int atom) const {
    const Slots all = by_neighbor.slots(atom);
    const auto start_of = [&](int later_frame, int begin) {
      const int first_entry = later_frame * n_centers * n_slots;
      return partition_point(begin, all.end, [&](int slot) { return by_neighbor.order[slot] < first_entry; });
    };
    const int begin = start_of(frame, all.begin);
    return {begin, start_of(frame + 1, begin)};
  }
};

/// Adds term(k), an array, over a range. Several terms are loaded at a time, so that their latencies overlap.
template <class Scalar, int Width, class Term>
KOKKOS_FORCEINLINE_FUNCTION void add_terms(Kokkos::Array<Scalar, Width>& sums, Slots range, const Term& term) {
  constexpr int in_flight = 8;
  const auto add = [&](const Kokkos::Array<Scalar, Width>& values) {
    for (int k = 0; k < Width; ++k) sums[k] += values[k];
  };
  for (; range.size() >= in_flight; range.begin += in_flight) {
    Kokkos::Array<Scalar, Width> terms[in_flight];
    for (int k = 0; k < in_flight; ++k) terms[k] = term(range.begin + k);
    for (const auto& values : terms) add(values);
  }
  for (; range.size() > 0; ++range.begin) add(term(range.begin));
}

struct ReadTable : TableEntries {
  const std::int64_t* types;
  std::int64_t n_types;
  std::int32_t* keys;  // Null where the table is only checked.
  std::int32_t* status;

  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    if (types != nullptr && index < n_frames * n_centers && types[index] >= n_types)
      Kokkos::atomic_or(status, std::int32_t{species_out_of_range});
    if (index >= n_entries()) return;
    if (!is_filled(index) && by_neighbor.ids[index] != -1) Kokkos::atomic_or(status, std::int32_t{index_out_of_range});
    if (keys != nullptr) keys[index] = is_filled(index) ? int(by_neighbor.ids[index]) : n_atoms();
  }
};

template <class Scalar>
struct EnvVectors : TableEntries {
  const Scalar *positions, *cells;
  Scalar* rij;

  KOKKOS_FUNCTION void operator()(std::int64_t entry) const {
    const auto blank = by_neighbor.blank<Scalar>();
    Scalar vector[3] = {blank, blank, blank};
    if (is_filled(entry)) {
      const auto row = std::uint32_t(entry) / std::uint32_t(n_slots);
      const auto frame = int(row / std::uint32_t(n_centers));
      const Scalar* atoms = positions + 3 * wide_product(frame, n_atoms());
      const Scalar* near = atoms + wide_product(int(row) - frame * n_centers, 3);
      const Scalar* far = atoms + 3 * by_neighbor.ids[entry];
      for (int a = 0; a < 3; ++a) vector[a] += cells == nullptr ? far[a] - near[a] : shifted(entry, frame, a, far[a], near[a]);
    }
    for (int a = 0; a < 3; ++a) rij[3 * entry + a] = vector[a];
  }

  /// Rounds as the search does.
  KOKKOS_FORCEINLINE_FUNCTION Scalar shifted(std::int64_t entry, int frame, int a, double far, double near) const {
    const std::int32_t* shift = shifts + 3 * entry;
    const Scalar* column = cells + wide_product(frame, 9) + a;
    const double rest = Kokkos::fma(double(shift[1]), double(column[3]), shift[0] * double(column[0]));
    return Scalar(far - near + Kokkos::fma(double(shift[2]), double(column[6]), rest));
  }
};

/// A work item is `Width` components of an atom.
template <class Scalar, int Width>
struct EnvVectorsTranspose : TableEntries {
  const Scalar* by_rij;
  Scalar* by_positions;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const auto index = int(item * Width / 3);
    const int frame = index / n_atoms();
    const int atom = index - frame * n_atoms();
    const Scalar* columns = by_rij + item * Width % 3;
    const auto term = [&](int entry, bool counts) {
      Kokkos::Array<Scalar, Width> values;
      for (int a = 0; a < Width; ++a) values[a] = zero_if(!counts, columns[wide_product(entry, 3) + a]);
      return values;
    };
    Kokkos::Array<Scalar, Width> own{};
    Kokkos::Array<Scalar, Width> named{};
    add_terms<Scalar, Width>(own, row(frame, atom), [&](int entry) { return term(entry, is_filled(entry)); });
    add_terms<Scalar, Width>(named, naming(frame, atom), [&](int slot) { return term(by_neighbor.item(slot), true); });
    for (int a = 0; a < Width; ++a) by_positions[item * Width + a] = named[a] - own[a] + by_neighbor.blank<Scalar>();
  }
};

/// A 3 x 3 sum of outer products for each centre over its row, or for each atom over the slots that name it. A work
/// item is a row of that matrix.
template <class Left, class Scalar, bool ByNeighbor>
struct EnvOuterSums : TableEntries {
  const Left* left;
  const Scalar* right;
  Scalar* sums;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const int frame_size = ByNeighbor ? n_atoms() : n_centers;
    const int frame = int(item / 3) / frame_size;
    const int atom = int(item / 3) - frame * frame_size;
    Kokkos::Array<Scalar, 3> total{};
    add_terms<Scalar, 3>(total, ByNeighbor ? naming(frame, atom) : row(frame, atom), [&](int slot) {
      const std::int64_t entry = ByNeighbor ? by_neighbor.item(slot) : slot;
      const auto factor = Scalar(left[3 * entry + item % 3]);
      Kokkos::Array<Scalar, 3> values;
      for (int b = 0; b < 3; ++b) values[b] = zero_if(!ByNeighbor && !is_filled(entry), factor * right[3 * entry + b]);
      return values;
    });
    for (int b = 0; b < 3; ++b) sums[3 * item + b] = total[b] + by_neighbor.blank<Scalar>();
  }
};

/// Applies the matrix of each slot's neighbour to the slot's vector.
template <class Scalar>
struct EnvSpread : TableEntries {
  const Scalar *matrices, *vectors;
  Scalar* products;

  KOKKOS_FUNCTION void operator()(std::int64_t entry) const {
    const int frame = int(entry) / (n_centers * n_slots);
    for (int a = 0; a < 3; ++a) {
      auto product = by_neighbor.blank<Scalar>();
      for (int b = 0; b < 3 && is_filled(entry); ++b)
        product += matrices[9 * (wide_product(frame, n_atoms()) + by_neighbor.ids[entry]) + 3 * a + b] * vectors[3 * entry + b];
      products[3 * entry + a] = product;
    }
  }
};

/// Adds up each chunk of each frame's matrices.
template <class From, class To>
struct SumMatrices {
  const From* matrices;
  To* sums;
  int per_frame, chunk, n_chunks;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const int first = int(item / 9 % n_chunks) * chunk;
    const From* column = matrices + 9 * (item / 9 / n_chunks * per_frame + first) + item % 9;
    Kokkos::Array<double, 1> sum{};
    add_terms<double, 1>(sum, {0, smaller(chunk, per_frame - first)},
                         [&](int k) { return Kokkos::Array<double, 1>{double(column[wide_product(k, 9)])}; });
    sums[item] = To(sum[0]);
  }
};

/// The chunks depend on the size of a frame alone, so a frame has the same sum in any batch.
struct FrameSums {
  int n_frames, per_frame, chunk, n_chunks;
  double* partial;

  FrameSums(Arena& arena, std::int64_t frames, std::int64_t size)
      : n_frames(int(frames)),
        per_frame(int(size)),
        chunk(int(std::sqrt(double(size))) + 1),
        n_chunks(divide_up(per_frame, chunk)),
        partial(arena.take<double>(9 * frames * n_chunks)) {}

  template <class Space, class Scalar>
  void run(const Space& space, const Scalar* matrices, Scalar* sums) const {
    launch_range("kmlip::env_mat::sum_chunks", space, 9 * wide_product(n_frames, n_chunks),
                 SumMatrices<Scalar, double>{matrices, partial, per_frame, chunk, n_chunks});
    launch_range("kmlip::env_mat::sum_frames", space, wide_product(n_frames, 9),
                 SumMatrices<double, Scalar>{partial, sums, n_chunks, n_chunks, 1});
  }
};

}  // namespace kmlip::detail
