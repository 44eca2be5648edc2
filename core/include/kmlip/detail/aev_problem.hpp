// What the AEV's kernels are given, and how they find an atom's neighbours in a molecule, a full list or a half list.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/aev_arrays.hpp>
#include <kmlip/detail/dual.hpp>
#include <kmlip/detail/groups.hpp>
#include <kmlip/detail/pack.hpp>

namespace kmlip::detail {

template <class Scalar>
struct AevLayout {
  Pack<Scalar, 2>* directions;  // The cosine and sine of each section.
  Scalar* by_side;              // The gradients that have no place of their own in the result.

  AevLayout(Arena& arena, const Aev<Scalar>& arrays, std::int64_t n_sides)
      : directions(arena.take<Pack<Scalar, 2>>(arrays.form.n_sections)),
        by_side(arena.take<Scalar>(arrays.geometry.gradient != nullptr ? 3 * n_sides : 0)) {}
};

/// The atoms that may be neighbours of a centre. In a half list, those of the pairs whose second it is come last.
struct Candidates {
  int center;
  Slots own, reversed;

  KOKKOS_FORCEINLINE_FUNCTION int size() const { return own.size() + reversed.size(); }
};

/// A pair as one of its atoms sees it.
struct Side {
  std::int64_t item;
  int atom;
  bool reversed;
};

template <class Number>
struct Triad {
  Number x, y, z;

  KOKKOS_FORCEINLINE_FUNCTION Number dot(const Triad& other) const { return x * other.x + y * other.y + z * other.z; }
  KOKKOS_FORCEINLINE_FUNCTION void add_product(Number factor, const Triad& other) {
    *this = {x + factor * other.x, y + factor * other.y, z + factor * other.z};
  }
};

template <class Scalar>
struct AevProblem : Aev<Scalar> {
  AevLayout<Scalar> work;
  PairGroups pairs;
  int molecule_size;  // 0 for a list.
  bool half;
  int n_radial, n_per_pair, n_features;
  bool in_quads;  // Whether a row of features, and each of its rows of sections, can be accessed four at a time.
  Scalar inverse_radial_cutoff, inverse_angular_cutoff;

  KOKKOS_FORCEINLINE_FUNCTION int n_centers() const {
    return molecule_size > 0 ? int(this->n_atoms) : pairs.receivers.n_segments;
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int32_t given_faults() const {
    return molecule_size > 0 ? 0 : *pairs.receivers.status;
  }

  KOKKOS_FORCEINLINE_FUNCTION bool is_unknown(std::int64_t kind) const { return kind < -1 || kind >= this->form.n_species; }

  /// A fault of the centre itself, which makes its whole row NaN.
  KOKKOS_FORCEINLINE_FUNCTION std::int32_t faults_of(int center) const {
    const std::int64_t kind = this->species[center];
    if (is_unknown(kind)) return species_out_of_range;
    if (molecule_size == 0 || kind < 0) return given_faults();
    const Scalar* position = this->geometry.value + wide_product(center, 3);
    return Kokkos::isfinite(position[0] + position[1] + position[2]) ? 0 : position_not_finite;
  }

  KOKKOS_FORCEINLINE_FUNCTION void report(std::int32_t faults) const {
    if (this->status != nullptr) Kokkos::atomic_or(this->status, faults);
  }

  KOKKOS_FORCEINLINE_FUNCTION Candidates candidates_of(int center) const {
    if (molecule_size == 0)
      return {center, pairs.receivers.slots(center), half ? pairs.senders.slots(center) : Slots{0, 0}};
    const int first = center - center % molecule_size;
    return {center, {first, first + molecule_size}, {0, 0}};
  }

  KOKKOS_FORCEINLINE_FUNCTION Side side(const Candidates& around, int k) const {
    if (molecule_size > 0) return {wide_product(around.center, molecule_size) + k, around.own.begin + k, false};
    if (k < around.own.size()) {
      const int item = pairs.receivers.item(around.own.begin + k);
      return {item, pairs.senders.id(item), false};
    }
    const int item = pairs.senders.item(around.reversed.begin + k - around.own.size());
    return {item, pairs.receivers.id(item), true};
  }

  /// -1 for what is no neighbour.
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t species_of(const Candidates& around, const Side& side) const {
    return molecule_size > 0 && side.atom == around.center ? -1 : this->species[side.atom];
  }

  /// A neighbour of an unknown species is spoiled: it is taken as species 0 at a distance of NaN.
  template <class Number>
  KOKKOS_FORCEINLINE_FUNCTION Triad<Number> vector_of(const Candidates& around, const Side& side,
                                                      bool is_spoiled = false) const {
    const auto row = [&](std::int64_t index) -> Triad<Number> {
      return {load<Number>(this->geometry, 3 * index), load<Number>(this->geometry, 3 * index + 1),
              load<Number>(this->geometry, 3 * index + 2)};
    };
    Triad<Number> far = row(molecule_size > 0 ? side.atom : side.item);
    if (is_spoiled) far.x = far.x * Kokkos::Experimental::quiet_NaN<Scalar>::value;
    if (molecule_size == 0) return side.reversed ? Triad<Number>{-far.x, -far.y, -far.z} : far;
    const Triad<Number> near = row(around.center);
    return {far.x - near.x, far.y - near.y, far.z - near.z};
  }

  KOKKOS_FORCEINLINE_FUNCTION Scalar* gradient_of(const Side& side) const {
    return (molecule_size > 0 || side.reversed ? work.by_side : this->geometry.gradient) + 3 * side.item;
  }

  /// Settles a centre that has a fault or nothing to compute. A thread takes every `step`th side from `first` on.
  KOKKOS_FORCEINLINE_FUNCTION bool writes_blank_gradients(const Candidates& around, int first, int step) const {
    const std::int32_t faults = faults_of(around.center);
    if (faults == 0 && this->species[around.center] >= 0 && this->features.gradient != nullptr) return false;
    const Scalar blank = faults != 0 ? Kokkos::Experimental::quiet_NaN<Scalar>::value : Scalar(0);
    for (int k = first; k < around.size(); k += step) {
      const Side mine = side(around, k);
      for (int axis = 0; axis < 3; ++axis) gradient_of(mine)[axis] = this->species[mine.atom] == -1 ? Scalar(0) : blank;
    }
    return true;
  }

  /// Past the last section it repeats that one.
  KOKKOS_FORCEINLINE_FUNCTION Pack<Scalar, 2> direction_at(int section) const {
    return work.directions[smaller(section, this->form.n_sections - 1)];
  }

  /// The incoming gradients of four sections, with zeros past the last.
  KOKKOS_FORCEINLINE_FUNCTION Pack<Scalar, 4> quad_at(const Scalar* weights, int section) const {
    if (in_quads) return *reinterpret_cast<const Pack<Scalar, 4>*>(weights + section);
    Pack<Scalar, 4> quad;
    for (int n = 0; n < 4; ++n) quad.lane[n] = section + n < this->form.n_sections ? weights[section + n] : 0;
    return quad;
  }

  /// Where the angular features of two species start in a row.
  KOKKOS_FORCEINLINE_FUNCTION int angular_start(int one, int other) const {
    const int low = smaller(one, other);
    return n_radial + (low * this->form.n_species - low * (low + 1) / 2 + larger(one, other)) * n_per_pair;
  }
};

template <class Scalar>
AevProblem<Scalar> checked_problem(const Aev<Scalar>& arrays, const AevLayout<Scalar>& layout, const PairGroups& pairs,
                                   bool half, int molecule_size) {
  const AevForm& form = arrays.form;
  expect_size("the number of atoms", arrays.n_atoms);
  expect_size("the number of species less 1", form.n_species - 1, max_species - 1);
  for (const int count : {form.n_radial_shifts, form.n_angular_shifts, form.n_sections})
    expect_size("the number of shifts or sections less 1", count - 1, max_species - 1);
  expect_size("the number of features", form.n_features(), max_items / 2);
  for (const double cutoff : {form.radial_cutoff, form.angular_cutoff}) {
    if (!std::isfinite(cutoff) || cutoff <= 0)
      throw std::invalid_argument("kmlip: a cutoff must be positive and finite; got " + std::to_string(cutoff));
  }
  const auto addresses = reinterpret_cast<std::uintptr_t>(arrays.features.value) |
                         reinterpret_cast<std::uintptr_t>(arrays.features.gradient);
  return {arrays,
          layout,
          pairs,
          molecule_size,
          half,
          int(form.n_radial()),
          form.n_angular_shifts * form.n_sections,
          int(form.n_features()),
          addresses % sizeof(Pack<Scalar, 4>) == 0 && form.n_radial() % 4 == 0 && form.n_sections % 4 == 0,
          Scalar(1 / form.radial_cutoff),
          Scalar(1 / form.angular_cutoff)};
}

template <class Scalar>
struct PrepareAev : AevProblem<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t section) const {
    const Scalar angle = this->sections[section];
    this->work.directions[section] = {{Kokkos::cos(angle), Kokkos::sin(angle)}};
    if (section == 0 && this->status != nullptr) *this->status = this->given_faults();
  }
};

/// Joins the sides of each pair, and in a molecule those of each atom. A work item is one number of the gradient.
template <class Scalar>
struct FinishAevGradients : AevProblem<Scalar> {
  std::int64_t size() const { return 3 * (this->molecule_size > 0 ? this->n_atoms : this->pairs.receivers.n_items); }

  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    const auto row = int(index / 3);
    Scalar& gradient = this->geometry.gradient[index];
    if (this->molecule_size > 0) {
      const int n = this->molecule_size;
      const int place = row % n;
      const Scalar* sides = this->work.by_side + 3 * wide_product(row - place, n) + index % 3;
      Scalar sum = 0;
      for (int k = 0; k < n; ++k)
        sum += sides[3 * (wide_product(k, n) + place)] - sides[3 * (wide_product(place, n) + k)];
      gradient = sum;
    } else if (this->given_faults() != 0 || !this->pairs.receivers.in_a_segment(row)) {
      gradient = this->pairs.receivers.template blank<Scalar>();
    } else if (this->half && this->pairs.senders.id(row) < this->n_centers()) {
      gradient -= this->work.by_side[index];
    }
  }
};

}  // namespace kmlip::detail
