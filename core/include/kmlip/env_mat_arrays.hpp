// The arrays of <kmlip/env_mat.hpp>: row-major, and in the memory of the execution space. Needs no Kokkos.
#pragma once

#include <array>
#include <cstdint>
#include <kmlip/derivatives.hpp>

namespace kmlip {

/// The most blocks in a row, and so the most types that can have a block of their own.
inline constexpr int max_type_blocks = 255;

/// Which neighbours a row keeps when they do not all fit.
enum class Truncation : std::uint8_t {
  per_type,  ///< Each block keeps the nearest neighbours of its type.
  nearest,   ///< First keeps as many of the nearest of any type as the row has slots, then applies per_type.
};

/// The arguments of a search that builds a table of neighbours, for frames that all have `n_atoms` atoms.
///
/// Each atom has a row of slots, divided into one block per neighbour type, or a single block for all types. A block
/// lists its neighbours by distance, then index, then shift. Its remaining slots are empty: index -1, and zeros.
template <class Scalar, class Space = Pointers>
struct EnvSearch {
  std::int64_t n_frames, n_atoms;
  ArrayMember<Space, const Scalar***> positions;   ///< (frames, atoms, 3)
  ArrayMember<Space, const Scalar***> cells;       ///< (frames, 3, 3), or left out for open boundaries.
  ArrayMember<Space, const bool**> pbc;            ///< (frames, 3). If it is left out, frames with cells are periodic.
  std::array<bool, 3> axes;                        ///< False makes that axis open in every frame.
  ArrayMember<Space, const std::int64_t**> types;  ///< (frames, atoms), below n_types; negative for padding.
  std::int64_t n_types;
  double rcut;
  HostArray<Space, const std::int64_t*> sel;  ///< (blocks): the slots of each block. Their sum is a row's slots.
  std::int64_t n_blocks;                      ///< n_types or 1.
  Truncation truncation;

  ArrayMember<Space, std::int64_t***> nlist;    ///< (frames, atoms, slots): the neighbour's index within its frame.
  ArrayMember<Space, std::int32_t****> shifts;  ///< (frames, atoms, slots, 3). Optional.
  ArrayMember<Space, Scalar****> rij;  ///< (frames, atoms, slots, 3): the vector to the neighbour; NaN after a fault.
  ArrayMember<Space, std::int32_t*> dropped;  ///< (frames): the number of neighbours that did not fit.
  ArrayMember<Space, std::int32_t> status;    ///< Receives 0 or a Fault.
  ArrayMember<Space, std::int32_t> outcome;   ///< Receives an Outcome.
};

/// A table of neighbours, from env_neighbors or from another program. It has rows for the first `n_centers` atoms of
/// each frame, which are called its centres.
template <class Space>
struct EnvTableOf {
  std::int64_t n_frames, n_atoms, n_centers, n_slots;
  ArrayMember<Space, const std::int64_t***> nlist;  ///< (frames, centers, slots), below n_atoms; -1 for an empty slot.
  ArrayMember<Space, const std::int32_t****>
      shifts;                               ///< (frames, centers, slots, 3), or left out if there are no cells.
  ArrayMember<Space, std::int32_t> status;  ///< Unless this is 0, every sum over the table is NaN.
};

/// The table with plain pointers.
using EnvTable = EnvTableOf<Pointers>;

/// The environment matrix, with a row for each centre of every frame.
/// With r = |d| for the vector d of a slot, and v = (rcut - r) / (rcut - rcut_smth) clamped to [0, 1]:
///
///     switch   = v^3 (10 - 15 v + 6 v^2)
///     R        = switch (1 / (r + protection), d / (r + protection)^2), and 0 in an empty slot
///     em       = (R - davg[type][slot]) / dstd[type][slot] for the centre's type, or 0 if that type is negative
///     em_deriv = the derivative of em with respect to the centre's position, which is minus that for d
template <class Scalar, class Space = Pointers>
struct EnvRows {
  std::int64_t n_rows, n_slots, n_types;
  double rcut, rcut_smth, protection;
  ArrayMember<Space, const std::int64_t**> nlist;  ///< (rows, slots); negative for an empty slot.
  ArrayMember<Space, const std::int64_t*> types;   ///< (rows). A type of n_types or more makes its row NaN.
  ArrayMember<Space, const Scalar***> davg, dstd;  ///< (types, slots, 4). If left out, they are 0 and 1.
  InputOf<Scalar, Space, 3> rij;                   ///< (rows, slots, 3)
  OutputOf<Scalar, Space, 3> em;                   ///< (rows, slots, 4)
  OutputOf<Scalar, Space, 2> switches;             ///< (rows, slots)
  ArrayMember<Space, Scalar****> em_deriv;  ///< (rows, slots, 4, 3). Optional, and written only by Derivative::none.
};

}  // namespace kmlip
