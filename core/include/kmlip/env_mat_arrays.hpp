// The arrays of <kmlip/env_mat.hpp>: row-major, and in the memory of the execution space. Needs no Kokkos.
#pragma once

#include <array>
#include <cstdint>
#include <kmlip/derivatives.hpp>

namespace kmlip {

inline constexpr int max_type_blocks = 255;

/// What a row keeps where the neighbours of a type do not fit in its block.
enum class Truncation : std::uint8_t {
  per_type,  ///< The nearest of each type.
  nearest,   ///< The same, but only among as many of the nearest of any type as the row has slots.
};

/// Frames of one size. A row of the table has a block of slots for each type, or one block for all types. A block holds
/// its neighbours by distance, index and shift, and then its empty slots, which have the index -1 and zeros otherwise.
template <class Scalar>
struct EnvSearch {
  std::int64_t n_frames, n_atoms;
  const Scalar* positions;    ///< (frames, atoms, 3)
  const Scalar* cells;        ///< (frames, 3, 3), or null.
  const bool* pbc;            ///< (frames, 3), or null for periodic where there are cells.
  std::array<bool, 3> axes;   ///< False opens an axis in every frame.
  const std::int64_t* types;  ///< (frames, atoms), below n_types; negative for padding.
  std::int64_t n_types;
  double rcut;
  const std::int64_t* sel;  ///< The size of each block, on the host.
  std::int64_t n_blocks;    ///< n_types or 1.
  Truncation truncation;

  std::int64_t* nlist;    ///< (frames, atoms, slots): the neighbour's index within its frame.
  std::int32_t* shifts;   ///< (frames, atoms, slots, 3), or null.
  Scalar* rij;            ///< (frames, atoms, slots, 3); NaN after a fault.
  std::int32_t* dropped;  ///< (frames): the neighbours that did not fit.
  std::int32_t* status;   ///< 0 or a Fault.
  std::int32_t* outcome;  ///< An Outcome.
};

/// A table, from a search or from anywhere. Its centres are the first atoms of each frame.
struct EnvTable {
  std::int64_t n_frames, n_atoms, n_centers, n_slots;
  const std::int64_t* nlist;   ///< (frames, centers, slots), below n_atoms; -1 for an empty slot.
  const std::int32_t* shifts;  ///< (frames, centers, slots, 3), or null.
  std::int32_t* status;        ///< Unless this is 0, the sums are NaN.
};

/// With r = |d| for the vector d of a slot, and v = (rcut - r) / (rcut - rcut_smth) clamped to [0, 1]:
///
///     switch   = v^3 (10 - 15 v + 6 v^2)
///     R        = switch (1 / (r + protection), d / (r + protection)^2), and 0 in an empty slot
///     em       = (R - davg[type][slot]) / dstd[type][slot], by the centre's type, and 0 where that is negative
///     em_deriv = the derivative of em for the centre's position, which is minus that for d
template <class Scalar>
struct EnvRows {
  std::int64_t n_rows, n_slots, n_types;
  double rcut, rcut_smth, protection;
  const std::int64_t* nlist;  ///< (rows, slots)
  const std::int64_t* types;  ///< (rows). A type of n_types or more makes its row NaN.
  const Scalar *davg, *dstd;  ///< (types, slots, 4), or null for 0 and 1.
  Input<Scalar> rij;          ///< (rows, slots, 3)
  Output<Scalar> em;          ///< (rows, slots, 4)
  Output<Scalar> switches;    ///< (rows, slots)
  Scalar* em_deriv;           ///< (rows, slots, 4, 3), or null. Written with Derivative::none alone.
};

}  // namespace kmlip
