// A program with LibTorch and no Python.
#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/optim/adam.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <kmlip/torch.hpp>

namespace {

using at::Tensor;
using namespace kmlip::ops;

constexpr double cutoff = 3.0;
constexpr std::int64_t n_frames = 8;
constexpr std::int64_t frame_size = 8;

struct Frames {
  Tensor cell = 3.2 * at::eye(3, at::kDouble);
  Tensor batch = at::arange(n_frames, at::kLong).repeat_interleave(frame_size);
  Tensor positions;
  Pairs pairs;

  Frames() {
    at::manual_seed(0);
    const Tensor corners =
        at::cartesian_prod({at::arange(2, at::kDouble), at::arange(2, at::kDouble), at::arange(2, at::kDouble)});
    positions = (1.6 * corners.repeat({n_frames, 1}) + 0.1 * at::randn({n_frames * frame_size, 3}, at::kDouble))
                    .requires_grad_();
    pairs = neighbor_list(positions, cutoff, cell, {}, batch);
  }

  Tensor distances() const { return pair_vectors(positions, pairs, cell).norm(2, 1, true); }

  /// The energy of each frame, and the forces.
  std::pair<Tensor, Tensor> predictions(const Tensor& atom_energies) const {
    const Tensor energies = segment_sum(atom_energies, pairs.by_system);
    return {energies, -torch::autograd::grad({energies.sum()}, {positions}, {}, true, true)[0]};
  }
};

Tensor envelope(const Tensor& distances) { return at::cos(distances * (M_PI / 2 / cutoff)).square(); }

}  // namespace

TEST_CASE("A two-layer HIP-NN learns the energies and forces of a pair potential") {
  const Frames frames;
  const Tensor distances = frames.distances();
  const auto labels =
      frames.predictions(segment_sum(at::exp(2 - distances) * envelope(distances), frames.pairs.by_first));

  const Tensor centers = at::linspace(1, cutoff, 8, at::kDouble);
  const auto parameter = [](std::int64_t rows, std::int64_t columns) {
    return (at::randn({rows, columns}, at::kDouble) / double(rows)).requires_grad_();
  };
  const std::vector<Tensor> weights{parameter(8, 6), parameter(48, 6), parameter(6, 1)};
  torch::optim::Adam optimizer(weights, 0.02);

  std::vector<double> force_errors;
  std::vector<double> energy_errors;
  for (int step = 0; step < 500; ++step) {
    const Tensor lengths = frames.distances();
    const Tensor sense = at::exp(-4 * (lengths - centers).square()) * envelope(lengths);
    Tensor features = at::ones({n_frames * frame_size, 1}, at::kDouble);
    for (int layer = 0; layer < 2; ++layer)
      features = at::softplus(envsum(sense, features, frames.pairs).flatten(1).mm(weights[layer]));
    const auto [energies, forces] = frames.predictions(features.mm(weights[2]));

    const Tensor force_error = (forces - labels.second.detach()).square().mean();
    const Tensor energy_error = ((energies - labels.first.detach()) / frame_size).square().mean();
    optimizer.zero_grad();
    (force_error + energy_error).backward();
    optimizer.step();
    force_errors.push_back(force_error.item<double>());
    energy_errors.push_back(energy_error.item<double>());
  }
  CHECK(force_errors.back() < force_errors.front() / 100);
  CHECK(energy_errors.back() < energy_errors.front() / 100);
}

TEST_CASE("The sums and row operators take anyone's indices") {
  const Pairs pairs = group_pairs(at::tensor({0, 0, 1}), at::tensor({1, 1, 0}), 2);
  const Tensor sense = at::tensor({1.0, 2.0, 5.0}).view({3, 1});
  const Tensor features = at::tensor({10.0, 20.0}).view({2, 1});
  const Tensor ones = at::ones({2, 1, 1}, at::kDouble);
  CHECK(envsum(sense, features, pairs).flatten().equal(at::tensor({60.0, 50.0})));
  CHECK(sensesum(ones, features, pairs).flatten().equal(at::tensor({20.0, 20.0, 10.0})));
  CHECK(featsum(ones, sense, pairs).flatten().equal(at::tensor({5.0, 3.0})));
  CHECK(gather_rows(features, group_ids(at::tensor({1, 0, 1}), 2)).flatten().equal(at::tensor({20.0, 10.0, 20.0})));
  CHECK_THROWS_WITH(group_pairs(at::tensor({0}), at::tensor({2}), 2),
                    Catch::Matchers::StartsWith("second must hold indices in [0, 2); got 2"));
}
