// SIMD vectors and register-blocked matrix products for the CPU forms of kernels, built on the vector extensions of GCC
// and Clang. Kokkos' own simd types changed their interface between 4.5 and 5.0, and have no shuffles.
#pragma once

#include <cstdint>
#include <cstring>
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

/// Operations on vectors of `Lanes` scalars. An instance treats rows of `width` >= Lanes scalars as vectors. If Lanes
/// does not divide the width, the last vector overlaps the one before it, so that nothing is read past the end of a
/// row.
template <class Scalar, int Lanes>
struct Simd {
  using Bits = std::conditional_t<sizeof(Scalar) == 4, std::int32_t, std::int64_t>;
  // NOLINTBEGIN(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef Scalar Vector __attribute__((vector_size(Lanes * sizeof(Scalar))));
  typedef Bits Mask __attribute__((vector_size(Lanes * sizeof(Scalar))));
  // A load through this type goes straight to a register, whereas GCC routes a memcpy through the stack.
  typedef Scalar Unaligned __attribute__((vector_size(Lanes * sizeof(Scalar)), aligned(sizeof(Scalar)), may_alias));
  // NOLINTEND(modernize-use-using)

  /// The size of the tile of sums that combine_rows keeps in registers.
  static constexpr int tile_rows = 4;
  static constexpr int tile_vectors = simd_registers == 32 ? 5 : 3;

  int n_vectors;
  int last_start;     // The index in a row at which its last vector starts.
  int step;           // The number of vectors across a tile.
  Mask last_lanes{};  // The lanes of the last vector that do not overlap the vector before it.

  explicit Simd(int width, int most_vectors = tile_vectors)
      : n_vectors(divide_up(width, Lanes)),
        last_start(width - Lanes),
        step(even_block(n_vectors, smaller(most_vectors, tile_vectors))) {
    for (int lane = 0; lane < Lanes; ++lane) last_lanes[lane] = lane >= n_vectors * Lanes - width ? -1 : 0;
  }

  static Vector load(const Scalar* source) { return *reinterpret_cast<const Unaligned*>(source); }
  /// Loads a vector that several products use. Tuned for Zen, GCC would load it again for each of them.
  static Vector load_to_register(const Scalar* source) {
    Vector vector = load(source);
#if defined(__AVX__) && !defined(__clang__) && !defined(__NVCC__)
    if constexpr (sizeof(Vector) >= 16 && sizeof(Vector) <= simd_bytes) asm("" : "+v"(vector));
#endif
    return vector;
  }
  static void store(Scalar* target, Vector vector) { *reinterpret_cast<Unaligned*>(target) = vector; }

  /// Adds `terms` to the first min(count, Lanes) scalars of a row, and touches no others.
  static void add_first(Scalar* row, const Scalar* terms, int count) {
    if (count >= Lanes) {
      *reinterpret_cast<Unaligned*>(row) += *reinterpret_cast<const Unaligned*>(terms);
    } else {
      for (int lane = 0; lane < count; ++lane) row[lane] += terms[lane];
    }
  }
  /// Copies the first min(count, Lanes) scalars of a row, and pads the copy to a whole vector with zeros.
  static void copy_first(Scalar* copy, const Scalar* row, int count) {
    if (count >= Lanes) return store(copy, load(row));
    for (int lane = 0; lane < Lanes; ++lane) copy[lane] = lane < count ? row[lane] : 0;
  }

  /// Lane k of the result is the sum of the lanes of the vector at rows + k * stride.
  __attribute__((always_inline)) static Vector row_sums(const Scalar* rows, int stride) {
    Vector vectors[Lanes];
    for (int k = 0; k < Lanes; ++k) vectors[k] = load(rows + k * stride);
    return lane_sums<Lanes>(vectors);
  }

  static Mask lane_numbers() { return numbered(std::make_integer_sequence<int, Lanes>{}); }

  /// The bitwise OR of all lanes.
  template <int Step = Lanes / 2>
  static Bits or_of_lanes(Mask mask) {
    if constexpr (Step == 0) {
      return mask[0];
    } else {
      return or_of_lanes<Step / 2>(mask | swapped<Step>(mask, std::make_integer_sequence<int, Lanes>{}));
    }
  }

  /// The sum of all lanes. It halves the vector, since narrower additions are cheaper.
  __attribute__((always_inline)) static Scalar sum_of_lanes(Vector vector) {
    if constexpr (Lanes == 1) {
      return vector[0];
    } else if constexpr (Lanes * sizeof(Scalar) > 16) {
      typename Simd<Scalar, Lanes / 2>::Vector halves[2];
      std::memcpy(halves, &vector, sizeof vector);
      return Simd<Scalar, Lanes / 2>::sum_of_lanes(halves[0] + halves[1]);
    } else {
      constexpr std::make_integer_sequence<int, Lanes> lanes{};
      if constexpr (Lanes == 4) vector += (Vector)swapped<2>((Mask)vector, lanes);
      return vector[0] + vector[1];
    }
  }

  /// Zeroes the lanes of a row's last vector that the vector before it also covers, so that they are not counted twice.
  Vector without_overlap(Vector last) const { return (Vector)((Mask)last & last_lanes); }

  /// For each r < n_rows, stores in the row target(r) the sum over k < depth of factor(r, k) times the row source(k).
  /// With `Add`, it adds the sum to that row. n_rows is at most tile_rows, and `factor` is called for every r <
  /// tile_rows.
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
      for (int c = 0; c < Right; ++c) others[c] = keep(load_to_register(right[c] + start));
      for (int r = 0; r < Left; ++r) {
        const Vector mine = keep(load_to_register(left[r] + start));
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
  /// Does the work of combine_rows for `count` vectors, from the vector `first` on. It recurses until Vectors equals
  /// `count`, so that the sums can stay in registers.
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
      for (int v = 0; v < Vectors; ++v) values[v] = load_to_register(row + start(v));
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

  /// Exchanges each lane k with lane k ^ Step.
  template <int Step, int... Lane>
  static Mask swapped(Mask mask, std::integer_sequence<int, Lane...> /*lanes*/) {
#if defined(__clang__)
    return __builtin_shufflevector(mask, mask, (Lane ^ Step)...);
#else
    return __builtin_shuffle(mask, Mask{(Lane ^ Step)...});
#endif
  }

  /// Lane k of the result comes from `high` if k & Step is not zero, and otherwise from `low`.
  template <int Step, int... Lane>
  static Vector blended(Vector low, Vector high, std::integer_sequence<int, Lane...> /*lanes*/) {
#if defined(__clang__)
    return __builtin_shufflevector(low, high, (Lane + ((Lane & Step) != 0 ? Lanes : 0))...);
#else
    return __builtin_shuffle(low, high, Mask{(Lane + ((Lane & Step) != 0 ? Lanes : 0))...});
#endif
  }

  /// Reduces Count vectors to one by adding adjacent lanes. With Count = Lanes, lane k of the result is the sum of the
  /// lanes of vector k.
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
