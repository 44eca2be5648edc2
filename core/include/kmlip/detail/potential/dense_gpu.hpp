// GPU form of the dense layers. A team takes a tile of the output, and each thread keeps some rows by some packs of it
// in registers. While the team multiplies one run of the input's columns, the next is on its way to scratch.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/thread_groups.hpp>
#include <kmlip/detail/potential/activations.hpp>
#include <kmlip/detail/potential/dense_problem.hpp>
#include <kmlip/detail/potential/dense_threads_gpu.hpp>

namespace kmlip::detail {

template <class Scalar, class Threads, class Schedule>
struct DenseGpu : Dense<Scalar> {
  using Unit = Pack<Scalar>;
  static constexpr int threads_across = Threads::threads_across, thread_rows = Threads::thread_rows;
  static constexpr int thread_packs = Threads::thread_packs;
  static constexpr int n_threads = Threads::n_threads, resident = Threads::resident;
  static constexpr int lanes = pack_lanes<Scalar>, run_depth = Threads::run_depth, run_packs = run_depth / lanes;
  static constexpr int threads_down = Threads::threads_down, tile_rows = thread_rows * threads_down;
  static constexpr int tile_packs = thread_packs * threads_across, tile_columns = tile_packs * lanes;
  using Team = ThreadGroup<n_threads>;
  using Sums = Unit[thread_rows][thread_packs];

  struct Run {
    Unit input[tile_rows][run_packs + 1];  // The spare pack spreads the rows over the banks.
    Unit weights[run_depth][tile_packs];
  };
  struct Scratch {
    Run runs[2];
    std::int64_t sources[tile_rows], targets[tile_rows];
    const Scalar* weights[tile_packs];
  };
  struct Corner {
    int member, row, column;
  };

  bool input_in_packs, output_in_packs;

  explicit DenseGpu(const Dense<Scalar>& dense)
      : Dense<Scalar>(dense),
        input_in_packs(are_in_packs(dense.input.row_step | dense.input.member_step | dense.depth, dense.input.data)),
        output_in_packs(are_in_packs(dense.output.row_step | dense.output.member_step | dense.n_columns,
                                     dense.output.data, dense.addend, dense.factors, dense.slopes)) {}

  KOKKOS_FORCEINLINE_FUNCTION int n_across() const { return divide_up(this->n_columns, tile_columns); }
  std::int64_t size() const { return wide_product(divide_up(this->n_rows, tile_rows), n_across()) * this->n_members; }

  KOKKOS_FORCEINLINE_FUNCTION static int column_of(const Corner& corner, int thread, int pack) {
    return corner.column + (Threads::across(thread) + pack * threads_across) * lanes;
  }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Team& team, Scratch& scratch, std::int64_t index) const {
    const int rest = int(index) / n_across();
    const Corner corner{rest % this->n_members, rest / this->n_members * tile_rows,
                        int(index) % n_across() * tile_columns};
    const int total_depth = this->depth;
    PerThread<Sums, n_threads> sums{};
    team.each([&](int thread) KMLIP_INLINE {
      if (thread < tile_rows) {
        const int row = smaller(corner.row + thread, this->n_rows - 1);
        scratch.sources[thread] = this->input.offset(row, corner.member);
        scratch.targets[thread] = this->output.offset(row, corner.member);
      }
      // A thread beyond the last column stages the first one, whose sums are never stored.
      const int staged = corner.column + thread % tile_packs * lanes;
      const bool is_read = total_depth > 0;
      if (thread < tile_packs)
        scratch.weights[thread] =
            this->weights + (is_read ? this->column_offset(corner.member, staged < this->n_columns ? staged : 0) : 0);
    });
    team.wait();
    KMLIP_NO_UNROLL
    for (int begin = -run_depth, next = 0; begin < total_depth; begin += run_depth, next ^= 1) {
      team.each([&](int thread) KMLIP_INLINE {
        if (begin + run_depth < total_depth)
          stage(scratch, scratch.runs[next], scratch.weights[thread % tile_packs], begin + run_depth, thread);
        if (begin >= 0) Threads::multiply(scratch.runs[next ^ 1], thread, sums[thread]);
      });
      Schedule::finish_copies();
      team.wait();
    }
    team.each([&](int thread) KMLIP_INLINE { finish(scratch, corner, thread, sums[thread]); });
  }

  /// The weights are padded with zeros to whole panels in both directions. The input is not.
  KOKKOS_FORCEINLINE_FUNCTION void stage(const Scratch& scratch, Run& run, const Scalar* weights, int begin,
                                         int thread) const {
    const int left = this->depth - begin;
    const int pack = thread % run_packs;
    const auto for_each_row = [&](const auto& copy) KMLIP_INLINE {
      KMLIP_UNROLL
      for (int first = 0; first < tile_rows; first += n_threads / run_packs) {
        const int row = first + thread / run_packs;
        copy(run.input[row][pack], this->input.data + scratch.sources[row] + begin + pack * lanes);
      }
    };
    if (input_in_packs && pack * lanes < left) {
      for_each_row([&](Unit& to, const Scalar* from) KMLIP_INLINE { Schedule::start_copy(&to, &pack_at(from)); });
    } else {
      for_each_row([&](Unit& to, const Scalar* from)
                       KMLIP_INLINE { to = partial_pack<lanes>(from, left - pack * lanes); });
    }
    KMLIP_UNROLL
    for (int first = 0; first < run_depth; first += n_threads / tile_packs) {
      const int k = first + thread / tile_packs;
      if (n_threads / tile_packs > run_depth && k >= run_depth) break;
      const int panel =
          n_threads / tile_packs > panel_width ? k / panel_width * panel_width : first / panel_width * panel_width;
      Unit& target = run.weights[k][Threads::place_of(k, thread % tile_packs)];
      if (run_depth == panel_width || panel < left) {
        Schedule::start_copy(&target, &pack_at(weights + this->run_offset(begin + panel) + (k - panel) * panel_width));
      } else {
        target = Unit::filled(0);
      }
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void finish(Scratch& scratch, const Corner& corner, int thread, Sums& sums) const {
    // The bias comes last, which leaves the compiler free to keep a sum and its factor in different register banks.
    KMLIP_UNROLL
    for (int p = 0; p < thread_packs; ++p) {
      const int column = column_of(corner, thread, p);
      const bool has_bias = this->bias != nullptr && column < this->n_columns;
      const Unit bias = has_bias ? pack_at(this->bias + this->bias_offset(corner.member, column)) : Unit::filled(0);
      for (auto& row_sums : sums) row_sums[p].add(bias);
    }
    const int first_row = corner.row + Threads::down(thread);
    const auto place_of = [&](int r) { return scratch.targets[Threads::down(thread) + r * threads_down]; };
    const auto for_each_pack = [&](const auto& visit) KMLIP_INLINE {
      KMLIP_UNROLL
      for (int r = 0; r < thread_rows; ++r) {
        const bool has_row = first_row + r * threads_down < this->n_rows;
        const std::int64_t place = place_of(r);
        KMLIP_UNROLL
        for (int p = 0; p < thread_packs; ++p) {
          const int column = column_of(corner, thread, p);
          if (has_row && column < this->n_columns) visit(sums[r][p], place + column, this->n_columns - column);
        }
      }
    };
    if (!output_in_packs) {
      return for_each_pack([&](const Unit& sum, std::int64_t place, int n_left) KMLIP_INLINE {
        for (int c = 0; c < lanes; ++c) {
          if (c < n_left) this->store(place + c, sum.lane[c]);
        }
      });
    }
    // Each step goes over all packs, so that its loads are in flight together.
    if (this->addend != nullptr)
      for_each_pack([&](Unit& sum, std::int64_t place, int)
                        KMLIP_INLINE { sum.add(Unit(pack_at(this->addend + place))); });
    if (this->factors != nullptr) {
      for_each_pack([&](Unit& sum, std::int64_t place, int) KMLIP_INLINE {
        const Unit factors = pack_at(this->factors + place);
        for (int c = 0; c < lanes; ++c) sum.lane[c] *= factors.lane[c];
      });
    }
    if (sizeof(Scalar) == 4 && this->slopes_at != nullptr) {
      for_each_pack([&](Unit& sum, std::int64_t place, int) KMLIP_INLINE {
        const Unit inputs = pack_at(this->slopes_at + place);
        for (int c = 0; c < lanes; ++c)
          sum.lane[c] *= activated<Activation::softplus, Schedule>(inputs.lane[c], Scalar(1)).slope;
      });
    }
    if (this->activation.kind == Activation::none)
      return for_each_pack([&](const Unit& sum, std::int64_t place, int)
                               KMLIP_INLINE { pack_at(this->output.data + place) = sum; });

    // The activations would be too long unrolled over all sums, so a loop reads them back from the free scratch.
    Unit* const own = reinterpret_cast<Unit*>(scratch.runs) + thread;
    static_assert(sizeof(scratch.runs) >= thread_rows * n_threads * sizeof(Unit));
    KMLIP_NO_UNROLL
    for (int p = 0; p < thread_packs; ++p) {
      for (int r = 0; r < thread_rows; ++r) own[r * n_threads] = p == 0 ? sums[r][0] : sums[r][thread_packs - 1];
      const int column = column_of(corner, thread, p);
      const int n_rows = column < this->n_columns
                             ? smaller(thread_rows, divide_up(larger(this->n_rows - first_row, 0), threads_down))
                             : 0;
      with_activation(this->activation.kind, [&](auto kind) KMLIP_INLINE {
        KMLIP_NO_UNROLL
        for (int r = 0; r < n_rows; ++r) {
          Unit values = own[r * n_threads];
          Unit slopes;
          for (int c = 0; c < lanes; ++c) {
            const auto result =
                activated<decltype(kind)::value, Schedule>(values.lane[c], Scalar(this->activation.alpha));
            slopes.lane[c] = this->keeps_inputs ? values.lane[c] : result.slope;
            values.lane[c] = result.value;
          }
          const std::int64_t place = place_of(r) + column;
          pack_at(this->output.data + place) = values;
          pack_at(this->slopes + place) = slopes;
        }
      });
    }
    static_assert(thread_packs <= 2);
  }
};

/// Large tiles reuse the most, and a small product needs smaller ones to keep the GPU busy. A head has one column.
template <class Schedule, class Space, class Scalar>
void dense_gpu(const Space& space, const Dense<Scalar>& dense) {
  constexpr int few_tiles = 64;
  const auto run = [&](auto threads, int least_tiles) {
    const DenseGpu<Scalar, decltype(threads), Schedule> kernel(dense);
    if (kernel.size() < least_tiles) return false;
    launch_fixed_teams<Schedule>("kmlip::potential::dense", space, kernel.size(), kernel);
    return true;
  };
  if (dense.n_columns == 1 && run(FusedThreads<Scalar, DenseTile<2, 1, 1, 1>>{}, 0)) return;
  if constexpr (can_split_products<Schedule, Scalar>) {
    if (dense.depth >= least_split_depth && Schedule::are_tile_products_fast(space) &&
        (run(SplitThreads<DenseTile<8, 8, 2, 1>, Schedule>{}, 2 * few_tiles) ||
         run(SplitThreads<DenseTile<8, 2, 2, 2>, Schedule>{}, 2 * few_tiles) ||
         run(SplitThreads<DenseTile<8, 1, 1, 4>, Schedule>{}, 0)))
      return;
  }
  constexpr bool is_single = sizeof(Scalar) == 4;
  if (run(FusedThreads<Scalar, DenseTile<8, is_single ? Schedule::dense_thread_rows : 4, 2, 1>>{}, few_tiles)) return;
  run(FusedThreads<Scalar, DenseTile<8, 1, 1, is_single ? 4 : 2>>{}, 0);
}

}  // namespace kmlip::detail
