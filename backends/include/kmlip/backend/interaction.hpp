// A backend's entry points for <kmlip/interaction.hpp>.
#pragma once

#include <array>
#include <kmlip/backend/runtime.hpp>
#include <kmlip/interaction_arrays.hpp>

namespace kmlip::backend {

enum class Pointwise : std::uint8_t { pair_geometry, tensor_norms, tensor_invariants };

/// A call of `function`. The inputs and outputs are in the order of the members of that function's argument struct.
struct PointwiseCall {
  Pointwise function;
  Derivative derivative;
  Precision precision;
  std::array<Input<void>, 4> inputs;
  std::array<Output<void>, 2> outputs;
  const void* known;  // PairGeometry::known_sensitivities
  std::int64_t n_rows;
  std::int64_t n_columns;
  double constant;  // The cutoff, or epsilon.
  int order;
  int degree;
  Bytes workspace;
};

struct InteractionTable {
  static constexpr const char* symbol = "kmlip_interaction";

  std::int64_t (*workspace)(const PointwiseCall&);
  void (*run)(const Launch&, const PointwiseCall&);
  void (*banded_messages)(const Launch&, Precision, const BandedMessages<void>&, const SizedPairs&, Derivative);
};

}  // namespace kmlip::backend
