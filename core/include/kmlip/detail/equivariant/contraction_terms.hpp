// What both forms of the contraction share. They read the terms from a table, and so serve any basis with no build.
#pragma once

#include <cstdint>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/equivariant/arrays.hpp>

namespace kmlip::detail {

template <class Scalar>
struct ContractionTerms : SymmetricContraction<Scalar> {
  /// The gradients of the coefficients add up the atoms in runs, which keeps the rounding small.
  static constexpr int run_atoms = 64;

  Groups elements;

  /// The number of a term's factors, or 0 if an index is out of range.
  KOKKOS_FORCEINLINE_FUNCTION int degree_of(const std::int64_t* row) const {
    const int degree = row[3] != -1 ? 3 : row[2] != -1 ? 2 : 1;
    const auto is_below = [](std::int64_t value, std::int64_t end) { return value >= 0 && value < end; };
    const bool is_good = is_below(row[0], this->n_outputs) && is_below(row[1], this->n_inputs) &&
                         (degree < 2 || is_below(row[2], this->n_inputs)) &&
                         (degree < 3 || is_below(row[3], this->n_inputs));
    return is_good ? degree : 0;
  }
};

}  // namespace kmlip::detail
