// The results and the options of <kmlip/potential.hpp>. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <functional>
#include <kmlip/arrays.hpp>

namespace kmlip {

/// The results of an evaluation, in the model's units. All but `energies` may be left out, and with energies alone
/// there is no backward pass. For an ensemble they are the means over its members.
///
/// An array with a row for each atom includes the ghosts. Their rows of the forces must be added to their owners', and
/// their other rows are zero. Padding gets zeros.
template <class Space>
struct PotentialResults {
  ArrayMember<Space, double*> energies{};       ///< (systems). Its length sets the number of systems.
  ArrayMember<Space, double*> atom_energies{};  ///< (atoms)
  ArrayMember<Space, double**> forces{};        ///< (atoms, 3)
  ArrayMember<Space, double***> virials{};      ///< (systems, 3, 3): minus the energy's derivative by strain.
  /// (atoms, 3, 3): entry (i, j) is minus the sum of d[i] dE/dd[j] over the vectors d from the atom to its neighbours.
  ArrayMember<Space, double***> atom_virials{};
  ArrayMember<Space, double***> stresses{};  ///< (systems, 3, 3): minus the virial over the volume, or NaN for none.

  /// (systems) and (atoms, 3): the standard deviations over the members. They cannot be added up over domains, so with
  /// ghosts take the members' own results instead.
  ArrayMember<Space, double*> energy_spread{};
  ArrayMember<Space, double**> forces_spread{};
  ArrayMember<Space, double**> member_energies{};  ///< (members, systems)
  ArrayMember<Space, double***> member_forces{};   ///< (members, atoms, 3)

  /// Receives 0, or `atoms_coincide` if two atoms are in the same place. Their results are then NaN.
  ArrayMember<Space, std::int32_t> status{};
};

/// Makes the atoms from `n_local` on ghosts: copies of atoms that are evaluated elsewhere, or as another image. There
/// must be a ghost for every such atom within one cutoff of a local atom.
///
/// A model with several interactions calls the two functions between them, with an (atoms, columns) array. It makes the
/// same calls for any number of atoms, even none, so they may communicate. The array is being written by kernels on the
/// evaluation's instance, so a function must use that instance or fence it.
template <class Space, class Scalar>
struct Ghosts {
  using Exchange = std::function<void(ArrayMember<Space, Scalar**>)>;

  std::int64_t n_local = -1;  ///< Negative means that there are no ghosts.
  Exchange copy_to_ghosts{};  ///< Must overwrite each ghost's row with its owner's.
  Exchange add_to_owners{};   ///< Must add each ghost's row to its owner's.
};

}  // namespace kmlip
