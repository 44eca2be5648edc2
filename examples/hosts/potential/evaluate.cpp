// Evaluates a model from `kmlip export` with no torch:
//
//     evaluate MODEL.safetensors < atoms
//
// The input has the nine numbers of the cell, three flags for the periodic axes, and then each atom's atomic number and
// position. It prints the energy, and then each atom's force.
#include <Kokkos_Core.hpp>
#include <cstdint>
#include <iostream>
#include <kmlip/potential.hpp>
#include <stdexcept>
#include <vector>

namespace {

using Space = Kokkos::DefaultExecutionSpace;

template <class Element>
auto on_device(const std::vector<Element>& values) {
  Kokkos::View<Element*, Space> array("input", values.size());
  Kokkos::deep_copy(array, kmlip::View<Kokkos::HostSpace, const Element*>(values.data(), values.size()));
  return array;
}

void evaluate(const char* model_file) {
  const Space space;
  kmlip::Potential<Space, float> potential(space, model_file);

  kmlip::Systems<Space, double> systems;
  std::vector<double> cell(9);
  for (double& entry : cell) std::cin >> entry;
  for (bool& is_periodic : systems.axes) std::cin >> is_periodic;
  std::vector<std::int64_t> numbers;
  std::vector<double> positions;
  while (std::cin && !(std::cin >> std::ws).eof()) {
    std::cin >> numbers.emplace_back();
    for (int axis = 0; axis < 3; ++axis) std::cin >> positions.emplace_back();
    if (std::cin.eof()) break;
  }
  if (!std::cin) throw std::invalid_argument("expected a cell, three flags, and then a number and a position per atom");

  const auto device_cell = on_device(cell);
  const auto device_positions = on_device(positions);
  const auto device_numbers = on_device(numbers);
  systems.positions = kmlip::View<Space, const double**>(device_positions.data(), numbers.size(), 3);
  systems.cells = kmlip::View<Space, const double***>(device_cell.data(), 1, 3, 3);
  const Kokkos::View<double*, Space> energy("energy", 1);
  const Kokkos::View<double**, Kokkos::LayoutRight, Space> forces("forces", numbers.size(), 3);
  kmlip::PotentialResults<Space> results;
  results.energies = energy;
  results.forces = forces;
  potential.evaluate(space, systems, device_numbers, results);

  std::cout.precision(17);
  std::cout << Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), energy)(0) << '\n';
  const auto host_forces = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), forces);
  for (std::size_t atom = 0; atom < numbers.size(); ++atom)
    std::cout << host_forces(atom, 0) << ' ' << host_forces(atom, 1) << ' ' << host_forces(atom, 2) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    if (argc != 2) throw std::invalid_argument("usage: evaluate MODEL.safetensors < atoms");
    evaluate(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
