#include <kmlip/backend/potential.hpp>
#include <kmlip/detail/potential/dense_layer.hpp>
#include <kmlip/detail/potential/evaluation.hpp>

#include "tiles.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

void evaluate_model(const Launch& launch, const PotentialCall& call) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    const std::int64_t n_atoms = call.systems.n_atoms;
    const std::int64_t n_systems = call.systems.arrays.n_systems;
    PotentialResults<Space> results;
    const auto give = [](auto& view, auto* data, auto... extents) {
      if (data != nullptr) view = std::decay_t<decltype(view)>(data, extents...);
    };
    give(results.energies, call.results.energies, n_systems);
    give(results.atom_energies, call.results.atom_energies, n_atoms);
    give(results.forces, call.results.forces, n_atoms, 3);
    give(results.stresses, call.results.stresses, n_systems, 3, 3);
    give(results.energy_spread, call.results.energy_spread, n_systems);
    give(results.forces_spread, call.results.forces_spread, n_atoms, 3);
    give(results.status, call.results.status);
    detail::evaluate(space, call.model, call.weights, systems_of<Space, double>(call.systems),
                     wrap<Space, const std::int64_t*>(call.numbers, n_atoms), results, Ghosts<Space, decltype(zero)>{},
                     call.chunk_size, call.memory, schedule());
  });
}

template <class Tuned = Schedule>
decltype(PotentialTable::dense_layer) dense_layer_if_faster() {
  if constexpr (Tuned::has_tile_products) {
    return [](const Launch& launch, const detail::DenseLayer<float>& layer) {
      with_space(launch, [&](auto space) { detail::dense_layer<Tuned>(space, layer); });
    };
  }
  return nullptr;
}

}  // namespace

KMLIP_EXPORT_TABLE PotentialTable kmlip_potential() { return {evaluate_model, dense_layer_if_faster()}; }

}  // namespace kmlip::backend
