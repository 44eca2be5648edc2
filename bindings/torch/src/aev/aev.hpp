// What routes.cpp and constants.cpp use from kernels.cpp.
#pragma once

#include "segments/groups.hpp"

namespace kmlip::ops {

void fields(AevTerms& terms, auto&& field) {
  field("Tensor radial_eta", terms.radial_eta);
  field("Tensor radial_shifts", terms.radial_shifts);
  field("Tensor angular_eta", terms.angular_eta);
  field("Tensor zeta", terms.zeta);
  field("Tensor angular_shifts", terms.angular_shifts);
  field("Tensor sections", terms.sections);
  field("int n_species", terms.n_species);
  field("float radial_cutoff", terms.radial_cutoff);
  field("float angular_cutoff", terms.angular_cutoff);
  field("bool smooth", terms.smooth);
}

/// The features and the status. `geometry` holds the vectors of `pairs`, or with no pairs the positions of molecules.
std::array<Tensor, 2> aev_of(const Tensor& geometry, const Tensor& species, const AevTerms& terms, const Pairs& pairs);

/// The flat positions and mask for a search. An atom of an unknown species gets NaN, so that the search faults on it.
std::array<Tensor, 2> screened_atoms(const Tensor& positions, const Tensor& species, std::int64_t n_species);

}  // namespace kmlip::ops
