// CPU form of the dense layers. A work item takes a block of rows of one member. It keeps a tile of sums in registers,
// and applies the activation while the block is still in the cache.
#pragma once

#include <cstdint>
#include <cstring>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/potential/activations.hpp>
#include <kmlip/detail/potential/dense_problem.hpp>

namespace kmlip::detail {

template <class Scalar>
struct DenseCpu : Dense<Scalar> {
  static constexpr int lanes = simd_bytes / int{sizeof(Scalar)};
  static constexpr int tile_rows = simd_registers == 32 ? 8 : 6;
  static constexpr int tile_vectors = 2;
  static constexpr int block_rows = 24;
  using Vectorised = Simd<Scalar, lanes>;
  using Vector = typename Vectorised::Vector;

  /// If given, a row needs only so many columns of the output, or has only so many of the input that are not zero. The
  /// limits must not fall from one row to the next.
  const std::int32_t *column_limits = nullptr, *depth_limits = nullptr;

  int n_blocks() const { return divide_up(this->n_rows, block_rows); }
  std::int64_t size() const { return wide_product(n_blocks(), this->n_members); }

  template <class Team>
  void operator()(const Team& team) const {
    const int member = team.league_rank() / n_blocks();
    const int first = team.league_rank() % n_blocks() * block_rows;
    const int count = smaller(block_rows, this->n_rows - first);
    // A tile that runs past the last row computes that row again, and does not store it.
    const Scalar* sources[block_rows];
    std::int64_t places[block_rows];
    for (int r = 0; r < block_rows; ++r) {
      sources[r] = this->input.data + this->input.offset(first + smaller(r, count - 1), member);
      places[r] = this->output.offset(first + smaller(r, count - 1), member);
    }
    const int n_columns = column_limits != nullptr ? column_limits[first + count - 1] : this->n_columns;
    const int depth = depth_limits != nullptr ? depth_limits[first + count - 1] : this->depth;
    for (int column = 0; column < n_columns; column += tile_vectors * lanes) {
      for (int r = 0; r < count; r += tile_rows) run_tile(sources + r, places + r, count - r, member, column, depth);
    }
    for (int r = 0; r < count && this->slopes_at != nullptr; ++r) scale_row(places[r]);
    with_activation(this->activation.kind, [&](auto kind) {
      for (int r = 0; r < count; ++r) activate_row<decltype(kind)::value>(places[r]);
    });
  }

  /// Inlined, its loop would not have a register for each of its pointers.
  [[gnu::noinline]] void run_tile(const Scalar* const* sources, const std::int64_t* places, int count, int member,
                                  int column, int depth) const {
    std::int64_t starts[tile_vectors];
    Vector sums[tile_rows][tile_vectors];
    for (int v = 0; v < tile_vectors; ++v) {
      const int own = column + v * lanes < this->n_columns ? column + v * lanes : column;
      starts[v] = this->column_offset(member, own);
      const Vector bias =
          this->bias != nullptr ? Vectorised::load(this->bias + this->bias_offset(member, own)) : Vector{};
      for (auto& row_sums : sums) row_sums[v] = bias;
    }
    const int run = this->used_rows != nullptr ? panel_width : depth;
    for (int begin = 0; begin < depth; begin += run) {
      const Scalar* row = this->weights + this->run_offset(begin);
      for (std::int64_t k = begin; k < begin + run; ++k, row += panel_width) {
        Vector weights[tile_vectors];
        for (int v = 0; v < tile_vectors; ++v) weights[v] = Vectorised::load(row + starts[v]);
        for (int r = 0; r < tile_rows; ++r) {
          for (int v = 0; v < tile_vectors; ++v) sums[r][v] += sources[r][k] * weights[v];
        }
      }
    }

    const int width = this->n_columns - column;
    if (count >= tile_rows && width >= tile_vectors * lanes) {
      const Scalar* const addend = this->addend;
      const Scalar* const factors = this->factors;
      Scalar* const output = this->output.data;
      KMLIP_GCC_PRAGMA("GCC unroll 8")
      for (int r = 0; r < tile_rows; ++r) {
        for (int v = 0; v < tile_vectors; ++v) {
          const std::int64_t place = places[r] + column + v * lanes;
          const Vector sum = addend != nullptr ? sums[r][v] + Vectorised::load(addend + place) : sums[r][v];
          Vectorised::store(output + place, factors != nullptr ? sum * Vectorised::load(factors + place) : sum);
        }
      }
      return;
    }
    Scalar edge[tile_rows][tile_vectors * lanes];
    for (int r = 0; r < tile_rows; ++r) {
      for (int v = 0; v < tile_vectors; ++v) Vectorised::store(edge[r] + v * lanes, sums[r][v]);
    }
    for (int r = 0; r < smaller(count, tile_rows); ++r) {
      for (int c = 0; c < smaller(width, tile_vectors * lanes); ++c) this->store(places[r] + column + c, edge[r][c]);
    }
  }

  void scale_row(std::int64_t place) const {
    for (int column = 0; column < this->n_columns; column += panel_width) {
      Scalar* const values = this->output.data + place + column;
      const Scalar* const inputs = this->slopes_at + place + column;
      for_lanes<panel_width>([&](int lane) KMLIP_INLINE {
        values[lane] *= activated<Activation::softplus>(inputs[lane], Scalar(1)).slope;
      });
    }
  }

  template <Activation::Kind Kind>
  void activate_row(std::int64_t place) const {
    const auto alpha = Scalar(this->activation.alpha);
    for (int column = 0; column < this->n_columns; column += panel_width) {
      Scalar* const values = this->output.data + place + column;
      Scalar* const slopes = this->slopes + place + column;
      if (this->keeps_inputs) {
        for_lanes<panel_width>([&](int lane) KMLIP_INLINE {
          slopes[lane] = values[lane];
          values[lane] = activated<Kind>(values[lane], alpha).value;
        });
        continue;
      }
      for_lanes<panel_width>([&](int lane) KMLIP_INLINE {
        const Activated<Scalar> result = activated<Kind>(values[lane], alpha);
        values[lane] = result.value;
        slopes[lane] = result.slope;
      });
    }
  }
};

}  // namespace kmlip::detail
