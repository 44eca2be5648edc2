#include "kokkos_kernels_envsum.hpp"

#include <KokkosBatched_Gemm_Decl.hpp>
#include <KokkosSparse_CrsMatrix.hpp>
#include <KokkosSparse_spmv.hpp>
#include <algorithm>
#include <kmlip/sparse.hpp>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace kmlip::oracle {
namespace {

using Team = Kokkos::TeamPolicy<Space>::member_type;

/// Calls visit(entry, slot, sensitivity) for the entries of the sparse matrix.
template <class Visit>
void for_each_entry(const SortedPairs& pairs, int n_sensitivities, const Visit& visit) {
  const Array<int*> offsets = pairs.offsets;
  Kokkos::parallel_for(
      "oracle::entries", (offsets.size() - 1) * n_sensitivities, KOKKOS_LAMBDA(int row) {
        const int begin = offsets(row / n_sensitivities);
        const int count = offsets(row / n_sensitivities + 1) - begin;
        const int sensitivity = row % n_sensitivities;
        for (int k = 0; k < count; ++k)
          visit(begin * n_sensitivities + sensitivity * count + k, begin + k, sensitivity);
      });
}

template <class Scalar>
void gather(View<Space, const Scalar**> source, const Array<int*>& rows, const Array<Scalar**>& target) {
  const std::size_t width = target.extent(1);
  Kokkos::parallel_for(
      "oracle::gather", target.size(),
      KOKKOS_LAMBDA(std::size_t k) { target.data()[k] = source(rows(k / width), k % width); });
}

struct SetColumn {
  Array<int*> columns, senders;
  KOKKOS_FUNCTION void operator()(int entry, int slot, int /*sensitivity*/) const { columns(entry) = senders(slot); }
};

template <class Scalar>
struct SetValue {
  Array<Scalar*> values;
  Array<int*> pairs;
  View<Space, const Scalar**> sense;
  KOKKOS_FUNCTION void operator()(int entry, int slot, int sensitivity) const {
    values(entry) = sense(pairs(slot), sensitivity);
  }
};

Array<int*> row_offsets_of(const SortedPairs& pairs, int n_sensitivities) {
  const auto offsets = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), pairs.offsets);
  std::vector<int> rows{0};
  for (std::size_t atom = 0; atom + 1 < offsets.size(); ++atom) {
    for (int k = 0; k < n_sensitivities; ++k) rows.push_back(rows.back() + offsets(atom + 1) - offsets(atom));
  }
  return upload(rows);
}

}  // namespace

SortedPairs::SortedPairs(const std::vector<std::int64_t>& first, const std::vector<std::int64_t>& second, int n_atoms) {
  std::vector<int> order(first.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return first[a] < first[b]; });
  std::vector<int> starts(n_atoms + 1);
  std::vector<int> sorted_second(order.size());
  for (std::size_t slot = 0; slot < order.size(); ++slot) {
    ++starts[first[order[slot]] + 1];
    sorted_second[slot] = int(second[order[slot]]);
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  offsets = upload(starts);
  pairs = upload(order);
  senders = upload(sorted_second);
}

template <class Scalar>
SparseEnvsum<Scalar>::SparseEnvsum(SortedPairs pairs, int n_sensitivities)
    : pairs_(std::move(pairs)),
      row_offsets_(row_offsets_of(pairs_, n_sensitivities)),
      columns_("oracle::columns", pairs_.pairs.size() * n_sensitivities),
      values_("oracle::values", columns_.size()) {
  for_each_entry(pairs_, n_sensitivities, SetColumn{columns_, pairs_.senders});
}

template <class Scalar>
void SparseEnvsum<Scalar>::operator()(View<Space, const Scalar**> sense, View<Space, const Scalar**> features,
                                      View<Space, Scalar***> env) const {
  for_each_entry(pairs_, sense.extent_int(1), SetValue<Scalar>{values_, pairs_.pairs, sense});
  const int n_rows = row_offsets_.extent_int(0) - 1;
  const KokkosSparse::CrsMatrix<Scalar, int, Space, void, int> matrix(
      "oracle::matrix", n_rows, features.extent_int(0), values_.extent_int(0), values_, row_offsets_, columns_);
  const View<Space, Scalar**> rows(env.data(), n_rows, features.extent(1));
#ifdef KMLIP_ORACLE_BY_COLUMN
  // Kokkos Kernels 4.5 gives wrong products of strided vectors, so each column is copied.
  const Array<Scalar*> factor("oracle::factor", features.extent(0));
  const Array<Scalar*> product("oracle::product", n_rows);
  for (std::size_t column = 0; column < features.extent(1); ++column) {
    Kokkos::deep_copy(factor, Kokkos::subview(features, Kokkos::ALL, column));
    KokkosSparse::spmv("N", Scalar(1), matrix, factor, Scalar(0), product);
    Kokkos::deep_copy(Kokkos::subview(rows, Kokkos::ALL, column), product);
  }
#else
  KokkosSparse::spmv("N", Scalar(1), matrix, features, Scalar(0), rows);
#endif
}

template <class Scalar>
BatchedEnvsum<Scalar>::BatchedEnvsum(SortedPairs pairs, int n_sensitivities, int n_features)
    : pairs_(std::move(pairs)),
      sense_rows_("oracle::sense", pairs_.pairs.size(), n_sensitivities),
      feature_rows_("oracle::features", pairs_.pairs.size(), n_features) {}

template <class Scalar>
void BatchedEnvsum<Scalar>::operator()(View<Space, const Scalar**> sense, View<Space, const Scalar**> features,
                                       View<Space, Scalar***> env) const {
  using namespace KokkosBatched;
  gather(sense, pairs_.pairs, sense_rows_);
  gather(features, pairs_.senders, feature_rows_);
  const auto offsets = pairs_.offsets;
  const auto left = sense_rows_;
  const auto right = feature_rows_;
  const int vector_length = std::min(32, Kokkos::TeamPolicy<Space>::vector_length_max());
  Kokkos::parallel_for(
      "oracle::gemm", Kokkos::TeamPolicy<Space>(env.extent_int(0), Kokkos::AUTO, vector_length),
      KOKKOS_LAMBDA(const Team& team) {
        const int atom = team.league_rank();
        const std::size_t begin = offsets(atom);
        const std::size_t count = offsets(atom + 1) - begin;
        const View<Space, Scalar**> a(left.data() + begin * left.extent(1), count, left.extent(1));
        const View<Space, Scalar**> b(right.data() + begin * right.extent(1), count, right.extent(1));
        const View<Space, Scalar**> c(env.data() + atom * env.extent(1) * env.extent(2), env.extent(1), env.extent(2));
        TeamVectorGemm<Team, Trans::Transpose, Trans::NoTranspose, Algo::Gemm::Unblocked>::invoke(team, Scalar(1), a, b,
                                                                                                  Scalar(0), c);
      });
}

std::array<const void*, 3> multiply_in_place(const Pairs<Space>& pairs, int count, View<Space, const double*> values,
                                             View<Space, const double*> features, View<Space, double*> product) {
  const auto matrix = sparse_matrix(pairs, values, std::int64_t(features.size()), count);
  if (matrix.nnz() != count) throw std::logic_error("the matrix holds padding");
  KokkosSparse::spmv("N", 1.0, matrix, features, 0.0, product);
  return {matrix.graph.row_map.data(), matrix.graph.entries.data(), matrix.values.data()};
}

template class SparseEnvsum<float>;
template class SparseEnvsum<double>;
template class BatchedEnvsum<float>;
template class BatchedEnvsum<double>;

}  // namespace kmlip::oracle
