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

/// Whether this CPU has AVX-512 that torch's products leave unused: MKL takes it only on Intel's CPUs.
bool has_unused_avx512() {
#ifdef __AVX512F__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

template <class Tuned = Schedule>
PotentialTable table() {
  PotentialTable table{evaluate_model, nullptr, nullptr};
  constexpr bool on_cpu = !detail::uses_gpu_form<Kokkos::DefaultExecutionSpace, Tuned>;
  if (on_cpu && !has_unused_avx512()) return table;
  if constexpr (on_cpu || Tuned::has_tile_products) {
    table.dense_layer = [](const Launch& launch, const detail::DenseLayer<float>& layer) {
      with_space(launch, [&](auto space) { detail::dense_layer<Tuned>(space, layer); });
    };
  }
  if constexpr (on_cpu) {
    table.transposed_product = [](const Launch& launch, const detail::TransposedProduct<float>& arrays) {
      with_space(launch, [&](auto space) { detail::transposed_product(space, arrays); });
    };
  }
  return table;
}

}  // namespace

KMLIP_EXPORT_TABLE PotentialTable kmlip_potential() { return table(); }

}  // namespace kmlip::backend
