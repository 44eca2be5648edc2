// GPU form of the dense layers. A team takes a tile of the output, and stages panel_width columns of its input and as
// many rows of its weights at a time. Each thread keeps 8 rows by 2 packs of sums in registers.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/potential/activations.hpp>
#include <kmlip/detail/potential/dense_problem.hpp>

namespace kmlip::detail {

template <class Scalar, class Schedule>
struct DenseGpu : Dense<Scalar> {
  using Unit = Pack<Scalar>;
  static constexpr int lanes = pack_lanes<Scalar>;
  static constexpr int thread_rows = 8, thread_packs = 2;
  static constexpr int threads_across = 8, threads_down = 16;
  static constexpr int tile_rows = thread_rows * threads_down;
  static constexpr int tile_packs = thread_packs * threads_across;
  static constexpr int tile_columns = tile_packs * lanes;

  struct Scratch {
    // The input is transposed, so that a thread loads its rows as packs. The extra pack spreads the stores over banks.
    Unit input[panel_width][tile_rows / lanes + 1];
    Unit weights[panel_width][tile_packs];
    std::int64_t sources[tile_rows];
  };

  struct Tile {
    int member, row, column;
  };

  KOKKOS_FORCEINLINE_FUNCTION int n_across() const { return divide_up(this->n_columns, tile_columns); }
  std::int64_t size() const { return wide_product(divide_up(this->n_rows, tile_rows), n_across()) * this->n_members; }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    Scratch& scratch = *fast_scratch_of<Schedule, Scratch>(team);
    const int rest = team.league_rank() / n_across();
    const Tile tile{rest % this->n_members, rest / this->n_members * tile_rows,
                    team.league_rank() % n_across() * tile_columns};
    for_team(team, tile_rows, [&](int r) {
      scratch.sources[r] = this->input.offset(smaller(tile.row + r, this->n_rows - 1), tile.member);
    });
    // A team of the full size takes one round. A smaller one stages everything again for each round.
    for (int first = 0; first < threads_across * threads_down; first += team.team_size()) {
      const int part = smaller(first + team.team_rank(), threads_across * threads_down - 1);
      const int down = part / threads_across;
      const int across = part % threads_across;
      Unit sums[thread_rows][thread_packs];
      for (int p = 0; p < thread_packs; ++p) {
        const int column = column_of(tile, across + p * threads_across);
        const bool has_bias = this->bias != nullptr && column < this->n_columns;
        const Unit bias = has_bias ? unit_at(this->bias + this->bias_offset(tile.member, column)) : Unit::filled(0);
        for (auto& row_sums : sums) row_sums[p] = bias;
      }
      for (int begin = 0; begin < this->depth; begin += panel_width) {
        team.team_barrier();
        stage(team, scratch, tile, begin);
        team.team_barrier();
        multiply(scratch, down, across, sums);
      }
      if (part == first + team.team_rank()) finish(tile, down, across, sums);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION static int column_of(const Tile& tile, int pack) { return tile.column + pack * lanes; }
  KOKKOS_FORCEINLINE_FUNCTION static Unit unit_at(const Scalar* aligned) {
    return *reinterpret_cast<const Unit*>(aligned);
  }

  /// The weights are padded with zeros to whole panels in both directions. The input is not.
  template <class Team>
  KOKKOS_FORCEINLINE_FUNCTION void stage(const Team& team, Scratch& scratch, const Tile& tile, int begin) const {
    for (int item = team.team_rank(); item < tile_rows * panel_width; item += team.team_size()) {
      const int r = item / panel_width;
      const int k = item % panel_width;
      scratch.input[k][r / lanes].lane[r % lanes] =
          begin + k < this->depth ? this->input.data[scratch.sources[r] + begin + k] : 0;
    }
    const Scalar* const run = this->weights + this->run_offset(begin);
    for (int item = team.team_rank(); item < panel_width * tile_packs; item += team.team_size()) {
      const int k = item / tile_packs;
      const int column = column_of(tile, item % tile_packs);
      scratch.weights[k][item % tile_packs] =
          column < this->n_columns ? unit_at(run + this->column_offset(tile.member, column) + k * panel_width)
                                   : Unit::filled(0);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION static void multiply(const Scratch& scratch, int down, int across,
                                                   Unit (&sums)[thread_rows][thread_packs]) {
    for (int k = 0; k < panel_width; ++k) {
      Unit weights[thread_packs];
      for (int p = 0; p < thread_packs; ++p) weights[p] = scratch.weights[k][across + p * threads_across];
      for (int part = 0; part < thread_rows / lanes; ++part) {
        const Unit rows = scratch.input[k][down * (thread_rows / lanes) + part];
        for (int r = 0; r < lanes; ++r) {
          for (int c = 0; c < thread_packs * lanes; ++c) {
            // The fused operation is explicit, so that a row rounds alike wherever in a tile it lies.
            Scalar& sum = sums[part * lanes + r][c / lanes].lane[c % lanes];
            sum = Kokkos::fma(rows.lane[r], weights[c / lanes].lane[c % lanes], sum);
          }
        }
      }
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void finish(const Tile& tile, int down, int across,
                                          const Unit (&sums)[thread_rows][thread_packs]) const {
    const int first_row = tile.row + down * thread_rows;
    const int n_rows = smaller(thread_rows, this->n_rows - first_row);
    for (int r = 0; r < thread_rows; ++r) {
      const std::int64_t place = r < n_rows ? this->output.offset(first_row + r, tile.member) : 0;
      for (int c = 0; c < thread_packs * lanes; ++c) {
        const int column = column_of(tile, across + c / lanes * threads_across) + c % lanes;
        if (r < n_rows && column < this->n_columns) this->store(place + column, sums[r][c / lanes].lane[c % lanes]);
      }
    }
    // The thread reads its own results back in a loop, since the activations unrolled over all sums would be too long.
    with_activation(this->activation.kind, [&](auto kind) {
      for (int item = 0; item < n_rows * thread_packs; ++item) {
        const int column = column_of(tile, across + item % thread_packs * threads_across);
        if (column >= this->n_columns) continue;
        const std::int64_t place = this->output.offset(first_row + item / thread_packs, tile.member) + column;
        for (int lane = 0; lane < lanes; ++lane) {
          const Activated<Scalar> result =
              activated<decltype(kind)::value>(this->output.data[place + lane], Scalar(this->activation.alpha));
          this->output.data[place + lane] = result.value;
          this->slopes[place + lane] = result.slope;
        }
      }
    });
  }
};

}  // namespace kmlip::detail
