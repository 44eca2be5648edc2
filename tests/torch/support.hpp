// Inputs and plain references that the tests of kmlip::ops share.
#pragma once

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <kmlip/torch.hpp>
#include <set>

namespace kmlip::ops::testing {

using at::Tensor;
using Catch::Matchers::StartsWith;

/// first, second and the three shifts of each pair.
using PairSet = std::set<std::vector<std::int64_t>>;

/// Seeded atoms in a skewed cell. It is so wide that no neighbour within 3 is more than one cell away.
struct Crystal {
  Tensor cell, positions, species;

  explicit Crystal(std::int64_t n_atoms = 12, std::uint64_t seed = 0) {
    at::manual_seed(seed);
    cell = 4 * at::eye(3, at::kDouble) + 0.3 * at::rand({3, 3}, at::kDouble);
    positions = at::rand({n_atoms, 3}, at::kDouble).mm(cell);
    species = at::arange(n_atoms, at::kLong).remainder(2);
  }

  /// The 27 shifts to the cell and those around it.
  static Tensor shifts() { return at::cartesian_prod(std::vector(3, at::arange(-1, 2, at::kLong))); }

  /// The (atoms, atoms, 27, 3) vectors from each atom to each image of each atom.
  Tensor all_vectors() const {
    return (positions.unsqueeze(0) - positions.unsqueeze(1)).unsqueeze(2) + shifts().to(at::kDouble).mm(cell);
  }

  PairSet plain_pairs(double cutoff) const {
    const Tensor lengths = all_vectors().norm(2, 3);
    const Tensor found = (lengths.lt(cutoff) & lengths.gt(0)).nonzero();
    return set_of(at::cat({found.narrow(1, 0, 2), shifts().index({found.select(1, 2)})}, 1));
  }

  static PairSet set_of(const Tensor& rows) {
    PairSet pairs;
    const auto row = rows.accessor<std::int64_t, 2>();
    for (std::int64_t k = 0; k < rows.size(0); ++k)
      pairs.insert({row[k][0], row[k][1], row[k][2], row[k][3], row[k][4]});
    return pairs;
  }
};

/// The pairs of a list for which `is_kept` is true.
inline PairSet pairs_in(const Pairs& pairs, const Tensor& is_kept) {
  return Crystal::set_of(at::column_stack({pairs.first(), pairs.second(), pairs.shifts}).index({is_kept}));
}

inline PairSet pairs_in(const Pairs& pairs) { return pairs_in(pairs, pairs.first().ge(0)); }

inline bool is_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-11) {
  return actual.sizes() == expected.sizes() &&
         actual.allclose(expected, 0, tolerance * expected.abs().max().item<double>());
}

inline Tensor gradient_of(const Tensor& value, const Tensor& input) {
  return torch::autograd::grad({value.sum()}, {input}, {}, true, true)[0];
}

}  // namespace kmlip::ops::testing
