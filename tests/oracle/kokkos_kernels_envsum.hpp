// envsum by Kokkos Kernels, in two ways that share no code with kmlip's, not even the grouping of pairs.
#pragma once

#include <Kokkos_Core.hpp>
#include <array>
#include <cstdint>
#include <kmlip/views.hpp>
#include <vector>

#include "arrays.hpp"

namespace kmlip::oracle {

/// The pairs sorted by receiver.
struct SortedPairs {
  Array<int*> offsets, pairs, senders;

  SortedPairs(const std::vector<std::int64_t>& first, const std::vector<std::int64_t>& second, int n_atoms);
};

/// A sparse matrix with a row per receiver and sensitivity, times the features: KokkosSparse::spmv.
template <class Scalar>
class SparseEnvsum {
 public:
  SparseEnvsum(SortedPairs pairs, int n_sensitivities);
  void operator()(View<Space, const Scalar**> sense, View<Space, const Scalar**> features,
                  View<Space, Scalar***> env) const;

 private:
  SortedPairs pairs_;
  Array<int*> row_offsets_, columns_;
  Array<Scalar*> values_;
};

/// Gathered rows, and a dense product per receiver: KokkosBatched::TeamVectorGemm.
template <class Scalar>
class BatchedEnvsum {
 public:
  BatchedEnvsum(SortedPairs pairs, int n_sensitivities, int n_features);
  void operator()(View<Space, const Scalar**> sense, View<Space, const Scalar**> features,
                  View<Space, Scalar***> env) const;

 private:
  SortedPairs pairs_;
  Array<Scalar**> sense_rows_, feature_rows_;
};

/// KokkosSparse's product of kmlip::sparse_matrix and the features. Returns the arrays that the matrix holds.
std::array<const void*, 3> multiply_in_place(const Pairs<Space>& pairs, int count, View<Space, const double*> values,
                                             View<Space, const double*> features, View<Space, double*> product);

}  // namespace kmlip::oracle
