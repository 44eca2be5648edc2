// The kernel that runs before each banded sum, in both forms. It fills the workspace of gaussians.hpp.
#pragma once

#include <cstdint>
#include <kmlip/detail/interaction/gaussians.hpp>
#include <limits>

namespace kmlip::detail {

/// The first work items each take a tile of pairs, and the rest one sensitivity. A CPU's tile fills its SIMD vectors. A
/// GPU thread takes a few pairs, which share the divisions for the peaks, and adjacent threads take adjacent pairs.
template <class Scalar, class Number, bool GpuForm>
struct FindBands : Gaussians<Scalar, Number> {
  static constexpr int tile = GpuForm ? 4 : 32;

  /// Whether the GPU's later kernels set the gradients of all real pairs, so that only the padding needs blanking here.
  /// The CPU's kernels add to the gradients, so there all are blanked.
  bool real_pairs_are_set;

  KOKKOS_FORCEINLINE_FUNCTION std::int64_t n_tiles() const { return divide_up(this->receivers.n_items, tile); }
  std::int64_t size() const { return n_tiles() + this->n_sensitivities + window_width; }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    if (item >= n_tiles()) return write_peak(int(item - n_tiles()));
    const int n_pairs = this->receivers.n_items;
    const auto pair_at = [&](int k) { return GpuForm ? item + k * n_tiles() : item * tile + k; };
    NumberArray<Number, tile> lengths;
    for (int k = 0; k < tile; ++k) lengths.set(k, given_length(smaller<std::int64_t>(pair_at(k), n_pairs - 1)));
    StoredRadial<Scalar> radials[tile];
    int begins[tile];
    int ends[tile];
    measure(lengths, radials, begins, ends);
    for (int k = 0; k < tile; ++k) {
      if (pair_at(k) >= n_pairs) break;
      this->stored.radials[pair_at(k)] = radials[k];
      this->stored.bands[pair_at(k)] = {begins[k], ends[k]};
    }

    if (!this->wants_lengths() && this->harmonics.gradient == nullptr) return;
    if constexpr (GpuForm) {
      const bool blanks_all = !real_pairs_are_set || this->is_blank();
      for (int k = 0; k < tile && pair_at(k) < n_pairs; ++k) {
        const int slot = int(pair_at(k));
        if (blanks_all || slot >= this->receivers.padding().begin)
          blank_gradients(blanks_all ? slot : this->receivers.item(slot), 1);
      }
    } else {
      blank_gradients(pair_at(0), int(smaller<std::int64_t>(tile, n_pairs - pair_at(0))));
    }
  }

 private:
  KOKKOS_FORCEINLINE_FUNCTION void write_peak(int v) const {
    const bool exists = v < this->n_sensitivities;
    const Number inverse_mu = exists ? reciprocal(load<Number>(this->mu, v)) : Number{};
    const Number sigma = exists ? load<Number>(this->sigma, v) : Number{};
    this->stored.inverse_mu[0][v] = value_of(inverse_mu);
    this->stored.inverse_mu[1][v] = stored_part(inverse_mu);
    this->stored.sigma[0][v] = value_of(sigma);
    this->stored.sigma[1][v] = stored_part(sigma);
  }

  /// The length, or its square where the vectors are given.
  KOKKOS_FORCEINLINE_FUNCTION Number given_length(std::int64_t pair) const {
    if (this->lengths.value != nullptr) return load<Number>(this->lengths, pair);
    const auto vector = load_row<Number>(this->vectors, pair);
    return vector.dot(vector);
  }

  KOKKOS_FORCEINLINE_FUNCTION void measure(NumberArray<Number, tile>& lengths, StoredRadial<Scalar> (&radials)[tile],
                                           int (&begins)[tile], int (&ends)[tile]) const {
    if (this->lengths.value == nullptr)
      for_lanes<tile>([&](int k) KMLIP_INLINE { lengths.set(k, square_root(lengths[k])); });
    Scalar inverses[tile];
    for_lanes<tile>([&](int k) KMLIP_INLINE { inverses[k] = 1 / value_of(lengths[k]); });
    find_bands(inverses, begins, ends);

    const auto cutoff = Scalar(this->cutoff);
    const Scalar wavenumber = this->wavenumber;
    for_lanes<tile>([&](int k) KMLIP_INLINE {
      const Scalar length = value_of(lengths[k]);
      const bool is_zero = int{Kokkos::abs(length) > cutoff} + int{ends[k] == 0} > 0;
      const Scalar angle = zero_if(is_zero, wavenumber * length);
      const Scalar cosine = taylor_cosine(angle);
      radials[k] = {zero_if(is_zero, inverses[k]), zero_if(is_zero, cosine * cosine),
                    -2 * wavenumber * taylor_sine(angle) * cosine, zero_if(is_zero, stored_part(lengths[k]))};
      // A band is never empty, so that a NaN in the sender's rows still reaches the result.
      begins[k] = is_zero ? 0 : begins[k];
      ends[k] = is_zero ? 1 : ends[k];
    });
  }

  /// A band holds each Gaussian that is NaN, or neither 0 nor negligible beside the largest. If none is, it ends at 0.
  KOKKOS_FORCEINLINE_FUNCTION void find_bands(const Scalar (&inverses)[tile], int (&begins)[tile],
                                              int (&ends)[tile]) const {
    // The six extra bits are for the derivatives, in which the tail of a Gaussian counts for more.
    constexpr auto negligible = Scalar(2 * Kokkos::numbers::ln2 * (std::numeric_limits<Scalar>::digits + 6));
    const int n_sensitivities = int(this->n_sensitivities);
    const auto for_each_square = [&](const auto& visit) KMLIP_INLINE {
      for (int v = 0; v < n_sensitivities; ++v) {
        const Scalar inverse_mu = 1 / this->mu.value[v];
        const Scalar sigma = this->sigma.value[v];
        for_lanes<tile>([&](int k) KMLIP_INLINE {
          const Scalar scaled = (inverses[k] - inverse_mu) * sigma;
          visit(k, v, scaled * scaled);
        });
      }
    };
    Scalar limits[tile];
    for (int k = 0; k < tile; ++k) {
      limits[k] = -2 * least_exponent;
      begins[k] = n_sensitivities;
      ends[k] = 0;
    }
    for_each_square([&](int k, int, Scalar square)
                        KMLIP_INLINE { limits[k] = smaller(limits[k], square + negligible); });
    for_each_square([&](int k, int v, Scalar square) KMLIP_INLINE {
      const int left_out = -int(square > limits[k]);
      begins[k] = smaller(begins[k], v | (left_out & n_sensitivities));
      ends[k] = larger(ends[k], (v + 1) & ~left_out);
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION void blank_gradients(std::int64_t first, int count) const {
    const Scalar blank = this->blank();
    const auto blank_rows = [&](Scalar* array, int width) KMLIP_INLINE {
      if (array == nullptr) return;
      for (int k = 0; k < count * width; ++k) array[first * width + k] = blank;
    };
    blank_rows(this->lengths.gradient, 1);
    blank_rows(this->vectors.gradient, 3);
    blank_rows(this->harmonics.gradient, int(this->n_components));
  }
};

}  // namespace kmlip::detail
