// Sums over the slots that name an atom, over a row, and over a frame.
//
// A table does not list the slots that name an atom, and sorting them would take longer than all the rest. So their
// terms are added as integers, in which any order gives the same bits. The largest term of each atom sets its scale,
// and the integers have more bits than the terms.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/elementary.hpp>
#include <kmlip/detail/env_table.hpp>
#include <kmlip/detail/term_sums.hpp>

namespace kmlip::detail {

template <class Scalar, int Width>
struct IntegerSums {
  using Form = Binary<double>;
  static constexpr int n_words = sizeof(Scalar) / 4;  // Of each sum, from the leading bits down.
  static constexpr int stride = n_words * (Width == 3 ? 4 : Width);
  static constexpr int not_finite = 2 * Form::bias + 1;

  std::int64_t n_atoms;
  int bits;  // Of a term in a word, which leaves room for all the slots of a frame: at least 31.
  std::int64_t* words;
  std::int32_t* exponents;  // Biased, of the largest term.

  IntegerSums(Arena& arena, const EnvTable& table)
      : n_atoms(table.n_frames * table.n_atoms),
        bits(62 - ceil_log2(table.n_centers * table.n_slots)),
        words(arena.take<std::int64_t>(n_atoms * stride)),
        exponents(arena.take<std::int32_t>(n_atoms)) {}

  KOKKOS_FORCEINLINE_FUNCTION static double two_to(int power) {
    return Form::number(Form::Bits(power + Form::bias) << Form::fraction_bits);
  }
  /// The terms are below four times 2 to this power.
  KOKKOS_FORCEINLINE_FUNCTION static int power_for(int exponent) {
    return smaller(exponent, not_finite - 2) - Form::bias;
  }

  /// A work item takes every n_atoms-th word.
  KOKKOS_FORCEINLINE_FUNCTION void clear(std::int64_t item) const {
    for (int k = 0; k < stride; ++k) words[item + k * n_atoms] = 0;
    exponents[item] = 1;
  }

  KOKKOS_FORCEINLINE_FUNCTION void measure(std::int64_t atom, const Kokkos::Array<Scalar, Width>& terms) const {
    int largest = 0;
    for (int k = 0; k < Width; ++k)
      largest = larger(largest, int(Form::bits(terms[k]) >> Form::fraction_bits) & not_finite);
    Kokkos::atomic_max(exponents + atom, largest);
  }

  KOKKOS_FORCEINLINE_FUNCTION void add(std::int64_t atom, int column, Scalar term) const {
    if (exponents[atom] == not_finite) return;
    double rest = double(term) * two_to(-power_for(exponents[atom])) * two_to(bits - 2);
    for (int word = 0; word < n_words; ++word) {
      const auto leading = std::int64_t(rest);
      Kokkos::atomic_add(words + atom * stride + word * (stride / n_words) + column, leading);
      rest = (rest - double(leading)) * two_to(bits);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION double at(std::int64_t atom, int column) const {
    if (exponents[atom] == not_finite) return Kokkos::Experimental::quiet_NaN<double>::value;
    double sum = 0;
    for (int word = n_words; word-- > 0;)
      sum = sum * two_to(-bits) + double(words[atom * stride + word * (stride / n_words) + column]);
    return sum * two_to(2 - bits) * two_to(power_for(exponents[atom]));
  }
};

/// The vector of a slot, or with `right` its outer product with that one.
template <class Left, class Scalar, int Width>
struct SlotTerms {
  const Left* left;
  const Scalar* right;

  KOKKOS_FORCEINLINE_FUNCTION Scalar operator()(std::int64_t entry, int column) const {
    if constexpr (Width == 3) {
      return left[3 * entry + column];
    } else {
      return Scalar(left[3 * entry + column / 3]) * right[3 * entry + column % 3];
    }
  }
};

enum class SumStep : std::uint8_t { clear, measure, add, finish };

/// A work item of the last two steps takes `Columns` of a slot or an atom. For vectors, the sum over the atom's own row
/// is subtracted.
template <class Scalar, int Width, int Columns, SumStep Step>
struct SumByNeighbor : TableEntries {
  static constexpr int n_parts = Width / Columns;

  IntegerSums<Scalar, Width> sums;
  SlotTerms<Scalar, Scalar, Width> terms;
  Scalar* results;

  std::int64_t size() const {
    if (Step == SumStep::clear) return sums.n_atoms;
    return Step == SumStep::finish ? sums.n_atoms * n_parts
                                   : wide_product(n_entries(), Step == SumStep::add ? n_parts : 1);
  }

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const int first = int(item % n_parts) * Columns;
    if constexpr (Step == SumStep::clear) {
      sums.clear(item);
    } else if constexpr (Step == SumStep::measure) {
      Kokkos::Array<Scalar, Width> values;
      for (int k = 0; k < Width; ++k) values[k] = terms(item, k);
      if (is_filled(item)) sums.measure(neighbor_of(item), values);
    } else if constexpr (Step == SumStep::add) {
      const std::int64_t entry = item / n_parts;
      Scalar values[Columns];
      for (int k = 0; k < Columns; ++k) values[k] = terms(entry, first + k);
      if (!is_filled(entry)) return;
      const std::int64_t atom = neighbor_of(entry);
      for (int k = 0; k < Columns; ++k) sums.add(atom, first + k, values[k]);
    } else {
      const auto atom = int(item / n_parts);
      const auto own =
          row_sums<Scalar, Columns>(Width == 3 ? row(atom / n_atoms, atom % n_atoms) : Slots{0, 0}, terms, first);
      for (int k = 0; k < Columns; ++k)
        results[item * Columns + k] = Scalar(sums.at(atom, first + k) - own[k]) + blank<Scalar>();
    }
  }
};

struct TermsAreGiven {
  KOKKOS_FUNCTION void operator()(std::int64_t /*entry*/) const {}
};

/// produce(entry) may write the terms of a slot, just before they are first read.
template <class Space, class Scalar, int Width, class Produce = TermsAreGiven>
void sum_by_neighbor(const Space& space, const TableEntries& entries, const IntegerSums<Scalar, Width>& sums,
                     const SlotTerms<Scalar, Scalar, Width>& terms, Scalar* results, const Produce& produce = {}) {
  constexpr int columns = components_per_item<Space>;
  const SumByNeighbor<Scalar, Width, columns, SumStep::clear> clear{entries, sums, terms, results};
  const SumByNeighbor<Scalar, Width, columns, SumStep::measure> measure{entries, sums, terms, results};
  const SumByNeighbor<Scalar, Width, columns, SumStep::add> add{entries, sums, terms, results};
  const SumByNeighbor<Scalar, Width, columns, SumStep::finish> finish{entries, sums, terms, results};
  launch_range("kmlip::env_mat::clear_sums", space, clear.size(), clear);
  launch_range("kmlip::env_mat::measure_terms", space, measure.size(), Both{produce, measure});
  launch_range("kmlip::env_mat::add_terms", space, add.size(), add);
  launch_range<SmallBlocks>("kmlip::env_mat::finish_sums", space, finish.size(), finish);
}

/// Adds the outer products of shifts and vectors over each centre's row. A work item is a row of that matrix.
template <class Scalar>
struct SumShifted : TableEntries {
  SlotTerms<std::int32_t, Scalar, 9> terms;
  Scalar* results;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const auto center = int(item / 3);
    const auto sums = row_sums<Scalar, 3>(row(center / n_centers, center % n_centers), terms, 3 * int(item % 3));
    for (int k = 0; k < 3; ++k) results[3 * item + k] = sums[k] + blank<Scalar>();
  }
};

/// Adds up each chunk of each frame's matrices.
template <class From, class To>
struct SumMatrices {
  const From* matrices;
  To* sums;
  int per_frame, chunk, n_chunks;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const int first = int(item / 9 % n_chunks) * chunk;
    const From* column = matrices + 9 * (item / 9 / n_chunks * per_frame + first) + item % 9;
    Kokkos::Array<double, 1> sum{};
    add_terms(sum, {0, smaller(chunk, per_frame - first)},
              [&](int k) { return Kokkos::Array<double, 1>{double(column[wide_product(k, 9)])}; });
    sums[item] = To(sum[0]);
  }
};

/// The chunks depend on the size of a frame alone, so a frame has the same sum in any batch.
struct FrameSums {
  int n_frames, per_frame, chunk, n_chunks;
  double* partial;

  FrameSums(Arena& arena, std::int64_t frames, std::int64_t size)
      : n_frames(int(frames)),
        per_frame(int(size)),
        chunk(int(std::sqrt(double(size))) + 1),
        n_chunks(divide_up(per_frame, chunk)),
        partial(arena.take<double>(9 * frames * n_chunks)) {}

  template <class Space, class Scalar>
  void run(const Space& space, const Scalar* matrices, Scalar* sums) const {
    launch_range("kmlip::env_mat::sum_chunks", space, 9 * wide_product(n_frames, n_chunks),
                 SumMatrices<Scalar, double>{matrices, partial, per_frame, chunk, n_chunks});
    launch_range("kmlip::env_mat::sum_frames", space, wide_product(n_frames, 9),
                 SumMatrices<double, Scalar>{partial, sums, n_chunks, n_chunks, 1});
  }
};

}  // namespace kmlip::detail
