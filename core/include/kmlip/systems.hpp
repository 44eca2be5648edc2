// A ragged batch of atomic systems. Needs no Kokkos.
#pragma once

#include <array>
#include <cstdint>
#include <kmlip/arrays.hpp>
#include <kmlip/status.hpp>

namespace kmlip {

template <class Space, class Scalar>
struct Systems {
  Array<Space, const Scalar**> positions;      ///< (atoms, 3)
  Array<Space, const Scalar***> cells{};       ///< (systems or 1, 3, 3), or empty.
  Array<Space, const bool**> pbc{};            ///< (systems or 1, 3), or empty for periodic where there are cells.
  Array<Space, const std::int64_t*> batch{};   ///< The system of each atom, ascending, or empty for one system.
  Array<Space, const bool*> mask{};            ///< False for padding, whose position is never read. May be empty.
  std::int64_t n_systems = -1;                 ///< Negative to take it from cells, pbc or the end of batch.
  std::array<bool, 3> axes{true, true, true};  ///< False opens an axis in every system.
};

}  // namespace kmlip
