// The sums of an interaction that work out its Gaussian sensitivities as they go. They have two derivatives.
// kmlip/interaction_arrays.hpp has the formulas.
#pragma once

#include "segments/groups.hpp"

namespace kmlip::ops {

struct Gaussians {
  Tensor geometry;   ///< The (pairs,) lengths or the (pairs, 3) vectors.
  Tensor harmonics;  ///< (pairs, components). If it is undefined, the results have no axis of components.
  Tensor mu, sigma;
  double cutoff;
};

void fields(Gaussians& terms, auto&& field) {
  field("Tensor geometry", terms.geometry);
  field("Tensor? harmonics", terms.harmonics);
  field("Tensor mu", terms.mu);
  field("Tensor sigma", terms.sigma);
  field("float cutoff", terms.cutoff);
}

/// Takes (atoms, sensitivities, out), and returns (centers, components, out).
Tensor banded_messages(const Gaussians& terms, const Tensor& weighted, const Pairs& pairs);

/// Takes (atoms, in), and returns (centers, components, in, sensitivities).
Tensor banded_environments(const Gaussians& terms, const Tensor& features, const Pairs& pairs);

}  // namespace kmlip::ops
