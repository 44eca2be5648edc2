// Register-blocked matrix products for a CPU, on the vector types of GCC and Clang. Kokkos' own simd types
// changed their interface between 4.5 and 5.0, and have no shuffles.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <type_traits>
#include <utility>

namespace kmlip::detail {

#if defined(__AVX512F__)
inline constexpr int simd_bytes = 64;
#elif defined(__AVX__)
inline constexpr int simd_bytes = 32;
#else
inline constexpr int simd_bytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int simd_registers = 32;
#else
inline constexpr int simd_registers = 16;
#endif

/// Rows of at least Lanes scalars, as vectors. Where Lanes does not divide a row, its last vector overlaps the
/// one before, so nothing is read past the end; `fresh` then clears the lanes that were already counted.
template <class Scalar, int Lanes>
struct Simd {
  using Bits = std::conditional_t<sizeof(Scalar) == 4, std::int32_t, std::int64_t>;
  // NOLINTBEGIN(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef Scalar Vector __attribute__((vector_size(Lanes * sizeof(Scalar))));
  typedef Bits Mask __attribute__((vector_size(Lanes * sizeof(Scalar))));
  // Unlike memcpy, which GCC routes through the stack, an access through this type goes straight to a register.
  typedef Scalar Unaligned __attribute__((vector_size(Lanes * sizeof(Scalar)), aligned(sizeof(Scalar)), may_alias));
  // NOLINTEND(modernize-use-using)

  static constexpr int tile_rows = 4;
  static constexpr int tile_vectors = simd_registers == 32 ? 5 : 3;

  int n_vectors;
  int last_start;
  int step;  // The vectors of a tile.
  Mask last_lanes{};

  explicit Simd(int width, int most_vectors = tile_vectors)
      : n_vectors(divide_up(width, Lanes)),
        last_start(width - Lanes),
        step(even_block(n_vectors, smaller(most_vectors, tile_vectors))) {
    for (int lane = 0; lane < Lanes; ++lane) last_lanes[lane] = lane >= n_vectors * Lanes - width ? -1 : 0;
  }

  static Vector load(const Scalar* source) { return *reinterpret_cast<const Unaligned*>(source); }
  static void store(Scalar* target, Vector vector) { *reinterpret_cast<Unaligned*>(target) = vector; }

  /// These two touch only the first `count` scalars of a row, or a vector of them. The copy is filled up with zeros.
  static void add_first(Scalar* row, const Scalar* terms, int count) {
    if (count >= Lanes) {
      *reinterpret_cast<Unaligned*>(row) += *reinterpret_cast<const Unaligned*>(terms);
    } else {
      for (int lane = 0; lane < count; ++lane) row[lane] += terms[lane];
    }
  }
  static void copy_first(Scalar* copy, const Scalar* row, int count) {
    if (count >= Lanes) return store(copy, load(row));
    for (int lane = 0; lane < Lanes; ++lane) copy[lane] = lane < count ? row[lane] : 0;
  }

  /// Lane k sums the vector at rows + k stride.
  __attribute__((always_inline)) static Vector row_sums(const Scalar* rows, int stride) {
    Vector vectors[Lanes];
    for (int k = 0; k < Lanes; ++k) vectors[k] = load(rows + k * stride);
    return lane_sums<Lanes>(vectors);
  }

  static Mask lane_numbers() { return numbered(std::make_integer_sequence<int, Lanes>{}); }

  /// The bitwise or of all lanes.
  template <int Step = Lanes / 2>
  static Bits or_of_lanes(Mask mask) {
    if constexpr (Step == 0) {
      return mask[0];
    } else {
      return or_of_lanes<Step / 2>(mask | swapped<Step>(mask, std::make_integer_sequence<int, Lanes>{}));
    }
  }

  Vector without_overlap(Vector last) const { return (Vector)((Mask)last & last_lanes); }

  /// target(r) = or += the sum over k < depth of factor(r, k) * source(k), for r < n_rows <= tile_rows.
  /// `factor` must also take the rows from n_rows to tile_rows.
  template <bool Add, class Factor, class Source, class Target>
  void combine_rows(int n_rows, int depth, const Factor& factor, const Source& source, const Target& target) const {
    for (int first = 0; first < n_vectors; first += step) {
      combine_tile<Add, tile_vectors>(first, smaller(step, n_vectors - first), n_rows, depth, factor, source, target);
    }
  }

  /// products[r][c] = the dot product of left[r] and right[c].
  template <int Left, int Right>
  void dot_rows(const Scalar* const (&left)[Left], const Scalar* const (&right)[Right],
                Scalar (&products)[Left][Right]) const {
    Vector sums[Left * Right] = {};
    const auto add = [&](int start, const auto& keep) {
      Vector others[Right];
      for (int c = 0; c < Right; ++c) others[c] = keep(load(right[c] + start));
      for (int r = 0; r < Left; ++r) {
        const Vector mine = keep(load(left[r] + start));
        for (int c = 0; c < Right; ++c) sums[r * Right + c] += mine * others[c];
      }
    };
    add(last_start, [&](Vector vector) { return without_overlap(vector); });
    for (int start = 0; start < last_start; start += Lanes) add(start, [](Vector vector) { return vector; });
    static_assert(Left * Right % Lanes == 0);
    for (int k = 0; k < Left * Right; k += Lanes)
      store(reinterpret_cast<Scalar*>(products) + k, lane_sums<Lanes>(sums + k));
  }

 private:
  template <bool Add, int Vectors, class Factor, class Source, class Target>
  void combine_tile(int first, int count, int n_rows, int depth, const Factor& factor, const Source& source,
                    const Target& target) const {
    if constexpr (Vectors > 1) {
      if (count < Vectors) return combine_tile<Add, Vectors - 1>(first, count, n_rows, depth, factor, source, target);
    }
    const bool at_end = first + Vectors == n_vectors;
    const int last = at_end ? last_start : (first + Vectors - 1) * Lanes;
    const auto start = [&](int v) { return v + 1 < Vectors ? std::int64_t{first} * Lanes + v * Lanes : last; };

    Vector sums[tile_rows][Vectors] = {};
    for (int k = 0; k < depth; ++k) {
      const Scalar* row = source(k);
      Vector values[Vectors];
      for (int v = 0; v < Vectors; ++v) values[v] = load(row + start(v));
      for (int r = 0; r < tile_rows; ++r) {
        const Scalar scale = factor(r, k);
        for (int v = 0; v < Vectors; ++v) sums[r][v] += scale * values[v];
      }
    }

    for (int r = 0; r < tile_rows; ++r) {
      if (r >= n_rows) continue;
      Scalar* row = target(r);
      if constexpr (Add) {
        // All loads come first: a load that overlaps a recent store would stall. For the same reason the
        // last vector is stored first, and the one before it overwrites the lanes that they share.
        if (at_end) sums[r][Vectors - 1] = without_overlap(sums[r][Vectors - 1]);
        for (int v = 0; v < Vectors; ++v) sums[r][v] += load(row + start(v));
      }
      for (int v = Vectors - 1; v >= 0; --v) store(row + start(v), sums[r][v]);
    }
  }

  template <int... Lane>
  static Mask numbered(std::integer_sequence<int, Lane...> /*lanes*/) {
    return Mask{Lane...};
  }

  template <int Step, int... Lane>
  static Mask swapped(Mask mask, std::integer_sequence<int, Lane...> /*lanes*/) {
#if defined(__clang__)
    return __builtin_shufflevector(mask, mask, (Lane ^ Step)...);
#else
    return __builtin_shuffle(mask, Mask{(Lane ^ Step)...});
#endif
  }

  /// Lane k of `high` where k has the bit Step, and else of `low`.
  template <int Step, int... Lane>
  static Vector blended(Vector low, Vector high, std::integer_sequence<int, Lane...> /*lanes*/) {
#if defined(__clang__)
    return __builtin_shufflevector(low, high, (Lane + ((Lane & Step) != 0 ? Lanes : 0))...);
#else
    return __builtin_shuffle(low, high, Mask{(Lane + ((Lane & Step) != 0 ? Lanes : 0))...});
#endif
  }

  /// Adds neighbouring lanes until Count vectors fit in one. With Count = Lanes, lane k sums vector k.
  template <int Count>
  __attribute__((always_inline)) static Vector lane_sums(const Vector* vectors) {
    if constexpr (Count == 1) {
      return vectors[0];
    } else {
      const Vector low = lane_sums<Count / 2>(vectors);
      const Vector high = lane_sums<Count / 2>(vectors + Count / 2);
      constexpr std::make_integer_sequence<int, Lanes> lanes{};
      const auto crossed = (Mask)blended<Count / 2>(high, low, lanes);
      return blended<Count / 2>(low, high, lanes) + (Vector)swapped<Count / 2>(crossed, lanes);
    }
  }
};

}  // namespace kmlip::detail
