// A neighbour table as the kernels read it, and the kernels that check it or map each slot to a vector. They are the
// same on a CPU and a GPU.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/env_mat_arrays.hpp>
#include <kmlip/status.hpp>
#include <stdexcept>

namespace kmlip::detail {

/// A table with checked sizes. An entry is the flat index of a slot in (frames, centers, slots). A slot whose neighbour
/// index is out of range counts as empty, so that no table can make a kernel access memory out of bounds.
struct TableEntries {
  const std::int64_t* nlist;
  const std::int32_t* shifts;
  std::int32_t* status;
  int n_frames, n_atoms, n_centers, n_slots;

  explicit TableEntries(const EnvTable& table)
      : nlist(table.nlist),
        shifts(table.shifts),
        status(table.status),
        n_frames(int(table.n_frames)),
        n_atoms(int(table.n_atoms)),
        n_centers(int(table.n_centers)),
        n_slots(int(table.n_slots)) {
    const auto n_copies = larger<std::int64_t>(table.n_frames, 1);
    expect_size("the number of frames", table.n_frames);
    expect_size("the number of atoms", table.n_atoms, max_items / n_copies);
    expect_size("the number of centers", table.n_centers, table.n_atoms);
    expect_size("the number of slots", table.n_slots, max_items / larger<std::int64_t>(n_copies * table.n_centers, 1));
    if (status == nullptr) throw std::invalid_argument("kmlip: the table has no status word");
  }

  KOKKOS_FORCEINLINE_FUNCTION int n_entries() const { return n_frames * n_centers * n_slots; }
  KOKKOS_FORCEINLINE_FUNCTION bool is_atom(std::int64_t index) const {
    return std::uint64_t(index) < std::uint64_t(n_atoms);
  }
  KOKKOS_FORCEINLINE_FUNCTION bool is_filled(std::int64_t entry) const { return is_atom(nlist[entry]); }

  /// Whether a slot holds neither an atom's index nor the -1 of an empty slot.
  KOKKOS_FORCEINLINE_FUNCTION bool is_out_of_range(std::int64_t entry) const {
    return !is_filled(entry) && nlist[entry] != -1;
  }

  /// The neighbour in a filled slot, as an index into the atoms of all frames.
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t neighbor_of(std::int64_t entry) const {
    return wide_product(int(std::uint32_t(entry) / std::uint32_t(n_centers * n_slots)), n_atoms) +
           std::uint32_t(nlist[entry]);
  }

  /// The value that every sum starts from: 0, or NaN after a fault.
  template <class Scalar>
  KOKKOS_FORCEINLINE_FUNCTION Scalar blank() const {
    return nan_if<Scalar>(*status != 0);
  }
};

struct ClearStatus {
  std::int32_t* status;

  KOKKOS_FUNCTION void operator()(std::int64_t /*item*/) const { *status = 0; }
};

/// Adds a fault to the status word for a slot whose neighbour index, or whose centre's type, is out of range.
struct CheckTable : TableEntries {
  const std::int64_t* types;
  std::int64_t n_types;

  KOKKOS_FUNCTION void operator()(std::int64_t entry) const {
    const bool has_bad_type = types[std::uint32_t(entry) / std::uint32_t(n_slots)] >= n_types;
    const std::int32_t faults =
        (is_out_of_range(entry) ? index_out_of_range : 0) | (has_bad_type ? species_out_of_range : 0);
    if (faults != 0) Kokkos::atomic_or(status, faults);
  }
};

/// The kernel of env_vectors. A work item is a slot.
template <class Scalar>
struct EnvVectors : TableEntries {
  const Scalar *positions, *cells;
  Scalar* rij;

  EnvVectors(const EnvTable& table, const Scalar* atoms, const Scalar* boxes, Scalar* vectors)
      : TableEntries(table), positions(atoms), cells(boxes), rij(vectors) {
    if (n_entries() > 0 && (cells == nullptr) != (shifts == nullptr))
      throw std::invalid_argument("kmlip: cells and shifts must be given together");
  }

  KOKKOS_FUNCTION void operator()(std::int64_t entry) const {
    const auto start = nan_if<Scalar>(is_out_of_range(entry));
    Scalar vector[3] = {start, start, start};
    if (is_filled(entry)) {
      const auto row = std::uint32_t(entry) / std::uint32_t(n_slots);
      const auto frame = int(row / std::uint32_t(n_centers));
      const Scalar* atoms = positions + 3 * wide_product(frame, n_atoms);
      const Scalar* center = atoms + wide_product(int(row) - frame * n_centers, 3);
      const Scalar* neighbor = atoms + 3 * nlist[entry];
      for (int a = 0; a < 3; ++a)
        vector[a] += cells == nullptr ? neighbor[a] - center[a] : shifted(entry, frame, a, neighbor[a], center[a]);
    }
    for (int a = 0; a < 3; ++a) rij[3 * entry + a] = vector[a];
  }

  /// Component `a` of the vector to a periodic image. It is computed in float64 and rounds exactly as in the search.
  KOKKOS_FORCEINLINE_FUNCTION Scalar shifted(std::int64_t entry, int frame, int a, double neighbor,
                                             double center) const {
    const Scalar* column = cells + wide_product(frame, 9) + a;
    return Scalar(neighbor - center + shift_times(shifts + 3 * entry, column[0], column[3], column[6]));
  }
};

/// The kernel of env_spread: multiplies the vector of each slot by the matrix of the slot's neighbour.
template <class Scalar>
struct EnvSpread : TableEntries {
  const Scalar *matrices, *vectors;
  Scalar* products;

  KOKKOS_FUNCTION void operator()(std::int64_t entry) const {
    Scalar product[3];
    for (int a = 0; a < 3; ++a) {
      product[a] = blank<Scalar>();
      for (int b = 0; b < 3 && is_filled(entry); ++b)
        product[a] += matrices[9 * neighbor_of(entry) + 3 * a + b] * vectors[3 * entry + b];
    }
    for (int a = 0; a < 3; ++a) products[3 * entry + a] = product[a];
  }
};

}  // namespace kmlip::detail
