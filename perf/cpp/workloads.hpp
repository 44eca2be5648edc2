// The pair lists and sizes that the benchmark runs.
#pragma once

#include <Kokkos_Random.hpp>
#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "arrays.hpp"

namespace kmlip::perf {

using namespace oracle;

struct Case {
  const char* name;
  int n_molecules;  // 0 for the liquid.
  int n_sensitivities;
  int n_features;
};

inline constexpr std::array<Case, 7> cases{{{"small", 10, 20, 10},
                                            {"medium", 100, 20, 20},
                                            {"large", 1000, 20, 80},
                                            {"mega", 500, 100, 128},
                                            {"liquid", 0, 20, 128},
                                            {"ultra", 500, 320, 128},
                                            {"giga", 32, 320, 512}}};

struct PairList {
  std::vector<std::int64_t> first, second;
  int n_atoms = 0;

  void add(int receiver, int sender) {
    first.push_back(receiver);
    second.push_back(sender);
  }
};

/// Fully connected molecules of 30 sites, each filled with probability 0.7.
inline PairList molecules(int n_molecules) {
  std::mt19937 random(0);
  PairList list;
  for (int molecule = 0; molecule < n_molecules; ++molecule) {
    int size = 0;
    for (int site = 0; site < 30; ++site) size += random() % 10 < 7 ? 1 : 0;
    for (int k = 0; k < size * size; ++k) {
      if (k / size != k % size) list.add(list.n_atoms + k / size, list.n_atoms + k % size);
    }
    list.n_atoms += size;
  }
  return list;
}

/// Random points as dense as water, in 27 blocks of 192, with a cutoff of 6.5: about 115 neighbours each.
inline PairList liquid() {
  constexpr double block = 12.445;
  std::mt19937 random(0);
  PairList list;
  list.n_atoms = 27 * 192;
  std::vector<std::array<double, 3>> points(list.n_atoms);
  for (int atom = 0; atom < list.n_atoms; ++atom) {
    const std::array<int, 3> corner{atom / 192 / 9, atom / 192 / 3 % 3, atom / 192 % 3};
    for (int axis = 0; axis < 3; ++axis) points[atom][axis] = block * (corner[axis] + std::ldexp(random(), -32));
  }
  for (int i = 0; i < list.n_atoms; ++i) {
    for (int j = 0; j < list.n_atoms; ++j) {
      double square = 0;
      for (int axis = 0; axis < 3; ++axis) {
        const double apart = std::abs(points[j][axis] - points[i][axis]);
        square += std::pow(std::min(apart, 3 * block - apart), 2);
      }
      if (i != j && square < 6.5 * 6.5) list.add(i, j);
    }
  }
  return list;
}

template <class Scalar>
struct Workload {
  PairList list;
  GroupedPairs grouped;
  Array<Scalar***> env;
  Array<Scalar**> sense, features;

  explicit Workload(const Case& sizes)
      : list(sizes.n_molecules > 0 ? molecules(sizes.n_molecules) : liquid()),
        grouped(list.first, list.second, list.n_atoms, list.n_atoms, std::int64_t(list.first.size())),
        env("env", list.n_atoms, sizes.n_sensitivities, sizes.n_features),
        sense("sense", list.first.size(), sizes.n_sensitivities),
        features("features", list.n_atoms, sizes.n_features) {
    const Kokkos::Random_XorShift64_Pool<Space> random(1);
    Kokkos::fill_random(View<Space, Scalar*>(env.data(), env.size()), random, Scalar(-1), Scalar(1));
    Kokkos::fill_random(View<Space, Scalar*>(sense.data(), sense.size()), random, Scalar(0), Scalar(1));
    Kokkos::fill_random(View<Space, Scalar*>(features.data(), features.size()), random, Scalar(-1), Scalar(1));
  }

  /// Every sum reads two of the arrays and writes the third.
  double bytes() const { return double(env.size() + sense.size() + features.size()) * sizeof(Scalar); }
  double operations() const { return 2.0 * double(sense.size()) * double(features.extent(1)); }
};

}  // namespace kmlip::perf
