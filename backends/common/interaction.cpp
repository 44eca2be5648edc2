#include <kmlip/backend/interaction.hpp>
#include <kmlip/interaction.hpp>

#include "tiles.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

std::int64_t geometry_bytes(Precision precision, const PairGeometry<void>& arrays) {
  return with_scalar(precision, [&](auto zero) { return pair_geometry_workspace(typed<decltype(zero)>(arrays)); });
}

void run_geometry(const Launch& launch, Precision precision, const PairGeometry<void>& arrays, Derivative derivative,
                  Bytes workspace) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    pair_geometry(space, typed<decltype(zero)>(arrays), derivative, wrap<decltype(space)>(workspace), schedule());
  });
}

std::int64_t banded_bytes(Precision precision, const GaussianPairs<void>& terms, std::int64_t n_pairs,
                          std::int64_t n_atoms) {
  return with_scalar(precision,
                     [&](auto zero) { return banded_workspace(typed<decltype(zero)>(terms), n_pairs, n_atoms); });
}

void run_messages(const Launch& launch, Precision precision, const BandedMessages<void>& arrays,
                  const SizedPairs& pairs, Derivative derivative, Bytes workspace) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    banded_messages(space, typed<decltype(zero)>(arrays), wrap<Space>(pairs), derivative, wrap<Space>(workspace),
                    schedule());
  });
}

void run_environments(const Launch& launch, Precision precision, const BandedEnvironments<void>& arrays,
                      const SizedPairs& pairs, Derivative derivative, Bytes workspace) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    banded_environments(space, typed<decltype(zero)>(arrays), wrap<Space>(pairs), derivative, wrap<Space>(workspace),
                        schedule());
  });
}

std::int64_t norms_bytes(Precision precision, const TensorNorms<void>& arrays) {
  return with_scalar(precision, [&](auto zero) { return tensor_norms_workspace(typed<decltype(zero)>(arrays)); });
}

void run_norms(const Launch& launch, Precision precision, const TensorNorms<void>& arrays, Derivative derivative,
               Bytes workspace) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    tensor_norms(space, typed<decltype(zero)>(arrays), derivative, wrap<decltype(space)>(workspace), schedule());
  });
}

void run_invariants(const Launch& launch, Precision precision, const TensorInvariants<void>& arrays,
                    Derivative derivative) {
  dispatch(launch, precision,
           [&](auto space, auto zero) { tensor_invariants(space, typed<decltype(zero)>(arrays), derivative); });
}

}  // namespace

KMLIP_EXPORT_TABLE InteractionTable kmlip_interaction() {
  return {geometry_bytes,   run_geometry, banded_bytes, run_messages,
          run_environments, norms_bytes,  run_norms,    run_invariants};
}

}  // namespace kmlip::backend
