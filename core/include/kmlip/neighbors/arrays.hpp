// The results of <kmlip/neighbors.hpp>. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <kmlip/arrays.hpp>

namespace kmlip {

/// A list of pairs, sorted by `first`. The order of one atom's pairs is unspecified, but does not depend on the other
/// systems. The length of `first` is the capacity, and the entries past the pairs are padding: indices -1 and shifts 0.
template <class Space>
struct NeighborArrays {
  ArrayMember<Space, std::int64_t*> first;           ///< (capacity)
  ArrayMember<Space, std::int64_t*> second;          ///< (capacity)
  ArrayMember<Space, std::int32_t**> shifts;         ///< (capacity, 3)
  ArrayMember<Space, std::int32_t*> first_offsets;   ///< (centers + 1): where each centre's pairs start.
  ArrayMember<Space, std::int32_t*> second_offsets;  ///< (atoms + 1). Used only with SearchOptions::by_second.
  ArrayMember<Space, std::int32_t*> second_order;  ///< (capacity): the pairs in order of `second`. Only with by_second.
  ArrayMember<Space, std::int64_t*> systems;       ///< (atoms): the system of each atom.
  ArrayMember<Space, std::int32_t*> system_offsets;  ///< (systems + 1): where each system's atoms start.
  ArrayMember<Space, std::int64_t> count;            ///< The number of pairs found, even if they do not fit. Optional.
  ArrayMember<Space, std::int32_t> status;  ///< 0 or a Fault. After a fault, every entry is the dummy pair (0, 0).
};

/// Row a holds the k nearest neighbours of centre a, by distance, then index, then shift. Empty entries have index
/// and species -1, and zero shifts and vectors.
template <class Space, class Scalar>
struct NearestArrays {
  ArrayMember<Space, std::int64_t**> indices;  ///< (centers, k)
  ArrayMember<Space, std::int32_t***> shifts;  ///< (centers, k, 3)
  ArrayMember<Space, Scalar***> vectors;       ///< (centers, k, 3); NaN after a fault.
  ArrayMember<Space, std::int64_t**> species;  ///< (centers, k); used only where the atoms' species are given.
  ArrayMember<Space, std::int32_t*> dropped;   ///< (centers): the number of neighbours that did not fit.
  ArrayMember<Space, std::int32_t> status;     ///< 0 or a Fault.
  ArrayMember<Space, std::int32_t> outcome;    ///< An Outcome.
};

}  // namespace kmlip
