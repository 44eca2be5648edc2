// Energies and forces from a package of examples/export_model.py, with no Python. Linking kmlip::torch is what
// gives the package its operators.
//
// Reads the nine numbers of a cell, a 0 or 1 for the periodicity of each axis, and then "number x y z" for each
// atom. Prints the energy and the forces.
#include <ATen/ops/tensor.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iomanip>
#include <iostream>
#include <iterator>
#include <stdexcept>
#include <vector>

constexpr int n_leading = 12;

void run(const char* path) {
  torch::inductor::AOTIModelPackageLoader model(path);
  const auto facts = model.get_metadata();
  const at::Device device(facts.at("device"));
  const auto dtype = facts.at("dtype") == "float64" ? at::kDouble : at::kFloat;

  const std::vector<double> words{std::istream_iterator<double>(std::cin), {}};
  if (!std::cin.eof() || words.size() < n_leading || words.size() % 4 != 0) {
    throw std::invalid_argument("the input must be 12 numbers, and then 4 for each atom");
  }
  const at::Tensor input = at::tensor(words, at::kDouble).to(device);
  const at::Tensor atoms = input.slice(0, n_leading).view({-1, 4});
  // A package checks neither the dtypes nor the strides of what it is given.
  const std::vector<at::Tensor> results = model.run({
      atoms.select(1, 0).to(at::kLong).contiguous(),
      atoms.slice(1, 1).to(dtype).contiguous(),
      input.slice(0, 0, 9).view({3, 3}).to(dtype),
      input.slice(0, 9, n_leading).to(at::kBool),
  });

  std::cout << std::setprecision(17) << results[0].item<double>() << '\n';
  const at::Tensor forces = results[1].to(at::kCPU, at::kDouble);
  const auto rows = forces.accessor<double, 2>();
  for (int atom = 0; atom < rows.size(0); ++atom) {
    std::cout << rows[atom][0] << ' ' << rows[atom][1] << ' ' << rows[atom][2] << '\n';
  }
}

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: exported_model PACKAGE < ATOMS");
    run(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
