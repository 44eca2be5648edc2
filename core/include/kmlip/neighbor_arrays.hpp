// The results of <kmlip/neighbors.hpp>. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <kmlip/arrays.hpp>

namespace kmlip {

/// A list sorted by `first`. Within an atom the order is unspecified, but depends on its own system alone. The
/// length of `first` is the capacity, and the entries past the pairs are padding: indices -1 and shifts 0.
template <class Space>
struct NeighborArrays {
  Array<Space, std::int64_t*> first;
  Array<Space, std::int64_t*> second;
  Array<Space, std::int32_t**> shifts;
  Array<Space, std::int32_t*> first_offsets;   ///< centers + 1
  Array<Space, std::int32_t*> second_offsets;  ///< atoms + 1. This and the order are used only with by_second.
  Array<Space, std::int32_t*> second_order;
  Array<Space, std::int64_t*> systems;         ///< The system of each atom.
  Array<Space, std::int32_t*> system_offsets;  ///< Where the atoms of each system start: systems + 1.
  Array<Space, std::int64_t> count;            ///< The pairs found, also where they do not fit. May be left out.
  Array<Space, std::int32_t> status;           ///< 0 or a Fault. After one, every entry is (0, 0) and means nothing.
};

/// Row a holds the k nearest neighbours of centre a, by distance, then index, then shift. Empty entries have index
/// and species -1, and zero shifts and vectors.
template <class Space, class Scalar>
struct NearestArrays {
  Array<Space, std::int64_t**> indices;  ///< (centers, k)
  Array<Space, std::int32_t***> shifts;  ///< (centers, k, 3)
  Array<Space, Scalar***> vectors;       ///< (centers, k, 3); NaN after a fault.
  Array<Space, std::int64_t**> species;  ///< (centers, k); used only where the atoms' species are given.
  Array<Space, std::int32_t*> dropped;   ///< For each centre, the neighbours that did not fit.
  Array<Space, std::int32_t> status;     ///< 0 or a Fault.
  Array<Space, std::int32_t> outcome;    ///< An Outcome.
};

}  // namespace kmlip
