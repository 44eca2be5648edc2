// The gradients of parameters that all rows share, on a CPU or a GPU. Another kernel sums them within fixed chunks of
// rows, and the kernel here sums over the chunks. The order of the sums does not depend on the number of CPU threads.
// In the GPU form it depends on the schedule's reduction_threads.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/teams.hpp>

namespace kmlip::detail {

/// The partial sums for two vectors of parameters. As a kernel, one team totals one parameter, in float64.
template <class Scalar>
struct ParameterSums {
  Scalar* by_chunk;      // (columns, 2, chunks)
  Scalar* gradients[2];  // The results. Either may be null.
  std::int64_t n_chunks;
  int n_columns;

  /// The length of a column's row. Rows that lie a multiple of 4 KiB apart would compete for one set of a CPU's cache.
  KOKKOS_FORCEINLINE_FUNCTION static std::int64_t row_size(std::int64_t n_chunks) { return n_chunks | 15; }
  static std::int64_t size_for(std::int64_t n_chunks, std::int64_t n_columns) {
    return 2 * row_size(n_chunks) * n_columns;
  }
  static std::int64_t bytes_for(std::int64_t n_chunks, std::int64_t n_columns) {
    return size_for(n_chunks, n_columns) * std::int64_t{sizeof(Scalar)};
  }

  KOKKOS_FORCEINLINE_FUNCTION bool wanted() const { return gradients[0] != nullptr || gradients[1] != nullptr; }

  KOKKOS_FORCEINLINE_FUNCTION Scalar& at(int which, int column, std::int64_t chunk) const {
    return by_chunk[(wide_product(column, 2) + which) * row_size(n_chunks) + chunk];
  }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int which = team.league_rank() % 2;
    const int column = team.league_rank() / 2;
    Scalar* const target = which == 0 ? gradients[0] : gradients[1];
    if (target == nullptr) return;
    const auto total =
        sum_in_team<double>(team, n_chunks, [&](std::int64_t chunk) { return at(which, column, chunk); });
    if (team.team_rank() == 0) target[column] = Scalar(total);
  }

  template <class Space, class Schedule>
  void finish(const char* label, const Space& space, const Schedule& schedule) const {
    const TeamShape shape{wide_product(n_columns, 2), schedule.reduction_threads, 0};
    if (wanted()) launch_either_teams<uses_gpu_form<Space, Schedule>>(label, space, shape, *this);
  }
};

}  // namespace kmlip::detail
