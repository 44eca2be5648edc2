// A batch of atomic systems, which may differ in size. Needs no Kokkos.
#pragma once

#include <array>
#include <cstdint>
#include <kmlip/arrays.hpp>
#include <kmlip/status.hpp>

namespace kmlip {

template <class Space, class Scalar>
struct Systems {
  ArrayMember<Space, const Scalar**> positions;  ///< (atoms, 3)
  ArrayMember<Space, const Scalar***> cells{};   ///< (systems or 1, 3, 3), or left out for open boundaries.
  ArrayMember<Space, const bool**> pbc{};        ///< (systems or 1, 3). If left out, systems with cells are periodic.
  ArrayMember<Space, const std::int64_t*>
      batch{};                                 ///< (atoms): each atom's system, ascending. Left out for one system.
  ArrayMember<Space, const bool*> mask{};      ///< (atoms): false for padding, whose position is not read. Optional.
  std::int64_t n_systems = -1;                 ///< If negative, it is taken from cells, pbc or the end of batch.
  std::array<bool, 3> axes{true, true, true};  ///< False makes that axis open in every system.
};

}  // namespace kmlip
