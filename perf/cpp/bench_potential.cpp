// Times the evaluator on water, with its search, on this build's backend. Needs no torch and no data.
#include <array>
#include <cmath>
#include <kmlip/potential.hpp>
#include <random>
#include <string>
#include <vector>

#include "events.hpp"
#include "plain_potential.hpp"
#include "program.hpp"
#include "random_models.hpp"
#include "tile_table.hpp"

namespace kmlip::perf {
namespace {

constexpr double block_edge = 12.445;
constexpr int block_atoms = 192;
const std::vector<std::string> models{"small", "large", "ani"};
/// The blocks along each edge of the box: from 192 atoms to 5,184, 98,304, a million, two million and five million.
constexpr std::array repeats{1, 3, 8, 18, 22, 30};

/// 64 molecules on a lattice, at the density of water and turned at random.
PeriodicAtoms block_of_water() {
  std::mt19937 random(0);
  const auto direction = [&] {
    const double height = std::ldexp(random(), -31) - 1;
    const double angle = 2 * M_PI * std::ldexp(random(), -32);
    const double radius = std::sqrt(1 - height * height);
    return detail::Vector3{radius * std::cos(angle), radius * std::sin(angle), height};
  };
  PeriodicAtoms atoms{{}, {}, {block_edge, 0, 0, 0, block_edge, 0, 0, 0, block_edge}};
  for (int site = 0; site < 64; ++site) {
    const std::array<int, 3> place{site / 16, site / 4 % 4, site % 4};
    const detail::Vector3 oxygen = detail::Vector3::from(place.data()) * (block_edge / 4) + direction() * 0.3;
    const detail::Vector3 axis = direction();
    const detail::Vector3 across = axis.cross(direction());
    for (const int side : {0, 1, -1}) {
      const detail::Vector3 position = oxygen + axis * (0.59 * side * side) + across * (0.76 * side / across.length());
      atoms.numbers.push_back(side == 0 ? 8 : 1);
      atoms.positions.insert(atoms.positions.end(), {position.x, position.y, position.z});
    }
  }
  return atoms;
}

PeriodicAtoms repeated(const PeriodicAtoms& block, int count) {
  PeriodicAtoms box{{}, {}, block.cell};
  for (double& entry : box.cell) entry *= count;
  for (int copy = 0; copy < count * count * count; ++copy) {
    const std::array corner{copy / count / count, copy / count % count, copy % count};
    box.numbers.insert(box.numbers.end(), block.numbers.begin(), block.numbers.end());
    for (int k = 0; k < 3 * block_atoms; ++k) box.positions.push_back(block.positions[k] + block_edge * corner[k % 3]);
  }
  return box;
}

struct Model {
  ModelContents contents;
  std::size_t n_sensitivities, n_features;
  double operations_per_atom;  // Those of the dense layers alone, which no method can leave out.
};

Model model_named(const std::string& name) {
  if (name != "ani") {
    const HipnnSizes sizes = name == "small" ? HipnnSizes{5.0, 0, 64, 20, 2, 3} : HipnnSizes{6.5, 2, 128, 20, 2, 3};
    const std::size_t width = sizes.n_features;
    return {RandomModel({1, 8}).add_hipnn(sizes).contents, 20, width, 4.0 * (15 + 20) * double(width * width)};
  }
  const std::vector<int> hydrogen{256, 192, 160}, carbon{224, 192, 160}, oxygen{192, 160, 128}, others{160, 128, 96};
  RandomModel model({1, 6, 7, 8, 16, 9, 17});
  for (int member = 0; member < 8; ++member) model.add_ani({hydrogen, carbon, oxygen, oxygen, others, others, others});
  const auto weights = [](const std::vector<int>& widths) {
    return (128 + widths[1]) * widths[0] + widths[1] * widths[2];
  };
  return {model.contents, 16, 1008, 4.0 * 8 * (2 * weights(hydrogen) + weights(oxygen)) / 3};
}

/// Every block must have the energies of plain loops, and forces that give their slope along a direction.
double checked_error(const Model& model, const PeriodicAtoms& block, const std::vector<double>& energies,
                     const std::vector<double>& forces) {
  const std::vector<double> expected = plain_atom_energies(model.contents, block);
  const double slope = plain_slope(model.contents, block, [&](PeriodicAtoms& moved, double step) {
    for (int k = 0; k < 3 * block_atoms; ++k) moved.positions[k] += step * forces[k];
  });
  double error = 0;
  for (std::size_t first = 0; first < energies.size(); first += block_atoms) {
    std::array<double, 3> sums{};
    for (int k = 0; k < block_atoms; ++k) sums[0] += std::pow(energies[first + k] - expected[k], 2);
    for (int k = 0; k < block_atoms; ++k) sums[1] += std::pow(expected[k], 2);
    for (int k = 0; k < 3 * block_atoms; ++k) sums[2] += forces[3 * first + k] * forces[k];
    const double own = std::sqrt(sums[0] / sums[1]) + std::abs(sums[2] / slope + 1);
    if (!(own < 1e-4)) throw std::runtime_error("the evaluator is wrong: its relative error is " + std::to_string(own));
    error = std::max(error, own);
  }
  return error;
}

template <class Scalar>
void run_workload(const std::string& name, const Model& model, int n_repeats, Report& report) {
  const PeriodicAtoms block = block_of_water();
  const PeriodicAtoms box = repeated(block, n_repeats);
  const std::size_t n_atoms = box.numbers.size();
  const auto numbers = upload(box.numbers);
  const auto positions = upload(box.positions);
  const auto cell = upload(box.cell);
  const auto energy = poisoned<double>(1);
  const auto energies = poisoned<double>(box.size());
  const auto forces = poisoned<double>(3 * std::int64_t{box.size()});
  const Systems<Space, double> systems{View<Space, const double**>(positions.data(), n_atoms, 3),
                                       View<Space, const double***>(cell.data(), 1, 3, 3)};
  Potential<Space, Scalar, backend::Schedule> potential(Space(), model.contents, backend::built_schedule());
  const auto call = [&] {
    potential.evaluate(Space(), systems, numbers, {energy, energies, View<Space, double**>(forces.data(), n_atoms, 3)});
  };
  call();
  const double error = checked_error(model, block, download(energies), download(forces));

  std::size_t n_pairs = 0;
  block.for_each_image([&](int /*atom*/, const std::array<double, 3>& image) {
    for (int atom = 0; atom < block_atoms; ++atom) {
      const double length =
          (detail::Vector3::from(image.data()) - detail::Vector3::from(&block.positions[3 * atom])).length();
      n_pairs += length > 0 && length < potential.cutoff() ? n_atoms / block_atoms : 0;
    }
  });
  report.add({name, "forces", "kmlip", n_atoms, n_pairs, model.n_sensitivities, model.n_features, time_of(call),
              model.operations_per_atom * double(n_atoms) / report.gflop_s / 1e6,
              double(potential.workspace_bytes()) / (1 << 20), error, watch(call).kernels.size()});
}

}  // namespace
}  // namespace kmlip::perf

int main(int argc, char** argv) {
  using namespace kmlip::perf;
  std::vector<std::string> names;
  for (const int count : repeats) {
    for (const std::string& model : models)
      names.push_back(model + "-" + std::to_string(block_atoms * count * count * count));
  }
  const std::size_t n_default = models.size() * (on_cpu ? 2 : 3);
  return run_program({argv, argv + argc}, names, n_default, [&](std::size_t index, auto zero, Report& report) {
    run_workload<decltype(zero)>(names[index], model_named(models[index % models.size()]),
                                 repeats[index / models.size()], report);
  });
}
