// Sums whose bits do not depend on the order of their terms, because the terms are added as fixed-point integers. Used
// by both the CPU and GPU forms. The largest term of each atom sets the scale of its sums, and the integers have more
// bits than the terms' mantissas.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/relaxed_atomics.hpp>
#include <kmlip/detail/math/elementary.hpp>

namespace kmlip::detail {

/// `Width` sums for each atom. They are used in steps, each of which must be complete before the next begins: `clear`
/// every atom, `measure` every term to find the scales, `add` every term, and read the sums with `at`. The words of an
/// atom that gets no term are never accessed, which saves time in a table with ghost atoms, where most get none.
template <class Scalar, int Width>
struct FixedPointSums {
  using Format = FloatFormat<double>;
  using Word = std::uint64_t;  // A signed number in two's complement. The type is unsigned so that it may wrap around.
  /// A float64 term needs nearly a whole word, so its sums can overflow, and `carries` counts how often they do. A
  /// float32 term is scaled to leave room for the sum of all terms.
  static constexpr bool has_carries = sizeof(Scalar) > 4;
  static constexpr int stride = Width + 1;
  /// The values in `exponents` for an atom with no term, and for one with an infinite or NaN term.
  static constexpr int untouched = 0, not_finite = 2 * Format::bias + 1;

  /// A sum before an addition, and the term that was added. Together they tell whether the sum overflowed.
  struct Addition {
    Word before, term;
  };

  std::int64_t n_atoms;
  int bits;  // The number of bits that a term is scaled to: at least 31.
  Word* words;
  std::int32_t* carries;
  std::int32_t* exponents;    // The biased exponent of each atom's largest term.
  bool needs_atomics = true;  // False where only one thread adds to each atom.

  FixedPointSums(Arena& arena, std::int64_t size, std::int64_t max_terms)
      : n_atoms(size),
        bits(has_carries ? 61 : 62 - ceil_log2(max_terms)),
        words(arena.take<Word>(n_atoms * stride)),
        carries(arena.take<std::int32_t>(has_carries ? n_atoms * Width : 0)),
        exponents(arena.take<std::int32_t>(n_atoms)) {}

  KOKKOS_FORCEINLINE_FUNCTION static double two_to(int power) {
    return Format::number(Format::Bits(power + Format::bias) << Format::fraction_bits);
  }
  /// The power of two that scales an atom's terms: they are all below 4 * 2^power. It is capped so that 2^-power is a
  /// normal number.
  KOKKOS_FORCEINLINE_FUNCTION static int power_for(int exponent) {
    return smaller(exponent, not_finite - 2) - Format::bias;
  }

  KOKKOS_FORCEINLINE_FUNCTION void clear(std::int64_t atom) const { exponents[atom] = untouched; }

  /// Raises the atom's exponent to that of the largest of these terms. A thread that finds the atom untouched also
  /// zeroes its sums. Several threads may do so, which is harmless, since nothing is added until the next step.
  template <bool GpuForm>
  KOKKOS_FORCEINLINE_FUNCTION void measure(std::int64_t atom, const Kokkos::Array<Scalar, Width>& terms) const {
    int exponent = untouched + 1;
    for (int k = 0; k < Width; ++k)
      exponent = larger(exponent, int(Format::bits(double(terms[k])) >> Format::fraction_bits) & not_finite);
    const int so_far = relaxed_load(exponents + atom);
    if (exponent <= so_far) return;
    needs_atomics ? Kokkos::atomic_max(exponents + atom, exponent) : void(exponents[atom] = exponent);
    if (so_far != untouched) return;
    if constexpr (GpuForm) {
      pack_at<stride>(words + atom * stride) = {};
    } else {
      for (int k = 0; k < Width; ++k) relaxed_store(words + atom * stride + k, 0);
    }
    for (int k = 0; k < Width && has_carries; ++k) relaxed_store(carries + atom * Width + k, 0);
  }

  /// Adds a term. The result must be passed to `carry`. A GPU has to wait for the atomic to return it, so add several
  /// terms before the first call of `carry`.
  KOKKOS_FORCEINLINE_FUNCTION Addition add(std::int64_t atom, int exponent, int column, Scalar term) const {
    if (exponent == not_finite) return {};
    const auto scaled = Word(std::int64_t(double(term) * two_to(-power_for(exponent)) * two_to(bits - 2)));
    Word& sum = words[atom * stride + column];
    if (!needs_atomics) return {(sum += scaled) - scaled, scaled};
    if constexpr (has_carries) return {Kokkos::atomic_fetch_add(&sum, scaled), scaled};
    Kokkos::atomic_add(&sum, scaled);
    return {};
  }

  /// Counts the overflow of an addition, if there was one.
  KOKKOS_FORCEINLINE_FUNCTION void carry(std::int64_t atom, int column, Addition addition) const {
    const Word after = addition.before + addition.term;
    if (has_carries && std::int64_t((after ^ addition.before) & (after ^ addition.term)) < 0)
      Kokkos::atomic_add(carries + atom * Width + column, std::int64_t(addition.term) < 0 ? -1 : 1);
  }

  /// The finished sum, or NaN if any of the atom's terms was not finite.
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
