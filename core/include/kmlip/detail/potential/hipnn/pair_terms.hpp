// The arguments of the kernels that take a HIP-NN interaction from the pairs' vectors to the atoms' tensors and back,
// and the terms of a few pairs at a time, which both their forms work out on the way. No array over all pairs holds
// sensitivities, harmonics or messages. interaction_arrays.hpp has the formulas.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/interaction/harmonics.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/detail/potential/packed_model.hpp>
#include <kmlip/detail/segments/reader.hpp>

namespace kmlip::detail {

/// A launch takes the atoms from `first_atom` on. It goes by receiver, unless it writes `grad_weighted`: then it goes
/// by sender, so that each sum has one order.
///
/// The first block's features are one-hot. With few elements it is cheaper to sum harmonics times sensitivities for
/// each element of the senders, and to apply the weights to those `element_sums`. `width` is then the length of their
/// rows.
template <class Scalar>
struct Messages {
  PairGroups pairs;
  const Scalar* vectors;
  const Scalar *inverse_mu, *sigma;
  const std::int32_t* bands;
  int n_rounds, n_sensitivities, width;
  Scalar cutoff;
  const Scalar* weighted;       // (atoms, sensitivities, width), or (elements, ...) if `species` is given.
  const std::int64_t* species;  // Null after the first block.
  Scalar* tensors;              // (receivers, components, width): the result, or its gradient.
  int first_atom = 0;
  Scalar* grad_vectors = nullptr;   // The backward kernel adds to it.
  Scalar* grad_weighted = nullptr;  // (atoms of the launch, sensitivities, width)
  Scalar* element_sums = nullptr;   // (atoms of the launch, components, width): the result, or its gradient.

  KOKKOS_FORCEINLINE_FUNCTION bool by_sender() const { return grad_weighted != nullptr; }
  KOKKOS_FORCEINLINE_FUNCTION Slots slots_of(int atom) const {
    return by_sender() ? pairs.senders.slots(atom) : pairs.receivers.slots(atom);
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t weighted_size() const { return wide_product(n_sensitivities, width); }
};

/// The terms of up to `size` pairs of one atom. Its three steps each take one pair, or one sensitivity of a pair, so
/// that a CPU can vectorise them. A GPU thread holds those of one pair.
template <class Scalar, int Order, int Size = 16>
struct PairTerms {
  static constexpr int size = Size;
  static constexpr int n_components = (Order + 1) * (Order + 1);

  int index[size];
  const Scalar* weighted[size];  // The sender's row for the first sensitivity of the band.
  Scalar* tensors[size];         // The receiver's.
  int begin[size], count[size];  // This round's part of the band.
  Scalar unit[3][size], inverse[size], place[size];
  Scalar envelope[size], envelope_slope[size];
  Scalar harmonics[n_components][size];
  Scalar values[size][round_width], slopes[size][round_width];  // The sensitivities, and their derivatives by length.

  KOKKOS_FORCEINLINE_FUNCTION void load(const Messages<Scalar>& problem, int k, int slot) {
    index[k] = problem.by_sender() ? problem.pairs.senders.item(slot) : slot;
    for (int a = 0; a < 3; ++a) unit[a][k] = problem.vectors[wide_product(index[k], 3) + a];
  }

  KOKKOS_FORCEINLINE_FUNCTION void measure(Scalar cutoff, int k) {
    const Scalar length = Kokkos::sqrt(unit[0][k] * unit[0][k] + unit[1][k] * unit[1][k] + unit[2][k] * unit[2][k]);
    inverse[k] = 1 / length;
    place[k] = length * (1 / cutoff);
    const Scalar angle = zero_if(place[k] >= 1, place[k]) * Scalar(Kokkos::numbers::pi / 2);
    const Scalar cosine = taylor_cosine(angle);
    envelope[k] = cosine * cosine;
    envelope_slope[k] = -Scalar(Kokkos::numbers::pi) / cutoff * taylor_sine(angle) * cosine;
    for (auto& component : unit) component[k] *= inverse[k];
    Scalar all[9];
    harmonics_of<Scalar>(unit[0][k], unit[1][k], unit[2][k], all);
    for (int t = 0; t < n_components; ++t) harmonics[t][k] = all[t];
  }

  /// A pair whose length is NaN takes the first bin's band, to pass that on.
  KOKKOS_FORCEINLINE_FUNCTION Slots whole_band(const Messages<Scalar>& problem, int k) const {
    const int bin = place[k] < 1 ? int(place[k] * n_band_bins) : 0;
    return {problem.bands[2 * bin], problem.bands[2 * bin + 1]};
  }

  /// A pair beyond the cutoff gets an empty band.
  KOKKOS_FORCEINLINE_FUNCTION void find_band(const Messages<Scalar>& problem, int k, int atom, int round) {
    const Slots band = whole_band(problem, k);
    begin[k] = smaller(band.begin + round * round_width, band.end - 1);
    count[k] = place[k] >= 1 ? 0 : smaller(round_width, larger(band.size() - round * round_width, 0));
    const int sender = problem.by_sender() ? atom : problem.pairs.senders.id(index[k]);
    const int receiver = problem.by_sender() ? problem.pairs.receivers.id(index[k]) : atom;
    weighted[k] = problem.weighted +
                  (problem.species != nullptr ? problem.species[sender] : sender) * problem.weighted_size() +
                  wide_product(begin[k], problem.width);
    tensors[k] = problem.tensors + wide_product(receiver, problem.width) * n_components;
  }

  template <bool WithSlope>
  KOKKOS_FORCEINLINE_FUNCTION void sense(int k, int v, Scalar inverse_mu, Scalar sigma) {
    const Scalar scaled = (inverse[k] - inverse_mu) * sigma;
    const Scalar power = scaled * scaled * Scalar(-0.5);
    const Scalar gaussian = zero_if(power < -40, exponential(power));
    values[k][v] = gaussian * envelope[k];
    if constexpr (WithSlope) {
      const Scalar steepness = zero_if(power < -40, sigma * scaled * inverse[k] * inverse[k]);
      slopes[k][v] = gaussian * (envelope_slope[k] + envelope[k] * steepness);
    }
  }

  /// Adds to the gradient of a pair's vector. `gradients` holds the gradient of its length through the sensitivities,
  /// and then those of all harmonics but the first, which is constant.
  KOKKOS_FORCEINLINE_FUNCTION void add_gradient(const Messages<Scalar>& problem, int k,
                                                const Scalar (&gradients)[9]) const {
    const Scalar direction[3] = {unit[0][k], unit[1][k], unit[2][k]};
    Scalar grad_unit[3] = {};
    Scalar along = gradients[0];
    if constexpr (Order > 0) {
      gradient_of_harmonics(direction, gradients, grad_unit);
      along -= (grad_unit[0] * direction[0] + grad_unit[1] * direction[1] + grad_unit[2] * direction[2]) * inverse[k];
    }
    Scalar* const target = problem.grad_vectors + wide_product(index[k], 3);
    for (int a = 0; a < 3; ++a) target[a] += along * direction[a] + grad_unit[a] * inverse[k];
  }
};

}  // namespace kmlip::detail
