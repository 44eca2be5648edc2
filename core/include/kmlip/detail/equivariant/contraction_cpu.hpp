// CPU form of the contraction. A work item takes several SIMD vectors of channels.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/equivariant/contraction_terms.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <type_traits>

namespace kmlip::detail {

inline constexpr int strip_channels = 128;

template <class Scalar, class Number>
struct ContractionCpu : ContractionTerms<Scalar> {
  /// Each member but the degree is the offset of a component in an atom's array.
  struct Term {
    int degree;  // 0 if an index is out of range.
    std::int64_t output, factors[3];
  };
  struct Channels {
    std::int64_t first;
    int count;

    template <class Visit>
    [[gnu::always_inline]] void for_each(const Visit& visit) const {
      KMLIP_GCC_PRAGMA("GCC ivdep")
      for (int k = 0; k < count; ++k) visit(first + k);
    }
  };

  [[gnu::always_inline]] std::int64_t n_strips() const { return divide_up(this->n_channels, strip_channels); }
  [[gnu::always_inline]] Channels channels_of(std::int64_t strip) const {
    return {strip * strip_channels,
            int(smaller<std::int64_t>(strip_channels, this->n_channels - strip * strip_channels))};
  }

  [[gnu::always_inline]] Term term_at(std::int64_t index) const {
    const std::int64_t* const row = this->terms + 4 * index;
    const int degree = this->degree_of(row);
    if (degree == 0) return {};
    const std::int64_t width = this->n_channels;
    return {degree, row[0] * width, {row[1] * width, row[2] * width, row[3] * width}};
  }

  /// Calls run(degree), where `degree` is a std::integral_constant. It skips a term with a bad index.
  template <class Run>
  [[gnu::always_inline]] static void with_degree_of(const Term& term, const Run& run) {
    if (term.degree == 3) run(std::integral_constant<int, 3>{});
    if (term.degree == 2) run(std::integral_constant<int, 2>{});
    if (term.degree == 1) run(std::integral_constant<int, 1>{});
  }

  /// Multiplies `product` by the term's factors, other than the one at `Skipped`.
  template <int Degree, int Skipped = -1>
  [[gnu::always_inline]] Number times_factors(Number product, const Term& term, std::int64_t features) const {
    for (int k = 0; k < Degree; ++k) {
      if (k != Skipped) product = product * load<Number>(this->features, features + term.factors[k]);
    }
    return product;
  }

  [[gnu::always_inline]] void fill(Scalar* first_row, std::int64_t n_rows, Channels channels, Scalar value) const {
    for (std::int64_t row = 0; row < n_rows; ++row)
      channels.for_each([&](std::int64_t c) KMLIP_INLINE { first_row[row * this->n_channels + c] = value; });
  }
};

/// Writes an atom's results, or with `Backward` the gradient of its features.
template <class Scalar, class Number, bool Backward>
struct ContractAtomsCpu : ContractionCpu<Scalar, Number> {
  std::int64_t n_items() const { return this->elements.n_items * this->n_strips(); }

  void operator()(std::int64_t item) const {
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
  [[gnu::always_inline]] void pass_back(Number scale, const Term& term, std::int64_t features, Scalar* sums) const {
    const Scalar terms[3] = {stored_part(this->template times_factors<Degree, 0>(scale, term, features)),
                             stored_part(this->template times_factors<Degree, 1>(scale, term, features)),
                             stored_part(this->template times_factors<Degree, 2>(scale, term, features))};
    for (int k = 0; k < Degree; ++k) sums[term.factors[k]] += terms[k];
  }
};

/// Writes the gradients of some of an element's coefficients.
template <class Scalar, class Number>
struct ContractElementsCpu : ContractionCpu<Scalar, Number> {
  /// The features of a run of atoms stay in the cache while this many terms read them.
  static constexpr int group_terms = 32;

  std::int64_t n_items() const {
    return divide_up(this->n_terms, group_terms) * this->elements.n_segments * this->n_strips();
  }

  void operator()(std::int64_t item) const {
    const auto channels = this->channels_of(item % this->n_strips());
    const auto element = int(item / this->n_strips() % this->elements.n_segments);
    const std::int64_t first_term = item / this->n_strips() / this->elements.n_segments * group_terms;
    const auto n_group = smaller<std::int64_t>(group_terms, this->n_terms - first_term);
    Scalar* const sums = this->coefficients.gradient + (element * this->n_terms + first_term) * this->n_channels;
    this->fill(sums, n_group, channels, this->elements.template blank<Scalar>());
    if (this->result.gradient == nullptr) return;
    const Slots slots = this->elements.slots(element);
    for (Slots run{slots.begin, slots.begin}; run.begin < slots.end; run.begin = run.end) {
      run.end += smaller(this->run_atoms, slots.end - run.begin);
      for (std::int64_t k = 0; k < n_group; ++k) add_run(run, first_term + k, channels, sums + k * this->n_channels);
    }
  }

  template <class Channels>
  [[gnu::always_inline]] void add_run(Slots run, std::int64_t index, Channels channels, Scalar* sums) const {
    const auto term = this->term_at(index);
    Scalar partial[strip_channels];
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
