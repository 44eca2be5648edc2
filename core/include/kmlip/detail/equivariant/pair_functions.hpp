// The spherical harmonics and the Bessel basis. A work item takes one row, on a CPU or a GPU.
#pragma once

#include <cstdint>
#include <kmlip/detail/equivariant/coupling.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/equivariant/arrays.hpp>

namespace kmlip::detail {

/// The harmonics of degree L are those of L - 1 coupled with the direction, times this, which makes them √(2L + 1) at
/// the pole.
template <int L>
struct RaisingFactor {
  static constexpr double value =
      racah::root(double(2 * L + 1) / (2 * L - 1)) / racah::real_coefficient(L - 1, 1, L, 0, 0, 0);
};

template <class Scalar, class Number, int MaxDegree>
struct HarmonicsKernel : SphericalHarmonics<Scalar> {
  static constexpr int n_columns = (MaxDegree + 1) * (MaxDegree + 1);

  KOKKOS_FUNCTION void operator()(std::int64_t row) const {
    const Vector3Of<Number> vector = load_row<Number>(this->vectors, row);
    const Number inverse = Length<Number>::of_square(vector.dot(vector)).inverse;
    const Number unit[3] = {vector.x * inverse, vector.y * inverse, vector.z * inverse};
    Number values[n_columns] = {};
    values[0] = values[0] + Scalar(1);
    Number grad_unit[3] = {};
    raise<1>(row, unit, values, grad_unit);
    if (this->harmonics.value != nullptr) {
      for (int k = 0; k < n_columns; ++k) this->harmonics.value[row * n_columns + k] = stored_part(values[k]);
    }
    if (this->vectors.gradient == nullptr) return;
    const Number radial = grad_unit[0] * unit[0] + grad_unit[1] * unit[1] + grad_unit[2] * unit[2];
    for (int k = 0; k < 3; ++k)
      this->vectors.gradient[3 * row + k] = stored_part((grad_unit[k] - radial * unit[k]) * inverse);
  }

  /// Fills the degrees from L on. A harmonic is symmetric in its L factors of the direction, so its gradient is L times
  /// that for the last of them.
  template <int L>
  KOKKOS_FORCEINLINE_FUNCTION void raise(std::int64_t row, const Number* unit, Number* values,
                                         Number* grad_unit) const {
    if constexpr (L <= MaxDegree) {
      using Step = Coupling<L - 1, 1, L>;
      constexpr auto factor = Scalar(RaisingFactor<L>::value);
      constexpr int first = L * L;
      const Number* const lower = values + first - Step::n_left;
      const Number scaled[3] = {unit[0] * factor, unit[1] * factor, unit[2] * factor};
      Step::template add_product<Scalar>(lower, scaled, values + first);
      if (this->vectors.gradient != nullptr) {
        Scalar gradient[Step::n_results];
        for (int k = 0; k < Step::n_results; ++k)
          gradient[k] = L * factor * gradient_at(this->harmonics, row * n_columns + first + k);
        Number unused[Step::n_left] = {};
        Step::add_gradients(gradient, lower, unit, unused, grad_unit);
      }
      raise<L + 1>(row, unit, values, grad_unit);
    }
  }
};

template <class Scalar, class Number>
struct BesselKernel : BesselBasis<Scalar> {
  struct WithSlope {
    Number value, slope;
  };

  /// sin(x) / x by its Taylor series, which on [0, π] needs no range reduction and has no pole.
  KOKKOS_FORCEINLINE_FUNCTION static WithSlope sinc(Number x) {
    const Number square = x * x;
    WithSlope sum{Number{} + Scalar(1), Number{}};
    for (int k = sizeof(Scalar) == 4 ? 10 : 16; k > 0; --k) {
      const Scalar ratio = Scalar(-1) / Scalar(2 * k * (2 * k + 1));
      sum = {square * sum.value * ratio + Scalar(1), (square * sum.slope + x * sum.value * Scalar(2)) * ratio};
    }
    return sum;
  }

  KOKKOS_FORCEINLINE_FUNCTION WithSlope envelope(Number u) const {
    const auto p = Scalar(this->exponent);
    Number power = Number{} + Scalar(1);
    for (int k = 1; k < int(this->exponent); ++k) power = power * u;
    const Number rest = -u + Scalar(1);
    const Number bracket = (rest * (p * (p + 1) / 2) + p) * rest + Scalar(1);
    return {-(power * u * bracket) + Scalar(1), power * rest * rest * (-p * (p + 1) * (p + 2) / 2)};
  }

  KOKKOS_FUNCTION void operator()(std::int64_t row) const {
    constexpr auto pi = Scalar(3.14159265358979323846);
    const auto inverse_cutoff = Scalar(1 / this->cutoff);
    const auto length = load<Number>(this->lengths, row);
    const bool is_beyond = value_of(length) >= Scalar(this->cutoff);
    const Number u = zero_if(is_beyond, length) * inverse_cutoff;
    const Scalar scale = zero_if(is_beyond, Kokkos::sqrt(2 * inverse_cutoff) * pi * inverse_cutoff) +
                         nan_if<Scalar>(value_of(length) < 0);
    const Number angle = u * pi;
    const WithSlope cut = envelope(u);
    const WithSlope first = sinc(angle);
    const Number sine = angle * first.value;
    const Number cosine = first.value + angle * first.slope;

    // The angle-sum rules step sin(nx) / x, its slope and cos(nx) from one n to the next.
    WithSlope wave = first;
    Number wave_cosine = cosine;
    Number gradient{};
    for (std::int64_t n = 1, index = row * this->n_functions; n <= this->n_functions; ++n, ++index) {
      if (this->basis.value != nullptr) this->basis.value[index] = stored_part(wave.value * cut.value) * scale;
      gradient += (wave.slope * cut.value * pi + wave.value * cut.slope) * gradient_at(this->basis, index);
      const Number next_cosine = wave_cosine * cosine - wave.value * angle * sine;
      wave = {wave.value * cosine + wave_cosine * first.value,
              wave.slope * cosine - wave.value * sine * Scalar(n + 1) + wave_cosine * first.slope};
      wave_cosine = next_cosine;
    }
    if (this->lengths.gradient != nullptr) this->lengths.gradient[row] = stored_part(gradient) * scale * inverse_cutoff;
  }
};

}  // namespace kmlip::detail
