// The plugin for a LAMMPS that keeps its atoms on the host.
// SPDX-License-Identifier: GPL-2.0-only
#include "pair_kmlip.hpp"
#include "plugin.hpp"

namespace kmlip::lammps {

void register_styles(const AddStyle& add) {
  add("kmlip", [](void* lammps) -> void* { return new PairKmlip(static_cast<LAMMPS_NS::LAMMPS*>(lammps)); });
}

}  // namespace kmlip::lammps
