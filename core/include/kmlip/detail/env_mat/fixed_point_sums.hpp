// Sums that take their terms in any order and still give the same bits, because they add them as integers. The largest
// term of each atom sets its scale, and the integers have more bits than the terms.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/relaxed_atomics.hpp>
#include <kmlip/detail/math/elementary.hpp>

namespace kmlip::detail {

/// `Width` sums for each atom. Clear them, measure every term, and only then add. The sums of an atom that gets no term
/// are never touched, and in a table of atoms and their images most get none.
template <class Scalar, int Width>
struct IntegerSums {
  using Form = FloatFormat<double>;
  using Word = std::uint64_t;  // Holds a signed number, and wraps.
  /// A float64 term fills a word, so its sums count how often they wrap. A float32 term leaves room for all the others.
  static constexpr bool has_carries = sizeof(Scalar) > 4;
  static constexpr int stride = Width + 1;
  static constexpr int untouched = 0, not_finite = 2 * Form::bias + 1;

  struct Step {
    Word before, term;
  };

  std::int64_t n_atoms;
  int bits;  // Of a term: at least 31.
  Word* words;
  std::int32_t* carries;
  std::int32_t* exponents;  // Biased, of the largest term.
  bool are_shared = true;   // Between threads.

  IntegerSums(Arena& arena, std::int64_t size, std::int64_t most_terms)
      : n_atoms(size),
        bits(has_carries ? 61 : 62 - ceil_log2(most_terms)),
        words(arena.take<Word>(n_atoms * stride)),
        carries(arena.take<std::int32_t>(has_carries ? n_atoms * Width : 0)),
        exponents(arena.take<std::int32_t>(n_atoms)) {}

  KOKKOS_FORCEINLINE_FUNCTION static double two_to(int power) {
    return Form::number(Form::Bits(power + Form::bias) << Form::fraction_bits);
  }
  /// The terms are below four times 2 to this power.
  KOKKOS_FORCEINLINE_FUNCTION static int power_for(int exponent) {
    return smaller(exponent, not_finite - 2) - Form::bias;
  }

  KOKKOS_FORCEINLINE_FUNCTION void clear(std::int64_t atom) const { exponents[atom] = untouched; }

  /// Whoever finds the atom untouched zeroes its sums. That is at least the first to come, and maybe several.
  template <bool Tiled>
  KOKKOS_FORCEINLINE_FUNCTION void measure(std::int64_t atom, const Kokkos::Array<Scalar, Width>& terms) const {
    int exponent = untouched + 1;
    for (int k = 0; k < Width; ++k)
      exponent = larger(exponent, int(Form::bits(double(terms[k])) >> Form::fraction_bits) & not_finite);
    const int so_far = peek(exponents + atom);
    if (exponent <= so_far) return;
    are_shared ? Kokkos::atomic_max(exponents + atom, exponent) : void(exponents[atom] = exponent);
    if (so_far != untouched) return;
    if constexpr (Tiled) {
      *reinterpret_cast<Pack<Word, stride>*>(words + atom * stride) = {};
    } else {
      for (int k = 0; k < Width; ++k) publish(words + atom * stride + k, 0);
    }
    for (int k = 0; k < Width && has_carries; ++k) publish(carries + atom * Width + k, 0);
  }

  /// Pass the result to `carry`. A GPU has to wait for it, so add several terms first.
  KOKKOS_FORCEINLINE_FUNCTION Step add(std::int64_t atom, int exponent, int column, Scalar term) const {
    if (exponent == not_finite) return {};
    const auto scaled = Word(std::int64_t(double(term) * two_to(-power_for(exponent)) * two_to(bits - 2)));
    Word& sum = words[atom * stride + column];
    if (!are_shared) return {(sum += scaled) - scaled, scaled};
    if constexpr (has_carries) return {Kokkos::atomic_fetch_add(&sum, scaled), scaled};
    Kokkos::atomic_add(&sum, scaled);
    return {};
  }

  KOKKOS_FORCEINLINE_FUNCTION void carry(std::int64_t atom, int column, Step step) const {
    const Word after = step.before + step.term;
    if (has_carries && std::int64_t((after ^ step.before) & (after ^ step.term)) < 0)
      Kokkos::atomic_add(carries + atom * Width + column, std::int64_t(step.term) < 0 ? -1 : 1);
  }

  KOKKOS_FORCEINLINE_FUNCTION double at(std::int64_t atom, int column) const {
    const int exponent = exponents[atom];
    if (exponent == untouched) return 0;
    if (exponent == not_finite) return not_a_number<double>;
    auto sum = double(std::int64_t(words[atom * stride + column]));
    if constexpr (has_carries) sum += carries[atom * Width + column] * two_to(64);
    return sum * two_to(2 - bits) * two_to(power_for(exponent));
  }
};

}  // namespace kmlip::detail
