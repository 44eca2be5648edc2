// HIP-NN's sensitivities and harmonics of each pair, and their derivatives. The CPU and GPU forms share these kernels,
// and differ in the tile that a work item takes. interaction_arrays.hpp has the formulas.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/interaction/gaussians.hpp>
#include <kmlip/detail/interaction/harmonics.hpp>
#include <kmlip/detail/interaction/parameter_sums.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/interaction_arrays.hpp>
#include <type_traits>

namespace kmlip::detail {

/// The number of pairs in a tile of the CPU form, and in a partial sum of the parameters' gradients in both forms.
inline constexpr int geometry_chunk = 32;

/// What the three kernels below share.
template <class Scalar, class Number>
struct GeometryKernel : PairGeometry<Scalar> {
  static constexpr bool is_dual = !std::is_same_v<Number, Scalar>;

  /// What all sensitivities of a pair share. The envelope is the cutoff function, cos(pi r / (2 cutoff))^2.
  struct Radial {
    Number inverse;  // 1 / r.
    Number envelope, envelope_slope;
    Scalar inverse_envelope;  // Always finite, since the cosine of a floating-point number is never exactly 0.
    bool is_beyond_cutoff;    // Whether r is above the cutoff.
  };

  /// The parameters of one sensitivity function, which is a Gaussian in 1 / r times the envelope.
  struct Peak {
    Number inverse_mu, sigma;

    KOKKOS_FORCEINLINE_FUNCTION Number offset(const Radial& pair) const { return pair.inverse - inverse_mu; }
    KOKKOS_FORCEINLINE_FUNCTION Number exponent(const Radial& pair) const {
      const Number scaled = offset(pair) * sigma;
      return scaled * scaled * Scalar(-0.5);
    }
    /// Recovers the Gaussian from a known sensitivity, so that the derivatives need no exponential.
    KOKKOS_FORCEINLINE_FUNCTION Number gaussian(const Radial& pair, Scalar sensitivity) const {
      const Scalar value = sensitivity * pair.inverse_envelope;
      return chain_rule(exponent(pair), value, value);
    }
    KOKKOS_FORCEINLINE_FUNCTION Scalar sensitivity(const Radial& pair) const {
      const Scalar power = value_of(exponent(pair));
      return zero_if(pair.is_beyond_cutoff,
                     zero_if(power < Scalar(least_exponent), exponential(power) * value_of(pair.envelope)));
    }
    /// The derivative of the sensitivity with respect to the length.
    KOKKOS_FORCEINLINE_FUNCTION Number slope(const Radial& pair, Scalar sensitivity) const {
      const Number steepness = sigma * sigma * offset(pair) * pair.inverse * pair.inverse;
      return gaussian(pair, sensitivity) * (pair.envelope_slope + pair.envelope * steepness);
    }
  };

  KOKKOS_FORCEINLINE_FUNCTION Peak peak(int column) const {
    return {reciprocal(load<Number>(this->mu, column)), load<Number>(this->sigma, column)};
  }

  KOKKOS_FORCEINLINE_FUNCTION Number component(std::int64_t pair, int axis) const {
    return load<Number>(this->vectors, 3 * pair + axis);
  }

  /// The length of a pair, as given or from its vector. The fused operations are explicit so that every kernel gets the
  /// same bits: the derivatives divide by the envelope that the values were multiplied by.
  KOKKOS_FORCEINLINE_FUNCTION Number length(std::int64_t pair) const {
    if (this->lengths.value != nullptr) return load<Number>(this->lengths, pair);
    const Number x = component(pair, 0);
    const Number y = component(pair, 1);
    const Number z = component(pair, 2);
    const Scalar square =
        Kokkos::fma(value_of(z), value_of(z), Kokkos::fma(value_of(y), value_of(y), value_of(x) * value_of(x)));
    return square_root(chain_rule(x * x + y * y + z * z, square, Scalar(1)));
  }

  KOKKOS_FORCEINLINE_FUNCTION Radial radial(Number r) const {
    const auto wavenumber = Scalar(Kokkos::numbers::pi / 2 / this->cutoff);
    const Scalar cosine = Kokkos::cos(wavenumber * value_of(r));
    const Scalar sine = Kokkos::sin(wavenumber * value_of(r));
    const Scalar slope = -2 * wavenumber * sine * cosine;
    return {reciprocal(r), chain_rule(r, cosine * cosine, slope),
            chain_rule(r, slope, 2 * wavenumber * wavenumber * (sine * sine - cosine * cosine)), 1 / (cosine * cosine),
            value_of(r) > Scalar(this->cutoff)};
  }

  KOKKOS_FORCEINLINE_FUNCTION int n_harmonics() const { return (this->order + 1) * (this->order + 1); }
};

/// The pairs and the columns of sensitivities that one work item takes. The CPU's tile is wide, to fill SIMD vectors.
template <bool CpuForm>
struct GeometryTile {
  static constexpr int columns = CpuForm ? 32 : 4;
  static constexpr int pairs = CpuForm ? geometry_chunk : 1;
};

/// The parameters of one tile's columns, with one array for each so that SIMD loads are contiguous.
template <class Kernel, int Columns>
struct Peaks {
  using Peak = typename Kernel::Peak;
  using Number = decltype(Peak::sigma);

  NumberArray<Number, Columns> inverse_mu, sigma;
  int first, size;

  KOKKOS_FORCEINLINE_FUNCTION Peaks(const Kernel& kernel, int block)
      : first(block * Columns), size(smaller(Columns, int(kernel.n_sensitivities) - first)) {
    for_each_column([&](int k) {
      const Peak peak = kernel.peak(first + k);
      inverse_mu.set(k, peak.inverse_mu);
      sigma.set(k, peak.sigma);
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION Peak operator[](int k) const { return {inverse_mu[k], sigma[k]}; }

  /// Calls action(k) for each column. The GPU form has a fixed trip count, which keeps the arrays in registers. The CPU
  /// form has no branch in the loop, which lets it vectorise.
  template <class Action>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_column(const Action& action) const {
    constexpr bool unrolled = Columns <= GeometryTile<false>::columns;
    for (int k = 0; k < (unrolled ? Columns : size); ++k) {
      if (!unrolled || k < size) action(k);
    }
  }
};

/// Writes the sensitivities and the harmonics. In the GPU form the first work items each write one pair's harmonics,
/// and the rest each write a tile of sensitivities. In the CPU form a chunk's first tile also writes its harmonics.
template <class Scalar, class Number, class Tile>
struct GeometryValues : GeometryKernel<Scalar, Number> {
  using Kernel = GeometryKernel<Scalar, Number>;

  KOKKOS_FORCEINLINE_FUNCTION int n_blocks() const { return divide_up(int(this->n_sensitivities), Tile::columns); }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t n_harmonic_items() const {
    return this->harmonics.value != nullptr && Tile::pairs == 1 ? this->n_pairs : 0;
  }
  KOKKOS_FORCEINLINE_FUNCTION int items_per_chunk() const {
    return larger(this->sensitivities.value != nullptr ? n_blocks() : 0, Tile::pairs == 1 ? 0 : 1);
  }
  std::int64_t size() const { return n_harmonic_items() + divide_up(this->n_pairs, Tile::pairs) * items_per_chunk(); }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    if (item < n_harmonic_items()) return write_harmonics(item);
    item -= n_harmonic_items();
    const std::int64_t chunk = item / items_per_chunk();
    const int block = int(item - chunk * items_per_chunk());
    const std::int64_t end = smaller(this->n_pairs, (chunk + 1) * Tile::pairs);
    if (Tile::pairs > 1 && block == 0 && this->harmonics.value != nullptr) {
      for (std::int64_t pair = chunk * Tile::pairs; pair < end; ++pair) write_harmonics(pair);
    }
    if (this->sensitivities.value == nullptr) return;
    const Peaks<Kernel, Tile::columns> peaks(*this, block);
    for (std::int64_t pair = chunk * Tile::pairs; pair < end; ++pair) {
      const auto radial = this->radial(this->length(pair));
      const std::int64_t start = pair * this->n_sensitivities + peaks.first;
      Scalar* const row = this->sensitivities.value + start;
      peaks.for_each_column([&](int k) {
        if constexpr (Kernel::is_dual) {
          const Scalar known = this->known_sensitivities[start + k];
          row[k] = stored_part(zero_if(known == 0, peaks[k].gaussian(radial, known) * radial.envelope));
        } else {
          row[k] = peaks[k].sensitivity(radial);
        }
      });
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void write_harmonics(std::int64_t pair) const {
    const Number inverse = reciprocal(this->length(pair));
    const Number x = this->component(pair, 0) * inverse;
    const Number y = this->component(pair, 1) * inverse;
    const Number z = this->component(pair, 2) * inverse;
    Number values[9];
    harmonics_of<Scalar>(x, y, z, values);
    for (int k = 0; k < 9; ++k) {
      if (k < this->n_harmonics()) this->harmonics.value[pair * this->n_harmonics() + k] = stored_part(values[k]);
    }
  }
};

/// Writes the gradients of the lengths and the vectors. A work item takes all columns of one tile's pairs.
template <class Scalar, class Number, class Tile>
struct GeometryPairGradients : GeometryKernel<Scalar, Number> {
  using Kernel = GeometryKernel<Scalar, Number>;

  std::int64_t size() const { return divide_up(this->n_pairs, Tile::pairs); }

  KOKKOS_FUNCTION void operator()(std::int64_t chunk) const {
    const std::int64_t first = chunk * Tile::pairs;
    const int n_pairs = int(smaller<std::int64_t>(Tile::pairs, this->n_pairs - first));
    typename Kernel::Radial radials[Tile::pairs];
    Number grad_length[Tile::pairs] = {};
    for (int p = 0; p < Tile::pairs && p < n_pairs; ++p) radials[p] = this->radial(this->length(first + p));
    const std::int64_t n_columns = this->sensitivities.gradient != nullptr ? this->n_sensitivities : 0;
    for (int block = 0; block * Tile::columns < n_columns; ++block) {
      const Peaks<Kernel, Tile::columns> peaks(*this, block);
      for (int p = 0; p < Tile::pairs && p < n_pairs; ++p) {
        const std::int64_t start = (first + p) * n_columns + peaks.first;
        const auto radial = radials[p];
        NumberArray<Number, Tile::columns> terms;
        peaks.for_each_column([&](int k) {
          const Scalar known = this->known_sensitivities[start + k];
          terms.set(k, zero_if(known == 0, peaks[k].slope(radial, known) * this->sensitivities.gradient[start + k]));
        });
        Number sum = grad_length[p];
        peaks.for_each_column([&](int k) { sum += terms[k]; });
        grad_length[p] = sum;
      }
    }
    for (int p = 0; p < Tile::pairs && p < n_pairs; ++p) finish(first + p, radials[p], grad_length[p]);
  }

  /// Adds the harmonics' part to `grad_length`, which comes in with the sensitivities' part, and writes the gradients.
  KOKKOS_FORCEINLINE_FUNCTION void finish(std::int64_t pair, const typename Kernel::Radial& radial,
                                          Number grad_length) const {
    Number unit[3] = {};
    Number grad_unit[3] = {};
    for (int a = 0; a < 3 && this->vectors.value != nullptr; ++a) unit[a] = this->component(pair, a) * radial.inverse;
    if (this->harmonics.gradient != nullptr) {
      Scalar g[9];
      for (int k = 0; k < 9; ++k)
        g[k] = k < this->n_harmonics() ? this->harmonics.gradient[pair * this->n_harmonics() + k] : 0;
      gradient_of_harmonics(unit, g, grad_unit);
      grad_length =
          grad_length - (grad_unit[0] * unit[0] + grad_unit[1] * unit[1] + grad_unit[2] * unit[2]) * radial.inverse;
    }

    if (this->lengths.gradient != nullptr) this->lengths.gradient[pair] = stored_part(grad_length);
    for (int a = 0; a < 3 && this->vectors.gradient != nullptr; ++a) {
      const Number through_length = this->lengths.value == nullptr ? grad_length * unit[a] : Number{};
      this->vectors.gradient[3 * pair + a] = stored_part(grad_unit[a] * radial.inverse + through_length);
    }
  }
};

/// Sums the gradients of mu and sigma over each chunk of pairs. A work item takes one tile's columns of one chunk.
template <class Scalar, class Number, class Tile>
struct GeometryParameterGradients : GeometryKernel<Scalar, Number> {
  ParameterSums<Scalar> sums;

  KOKKOS_FORCEINLINE_FUNCTION int n_blocks() const { return divide_up(sums.n_columns, Tile::columns); }
  std::int64_t size() const { return sums.n_chunks * n_blocks(); }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int64_t chunk = item / n_blocks();
    const Peaks<GeometryKernel<Scalar, Number>, Tile::columns> peaks(*this, int(item - chunk * n_blocks()));
    const std::int64_t end = this->sensitivities.gradient != nullptr ? this->n_pairs : 0;
    Scalar grad_mu[Tile::columns] = {};
    Scalar grad_sigma[Tile::columns] = {};
    for (std::int64_t pair = chunk * geometry_chunk; pair < smaller(end, (chunk + 1) * geometry_chunk); ++pair) {
      const auto radial = this->radial(this->length(pair));
      const std::int64_t start = pair * sums.n_columns + peaks.first;
      peaks.for_each_column([&](int k) {
        const auto peak = peaks[k];
        const Scalar known = this->known_sensitivities[start + k];
        const Number sensitivity = chain_rule(peak.gaussian(radial, known) * radial.envelope, known, Scalar(1));
        const Number common = sensitivity * peak.sigma * peak.offset(radial) * -this->sensitivities.gradient[start + k];
        grad_mu[k] += stored_part(zero_if(known == 0, common * peak.sigma * peak.inverse_mu * peak.inverse_mu));
        grad_sigma[k] += stored_part(zero_if(known == 0, common * peak.offset(radial)));
      });
    }
    peaks.for_each_column([&](int k) {
      sums.at(0, peaks.first + k, chunk) = grad_mu[k];
      sums.at(1, peaks.first + k, chunk) = grad_sigma[k];
    });
  }
};

}  // namespace kmlip::detail
