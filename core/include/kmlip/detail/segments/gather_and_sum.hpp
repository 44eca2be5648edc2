// Gathers and sums the rows of a matrix. A work item is one pack of a row on a GPU, and a whole row on a host.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <type_traits>

namespace kmlip::detail {

/// Calls `run` with the lanes that a work item should move, as a constant; 0 stands for the whole row.
template <class Schedule, class Space, class Scalar, class Run>
void with_row_lanes(const Scalar* input, const Scalar* output, int n_columns, const Run& run) {
  if constexpr (!uses_gpu_form<Space, Schedule>) {
    run(std::integral_constant<int, 0>{});
  } else {
    with_access_lanes(input, output, n_columns, run);
  }
}

/// The columns of one work item.
template <class Scalar, int Lanes>
struct RowPart {
  using Unit = Pack<Scalar, Lanes>;
  std::int64_t row;
  int column;
  int n_columns;

  static int per_row(int n_columns) { return n_columns / Lanes; }

  KOKKOS_FORCEINLINE_FUNCTION RowPart(std::int64_t index, int width)
      : row(index / (width / Lanes)), column(int(index - row * (width / Lanes)) * Lanes), n_columns(width) {}

  /// Writes `start` plus the rows source(0) to source(count - 1), added in that order.
  template <int BytesInFlight = 0, class Source>
  KOKKOS_FORCEINLINE_FUNCTION void sum(Scalar start, int count, const Source& source, Scalar* output) const {
    constexpr int in_flight = smaller(larger(BytesInFlight / int{sizeof(Unit)}, 8), 32);
    Unit total = Unit::filled(start);
    for (std::int64_t done = 0; done < count; done += in_flight) {
      // Loads past the end repeat the last row, so that none waits behind a branch.
      Unit loaded[in_flight];
      for (int k = 0; k < in_flight; ++k) {
        loaded[k] = *reinterpret_cast<const Unit*>(source(int(done) + smaller(k, count - 1 - int(done))) + column);
      }
      // Left a loop, this becomes a masked load whose lanes GCC 12 mixes up (its bug 114375).
      KMLIP_GCC_PRAGMA("GCC unroll 32")
      for (int k = 0; k < in_flight; ++k) {
        if (k < count - int(done)) total.add(loaded[k]);
      }
    }
    *reinterpret_cast<Unit*>(output + row * n_columns + column) = total;
  }

  /// Writes the row `source`, or `blank` where that is null.
  KOKKOS_FORCEINLINE_FUNCTION void copy(Scalar blank, const Scalar* source, Scalar* output) const {
    *reinterpret_cast<Unit*>(output + row * n_columns + column) =
        source != nullptr ? *reinterpret_cast<const Unit*>(source + column) : Unit::filled(blank);
  }
};

template <class Scalar>
struct RowPart<Scalar, 0> {
  std::int64_t row;
  int n_columns;

  static int per_row(int n_columns) { return n_columns > 0 ? 1 : 0; }

  KOKKOS_FORCEINLINE_FUNCTION RowPart(std::int64_t index, int width) : row(index), n_columns(width) {}

  template <int BytesInFlight = 0, class Source>
  KOKKOS_FORCEINLINE_FUNCTION void sum(Scalar start, int count, const Source& source, Scalar* output) const {
    Scalar* total = output + row * n_columns;
    copy(start, nullptr, output);
    for (int k = 0; k < count; ++k) {
      const Scalar* values = source(k);
      for (int column = 0; column < n_columns; ++column) total[column] += values[column];
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void copy(Scalar blank, const Scalar* source, Scalar* output) const {
    Scalar* target = output + row * n_columns;
    for (int column = 0; column < n_columns; ++column) target[column] = source != nullptr ? source[column] : blank;
  }
};

template <class Scalar>
struct RowArguments {
  Groups groups;
  const Scalar* input;
  Scalar* output;
  Scalar* chunk_sums[2];  // By level. Null where every segment is summed in one go.
  int n_columns;

  KOKKOS_FORCEINLINE_FUNCTION const Scalar* row_in(int slot) const {
    return input + wide_product(groups.item(slot), n_columns);
  }
  KOKKOS_FORCEINLINE_FUNCTION const Scalar* chunk_row(int level, int row) const {
    return (level == 0 ? chunk_sums[0] : chunk_sums[1]) + wide_product(row, n_columns);
  }
};

template <class Scalar, int Lanes>
struct GatherRows : RowArguments<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    const RowPart<Scalar, Lanes> part(index, this->n_columns);
    const Groups& groups = this->groups;
    const bool real = *groups.status == 0 && groups.in_a_segment(part.row);
    part.copy(groups.blank<Scalar>(), real ? this->input + groups.ids[part.row] * this->n_columns : nullptr,
              this->output);
  }
};

// A long segment is summed by chunks, and many chunks by chunks again. They are counted from the segment's own
// start, so that the rest of the batch cannot change its bits, and the last takes the remainder too. Chunks then
// start at least `row_chunk` rows apart, which makes start / row_chunk a unique row of the next level.
inline constexpr int row_chunk = 64;

KOKKOS_FORCEINLINE_FUNCTION constexpr int chunks_in(int n_rows) {
  return n_rows >= 2 * row_chunk ? n_rows / row_chunk : 0;
}

/// The rows of the next level that hold the sums of some rows' chunks.
KOKKOS_FORCEINLINE_FUNCTION Slots chunks_of(Slots rows) {
  return {rows.begin / row_chunk, rows.begin / row_chunk + chunks_in(rows.size())};
}

/// Sums chunks of items, or with `Again` chunks of those sums.
template <class Scalar, int Lanes, bool Again>
struct SumChunksOfLevel : RowArguments<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    const RowPart<Scalar, Lanes> part(index, this->n_columns);
    const Groups& groups = this->groups;
    const int last_row = int(part.row + 1) * row_chunk - 1;  // A chunk that starts in this window reaches it.
    const int segment = partition_point(
        0, groups.n_segments, [&](int k) { return groups.start(k + 1) / (Again ? row_chunk : 1) <= last_row; });
    if (segment == groups.n_segments) return;
    const Slots rows = Again ? chunks_of(groups.slots(segment)) : groups.slots(segment);
    const int chunk = (last_row - rows.begin) / row_chunk;
    if (last_row < rows.begin || chunk >= chunks_in(rows.size())) return;
    const int begin = rows.begin + chunk * row_chunk;
    const int count = chunk + 1 == chunks_in(rows.size()) ? rows.end - begin : row_chunk;
    // The second level has too few threads to hide any latency.
    part.template sum<Again ? 256 : 128>(
        Scalar(0), count, [&](int k) { return Again ? this->chunk_row(0, begin + k) : this->row_in(begin + k); },
        this->chunk_sums[Again ? 1 : 0]);
  }
};

template <class Scalar, int Lanes>
using SumChunks = SumChunksOfLevel<Scalar, Lanes, false>;
template <class Scalar, int Lanes>
using SumChunksAgain = SumChunksOfLevel<Scalar, Lanes, true>;

template <class Scalar, int Lanes>
struct SumSegments : RowArguments<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    const RowPart<Scalar, Lanes> part(index, this->n_columns);
    const Groups& groups = this->groups;
    const Slots slots = groups.slots(int(part.row));
    const auto blank = groups.blank<Scalar>();
    if (this->chunk_sums[0] != nullptr && chunks_in(slots.size()) > 0) {
      const int level = chunks_in(chunks_in(slots.size())) > 0 ? 1 : 0;
      const Slots rows = level == 1 ? chunks_of(chunks_of(slots)) : chunks_of(slots);
      part.sum(
          blank, rows.size(), [&](int k) { return this->chunk_row(level, rows.begin + k); }, this->output);
    } else {
      part.sum(
          blank, slots.size(), [&](int k) { return this->row_in(slots.begin + k); }, this->output);
    }
  }
};

template <template <class, int> class Kernel, class Schedule, class Bounds = Kokkos::LaunchBounds<>, class Space,
          class Scalar>
void launch_rows(const char* label, const Space& space, std::int64_t n_rows, const RowArguments<Scalar>& rows) {
  with_row_lanes<Schedule, Space>(rows.input, rows.output, rows.n_columns, [&](auto lanes) {
    constexpr int n_lanes = decltype(lanes)::value;
    launch_range<Bounds>(label, space, n_rows * RowPart<Scalar, n_lanes>::per_row(rows.n_columns),
                         Kernel<Scalar, n_lanes>{rows});
  });
}

}  // namespace kmlip::detail
