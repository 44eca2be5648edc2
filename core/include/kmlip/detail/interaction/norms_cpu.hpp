// CPU form of the norms. A work item is a chunk of rows. It copies a tile of columns into local arrays, so that the
// arithmetic has a fixed trip count, no branch and no aliasing, and so vectorises.
#pragma once

#include <cstdint>
#include <cstring>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/interaction/norms.hpp>

namespace kmlip::detail {

template <class Scalar, class Number, int Order>
struct NormsCpu {
  static constexpr int n_components = (Order + 1) * (Order + 1);
  static constexpr int tile = 128 / int{sizeof(Scalar)};
  using Numbers = NumberArray<Number, tile>;
  using Scalars = NumberArray<Scalar, tile>;

  NormsKernel<Scalar, Number, Order> arrays;

  template <class Team>
  void operator()(const Team& team) const {
    for (std::int64_t column = 0; column < arrays.n_columns; column += tile)
      run_tile(team.league_rank(), column, int(smaller<std::int64_t>(tile, arrays.n_columns - column)));
  }

  static void copy(Scalar* target, const Scalar* source, int count) {
    // With a constant size, the copy of a whole tile is a few vector moves.
    count == tile ? std::memcpy(target, source, tile * sizeof(Scalar))
                  : std::memcpy(target, source, count * sizeof(Scalar));
  }

  /// Columns past `count`, and an array that is left out, give zeros.
  static void stage(Scalars& staged, const Scalar* array, std::int64_t start, int count) {
    if (array == nullptr || count < tile) staged = {};
    if (array != nullptr) copy(staged.values, array + start, count);
  }
  static void stage(Numbers& staged, const Input<Scalar>& input, std::int64_t start, int count) {
    if constexpr (std::is_same_v<Number, Scalar>) {
      stage(staged, input.value, start, count);
    } else {
      stage(staged.primals, input.value, start, count);
      stage(staged.tangents, input.tangent, start, count);
    }
  }

  void run_tile(std::int64_t chunk, std::int64_t column, int count) const {
    const std::int64_t width = arrays.n_columns;
    const auto epsilon = Scalar(arrays.epsilon);
    Numbers vector_scales;
    Numbers quad_scales;
    stage(vector_scales, arrays.vector_scales, column, count);
    stage(quad_scales, Order == 2 ? arrays.quad_scales : Input<Scalar>{}, column, count);
    Scalar grad_scales[2][tile] = {};
    for (std::int64_t row = chunk * norms_chunk; row < smaller(arrays.n_rows, (chunk + 1) * norms_chunk); ++row) {
      const std::int64_t start = row * n_components * width + column;
      Numbers tensors[n_components];
      Scalars weights;
      for (int k = 0; k < n_components; ++k) stage(tensors[k], arrays.tensors, start + k * width, count);
      stage(weights, arrays.norms.gradient, row * width + column, count);
      Scalar totals[tile];
      Scalar gradients[n_components][tile];
      for (int c = 0; c < tile; ++c) {
        Number t[9];
        for (int k = 0; k < 9; ++k) t[k] = k < n_components ? tensors[k][c] : Number{};
        const Norms<Scalar, Number, Order> found(t, epsilon);
        totals[c] = found.total(t, vector_scales[c], quad_scales[c]);
        grad_scales[0][c] += stored_part(found.vector * weights[c]);
        grad_scales[1][c] += stored_part(found.quad * weights[c]);
        found.gradients(t, vector_scales[c], quad_scales[c], weights[c],
                        [&](int k, Scalar gradient) { gradients[k][c] = gradient; });
      }
      if (arrays.norms.value != nullptr) copy(arrays.norms.value + row * width + column, totals, count);
      for (int k = 0; k < n_components && arrays.tensors.gradient != nullptr; ++k)
        copy(arrays.tensors.gradient + start + k * width, gradients[k], count);
    }
    for (int which = 0; which < Order && arrays.sums.wanted(); ++which) {
      for (int c = 0; c < count; ++c) arrays.sums.at(which, int(column) + c, chunk) = grad_scales[which][c];
    }
  }
};
template <class Scalar, class Number, int Order>
NormsCpu(NormsKernel<Scalar, Number, Order>) -> NormsCpu<Scalar, Number, Order>;

}  // namespace kmlip::detail
