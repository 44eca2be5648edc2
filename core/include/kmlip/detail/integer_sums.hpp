// Sums that take their terms in any order and still give the same bits, because they add them as integers. The largest
// term of each atom sets its scale, and the integers have more bits than the terms.
#pragma once

#include <cstdint>
#include <kmlip/detail/arguments.hpp>
#include <kmlip/detail/elementary.hpp>
#include <kmlip/detail/pack.hpp>

namespace kmlip::detail {

/// `Width` sums for each atom. Clear them, measure every term, and only then add.
template <class Scalar, int Width>
struct IntegerSums {
  using Form = Binary<double>;
  static constexpr int n_words = sizeof(Scalar) / 4;  // Of each sum, from the leading bits down.
  static constexpr int word_stride = Width + 1, stride = n_words * word_stride;
  static constexpr int not_finite = 2 * Form::bias + 1;

  std::int64_t n_atoms;
  int bits;  // Of a term in a word, which leaves room for the most terms of a sum: at least 31.
  std::int64_t* words;
  std::int32_t* exponents;  // Biased, of the largest term.
  bool are_shared = true;   // Between threads.

  IntegerSums(Arena& arena, std::int64_t size, std::int64_t most_terms)
      : n_atoms(size),
        bits(62 - ceil_log2(most_terms)),
        words(arena.take<std::int64_t>(n_atoms * stride)),
        exponents(arena.take<std::int32_t>(n_atoms)) {}

  KOKKOS_FORCEINLINE_FUNCTION static double two_to(int power) {
    return Form::number(Form::Bits(power + Form::bias) << Form::fraction_bits);
  }
  /// The terms are below four times 2 to this power.
  KOKKOS_FORCEINLINE_FUNCTION static int power_for(int exponent) {
    return smaller(exponent, not_finite - 2) - Form::bias;
  }

  KOKKOS_FORCEINLINE_FUNCTION static int exponent_of(double term) {
    return int(Form::bits(term) >> Form::fraction_bits) & not_finite;
  }

  /// A work item is two words.
  KOKKOS_FORCEINLINE_FUNCTION void clear(std::int64_t item) const {
    reinterpret_cast<Pack<std::int64_t>*>(words)[item] = {};
    if (item % (stride / 2) == 0) exponents[item / (stride / 2)] = 1;
  }

  KOKKOS_FORCEINLINE_FUNCTION void measure(std::int64_t atom, int exponent) const {
    if (are_shared) return Kokkos::atomic_max(exponents + atom, exponent);
    exponents[atom] = larger(exponents[atom], exponent);
  }

  KOKKOS_FORCEINLINE_FUNCTION void add(std::int64_t atom, int exponent, int column, Scalar term) const {
    if (exponent == not_finite) return;
    double rest = double(term) * two_to(-power_for(exponent)) * two_to(bits - 2);
    for (int word = 0; word < n_words; ++word) {
      const auto leading = std::int64_t(rest);
      std::int64_t& sum = words[atom * stride + word * word_stride + column];
      are_shared ? Kokkos::atomic_add(&sum, leading) : void(sum += leading);
      rest = (rest - double(leading)) * two_to(bits);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION double at(std::int64_t atom, int column) const {
    if (exponents[atom] == not_finite) return Kokkos::Experimental::quiet_NaN<double>::value;
    double sum = 0;
    for (int word = n_words; word-- > 0;)
      sum = sum * two_to(-bits) + double(words[atom * stride + word * word_stride + column]);
    return sum * two_to(2 - bits) * two_to(power_for(exponents[atom]));
  }
};

}  // namespace kmlip::detail
