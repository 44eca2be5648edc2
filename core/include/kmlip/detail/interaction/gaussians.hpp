// The Gaussian sensitivities of GaussianPairs, as the banded kernels of both forms work them out. find_bands.hpp stores
// each pair's band and what its sensitivities share. No array holds the sensitivities themselves.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/interaction/parameter_sums.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/interaction_arrays.hpp>
#include <type_traits>

namespace kmlip::detail {

/// The number of sensitivities that a kernel works out at a time. Most bands are shorter.
inline constexpr int window_width = 8;

/// The most components that the banded kernels take, which are those of order 3.
inline constexpr int most_banded_components = 16;

/// A Gaussian whose exponent is below this is taken as 0: it is below the rounding error of any sum, and its products
/// would be denormal.
inline constexpr int least_exponent = -40;

/// What a pair's sensitivities share. It is all zeros for a pair that has none but zeros.
template <class Scalar>
struct alignas(16) StoredRadial {
  Scalar inverse_length, envelope, envelope_slope, length_tangent;
};

/// The workspace of the banded kernels.
template <class Scalar>
struct GaussianLayout {
  StoredRadial<Scalar>* radials;
  Slots* bands;
  // The rest have spare entries, so that a window may reach beyond the last sensitivity.
  Scalar *inverse_mu[2], *sigma[2];  // Values, and then tangents.
  Scalar* parameter_sums;

  GaussianLayout(Arena& arena, std::int64_t n_pairs, std::int64_t n_atoms, const GaussianPairs<Scalar>& terms)
      : radials(arena.take<StoredRadial<Scalar>>(n_pairs)), bands(arena.take<Slots>(n_pairs)) {
    for (int part = 0; part < 2; ++part) {
      inverse_mu[part] = arena.take<Scalar>(terms.n_sensitivities + window_width);
      sigma[part] = arena.take<Scalar>(terms.n_sensitivities + window_width);
    }
    const bool has_sums = terms.mu.gradient != nullptr || terms.sigma.gradient != nullptr;
    const std::int64_t n_columns = has_sums ? terms.n_sensitivities + window_width : 0;
    parameter_sums = arena.take<Scalar>(ParameterSums<Scalar>::size_for(n_atoms, n_columns));
  }
};

/// A sensitivity, and its derivatives.
template <class Number>
struct Sensitivity {
  Number value, by_length, by_mu, by_sigma;
};

/// What all banded kernels share.
template <class Scalar, class Number>
struct Gaussians : GaussianPairs<Scalar> {
  static constexpr bool is_dual = !std::is_same_v<Number, Scalar>;

  Groups receivers, senders;
  GaussianLayout<Scalar> stored;
  ParameterSums<Scalar> sums;  // A chunk is the pairs of one atom.
  Scalar wavenumber;           // The envelope is cos(wavenumber r)^2.

  struct Radial {
    Number inverse, envelope, envelope_slope;
  };

  KOKKOS_FORCEINLINE_FUNCTION Radial radial(int pair) const {
    const StoredRadial<Scalar> found = stored.radials[pair];
    const auto length = number_of<Number>(Scalar(0), found.length_tangent);
    return {chain_rule(length, found.inverse_length, -found.inverse_length * found.inverse_length),
            chain_rule(length, found.envelope, found.envelope_slope),
            chain_rule(length, found.envelope_slope, 2 * wavenumber * wavenumber * (1 - 2 * found.envelope))};
  }

  KOKKOS_FORCEINLINE_FUNCTION Sensitivity<Number> sensitivity(const Radial& pair, int v) const {
    const auto inverse_mu = number_of<Number>(stored.inverse_mu[0][v], stored.inverse_mu[1][v]);
    const auto sigma = number_of<Number>(stored.sigma[0][v], stored.sigma[1][v]);
    const Number offset = pair.inverse - inverse_mu;
    const Number scaled = offset * sigma;
    const Number exponent = scaled * scaled * Scalar(-0.5);
    const Number gaussian = exponential(exponent);
    const Number value = gaussian * pair.envelope;
    const Number descent = value * scaled;  // Minus the derivative by `scaled`.
    const Number by_inverse_mu = descent * sigma;
    const bool vanishes = value_of(exponent) < Scalar(least_exponent);
    return {zero_if(vanishes, value),
            zero_if(vanishes, gaussian * pair.envelope_slope + by_inverse_mu * (pair.inverse * pair.inverse)),
            zero_if(vanishes, -by_inverse_mu * (inverse_mu * inverse_mu)), zero_if(vanishes, -descent * offset)};
  }

  KOKKOS_FORCEINLINE_FUNCTION Number harmonic(int pair, int t) const {
    if (this->harmonics.value == nullptr) return Number{} + Scalar(1);
    return load<Number>(this->harmonics, pair * this->n_components + t);
  }

  KOKKOS_FORCEINLINE_FUNCTION bool wants_lengths() const {
    return this->lengths.gradient != nullptr || this->vectors.gradient != nullptr;
  }

  /// Passes the gradient of a pair's length on to the input that was given. With `adds` it adds to what is there.
  KOKKOS_FORCEINLINE_FUNCTION void store_length_gradient(int pair, const Radial& radial, Number gradient,
                                                         bool adds) const {
    const auto store = [&](Scalar& target, Number term) { target = (adds ? target : Scalar(0)) + stored_part(term); };
    if (this->lengths.gradient != nullptr) store(this->lengths.gradient[pair], gradient);
    if (this->vectors.gradient == nullptr) return;
    for (std::int64_t k = wide_product(pair, 3); k < wide_product(pair, 3) + 3; ++k)
      store(this->vectors.gradient[k], gradient * radial.inverse * load<Number>(this->vectors, k));
  }

  /// Whether the results are all blank. After a fault the segments may not cover the pairs.
  KOKKOS_FORCEINLINE_FUNCTION bool is_blank() const {
    return *receivers.status != 0 || receivers.n_segments == 0 || senders.n_segments == 0 || this->n_components == 0 ||
           this->n_sensitivities == 0;
  }
  KOKKOS_FORCEINLINE_FUNCTION Scalar blank() const { return receivers.blank<Scalar>(); }
};

}  // namespace kmlip::detail
