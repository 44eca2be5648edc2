// The kernels before and after a network, which are the same on a CPU and a GPU. The first gives it the pairs' vectors,
// and the others turn its energies and gradients into the results.
#pragma once

#include <cstdint>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/math/vector3.hpp>
#include <kmlip/detail/neighbors/atoms.hpp>
#include <kmlip/detail/potential/zbl_core.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/status.hpp>

namespace kmlip::detail {

/// The pairs as one group of members sees them.
template <class Scalar>
struct GroupPairs {
  Atoms atoms;
  PairGroups pairs;
  const std::int32_t* shifts;
  const std::int64_t *species, *elements;
  int n_elements, n_members;
  const double* core_shortest;  // Null if the group has no core.
  Scalar* vectors;
  Scalar* grad_vectors;  // Null if there is no backward pass.

  KOKKOS_FORCEINLINE_FUNCTION Vector3 real_vector(std::int64_t pair) const {
    const auto first = int(pairs.receivers.ids[pair]);
    Vector3 offset{};
    for (int axis = 0; axis < 3; ++axis) {
      const int shift = shifts[3 * pair + axis];
      if (shift != 0) offset = offset + atoms.cell_vector(atoms.system_of(first), axis) * shift;
    }
    return atoms.position(int(pairs.senders.ids[pair])) - atoms.position(first) + offset;
  }

  KOKKOS_FORCEINLINE_FUNCTION static void store(Scalar* rows, std::int64_t pair, const Vector3& vector) {
    rows[3 * pair] = Scalar(vector.x);
    rows[3 * pair + 1] = Scalar(vector.y);
    rows[3 * pair + 2] = Scalar(vector.z);
  }

  KOKKOS_FORCEINLINE_FUNCTION double shortest(std::int64_t pair) const {
    return core_shortest[species[pairs.receivers.ids[pair]] * n_elements + species[pairs.senders.ids[pair]]];
  }
  /// This holds for the shown vector just where it does for the real one.
  KOKKOS_FORCEINLINE_FUNCTION bool is_in_core(std::int64_t pair, const Vector3& vector) const {
    if (core_shortest == nullptr) return false;
    const double start = CorePair::off_above * shortest(pair);
    return vector.square() < start * start;
  }
  KOKKOS_FORCEINLINE_FUNCTION CorePair core_of(std::int64_t pair, double distance) const {
    return {distance, shortest(pair), double(elements[species[pairs.receivers.ids[pair]]]),
            double(elements[species[pairs.senders.ids[pair]]])};
  }
};

template <class Scalar>
struct ShowPairs : GroupPairs<Scalar> {
  std::int32_t* status;

  KOKKOS_FUNCTION void operator()(std::int64_t pair) const {
    Vector3 vector = this->real_vector(pair);
    if (Scalar(vector.square()) == 0) {
      vector = vector * not_a_number<double>;
      if (status != nullptr) Kokkos::atomic_or(status, std::int32_t{atoms_coincide});
    } else if (this->is_in_core(pair, vector)) {
      vector = vector * (this->core_of(pair, vector.length()).shown / vector.length());
    }
    this->store(this->vectors, pair, vector);
    if (this->grad_vectors != nullptr) this->store(this->grad_vectors, pair, {});
  }
};

/// Puts the real vector back for a pair within the core, and turns its gradient into that for the real vector.
template <class Scalar>
struct LeaveCore : GroupPairs<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t pair) const {
    if (!this->is_in_core(pair, Vector3::from(this->vectors + 3 * pair))) return;
    const Vector3 vector = this->real_vector(pair);
    this->store(this->vectors, pair, vector);
    if (this->grad_vectors == nullptr) return;
    const double distance = vector.length();
    const CorePair core = this->core_of(pair, distance);
    const Vector3 unit = vector * (1 / distance);
    const Vector3 gradient = Vector3::from(this->grad_vectors + 3 * pair);
    const double stretch = core.shown / distance;
    // Each of a pair's two directions has half of its repulsion.
    const double along = gradient.dot(unit) * (core.shown_slope - stretch) + this->n_members * core.energy_slope / 2;
    this->store(this->grad_vectors, pair, gradient * stretch + unit * along);
  }
};

/// Adds the members' share of each mean, for one atom. Every array of results may be null, except the first.
template <class Scalar>
struct AddAtomResults : GroupPairs<Scalar> {
  const bool* is_real;
  const Scalar* learned;
  const double* reference_energies;
  const Scalar* grad_positions;
  double share;   // One over the size of the ensemble.
  bool is_first;  // The first members overwrite the results.
  double *atom_energies, *forces, *atom_virials;
  double *own_energies, *own_forces;  // These members' sums alone.

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    const bool is_center = atom < this->pairs.receivers.n_segments && is_real[atom];
    double energy = 0;
    for (int member = 0; member < this->n_members && is_center; ++member) {
      energy += learned[atom * this->n_members + member] +
                reference_energies[wide_product(member, this->n_elements) + this->species[atom]];
    }
    double virial[9] = {};
    const bool reads_pairs = is_center && (this->core_shortest != nullptr || atom_virials != nullptr);
    const Slots slots = reads_pairs ? this->pairs.receivers.slots(int(atom)) : Slots{0, 0};
    for (std::int64_t pair = slots.begin; pair < slots.end; ++pair) {
      const Vector3 vector = Vector3::from(this->vectors + 3 * pair);
      if (this->is_in_core(pair, vector)) energy += this->n_members * this->core_of(pair, vector.length()).energy / 2;
      if (atom_virials == nullptr) continue;
      for (int k = 0; k < 9; ++k)
        virial[k] -= double(this->vectors[3 * pair + k / 3]) * this->grad_vectors[3 * pair + k % 3];
    }
    add(atom_energies, own_energies, atom, energy);
    for (int a = 0; a < 3 && grad_positions != nullptr; ++a)
      add(forces, own_forces, 3 * atom + a, -grad_positions[3 * atom + a]);
    for (int k = 0; k < 9; ++k) add(atom_virials, nullptr, 9 * atom + k, virial[k]);
  }

  KOKKOS_FORCEINLINE_FUNCTION void add(double* means, double* own, std::int64_t index, double sum) const {
    if (means != nullptr) means[index] = (is_first ? 0 : means[index]) + share * sum;
    if (own != nullptr) own[index] = sum;
  }
};

struct WriteStress {
  Atoms atoms;
  const double* virials;
  double* stresses;

  KOKKOS_FUNCTION void operator()(std::int64_t system) const {
    const double volume =
        Kokkos::abs(atoms.cell_vector(system, 0).cross(atoms.cell_vector(system, 1)).dot(atoms.cell_vector(system, 2)));
    const double* const virial = virials + 9 * system;
    for (int k = 0; k < 9; ++k)
      stresses[9 * system + k] =
          volume > 0 ? -(virial[k] + virial[k % 3 * 3 + k / 3]) / (2 * volume) : not_a_number<double>;
  }
};

/// The standard deviation of one column of a (members, size) array.
struct WriteSpread {
  const double* values;
  int n_members;
  std::int64_t size;
  double* spreads;

  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    double mean = 0;
    for (int member = 0; member < n_members; ++member) mean += values[member * size + index];
    mean /= n_members;
    double squares = 0;
    for (int member = 0; member < n_members; ++member) {
      const double deviation = values[member * size + index] - mean;
      squares += deviation * deviation;
    }
    spreads[index] = Kokkos::sqrt(squares / n_members);
  }
};

}  // namespace kmlip::detail
