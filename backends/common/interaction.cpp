#include <kmlip/backend/interaction.hpp>
#include <kmlip/interaction.hpp>

#include "tiles.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

/// Builds the argument struct of each pointwise function from a call.
template <class Scalar>
struct Typed {
  const PointwiseCall& call;

  Input<Scalar> input(int k) const { return Kokkos::bit_cast<Input<Scalar>>(call.inputs[k]); }
  Output<Scalar> output(int k) const { return Kokkos::bit_cast<Output<Scalar>>(call.outputs[k]); }

  PairGeometry<Scalar> geometry() const {
    return {input(0),
            input(1),
            input(2),
            input(3),
            output(0),
            output(1),
            static_cast<const Scalar*>(call.known),
            call.n_rows,
            call.n_columns,
            call.constant,
            call.order};
  }
  TensorNorms<Scalar> norms() const {
    return {input(0), input(1), input(2), output(0), call.n_rows, call.n_columns, call.constant, call.order};
  }
  TensorInvariants<Scalar> invariants() const {
    return {input(0), output(0), call.n_rows, call.n_columns, call.order, call.degree};
  }
};

std::int64_t workspace(const PointwiseCall& call) {
  return with_scalar(call.precision, [&](auto zero) {
    const Typed<decltype(zero)> typed{call};
    if (call.function == Pointwise::pair_geometry) return pair_geometry_workspace(typed.geometry());
    return call.function == Pointwise::tensor_norms ? tensor_norms_workspace(typed.norms()) : 0;
  });
}

void run(const Launch& launch, const PointwiseCall& call) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    const Typed<decltype(zero)> typed{call};
    const auto bytes = wrap<decltype(space)>(call.workspace);
    switch (call.function) {
      case Pointwise::pair_geometry:
        return pair_geometry(space, typed.geometry(), call.derivative, bytes, schedule());
      case Pointwise::tensor_norms:
        return tensor_norms(space, typed.norms(), call.derivative, bytes, schedule());
      case Pointwise::tensor_invariants:
        return tensor_invariants(space, typed.invariants(), call.derivative);
    }
  });
}

void banded(const Launch& launch, Precision precision, const BandedMessages<void>& arrays, const SizedPairs& pairs,
            Derivative derivative) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    banded_messages(space, typed<decltype(zero)>(arrays), wrap<decltype(space)>(pairs), derivative, schedule());
  });
}

}  // namespace

KMLIP_EXPORT_TABLE InteractionTable kmlip_interaction() { return {workspace, run, banded}; }

}  // namespace kmlip::backend
