// The core of a trained model, for one pair, on a CPU or a GPU. It hands a close pair over from the network to the ZBL
// repulsion: the distance that the network is shown stops falling at the rate at which the repulsion is switched on.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>

namespace kmlip::detail {

struct CorePair {
  // The core is switched on between these shares of the shortest distance in the data.
  static constexpr double off_above = 0.9, on_below = 0.6;

  double shown, shown_slope;  // The distance for the network, and its derivative by the real one.
  double energy, energy_slope;

  KOKKOS_FUNCTION CorePair(double distance, double shortest, double one_charge, double other_charge) {
    const double width = (off_above - on_below) * shortest;
    const double depth = Kokkos::clamp((off_above * shortest - distance) / width, 0.0, 1.0);
    const double cube = depth * depth * depth;
    const double switched = cube * (10 + depth * (6 * depth - 15));
    const double switched_slope = -30 * depth * depth * (1 - depth) * (1 - depth) / width;
    shown = off_above * shortest - width * (depth - cube * depth * (2.5 + depth * (depth - 3)));
    shown_slope = 1 - switched;

    // The universal screened repulsion of Ziegler, Biersack and Littmark, in eV and Å.
    const double weights[] = {0.18175, 0.50986, 0.28022, 0.02817};
    const double decays[] = {3.19980, 0.94229, 0.40290, 0.20162};
    const double scale = (Kokkos::pow(one_charge, 0.23) + Kokkos::pow(other_charge, 0.23)) / 0.46850;
    const double coulomb = 14.399645 * one_charge * other_charge / distance;
    double repulsion = 0;
    double repulsion_slope = 0;
    for (int k = 0; k < 4; ++k) {
      const double term = coulomb * weights[k] * Kokkos::exp(-decays[k] * scale * distance);
      repulsion += term;
      repulsion_slope -= term * (decays[k] * scale + 1 / distance);
    }
    energy = switched * repulsion;
    energy_slope = switched * repulsion_slope + switched_slope * repulsion;
  }
};

}  // namespace kmlip::detail
