// The evaluator as the pair style sees it: on host arrays, in either precision, and with no header of Kokkos or LAMMPS.
// SPDX-License-Identifier: GPL-2.0-only
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kmlip::lammps {

struct ModelFacts {
  std::vector<std::int64_t> elements;
  double energy_in_ev, length_in_angstrom;  // The model's units.
  double cutoff;
  int n_members, exchange_width;
  std::string description;  // The precision and the backend.
};

/// The ghosts follow the local atoms.
struct Step {
  int n_local, n_atoms;
  const double* positions;
  double position_scale;  // From LAMMPS' unit to the model's.
  const int* types;
  const std::int64_t* number_of_type;  // Negative for a type that the model leaves out.
  bool with_atom_energies, with_virial, with_atom_virials, with_member_forces;
  /// Each moves rows of features between ranks, through the engine's `pack`, `set` and `add`.
  std::function<void()> copy_to_ghosts, add_to_owners;
};

/// In the model's units, and as <kmlip/potential/arrays.hpp> lays them out. They last until the next step.
struct StepResults {
  double energy;
  const double *forces, *atom_energies, *virial, *atom_virials;
  double* member_forces;
};

class Engine {
 public:
  /// Starts Kokkos on the first call. Without `in_float64`, the model runs in the precision of its file.
  static std::unique_ptr<Engine> open(const std::string& path, std::optional<bool> in_float64, int n_threads);
  virtual ~Engine() = default;

  virtual const ModelFacts& facts() const = 0;
  virtual double workspace_bytes() const = 0;
  virtual StepResults evaluate(const Step& step) = 0;

  // During an exchange, these move `count` rows to or from LAMMPS' buffer, and return the numbers moved. They take the
  // rows in `list`, or if that is null those from `first` on.
  virtual int pack(const int* list, int first, int count, double* buffer) = 0;
  virtual int set(int first, int count, const double* buffer) = 0;
  virtual int add(const int* list, int count, const double* buffer) = 0;
};

}  // namespace kmlip::lammps
