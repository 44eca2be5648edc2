// The arrays of <kmlip/aev.hpp>. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <kmlip/derivatives.hpp>

namespace kmlip {

inline constexpr int max_species = 32767;

/// For x = r / cutoff below 1, and 0 from there on:
enum class CutoffFunction : std::uint8_t {
  cosine,  ///< cos(pi x) / 2 + 1 / 2
  smooth,  ///< exp(1 - 1 / (1 - x^2))
};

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
/// The angle is acos(0.95 d[j]·d[k] / max(r[j] r[k], 1e-10)). Species pairs go by rows of the upper triangle.
template <class Scalar>
struct Aev {
  AevForm form;
  const Scalar *radial_eta, *radial_shifts;  ///< The etas and zeta are single numbers, and not negative.
  const Scalar *angular_eta, *zeta, *angular_shifts, *sections;
  const std::int64_t* species;  ///< (atoms); -1 for padding, which has a row of zeros and is no neighbour.
  std::int64_t n_atoms;
  Input<Scalar> geometry;   ///< (atoms, 3) positions or (pairs, 3) vectors.
  Output<Scalar> features;  ///< (centers, n_features)
  std::int32_t* status;     ///< Receives 0, or the Faults that have turned results to NaN. May be null.
};

}  // namespace kmlip
