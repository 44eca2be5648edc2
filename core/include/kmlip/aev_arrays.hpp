// The arrays of <kmlip/aev.hpp>. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <kmlip/derivatives.hpp>

namespace kmlip {

/// The most species, and also the most shifts or sections.
inline constexpr int max_species = 32767;

/// The function that takes a neighbour's weight to 0 at the cutoff. With x = r / cutoff, both are 0 from x = 1 on.
enum class CutoffFunction : std::uint8_t {
  cosine,  ///< cos(pi x) / 2 + 1 / 2
  smooth,  ///< exp(1 - 1 / (1 - x^2))
};

/// The sizes and cutoffs of an AEV. An atom's features are the radial ones, followed by the angular ones.
struct AevForm {
  int n_species;
  int n_radial_shifts, n_angular_shifts, n_sections;
  double radial_cutoff, angular_cutoff;
  CutoffFunction cutoff_function;

  constexpr std::int64_t n_radial() const { return std::int64_t{n_species} * n_radial_shifts; }
  constexpr std::int64_t n_species_pairs() const { return std::int64_t{n_species} * (n_species + 1) / 2; }
  constexpr std::int64_t n_features() const { return n_radial() + n_species_pairs() * n_angular_shifts * n_sections; }
};

/// With f the cutoff function, an atom's row holds these sums over its neighbours j, and their unordered pairs {j, k}:
///
///     radial[species][m]          = exp(-radial_eta (r[j] - radial_shifts[m])^2) f(r[j]) / 4
///     angular[species pair][m][n] = exp(-angular_eta ((r[j] + r[k]) / 2 - angular_shifts[m])^2) f(r[j]) f(r[k])
///                                   2 ((1 + cos(angle - sections[n])) / 2)^zeta
///
/// The angle is acos(0.95 d[j]·d[k] / max(r[j] r[k], 1e-10)). Species pairs are in the order (0, 0), (0, 1), ...,
/// (1, 1), (1, 2), ... The etas and zeta are single numbers, and must not be negative.
template <class Scalar, class Space = Pointers>
struct Aev {
  AevForm form;
  ArrayMember<Space, const Scalar> radial_eta;
  ArrayMember<Space, const Scalar*> radial_shifts;  ///< (n_radial_shifts)
  ArrayMember<Space, const Scalar> angular_eta, zeta;
  ArrayMember<Space, const Scalar*> angular_shifts;  ///< (n_angular_shifts)
  ArrayMember<Space, const Scalar*> sections;        ///< (n_sections)
  ArrayMember<Space, const std::int64_t*> species;   ///< (atoms); -1 for padding, which gets zeros and is no neighbour.
  std::int64_t n_atoms;
  InputOf<Scalar, Space, 2> geometry;       ///< (atoms, 3) positions of molecules, or (pairs, 3) vectors of a list.
  OutputOf<Scalar, Space, 2> features;      ///< (centers, n_features)
  ArrayMember<Space, std::int32_t> status;  ///< Receives 0, or the Faults that turned results to NaN. Optional.
};

}  // namespace kmlip
