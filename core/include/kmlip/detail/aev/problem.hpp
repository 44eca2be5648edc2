// What the AEV's kernels are given, and how they find an atom's neighbours in a molecule, a full list or a half list.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/aev_arrays.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/segments/ordered_sums.hpp>

namespace kmlip::detail {

template <class Scalar>
struct AevLayout {
  /// The constants are filled up to a multiple of this by repeating the last, so that they load in packs.
  static constexpr int granule = 8;

  Pack<Scalar, 2>* directions;  // The cosine and sine of each section.
  Scalar *radial_shifts, *angular_shifts;
  Scalar* by_side;  // The gradients that have no place of their own in the result.

  static int n_constants(const AevForm& form) {
    return round_up(larger(larger(form.n_sections, form.n_radial_shifts), form.n_angular_shifts), granule);
  }

  AevLayout(Arena& arena, const Aev<Scalar>& arrays, std::int64_t n_sides)
      : directions(arena.take<Pack<Scalar, 2>>(n_constants(arrays.form))),
        radial_shifts(arena.take<Scalar>(n_constants(arrays.form))),
        angular_shifts(arena.take<Scalar>(n_constants(arrays.form))),
        by_side(arena.take<Scalar>(arrays.geometry.gradient != nullptr ? 3 * n_sides : 0)) {}
};

/// The next four of `count` numbers, with zeros past the last.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Pack<Scalar, 4> quad_from(const Scalar* numbers, int count, bool in_quads) {
  if (in_quads) return *reinterpret_cast<const Pack<Scalar, 4>*>(numbers);
  Pack<Scalar, 4> quad;
  for (int k = 0; k < 4; ++k) quad.lane[k] = k < count ? numbers[k] : 0;
  return quad;
}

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

template <class Scalar>
struct AevProblem : Aev<Scalar> {
  AevLayout<Scalar> work;
  PairGroups pairs;
  int molecule_size;  // 0 for a list.
  bool half;
  int n_radial, n_per_pair, n_features;
  bool in_quads;  // Whether each row of shifts or sections in the features can be accessed four at a time.
  Scalar inverse_radial_cutoff, inverse_angular_cutoff;

  KOKKOS_FORCEINLINE_FUNCTION int n_centers() const {
    return molecule_size > 0 ? int(this->n_atoms) : pairs.receivers.n_segments;
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int32_t given_faults() const {
    return molecule_size > 0 ? 0 : *pairs.receivers.status;
  }

  KOKKOS_FORCEINLINE_FUNCTION bool is_unknown(std::int64_t kind) const {
    return kind < -1 || kind >= this->form.n_species;
  }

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
  KOKKOS_FORCEINLINE_FUNCTION Vector3Of<Number> vector_of(const Candidates& around, const Side& side,
                                                          bool is_spoiled = false) const {
    Vector3Of<Number> far = load_row<Number>(this->geometry, molecule_size > 0 ? side.atom : side.item);
    if (is_spoiled) far.x = far.x * not_a_number<Scalar>;
    if (molecule_size == 0) return side.reversed ? Vector3Of<Number>{-far.x, -far.y, -far.z} : far;
    const Vector3Of<Number> near = load_row<Number>(this->geometry, around.center);
    return {far.x - near.x, far.y - near.y, far.z - near.z};
  }

  KOKKOS_FORCEINLINE_FUNCTION Scalar* gradient_of(const Side& side) const {
    return (molecule_size > 0 || side.reversed ? work.by_side : this->geometry.gradient) + 3 * side.item;
  }

  /// Settles a centre that has a fault or nothing to compute. A thread takes every `step`th side from `first` on.
  KOKKOS_FORCEINLINE_FUNCTION bool writes_blank_gradients(const Candidates& around, int first, int step) const {
    const std::int32_t faults = faults_of(around.center);
    if (faults == 0 && this->species[around.center] >= 0 && this->features.gradient != nullptr) return false;
    if (faults != 0 && first == 0) report(faults);
    const auto blank = nan_if<Scalar>(faults != 0);
    for (int k = first; k < around.size(); k += step) {
      const Side mine = side(around, k);
      for (int axis = 0; axis < 3; ++axis) gradient_of(mine)[axis] = this->species[mine.atom] == -1 ? Scalar(0) : blank;
    }
    return true;
  }

  /// Where the angular features of two species start in a row.
  KOKKOS_FORCEINLINE_FUNCTION int angular_start(int one, int other) const {
    const int low = smaller(one, other);
    return n_radial + (low * this->form.n_species - (low * (low + 1) >> 1) + larger(one, other)) * n_per_pair;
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
          addresses % sizeof(Pack<Scalar, 4>) == 0 && form.n_radial_shifts % 4 == 0 && form.n_sections % 4 == 0,
          Scalar(1 / form.radial_cutoff),
          Scalar(1 / form.angular_cutoff)};
}

template <class Scalar>
struct PrepareAev : AevProblem<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    const auto at = [&](const Scalar* numbers, int count) { return numbers[smaller(int(index), count - 1)]; };
    const Scalar angle = at(this->sections, this->form.n_sections);
    const Scalar radial = at(this->radial_shifts, this->form.n_radial_shifts);
    const Scalar angular = at(this->angular_shifts, this->form.n_angular_shifts);
    const std::int32_t faults = this->given_faults();
    this->work.directions[index] = {{Kokkos::cos(angle), Kokkos::sin(angle)}};
    this->work.radial_shifts[index] = radial;
    this->work.angular_shifts[index] = angular;
    if (index == 0 && this->status != nullptr) *this->status = faults;
  }
};

template <class Scalar>
struct ScreenAtoms {
  const std::int64_t* species;
  std::int64_t n_species;
  const Scalar* positions;
  bool* is_real;
  Scalar* screened;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int64_t kind = species[item / 3];
    screened[item] = kind < -1 || kind >= n_species ? not_a_number<Scalar> : positions[item];
    if (item % 3 == 0) is_real[item / 3] = kind != -1;
  }
};

/// Joins the sides of each pair, or in a molecule those of each atom. A work item is a pair, or an atom's component.
template <class Scalar, bool Tiled>
struct FinishAevGradients : AevProblem<Scalar> {
  std::int64_t size() const { return this->molecule_size > 0 ? 3 * this->n_atoms : this->pairs.receivers.n_items; }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    this->molecule_size > 0 ? join_atom(item) : join_pair(int(item));
  }

  KOKKOS_FORCEINLINE_FUNCTION void join_atom(std::int64_t item) const {
    const int n = this->molecule_size;
    const auto atom = int(item / 3);
    const int place = atom % n;
    const Scalar* sides = this->work.by_side + 3 * wide_product(atom - place, n) + item % 3;
    Kokkos::Array<Scalar, 1> sum{};
    add_terms<Tiled>(sum, {0, n}, [&](int k) {
      return Kokkos::Array<Scalar, 1>{sides[3 * (wide_product(k, n) + place)] -
                                      sides[3 * (wide_product(place, n) + k)]};
    });
    this->geometry.gradient[item] = sum[0];
  }

  KOKKOS_FORCEINLINE_FUNCTION void join_pair(int pair) const {
    Scalar* const gradient = this->geometry.gradient + wide_product(pair, 3);
    if (this->given_faults() != 0 || !this->pairs.receivers.in_a_segment(pair)) {
      for (int a = 0; a < 3; ++a) gradient[a] = this->pairs.receivers.template blank<Scalar>();
    } else if (this->half && this->pairs.senders.id(pair) < this->n_centers()) {
      const Scalar* const other = this->work.by_side + wide_product(pair, 3);
      const Scalar joined[3] = {gradient[0] - other[0], gradient[1] - other[1], gradient[2] - other[2]};
      for (int a = 0; a < 3; ++a) gradient[a] = joined[a];
    }
  }
};

}  // namespace kmlip::detail
