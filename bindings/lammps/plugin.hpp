// What the two plugins share: how they load. Each defines `register_styles`.
// SPDX-License-Identifier: GPL-2.0-only
#pragma once

#include <functional>

namespace kmlip::lammps {

using AddStyle = std::function<void(const char* name, void* (*create)(void* lammps))>;

/// Runs once LAMMPS is known to have the version, the integer sizes and the MPI that the plugin was built for.
void register_styles(const AddStyle& add);

}  // namespace kmlip::lammps
