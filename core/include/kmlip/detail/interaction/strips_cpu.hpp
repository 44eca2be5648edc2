// A run of consecutive columns that a CPU thread keeps in its vector registers, and its products with rows in memory.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/segments/reader.hpp>

namespace kmlip::detail {

/// Some rows of a matrix, from the first column of a strip on. A null `start` stands for zeros.
template <class Element>
struct StripRows {
  Element* start;
  std::int64_t width;
  Slots chosen;

  Element* row(int k) const { return start + k * width; }
};

template <class Scalar, int Lanes, int Vectors>
struct Strip {
  using Vectorised = Simd<Scalar, Lanes>;
  using Vector = typename Vectorised::Vector;
  using Source = StripRows<const Scalar>;
  static constexpr int n_columns = Lanes * Vectors;

  Vector parts[Vectors] = {};

  [[gnu::always_inline]] static Strip load(const Scalar* row) {
    Strip strip;
    for (int v = 0; v < Vectors; ++v) strip.parts[v] = Vectorised::load(row + v * Lanes);
    return strip;
  }
  [[gnu::always_inline]] void store(Scalar* row) const {
    for (int v = 0; v < Vectors; ++v) Vectorised::store(row + v * Lanes, parts[v]);
  }

  [[gnu::always_inline]] void add_row(Scalar factor, const Scalar* row) {
    for (int v = 0; v < Vectors; ++v) parts[v] += factor * Vectorised::load(row + v * Lanes);
  }

  /// Adds the sum of factors[k] times row k. Null factors stand for zeros.
  [[gnu::always_inline]] void add_rows(const Scalar* factors, const Source& rows) {
    if (factors == nullptr || rows.start == nullptr) return;
    for (int k = rows.chosen.begin; k < rows.chosen.end; ++k) add_row(factors[k], rows.row(k));
  }

  /// The products with a row, added up to one vector.
  [[gnu::always_inline]] Vector times(const Scalar* row) const {
    Vector sums[2] = {};
    for (int v = 0; v < Vectors; ++v) sums[v % 2] += parts[v] * Vectorised::load(row + v * Lanes);
    return Vectors > 1 ? sums[0] + sums[1] : sums[0];
  }

  [[gnu::always_inline]] Scalar sum() const {
    Vector total = parts[0];
    for (int v = 1; v < Vectors; ++v) total += parts[v];
    return Vectorised::sum_of_lanes(total);
  }

  /// Adds this strip's dot product with row k to products[k].
  [[gnu::always_inline]] void add_dots_to(Scalar* products, const Source& rows) const {
    if (rows.start == nullptr) return;
    for (int k = rows.chosen.begin; k < rows.chosen.end; ++k)
      products[k] += Vectorised::sum_of_lanes(times(rows.row(k)));
  }

  [[gnu::always_inline]] void add_multiple_to(Scalar* row, Scalar factor) const {
    for (int v = 0; v < Vectors; ++v)
      Vectorised::store(row + v * Lanes, Vectorised::load(row + v * Lanes) + factor * parts[v]);
  }

  /// Adds factors[k] times this strip to row k. Null factors stand for zeros.
  [[gnu::always_inline]] void add_multiples_to(const StripRows<Scalar>& rows, const Scalar* factors) const {
    if (factors == nullptr) return;
    for (int k = rows.chosen.begin; k < rows.chosen.end; ++k) add_multiple_to(rows.row(k), factors[k]);
  }
};

/// Adds the sum over k < count of factor(k, t) times message k to row t of `target`. add_message(strip, k) must add
/// message k to the strip. There are at most `Most` messages, which stay in the first-level cache between the two sums.
template <int Most, class AnyStrip, class AddMessage, class Factor, class Scalar>
[[gnu::always_inline]] inline void add_outer_products(AnyStrip zeros, int count, const AddMessage& add_message,
                                                      const Factor& factor, const StripRows<Scalar>& target) {
  alignas(64) Scalar messages[Most][AnyStrip::n_columns];
  for (int k = 0; k < count; ++k) {
    AnyStrip message = zeros;
    add_message(message, k);
    message.store(messages[k]);
  }
  for (int t = target.chosen.begin; t < target.chosen.end; ++t) {
    AnyStrip sum = AnyStrip::load(target.row(t));
    for (int k = 0; k < count; ++k) sum.add_row(factor(k, t), messages[k]);
    sum.store(target.row(t));
  }
}

/// Covers `width` columns with the widest strips that fit, and calls visit(strip, first_column) with zeros for each.
/// Without `AnyWidth`, the columns must fill whole vectors.
template <class Scalar, bool AnyWidth = true, class Visit>
[[gnu::always_inline]] inline void for_each_strip(std::int64_t width, const Visit& visit) {
  constexpr int wide = simd_bytes / int{sizeof(Scalar)};
  std::int64_t column = 0;
  const auto cover = [&](auto zeros) KMLIP_INLINE {
    for (; column + zeros.n_columns <= width; column += zeros.n_columns) visit(zeros, column);
  };
  // Eight sums at a time hide the latency of a fused multiply-add.
  cover(Strip<Scalar, wide, 8>{});
  cover(Strip<Scalar, wide, 4>{});
  cover(Strip<Scalar, wide, 2>{});
  cover(Strip<Scalar, wide, 1>{});
  if constexpr (AnyWidth) cover(Strip<Scalar, 1, 1>{});
}

}  // namespace kmlip::detail
