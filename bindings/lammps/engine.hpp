// The evaluator as the pair styles see it: in either precision, and with no header of Kokkos or LAMMPS.
// SPDX-License-Identifier: GPL-2.0-only
#pragma once

#include <array>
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

/// Where a pair style's arrays are. On a CPU, the device's memory is the host's.
enum class Place : std::uint8_t { host, device };

/// What a pair style fills before a step: positions in the model's unit, and atomic numbers, which are negative for
/// atoms that the model leaves out. The ghosts follow the local atoms.
struct StepInputs {
  double* positions;
  std::int64_t* numbers;
};

/// The cell's vectors are its rows.
struct Box {
  std::array<double, 9> cell;
  std::array<bool, 3> is_periodic;
};

struct Step {
  Place place;  // Of the inputs and the forces.
  int n_local, n_atoms;
  std::optional<Box> box;  // Given if the local atoms are the whole system. There are then no ghosts.
  bool with_atom_energies, with_virial, with_atom_virials, with_member_forces;
  /// Each moves rows of `width` numbers between ranks, through the engine's `transfer`.
  std::function<void(int width)> copy_to_ghosts, add_to_owners;
};

/// In the model's units, and as <kmlip/potential/arrays.hpp> lays them out. They last until the next step. All but the
/// forces are on the host. The members' forces on ghosts have been added to their owners'.
struct StepResults {
  double energy;
  const double *forces, *atom_energies, *virial, *atom_virials, *member_forces;
};

enum class Move : std::uint8_t { pack, set, add };

/// One move of `count` rows to or from LAMMPS' buffer: the rows in `list`, or if that is null those from `first` on.
struct Transfer {
  Place place;  // Of the list and the buffer.
  Move move;
  const int* list;
  int first, count;
  double* buffer;
};

class Engine {
 public:
  /// Starts Kokkos, unless it runs already. Without `in_float64`, the model runs in the precision of its file.
  static std::unique_ptr<Engine> open(const std::string& path, std::optional<bool> in_float64, int n_threads);
  virtual ~Engine() = default;

  virtual const ModelFacts& facts() const = 0;
  virtual double workspace_bytes() const = 0;
  virtual StepInputs inputs(Place place, int n_atoms) = 0;
  virtual StepResults evaluate(const Step& step) = 0;
  /// Call it only during an exchange. It returns how many numbers it moved.
  virtual int transfer(const Transfer& transfer) = 0;
};

}  // namespace kmlip::lammps
