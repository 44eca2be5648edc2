// The arguments of the AEV's kernels, and how the kernels find an atom's neighbours in a padded molecule, a full list
// or a half list. Also the small kernels that run before and after the main ones. Shared by the CPU and GPU forms.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/aev_arrays.hpp>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/segments/ordered_sums.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/status.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

/// The arrays in the workspace.
template <class Scalar>
struct AevLayout {
  /// Each array of constants is padded to a multiple of this length by repeating its last entry, so that kernels can
  /// load whole packs.
  static constexpr int granule = 8;

  Pack<Scalar, 2>* directions;  // The cosine and sine of each section's angle.
  Scalar *radial_shifts, *angular_shifts;
  /// (edges, 3): the gradients of the edges that have no row of their own in the result. These are all edges of a
  /// molecule, and the reversed edges of a half list.
  Scalar* grad_edges;

  static int n_constants(const AevForm& form) {
    return round_up(larger(larger(form.n_sections, form.n_radial_shifts), form.n_angular_shifts), granule);
  }

  AevLayout(Arena& arena, const Aev<Scalar>& arrays, std::int64_t n_edges)
      : directions(arena.take<Pack<Scalar, 2>>(n_constants(arrays.form))),
        radial_shifts(arena.take<Scalar>(n_constants(arrays.form))),
        angular_shifts(arena.take<Scalar>(n_constants(arrays.form))),
        grad_edges(arena.take<Scalar>(arrays.geometry.gradient != nullptr ? 3 * n_edges : 0)) {}
};

/// Loads four numbers, with zeros in place of any past the first `count`. With `in_quads` it is one aligned load.
template <class Scalar>
KOKKOS_FORCEINLINE_FUNCTION Pack<Scalar, 4> quad_from(const Scalar* numbers, int count, bool in_quads) {
  if (in_quads) return pack_at<4>(numbers);
  Pack<Scalar, 4> quad;
  for (int k = 0; k < 4; ++k) quad.lane[k] = k < count ? numbers[k] : 0;
  return quad;
}

/// The atoms that may be neighbours of a centre. `own` is the centre's pairs in a list, or the atoms of its molecule.
/// In a half list they are followed by `reversed`, the pairs that have the centre as their second atom.
struct Candidates {
  int center;
  Slots own, reversed;

  KOKKOS_FORCEINLINE_FUNCTION int size() const { return own.size() + reversed.size(); }
};

/// A pair, directed from a centre to one of its candidates.
struct AevEdge {
  std::int64_t item;  // The pair's index in a list, or center * molecule_size + the candidate's place in its molecule.
  int atom;           // The candidate.
  bool reversed;      // Whether a half list stores the pair from the candidate to the centre.
};

/// The checked arguments of one call. Every kernel that reads them derives from this.
template <class Scalar>
struct AevProblem : Aev<Scalar> {
  AevLayout<Scalar> work;
  PairGroups pairs;
  int molecule_size;  // 0 where the neighbours come from a list.
  bool half;
  int n_radial, n_per_species_pair, n_features;
  bool in_quads;  // Whether each row of shifts or sections in the features can be accessed four at a time.
  Scalar inverse_radial_cutoff, inverse_angular_cutoff;

  KOKKOS_FORCEINLINE_FUNCTION int n_centers() const {
    return molecule_size > 0 ? int(this->n_atoms) : pairs.receivers.n_segments;
  }
  /// The faults that the pair list already had.
  KOKKOS_FORCEINLINE_FUNCTION std::int32_t given_faults() const {
    return molecule_size > 0 ? 0 : *pairs.receivers.status;
  }

  KOKKOS_FORCEINLINE_FUNCTION bool is_unknown(std::int64_t atom_species) const {
    return atom_species < -1 || atom_species >= this->form.n_species;
  }

  /// The faults that make a centre's whole row NaN: its own unknown species or non-finite position, or the list's.
  KOKKOS_FORCEINLINE_FUNCTION std::int32_t faults_of(int center) const {
    const std::int64_t atom_species = this->species[center];
    if (is_unknown(atom_species)) return species_out_of_range;
    if (molecule_size == 0 || atom_species < 0) return given_faults();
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

  /// The edge to the centre's candidate k.
  KOKKOS_FORCEINLINE_FUNCTION AevEdge edge(const Candidates& around, int k) const {
    if (molecule_size > 0) return {wide_product(around.center, molecule_size) + k, around.own.begin + k, false};
    if (k < around.own.size()) {
      const int item = pairs.receivers.item(around.own.begin + k);
      return {item, pairs.senders.id(item), false};
    }
    const int item = pairs.senders.item(around.reversed.begin + k - around.own.size());
    return {item, pairs.receivers.id(item), true};
  }

  /// The species of a candidate, or -1 if it is padding or, in a molecule, the centre itself.
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t species_of(const Candidates& around, const AevEdge& edge) const {
    return molecule_size > 0 && edge.atom == around.center ? -1 : this->species[edge.atom];
  }

  /// The vector from the centre to a candidate. Kernels treat a neighbour of an unknown species as species 0 at a
  /// distance of NaN, so that the fault shows in the result.
  template <class Number>
  KOKKOS_FORCEINLINE_FUNCTION Vector3Of<Number> vector_of(const Candidates& around, const AevEdge& edge,
                                                          bool has_unknown_species = false) const {
    Vector3Of<Number> to = load_row<Number>(this->geometry, molecule_size > 0 ? edge.atom : edge.item);
    if (has_unknown_species) to.x = to.x * not_a_number<Scalar>;
    if (molecule_size == 0) return edge.reversed ? Vector3Of<Number>{-to.x, -to.y, -to.z} : to;
    const Vector3Of<Number> from = load_row<Number>(this->geometry, around.center);
    return {to.x - from.x, to.y - from.y, to.z - from.z};
  }

  /// Where the gradient with respect to an edge's vector goes. FinishAevGradients combines those in the workspace.
  KOKKOS_FORCEINLINE_FUNCTION Scalar* gradient_of(const AevEdge& edge) const {
    return (molecule_size > 0 || edge.reversed ? work.grad_edges : this->geometry.gradient) + 3 * edge.item;
  }

  /// Handles a centre that needs no computing, and returns whether this is one. Its edges get NaN if it has a fault,
  /// and 0 if it is padding or there is no incoming gradient. Edges to padding always get 0. The calling thread writes
  /// every `step`th edge from `first` on.
  KOKKOS_FORCEINLINE_FUNCTION bool writes_blank_gradients(const Candidates& around, int first, int step) const {
    const std::int32_t faults = faults_of(around.center);
    if (faults == 0 && this->species[around.center] >= 0 && this->features.gradient != nullptr) return false;
    if (faults != 0 && first == 0) report(faults);
    const auto blank = nan_if<Scalar>(faults != 0);
    for (int k = first; k < around.size(); k += step) {
      const AevEdge mine = edge(around, k);
      for (int axis = 0; axis < 3; ++axis) gradient_of(mine)[axis] = this->species[mine.atom] == -1 ? Scalar(0) : blank;
    }
    return true;
  }

  /// The column of a row at which the angular features of a pair of species start.
  KOKKOS_FORCEINLINE_FUNCTION int angular_start(int one, int other) const {
    const int low = smaller(one, other);
    return n_radial + (low * this->form.n_species - (low * (low + 1) >> 1) + larger(one, other)) * n_per_species_pair;
  }
};

/// Checks the sizes and cutoffs, and gathers the arguments of the kernels.
template <class Scalar>
AevProblem<Scalar> checked_problem(const Aev<Scalar>& arrays, const AevLayout<Scalar>& layout, const PairGroups& pairs,
                                   bool half, int molecule_size) {
  const AevForm& form = arrays.form;
  expect_size("the number of atoms", arrays.n_atoms);
  const auto expect_count = [](const char* name, int count) {
    if (count < 1 || count > max_species) {
      throw std::invalid_argument(std::string("kmlip: the number of ") + name + " must be from 1 to " +
                                  std::to_string(max_species) + "; got " + std::to_string(count));
    }
  };
  expect_count("species", form.n_species);
  expect_count("radial shifts", form.n_radial_shifts);
  expect_count("angular shifts", form.n_angular_shifts);
  expect_count("sections", form.n_sections);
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

/// Fills the padded constants in the workspace, and starts the status word at the faults of the list.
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

/// The kernel of screen_aev_atoms. A work item is one component of a position.
template <class Scalar>
struct ScreenAtoms {
  const std::int64_t* species;
  std::int64_t n_species;
  const Scalar* positions;
  bool* is_real;
  Scalar* screened;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int64_t atom_species = species[item / 3];
    screened[item] = atom_species < -1 || atom_species >= n_species ? not_a_number<Scalar> : positions[item];
    if (item % 3 == 0) is_real[item / 3] = atom_species != -1;
  }
};

/// Turns the gradients of the edges into the result. For a list, a work item is a pair: it subtracts the gradient of
/// the reversed edge in a half list, and fills in padding. For molecules, a work item is one component of an atom's
/// position: it adds the edges that end at the atom and subtracts those that start there.
template <class Scalar, bool GpuForm>
struct FinishAevGradients : AevProblem<Scalar> {
  std::int64_t size() const { return this->molecule_size > 0 ? 3 * this->n_atoms : this->pairs.receivers.n_items; }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    this->molecule_size > 0 ? finish_atom(item) : finish_pair(int(item));
  }

  KOKKOS_FORCEINLINE_FUNCTION void finish_atom(std::int64_t item) const {
    const int n = this->molecule_size;
    const auto atom = int(item / 3);
    const int place = atom % n;
    const Scalar* edges = this->work.grad_edges + 3 * wide_product(atom - place, n) + item % 3;
    Kokkos::Array<Scalar, 1> sum{};
    add_terms<GpuForm>(sum, {0, n}, [&](int k) {
      return Kokkos::Array<Scalar, 1>{edges[3 * (wide_product(k, n) + place)] -
                                      edges[3 * (wide_product(place, n) + k)]};
    });
    this->geometry.gradient[item] = sum[0];
  }

  KOKKOS_FORCEINLINE_FUNCTION void finish_pair(int pair) const {
    Scalar* const gradient = this->geometry.gradient + wide_product(pair, 3);
    if (this->given_faults() != 0 || !this->pairs.receivers.in_a_segment(pair)) {
      for (int a = 0; a < 3; ++a) gradient[a] = this->pairs.receivers.template blank<Scalar>();
    } else if (this->half && this->pairs.senders.id(pair) < this->n_centers()) {
      const Scalar* const other = this->work.grad_edges + wide_product(pair, 3);
      const Scalar total[3] = {gradient[0] - other[0], gradient[1] - other[1], gradient[2] - other[2]};
      for (int a = 0; a < 3; ++a) gradient[a] = total[a];
    }
  }
};

}  // namespace kmlip::detail
