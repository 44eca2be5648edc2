// The contraction reads its terms from a table, so it serves any basis with no build. A work item takes `Width`
// channels: one on a GPU, and several SIMD vectors on a CPU.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/equivariant_arrays.hpp>
#include <type_traits>

namespace kmlip::detail {

template <class Scalar, class Number, int Width>
struct ContractionKernel : SymmetricContraction<Scalar> {
  Groups elements;

  /// Each member but the degree is the offset of a component in an atom's array.
  struct Term {
    int degree;  // 0 if an index is out of range.
    std::int64_t output, factors[3];
  };
  struct Channels {
    std::int64_t first;
    int count;

    template <class Visit>
    KOKKOS_FORCEINLINE_FUNCTION void for_each(const Visit& visit) const {
      KMLIP_GCC_PRAGMA("GCC ivdep")
      for (int k = 0; k < count; ++k) visit(first + k);
    }
  };

  KOKKOS_FORCEINLINE_FUNCTION std::int64_t n_strips() const { return divide_up(this->n_channels, Width); }
  KOKKOS_FORCEINLINE_FUNCTION Channels channels_of(std::int64_t strip) const {
    return {strip * Width, Width == 1 ? 1 : int(smaller<std::int64_t>(Width, this->n_channels - strip * Width))};
  }

  KOKKOS_FORCEINLINE_FUNCTION Term term_at(std::int64_t index) const {
    const std::int64_t* const row = this->terms + 4 * index;
    const int degree = row[3] != -1 ? 3 : row[2] != -1 ? 2 : 1;
    const auto is_below = [](std::int64_t value, std::int64_t end) { return value >= 0 && value < end; };
    if (!is_below(row[0], this->n_outputs) || !is_below(row[1], this->n_inputs) ||
        (degree > 1 && !is_below(row[2], this->n_inputs)) || (degree > 2 && !is_below(row[3], this->n_inputs)))
      return {};
    const std::int64_t width = this->n_channels;
    return {degree, row[0] * width, {row[1] * width, row[2] * width, row[3] * width}};
  }

  /// Calls run(degree), where `degree` is a std::integral_constant. It skips a term with a bad index.
  template <class Run>
  KOKKOS_FORCEINLINE_FUNCTION static void with_degree_of(const Term& term, const Run& run) {
    if (term.degree == 3) run(std::integral_constant<int, 3>{});
    if (term.degree == 2) run(std::integral_constant<int, 2>{});
    if (term.degree == 1) run(std::integral_constant<int, 1>{});
  }

  /// Multiplies `product` by the term's factors, other than the one at `Skipped`.
  template <int Degree, int Skipped = -1>
  KOKKOS_FORCEINLINE_FUNCTION Number times_factors(Number product, const Term& term, std::int64_t features) const {
    for (int k = 0; k < Degree; ++k) {
      if (k != Skipped) product = product * load<Number>(this->features, features + term.factors[k]);
    }
    return product;
  }

  KOKKOS_FORCEINLINE_FUNCTION void fill(Scalar* first_row, std::int64_t n_rows, Channels channels, Scalar value) const {
    for (std::int64_t row = 0; row < n_rows; ++row)
      channels.for_each([&](std::int64_t c) KMLIP_INLINE { first_row[row * this->n_channels + c] = value; });
  }
};

/// Writes an atom's results, or with `Backward` the gradient of its features.
template <class Scalar, class Number, int Width, bool Backward>
struct ContractAtoms : ContractionKernel<Scalar, Number, Width> {
  std::int64_t n_items() const { return this->elements.n_items * this->n_strips(); }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const auto atom = int(item / this->n_strips());
    const auto channels = this->channels_of(item % this->n_strips());
    const std::int64_t features = atom * this->n_inputs * this->n_channels;
    const std::int64_t results = atom * this->n_outputs * this->n_channels;
    Scalar* const sums = Backward ? this->features.gradient + features : this->result.value + results;
    const std::int64_t n_rows = Backward ? this->n_inputs : this->n_outputs;
    this->fill(sums, n_rows, channels, this->elements.template blank<Scalar>());
    if (!this->elements.in_a_segment(atom) || (Backward && this->result.gradient == nullptr)) return;

    for (std::int64_t index = 0; index < this->n_terms; ++index) {
      const auto term = this->term_at(index);
      if (term.degree == 0) return this->fill(sums, n_rows, channels, nan_if<Scalar>(true));
      const std::int64_t coefficients = (this->elements.id(atom) * this->n_terms + index) * this->n_channels;
      this->with_degree_of(term, [&](auto term_degree) KMLIP_INLINE {
        constexpr int degree = decltype(term_degree)::value;
        channels.for_each([&](std::int64_t c) KMLIP_INLINE {
          const auto coefficient = load<Number>(this->coefficients, coefficients + c);
          if constexpr (Backward) {
            pass_back<degree>(coefficient * this->result.gradient[results + term.output + c], term, features + c,
                              sums + c);
          } else {
            sums[term.output + c] += stored_part(this->template times_factors<degree>(coefficient, term, features + c));
          }
        });
      });
    }
  }

  template <int Degree, class Term>
  KOKKOS_FORCEINLINE_FUNCTION void pass_back(Number scale, const Term& term, std::int64_t features,
                                             Scalar* sums) const {
    const Scalar terms[3] = {stored_part(this->template times_factors<Degree, 0>(scale, term, features)),
                             stored_part(this->template times_factors<Degree, 1>(scale, term, features)),
                             stored_part(this->template times_factors<Degree, 2>(scale, term, features))};
    for (int k = 0; k < Degree; ++k) sums[term.factors[k]] += terms[k];
  }
};

/// Writes the gradients of some of an element's coefficients.
template <class Scalar, class Number, int Width>
struct ContractElements : ContractionKernel<Scalar, Number, Width> {
  /// The atoms are added up in runs, which keeps the rounding small, and on a CPU their features in the cache while a
  /// group of terms reads them.
  static constexpr int run_atoms = 64;
  static constexpr int group_terms = Width == 1 ? 1 : 32;

  std::int64_t n_items() const {
    return divide_up(this->n_terms, group_terms) * this->elements.n_segments * this->n_strips();
  }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const auto channels = this->channels_of(item % this->n_strips());
    const auto element = int(item / this->n_strips() % this->elements.n_segments);
    const std::int64_t first_term = item / this->n_strips() / this->elements.n_segments * group_terms;
    const auto n_group = smaller<std::int64_t>(group_terms, this->n_terms - first_term);
    Scalar* const sums = this->coefficients.gradient + (element * this->n_terms + first_term) * this->n_channels;
    this->fill(sums, n_group, channels, this->elements.template blank<Scalar>());
    if (this->result.gradient == nullptr) return;
    const Slots slots = this->elements.slots(element);
    for (Slots run{slots.begin, slots.begin}; run.begin < slots.end; run.begin = run.end) {
      run.end += smaller(run_atoms, slots.end - run.begin);
      for (std::int64_t k = 0; k < n_group; ++k) add_run(run, first_term + k, channels, sums + k * this->n_channels);
    }
  }

  template <class Channels>
  KOKKOS_FORCEINLINE_FUNCTION void add_run(Slots run, std::int64_t index, Channels channels, Scalar* sums) const {
    const auto term = this->term_at(index);
    Scalar partial[Width];
    for (Scalar& sum : partial) sum = nan_if<Scalar>(term.degree == 0);
    this->with_degree_of(term, [&](auto term_degree) KMLIP_INLINE {
      for (int slot = run.begin; slot < run.end; ++slot) {
        const std::int64_t first = this->elements.item(slot) * this->n_channels;
        channels.for_each([&](std::int64_t c) KMLIP_INLINE {
          const Number gradient = Number{} + this->result.gradient[first * this->n_outputs + term.output + c];
          partial[c - channels.first] += stored_part(
              this->template times_factors<decltype(term_degree)::value>(gradient, term, first * this->n_inputs + c));
        });
      }
    });
    channels.for_each([&](std::int64_t c) KMLIP_INLINE { sums[c] += partial[c - channels.first]; });
  }
};

}  // namespace kmlip::detail
