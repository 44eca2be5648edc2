// Checks the results that a caller of the evaluator asks for.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/view_checks.hpp>
#include <kmlip/detail/potential/packed_model.hpp>
#include <kmlip/potential/arrays.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

/// What an evaluation must work out. It goes by which arrays were given, and not by their pointers, which are null for
/// an empty domain: that domain must still take part in every exchange.
struct Wanted {
  bool forces, virials, by_member;

  template <class Space>
  explicit Wanted(const PotentialResults<Space>& results)
      : forces(!is_left_out(results.forces) || !is_left_out(results.forces_spread) ||
               !is_left_out(results.member_forces)),
        virials(!is_left_out(results.virials) || !is_left_out(results.atom_virials) || !is_left_out(results.stresses)),
        by_member(!is_left_out(results.energy_spread) || !is_left_out(results.forces_spread) ||
                  !is_left_out(results.member_energies) || !is_left_out(results.member_forces)) {}
};

template <class Space>
PotentialResults<Pointers> checked_pointers(const PotentialResults<Space>& results, std::int64_t n_atoms,
                                            std::int64_t n_members) {
  const std::int64_t n_systems = extent(results.energies, 0);
  if (n_systems == 0 && n_atoms > 0) throw std::invalid_argument("kmlip: energies is required; got an empty view");
  return {required_data("energies", results.energies, n_systems),
          optional_data("atom_energies", results.atom_energies, n_atoms),
          optional_data("forces", results.forces, n_atoms, 3),
          optional_data("virials", results.virials, n_systems, 3, 3),
          optional_data("atom_virials", results.atom_virials, n_atoms, 3, 3),
          optional_data("stresses", results.stresses, n_systems, 3, 3),
          optional_data("energy_spread", results.energy_spread, n_systems),
          optional_data("forces_spread", results.forces_spread, n_atoms, 3),
          optional_data("member_energies", results.member_energies, n_members, n_systems),
          optional_data("member_forces", results.member_forces, n_members, n_atoms, 3),
          results.status.data()};
}

template <class Space, class Scalar>
void expect_usable_ghosts(const Ghosts<Space, Scalar>& ghosts, const PackedModel& model,
                          const PotentialResults<Space>& results, std::int64_t n_atoms) {
  if (ghosts.n_local < 0) return;
  expect_size("n_local", ghosts.n_local, n_atoms);
  if (model.exchange_width() > 0 && !(ghosts.copy_to_ghosts && ghosts.add_to_owners)) {
    throw std::invalid_argument(
        "kmlip: a model with several interactions needs copy_to_ghosts and add_to_owners; got an empty function");
  }
  if (!is_left_out(results.energy_spread) || !is_left_out(results.forces_spread)) {
    throw std::invalid_argument(
        "kmlip: a spread cannot be computed with ghosts. Add up member_energies and member_forces over the domains.");
  }
}

}  // namespace kmlip::detail
