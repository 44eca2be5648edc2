// A backend's entry points for <kmlip/interaction.hpp>.
#pragma once

#include <kmlip/backend/runtime.hpp>
#include <kmlip/interaction_arrays.hpp>

namespace kmlip::backend {

struct InteractionTable {
  static constexpr const char* symbol = "kmlip_interaction";

  std::int64_t (*geometry_workspace)(Precision, const PairGeometry<void>&);
  void (*pair_geometry)(const Launch&, Precision, const PairGeometry<void>&, Derivative, Bytes);
  std::int64_t (*banded_workspace)(Precision, const GaussianPairs<void>&, std::int64_t n_pairs, std::int64_t n_atoms);
  void (*banded_messages)(const Launch&, Precision, const BandedMessages<void>&, const SizedPairs&, Derivative, Bytes);
  void (*banded_environments)(const Launch&, Precision, const BandedEnvironments<void>&, const SizedPairs&, Derivative,
                              Bytes);
  std::int64_t (*norms_workspace)(Precision, const TensorNorms<void>&);
  void (*tensor_norms)(const Launch&, Precision, const TensorNorms<void>&, Derivative, Bytes);
  void (*tensor_invariants)(const Launch&, Precision, const TensorInvariants<void>&, Derivative);
};

}  // namespace kmlip::backend
