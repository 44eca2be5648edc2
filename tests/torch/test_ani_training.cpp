// Trains an ANI model with LibTorch and no Python.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include "support.hpp"

namespace kmlip::ops::testing {
namespace {

/// Rattled copies of a molecule of four atoms, with the forces of a Morse potential.
struct Molecules {
  Tensor species, positions, forces;

  explicit Molecules(std::int64_t n_molecules) : species(at::tensor({1, 0, 0, 0}).expand({n_molecules, 4})) {
    positions =
        (at::cat({at::zeros({1, 3}), 1.1 * at::eye(3)}) + 0.06 * at::randn({n_molecules, 4, 3})).requires_grad_();
    const Pairs pairs = neighbor_list(positions, 4.0);
    const Tensor lengths = pair_vectors(positions, pairs).norm(2, 1);
    forces = -gradient_of((1 - at::exp(1.3 - lengths)).square(), positions).detach();
  }
};

/// A network for each element, on the AEV.
struct Ani : torch::nn::Module {
  AEV aev = AEV::ani1x(2);
  std::vector<torch::nn::Sequential> networks;

  Ani() {
    using namespace torch::nn;
    for (const char* element : {"H", "N"})
      networks.emplace_back(register_module(element, Sequential(Linear(aev.n_features(), 16), GELU(), Linear(16, 1))));
  }

  Tensor force_error(const Molecules& molecules) {
    const Tensor features = aev(molecules.species, molecules.positions);
    Tensor energy = at::zeros({});
    for (int element = 0; element < 2; ++element)
      energy = energy + networks[element]->forward(features.index({molecules.species.eq(element)})).sum();
    return (-gradient_of(energy, molecules.positions) - molecules.forces).square().mean();
  }
};

}  // namespace

TEST_CASE("An ANI model learns forces, also for molecules that it has not seen") {
  at::manual_seed(0);
  const Molecules train(48);
  const Molecules test(16);
  Ani model;
  const auto error_before = model.force_error(test).item<double>();
  torch::optim::Adam optimizer(model.parameters(), 0.01);
  for (int step = 0; step < 300; ++step) {
    optimizer.zero_grad();
    model.force_error(train).backward();
    optimizer.step();
  }
  CHECK(model.force_error(test).item<double>() < error_before / 30);
}

}  // namespace kmlip::ops::testing
