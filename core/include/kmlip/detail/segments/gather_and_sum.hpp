// The kernels of gather_rows and segment_sum. A work item is one pack of a row in the GPU form, and a whole row in the
// CPU form.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <type_traits>

namespace kmlip::detail {

/// Calls `run` with the number of scalars that one work item takes, as a compile-time constant. 0 means a whole row.
template <class Schedule, class Space, class Scalar, class Run>
void with_row_lanes(const Scalar* input, const Scalar* output, int n_columns, const Run& run) {
  if constexpr (!uses_gpu_form<Space, Schedule>) {
    run(std::integral_constant<int, 0>{});
  } else {
    with_access_lanes(input, output, n_columns, run);
  }
}

/// The part of a row that one work item takes. This is the GPU form, in which it is one pack.
template <class Scalar, int Lanes>
struct RowPart {
  using Unit = Pack<Scalar, Lanes>;
  std::int64_t row;
  int column;
  int n_columns;

  static int per_row(int n_columns) { return n_columns / Lanes; }

  KOKKOS_FORCEINLINE_FUNCTION RowPart(std::int64_t index, int width)
      : row(index / (width / Lanes)), column(int(index - row * (width / Lanes)) * Lanes), n_columns(width) {}

  /// Writes `start` plus the rows source(0) to source(count - 1), added in that order. It loads 8 to 32 rows at a time,
  /// as BytesInFlight allows, so that their latencies overlap.
  template <int BytesInFlight = 0, class Source>
  KOKKOS_FORCEINLINE_FUNCTION void sum(Scalar start, int count, const Source& source, Scalar* output) const {
    constexpr int in_flight = smaller(larger(BytesInFlight / int{sizeof(Unit)}, 8), 32);
    Unit total = Unit::filled(start);
    for (std::int64_t done = 0; done < count; done += in_flight) {
      // Loads past the end repeat the last row, so that no load has to wait for a branch.
      Unit loaded[in_flight];
      for (int k = 0; k < in_flight; ++k) {
        loaded[k] = pack_at<Lanes>(source(int(done) + smaller(k, count - 1 - int(done))) + column);
      }
      // Unless this loop is unrolled, GCC 12 turns it into a masked load and mixes up the lanes (GCC bug 114375).
      KMLIP_GCC_PRAGMA("GCC unroll 32")
      for (int k = 0; k < in_flight; ++k) {
        if (k < count - int(done)) total.add(loaded[k]);
      }
    }
    pack_at<Lanes>(output + row * n_columns + column) = total;
  }

  /// Writes the row `source`, or `blank` where that is null.
  KOKKOS_FORCEINLINE_FUNCTION void copy(Scalar blank, const Scalar* source, Scalar* output) const {
    pack_at<Lanes>(output + row * n_columns + column) =
        source != nullptr ? pack_at<Lanes>(source + column) : Unit::filled(blank);
  }
};

/// The CPU form, in which a work item takes a whole row.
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

/// The arguments of all kernels in this file.
template <class Scalar>
struct RowArguments {
  Groups groups;
  const Scalar* input;
  Scalar* output;
  Scalar* chunk_sums[2];  // The sums of chunks, and of chunks of those. Null to sum every segment directly.
  int n_columns;

  /// The input's row for the item in a slot.
  KOKKOS_FORCEINLINE_FUNCTION const Scalar* row_in(int slot) const {
    return input + wide_product(groups.item(slot), n_columns);
  }
  KOKKOS_FORCEINLINE_FUNCTION const Scalar* chunk_row(int level, int row) const {
    return (level == 0 ? chunk_sums[0] : chunk_sums[1]) + wide_product(row, n_columns);
  }
};

/// Copies to each item the row of its segment.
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

/// A long segment is summed in chunks of this many rows. If there are many chunks, their sums are summed in chunks
/// again, at a second level. Chunks are counted from the segment's own start, so that the rest of the batch cannot
/// change the bits of its sum, and the last chunk also takes the remainder. Any two chunks therefore start at least
/// `row_chunk` rows apart, so start / row_chunk gives each chunk's sum a row of its own in the next level.
inline constexpr int row_chunk = 64;

/// The number of chunks in a segment of `n_rows`, or 0 if it is short enough to be summed directly.
KOKKOS_FORCEINLINE_FUNCTION constexpr int chunks_in(int n_rows) {
  return n_rows >= 2 * row_chunk ? n_rows / row_chunk : 0;
}

/// For a segment's rows at one level, the rows of the next level that hold the sums of its chunks.
KOKKOS_FORCEINLINE_FUNCTION Slots chunks_of(Slots rows) {
  return {rows.begin / row_chunk, rows.begin / row_chunk + chunks_in(rows.size())};
}

/// Sums chunks of the items' rows, or with SecondLevel chunks of those sums. A work item belongs to a row of the next
/// level. It searches for the chunk whose sum goes there, and does nothing if there is none.
template <class Scalar, int Lanes, bool SecondLevel>
struct SumChunksOfLevel : RowArguments<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    const RowPart<Scalar, Lanes> part(index, this->n_columns);
    const Groups& groups = this->groups;
    // That chunk starts in the `row_chunk` rows that end with `last_row`, so it must contain `last_row`.
    const int last_row = int(part.row + 1) * row_chunk - 1;
    const int segment = partition_point(
        0, groups.n_segments, [&](int k) { return groups.start(k + 1) / (SecondLevel ? row_chunk : 1) <= last_row; });
    if (segment == groups.n_segments) return;
    const Slots rows = SecondLevel ? chunks_of(groups.slots(segment)) : groups.slots(segment);
    const int chunk = (last_row - rows.begin) / row_chunk;
    if (last_row < rows.begin || chunk >= chunks_in(rows.size())) return;
    const int begin = rows.begin + chunk * row_chunk;
    const int count = chunk + 1 == chunks_in(rows.size()) ? rows.end - begin : row_chunk;
    // The second level has too few threads to hide any latency, so each thread keeps more loads in flight.
    part.template sum<SecondLevel ? 256 : 128>(
        Scalar(0), count, [&](int k) { return SecondLevel ? this->chunk_row(0, begin + k) : this->row_in(begin + k); },
        this->chunk_sums[SecondLevel ? 1 : 0]);
  }
};

template <class Scalar, int Lanes>
using SumChunks = SumChunksOfLevel<Scalar, Lanes, false>;
template <class Scalar, int Lanes>
using SumChunksSecondLevel = SumChunksOfLevel<Scalar, Lanes, true>;

/// Writes the sum of each segment, from the sums of its chunks at the highest level that it has, or else from its
/// items.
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
/// Launches one of the kernels above over `n_rows` rows of its output.
void launch_rows(const char* label, const Space& space, std::int64_t n_rows, const RowArguments<Scalar>& rows) {
  with_row_lanes<Schedule, Space>(rows.input, rows.output, rows.n_columns, [&](auto lanes) {
    constexpr int n_lanes = decltype(lanes)::value;
    launch_range<Bounds>(label, space, n_rows * RowPart<Scalar, n_lanes>::per_row(rows.n_columns),
                         Kernel<Scalar, n_lanes>{rows});
  });
}

}  // namespace kmlip::detail
