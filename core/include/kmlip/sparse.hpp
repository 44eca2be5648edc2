// A pair list as a KokkosSparse graph or matrix, with no copy. Only this header needs Kokkos Kernels.
//
// Row a holds the pairs whose `first` is a, and a pair's column is its `second`. A column is repeated where an atom
// has several images within the cutoff, and the columns of a row are in no order. The result borrows the list's arrays.
#pragma once

#include <KokkosSparse_CrsMatrix.hpp>
#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/views.hpp>
#include <optional>
#include <stdexcept>

namespace kmlip {

template <class Space, class Scalar>
using SparseMatrix =
    KokkosSparse::CrsMatrix<const Scalar, const std::int64_t, Kokkos::Device<Space, typename Space::memory_space>,
                            Kokkos::MemoryTraits<Kokkos::Unmanaged>, const std::int32_t>;

template <class Space>
using SparseGraph = typename SparseMatrix<Space, double>::staticcrsgraph_type;

/// Returns the list as a graph. The pairs must be sorted by `first`, as a search leaves them, and have no fault.
/// For a list with padding, `count` must be the number of its real pairs.
template <class Space>
SparseGraph<Space> sparse_graph(const Pairs<Space>& pairs, std::optional<std::int64_t> count = {}) {
  if (pairs.by_first.order.size() > 0) {
    throw std::invalid_argument("kmlip: a sparse graph needs pairs that are sorted by first, with an empty order");
  }
  if (pairs.by_first.n_segments() < 0) throw std::invalid_argument("kmlip: a sparse graph needs by_first.offsets");
  detail::expect_shape("second", pairs.by_second.ids, pairs.by_first.n_items());
  const std::int64_t n_entries = count.value_or(pairs.by_first.n_items());
  detail::expect_size("count", n_entries, pairs.by_first.n_items());
  using Graph = SparseGraph<Space>;
  return Graph(typename Graph::entries_type(pairs.by_second.ids.data(), n_entries),
               typename Graph::row_map_type(pairs.by_first.offsets.data(), pairs.by_first.offsets.size()));
}

/// Returns the list as a (centers, n_atoms) matrix with a value for each pair. Multiplying features by it equals envsum
/// with one sensitivity.
template <class Space, class Scalar>
SparseMatrix<Space, Scalar> sparse_matrix(const Pairs<Space>& pairs, View<Space, const Scalar*> values,
                                          std::int64_t n_atoms, std::optional<std::int64_t> count = {}) {
  detail::expect_shape("values", values, pairs.by_first.n_items());
  const SparseGraph<Space> graph = sparse_graph(pairs, count);
  using Matrix = SparseMatrix<Space, Scalar>;
  return Matrix("kmlip::pairs", n_atoms, typename Matrix::values_type(values.data(), graph.entries.size()), graph);
}

}  // namespace kmlip
