#include <kmlip/aev.hpp>
#include <kmlip/backend/aev.hpp>

#include "tiles.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

std::int64_t workspace(const AevCall& call) {
  return with_scalar(call.precision, [&](auto zero) {
    const auto arrays = typed<decltype(zero)>(call.arrays);
    return call.pairs ? aev_of_pairs_workspace(arrays, call.pairs->by_first.n_items, call.half)
                      : aev_of_molecules_workspace(arrays, call.molecule_size);
  });
}

void run(const Launch& launch, const AevCall& call) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    const auto arrays = typed<decltype(zero)>(call.arrays);
    const auto bytes = wrap<Space>(call.workspace);
    if (call.pairs) {
      aev_of_pairs(space, arrays, wrap<Space>(*call.pairs), call.half, call.derivative, bytes, schedule());
    } else {
      aev_of_molecules(space, arrays, call.molecule_size, call.derivative, bytes, schedule());
    }
  });
}

void screen(const Launch& launch, Precision precision, std::int64_t n_atoms, const std::int64_t* species,
            std::int64_t n_species, const void* positions, bool* is_real, void* screened) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    using Scalar = decltype(zero);
    screen_aev_atoms(space, n_atoms, species, n_species, static_cast<const Scalar*>(positions), is_real,
                     static_cast<Scalar*>(screened));
  });
}

}  // namespace

KMLIP_EXPORT_TABLE AevTable kmlip_aev() { return {workspace, run, screen}; }

}  // namespace kmlip::backend
