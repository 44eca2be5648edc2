// GPU form of an interaction's sums over each pair's band of sensitivities, for training and for the evaluator.
//
// A warp takes one atom, and a thread some adjacent columns. The warp takes the atom's pairs in passes: each thread
// stages the terms of one pair in scratch, and then all go through the staged pairs together. A sweep over the pairs
// covers one window of each band. Most bands fit in the first window, so the later sweeps are short.
//
// The caller's `Source` says where the terms come from:
//   locate(slot)                   a pair, with its `band`
//   stage(pair, first, staged)     writes the terms of the window that starts at the sensitivity `first`
//   finish(warp, pass, block)      takes the totals of a pass, in the kernels for gradients
#pragma once

#include <cstdint>
#include <kmlip/detail/common/thread_groups.hpp>
#include <kmlip/detail/interaction/gaussians.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <type_traits>

namespace kmlip::detail {

/// The gradients that a kernel totals for each pair, in their order.
enum class BandTotals : std::uint8_t {
  harmonics_and_window,  // Of the harmonics, and of the window's sensitivities. Duals have their tangents after that.
  window,                // The same without the harmonics.
  length_and_harmonics,  // Of the length, which takes the place of the first harmonic, and of the other harmonics.
};

template <class ScalarType, class NumberType, int Components, int Lanes,
          BandTotals Totals = BandTotals::harmonics_and_window>
struct BandShape {
  using Scalar = ScalarType;
  using Number = NumberType;
  static constexpr int n_components = Components, lanes = Lanes, block_columns = warp_size * Lanes;
  static constexpr bool with_slopes = Totals == BandTotals::length_and_harmonics;
  static constexpr bool is_dual = !std::is_same_v<Scalar, Number>;
  static constexpr int n_harmonic_totals = Totals == BandTotals::window ? 0 : Components;
  static constexpr int n_totals = n_harmonic_totals + (with_slopes ? 0 : (is_dual ? 2 : 1) * window_width);

  struct alignas(16) Staged {
    NumberArray<Number, window_width> values;
    NumberArray<Number, round_up(Components, 4)> harmonics;
    std::int64_t rows;  // The offset of the rows that the pair gathers.
    int count;          // How many of the rows lie in the band, where the window starts with it.

    /// The totals replace the terms, which are no longer needed by then.
    KOKKOS_FORCEINLINE_FUNCTION Scalar& total(int k) { return reinterpret_cast<Scalar*>(this)[k]; }
  };
  struct StagedWithSlopes : Staged {
    NumberArray<Scalar, window_width> slopes;
  };
  using Terms = std::conditional_t<with_slopes, StagedWithSlopes, Staged>;
  static constexpr int pass_pairs = sizeof(Terms) > 256 ? warp_size / 2 : warp_size;
};

/// The rows of a matrix with `width` columns, from one thread's first column on.
template <class Shape>
struct BandColumns {
  using Scalar = typename Shape::Scalar;
  struct Window {
    NumberRun<typename Shape::Number, Shape::lanes> rows[window_width];
  };
  struct Tensor {
    Pack<Scalar, Shape::lanes> rows[Shape::n_components];
  };

  int first, width;
  bool exists;  // A thread beyond the last column reads the last ones instead, and writes nothing.

  KOKKOS_FORCEINLINE_FUNCTION BandColumns(int block, int thread, int width)
      : first(smaller(block + thread * Shape::lanes, width - Shape::lanes)),
        width(width),
        exists(block + thread * Shape::lanes < width) {}

  KOKKOS_FORCEINLINE_FUNCTION Window window(const Input<Scalar>& weighted, std::int64_t rows, int count) const {
    Window found{};
    // Stepping a pointer takes fewer instructions than an index for each row.
    const Scalar* values = weighted.value + rows + first;
    const Scalar* tangents = weighted.tangent != nullptr ? weighted.tangent + rows + first : nullptr;
    const int tangent_step = weighted.tangent != nullptr ? width : 0;
    KMLIP_UNROLL
    for (int v = 0; v < window_width; ++v, values += unsigned(width), tangents += unsigned(tangent_step)) {
      if (v >= count) continue;
      found.rows[v].values = pack_at<Shape::lanes>(values);
      if constexpr (Shape::is_dual) {
        if (weighted.tangent != nullptr) found.rows[v].tangents = pack_at<Shape::lanes>(tangents);
      }
    }
    return found;
  }

  /// Only the kernel of single columns takes fewer components than it was compiled for. It repeats the last one.
  KOKKOS_FORCEINLINE_FUNCTION Tensor tensor(const Scalar* start, int n_components) const {
    Tensor found;
    KMLIP_UNROLL
    for (int t = 0; t < Shape::n_components; ++t) {
      const int row = Shape::lanes == 1 ? smaller(t, n_components - 1) : t;
      found.rows[t] = pack_at<Shape::lanes>(start + first + wide_product(row, width));
    }
    return found;
  }

  KOKKOS_FORCEINLINE_FUNCTION void store(Scalar* start, int row, const Pack<Scalar, Shape::lanes>& values) const {
    if (exists) pack_at<Shape::lanes>(start + first + wide_product(row, width)) = values;
  }
};

/// The staged pairs of one pass.
template <class Shape, class Pair>
struct BandPass {
  typename Shape::Terms* staged;
  PerThread<Pair> pairs;
  std::uint32_t is_staged;
  int count, window;

  /// Calls visit(pair, its staged terms) in the thread that found it.
  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_pair(const Warp& warp, const Visit& visit) {
    warp.each([&](int thread) KMLIP_INLINE {
      if ((is_staged >> thread & 1U) != 0)
        visit(pairs[thread], staged[Kokkos::Experimental::popcount_builtin(is_staged & ((1U << thread) - 1))]);
    });
  }
};

/// Calls use(pass) for the pairs in `slots` that reach into a window, and returns the slots that hold all those that
/// reach beyond it. With `Fixed` the windows are the same for every pair, and otherwise they start with its band.
template <class Shape, bool Fixed, class Source, class Use>
KOKKOS_FORCEINLINE_FUNCTION Slots sweep_window(const Warp& warp, const Source& source, typename Shape::Terms* staged,
                                               Slots slots, int window, const Use& use) {
  using Pair = decltype(source.locate(0));
  const auto first_of = [&](const Pair& pair) { return (Fixed ? 0 : pair.band.begin) + window * window_width; };
  Slots later{slots.end, slots.end};
  for (int start = slots.begin, count = 0; start < slots.end; start += count) {
    count = smaller(Shape::pass_pairs, slots.end - start);
    BandPass<Shape, Pair> pass;
    pass.staged = staged;
    pass.window = window;
    warp.each([&](int thread) KMLIP_INLINE { pass.pairs[thread] = source.locate(start + smaller(thread, count - 1)); });
    const auto reaching = [&](int distance) KMLIP_INLINE {
      return warp.ballot(
          [&](int k) { return k < count && pass.pairs[k].band.end > first_of(pass.pairs[k]) + distance; });
    };
    pass.is_staged = reaching(0);
    if constexpr (Fixed)
      pass.is_staged &= warp.ballot([&](int k) { return pass.pairs[k].band.begin < (window + 1) * window_width; });
    if (const std::uint32_t beyond = reaching(window_width); beyond != 0) {
      later = {smaller(later.begin, start + Kokkos::Experimental::countr_zero_builtin(beyond)),
               start + (warp_size - Kokkos::Experimental::countl_zero_builtin(beyond))};
    }
    pass.count = Kokkos::Experimental::popcount_builtin(pass.is_staged);
    if (pass.count == 0) continue;
    warp.wait();
    pass.for_each_pair(warp, [&](Pair& pair, auto& terms) KMLIP_INLINE { source.stage(pair, first_of(pair), terms); });
    warp.wait();
    use(pass);
  }
  return later;
}

/// Calls use(pass) until it has had the whole band of every pair in `slots`.
template <class Shape, class Source, class Use>
KOKKOS_FORCEINLINE_FUNCTION void sweep_bands(const Warp& warp, const Source& source, typename Shape::Terms* staged,
                                             Slots slots, const Use& use) {
  for (int window = 0; slots.size() > 0; ++window)
    slots = sweep_window<Shape, false>(warp, source, staged, slots, window, use);
}

/// The arrays of one atom. The one that the kernel gathers from starts at the first atom's rows, and the other at this
/// atom's own.
template <class Scalar>
struct BandArrays {
  Slots slots;
  int n_components, n_sensitivities, width;
  Input<Scalar> weighted;
  Output<Scalar> tensors;
  Scalar blank = 0;
};

/// Writes the tensors of a receiver.
template <class Shape, class Source>
KOKKOS_FORCEINLINE_FUNCTION void sum_bands(const Warp& warp, const Source& source, typename Shape::Terms* staged,
                                           const BandArrays<typename Shape::Scalar>& arrays) {
  using Number = typename Shape::Number;
  using Unit = Pack<typename Shape::Scalar, Shape::lanes>;
  // Narrow rows are loaded for two pairs at a time, to keep as many bytes in flight.
  constexpr int batch = sizeof(Number) * Shape::lanes < 16 ? 2 : 1;
  for (int block = 0; block < arrays.width; block += Shape::block_columns) {
    PerThread<Unit[Shape::n_components]> sums;
    warp.each([&](int thread) KMLIP_INLINE {
      for (Unit& sum : sums[thread]) sum = Unit::filled(arrays.blank);
    });
    const auto add_pass = [&](const auto& pass) KMLIP_INLINE {
      warp.each([&](int thread) KMLIP_INLINE {
        const BandColumns<Shape> columns(block, thread, arrays.width);
        KMLIP_NO_UNROLL
        for (int start = 0; start < pass.count; start += batch) {
          typename BandColumns<Shape>::Window windows[batch];
          KMLIP_UNROLL
          for (int k = 0; k < batch; ++k) {
            const auto& pair = staged[smaller(start + k, pass.count - 1)];
            windows[k] = columns.window(arrays.weighted, pair.rows, start + k < pass.count ? pair.count : 0);
          }
          KMLIP_UNROLL
          for (int k = 0; k < batch; ++k) {
            const typename Shape::Staged pair = staged[smaller(start + k, pass.count - 1)];
            KMLIP_UNROLL
            for (int c = 0; c < Shape::lanes; ++c) {
              Number message = pair.values[0] * windows[k].rows[0][c];
              KMLIP_UNROLL
              for (int v = 1; v < window_width; ++v) add_product(message, pair.values[v], windows[k].rows[v][c]);
              KMLIP_UNROLL
              for (int t = 0; t < Shape::n_components; ++t)
                sums[thread][t].lane[c] = add_stored_product(sums[thread][t].lane[c], pair.harmonics[t], message);
            }
          }
        }
      });
    };
    sweep_bands<Shape>(warp, source, staged, arrays.slots, add_pass);
    warp.each([&](int thread) KMLIP_INLINE {
      KMLIP_UNROLL
      for (int t = 0; t < Shape::n_components; ++t) {
        if (t < arrays.n_components)
          BandColumns<Shape>(block, thread, arrays.width).store(arrays.tensors.value, t, sums[thread][t]);
      }
    });
  }
}

/// The gradients of one atom's pairs. By sender, a thread keeps a window of `weighted` and of its gradient in
/// registers, and gathers the tensors' gradients. By receiver it is the other way round, and `weighted` gets none.
template <class Shape, bool BySender>
struct BandGradients {
  using Scalar = typename Shape::Scalar;
  using Number = typename Shape::Number;
  using Unit = Pack<Scalar, Shape::lanes>;
  using Columns = BandColumns<Shape>;
  using Window = typename Columns::Window;
  using Tensor = typename Columns::Tensor;

  /// The pairs whose rows are loaded at a time, and those whose totals are added up at a time.
  static constexpr int most_summed = larger(smaller(warp_size / Shape::n_totals, 8), 1);
  static constexpr int batch = BySender ? smaller(larger(8 / Shape::n_components, 1), most_summed)
                                        : (sizeof(Unit) < 16 && most_summed > 3 ? 2 : 1);
  static constexpr int n_summed = most_summed / batch * batch;

  struct Scratch {
    typename Shape::Terms staged[Shape::pass_pairs];
    WarpTerms<Scalar> terms[n_summed * Shape::n_totals];
  };

  struct Registers {
    Window windows[BySender ? 1 : batch];
    Tensor tensors[BySender ? batch : 1];
    Unit grad_window[window_width];
  };

  const Warp& warp;
  Scratch& scratch;
  const BandArrays<Scalar>& arrays;

  /// It calls source.finish(warp, pass, block) once for each pass, window and block of columns.
  template <class Source>
  KOKKOS_FORCEINLINE_FUNCTION void run(const Source& source) const {
    for (int block = 0; block < arrays.width; block += Shape::block_columns) {
      Slots left = arrays.slots;
      for (int window = 0; BySender ? window * window_width < arrays.n_sensitivities : left.size() > 0; ++window) {
        const std::int64_t rows = wide_product(window * window_width, arrays.width);
        const int n_rows = arrays.n_sensitivities - window * window_width;
        PerThread<Registers> registers;
        warp.each([&](int thread) KMLIP_INLINE {
          const Columns columns(block, thread, arrays.width);
          Registers& own = registers[thread];
          if constexpr (BySender) {
            own.windows[0] = columns.window(arrays.weighted, rows, left.size() > 0 && columns.exists ? n_rows : 0);
            for (Unit& sum : own.grad_window) sum = Unit::filled(arrays.blank);
          } else {
            own.tensors[0] = columns.tensor(arrays.tensors.gradient, arrays.n_components);
          }
        });
        left = sweep_window<Shape, BySender>(warp, source, scratch.staged, left, window, [&](auto& pass) KMLIP_INLINE {
          take_pass(registers, block, pass.count);
          source.finish(warp, pass, block);
        });
        if (!BySender || arrays.weighted.gradient == nullptr) continue;
        warp.each([&](int thread) KMLIP_INLINE {
          const Columns columns(block, thread, arrays.width);
          KMLIP_UNROLL
          for (int v = 0; v < window_width; ++v) {
            if (v < n_rows) columns.store(arrays.weighted.gradient + rows, v, registers[thread].grad_window[v]);
          }
        });
      }
    }
  }

  /// The next batch is loaded before the totals are added up, which hides some of the wait for it.
  KOKKOS_FORCEINLINE_FUNCTION void take_pass(PerThread<Registers>& registers, int block, int count) const {
    const auto gather = [&](int thread, int start) KMLIP_INLINE {
      const Columns columns(block, thread, arrays.width);
      KMLIP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const auto& pair = scratch.staged[smaller(start + k, count - 1)];
        if constexpr (BySender) {
          registers[thread].tensors[k] = columns.tensor(arrays.tensors.gradient + pair.rows, arrays.n_components);
        } else {
          registers[thread].windows[k] = columns.window(arrays.weighted, pair.rows, columns.exists ? pair.count : 0);
        }
      }
    };
    warp.each([&](int thread) KMLIP_INLINE { gather(thread, 0); });
    KMLIP_NO_UNROLL
    for (int start = 0, first_summed = 0; start < count; start += batch) {
      const int end = smaller(start + batch, count);
      warp.each([&](int thread) KMLIP_INLINE {
        Registers& own = registers[thread];
        KMLIP_UNROLL
        for (int k = 0; k < batch; ++k) {
          if (k > 0 && start + k >= count) break;
          take_pair(scratch.staged[start + k], own.windows[BySender ? 0 : k], own.tensors[BySender ? k : 0],
                    own.grad_window, scratch.terms + (start + k - first_summed) * Shape::n_totals, thread);
        }
        if (end < count) gather(thread, end);
      });
      if (end < count && end - first_summed < n_summed) continue;
      warp.wait();
      warp.each([&](int row) KMLIP_INLINE {
        if (row >= (end - first_summed) * Shape::n_totals) return;
        scratch.staged[first_summed + row / Shape::n_totals].total(row % Shape::n_totals) = scratch.terms[row].sum();
      });
      warp.wait();
      first_summed = end;
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION static void take_pair(const typename Shape::Terms pair, const Window& window,
                                                    const Tensor& grad_tensor, Unit (&grad_window)[window_width],
                                                    WarpTerms<Scalar>* terms, int thread) {
    constexpr int n_components = Shape::n_components;
    Scalar totals[Shape::n_totals] = {};
    KMLIP_UNROLL
    for (int c = 0; c < Shape::lanes; ++c) {
      Number grad_message = pair.harmonics[0] * grad_tensor.rows[0].lane[c];
      KMLIP_UNROLL
      for (int t = 1; t < n_components; ++t) grad_message += pair.harmonics[t] * grad_tensor.rows[t].lane[c];
      Scalar message = 0;
      [[maybe_unused]] Scalar slope = 0;
      KMLIP_UNROLL
      for (int v = 0; v < window_width; ++v) {
        const Number weighted = window.rows[v][c];
        message = add_stored_product(message, pair.values[v], weighted);
        if constexpr (BySender)
          grad_window[v].lane[c] = add_stored_product(grad_window[v].lane[c], pair.values[v], grad_message);
        if constexpr (Shape::with_slopes) {
          slope += pair.slopes[v] * weighted;
        } else {
          Scalar& stored = totals[Shape::n_totals - window_width + v];
          stored = add_stored_product(stored, grad_message, weighted);
          if constexpr (Shape::is_dual) totals[Shape::n_harmonic_totals + v] += grad_message.value * weighted.value;
        }
      }
      if constexpr (Shape::with_slopes) totals[0] += grad_message * slope;
      KMLIP_UNROLL
      for (int t = Shape::with_slopes ? 1 : 0; t < Shape::n_harmonic_totals; ++t)
        totals[t] += grad_tensor.rows[t].lane[c] * message;
    }
    KMLIP_UNROLL
    for (int k = 0; k < Shape::n_totals; ++k) terms[k][thread] = totals[k];
  }
};

/// Calls run(lanes), where `lanes` is a std::integral_constant: half a pack if a warp then still covers a whole row.
template <class Scalar, class Run>
void with_band_lanes(std::int64_t width, const Run& run) {
  if (width <= 2 * warp_size) return run(std::integral_constant<int, 2>{});
  run(std::integral_constant<int, pack_lanes<Scalar>>{});
}

}  // namespace kmlip::detail
