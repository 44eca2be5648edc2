// Keeps the nearest of each atom's counted neighbours, in order.
#pragma once

#include <cstdint>
#include <kmlip/detail/hits.hpp>
#include <kmlip/detail/window.hpp>

namespace kmlip::detail {

struct Candidate {
  double square;
  Neighbor neighbor;

  /// By distance, index and shift, so that the order does not depend on the bins.
  KOKKOS_FORCEINLINE_FUNCTION bool operator<(const Candidate& other) const {
    if (square != other.square) return square < other.square;
    if (neighbor.index != other.neighbor.index) return neighbor.index < other.neighbor.index;
    for (int a = 0; a < 2; ++a) {
      if (neighbor.shift[a] != other.neighbor.shift[a]) return neighbor.shift[a] < other.neighbor.shift[a];
    }
    return neighbor.shift[2] < other.neighbor.shift[2];
  }
};

struct Selection : SearchState {
  std::int64_t* indices;
  std::int32_t* shifts;
  double* squares;
  int n_columns;
  int longest_staged;  // Longer rows go through a heap.

  KOKKOS_FORCEINLINE_FUNCTION int n_neighbors(int atom) const {
    return work.starts[start_index(atom, n_parts)] - work.starts[start_index(atom)];
  }

  KOKKOS_FORCEINLINE_FUNCTION Candidate candidate(const Center& center, const Grid& grid, const Run& run,
                                                  int other) const {
    const Neighbor neighbor = center.neighbor(run, other);
    return {exact_square(exact_vector(atoms, grid, center.identity.index, neighbor)), neighbor};
  }

  KOKKOS_FORCEINLINE_FUNCTION Neighbor load(std::int64_t entry) const {
    return {int(indices[entry]), {shifts[3 * entry], shifts[3 * entry + 1], shifts[3 * entry + 2]}};
  }
  KOKKOS_FORCEINLINE_FUNCTION void store(std::int64_t entry, const Neighbor& neighbor) const {
    indices[entry] = neighbor.index;
    for (int a = 0; a < 3; ++a) shifts[3 * entry + a] = neighbor.shift[a];
  }
};

/// For a GPU: a team stages the neighbours of a few atoms, and each then counts those that come before it.
template <class Schedule>
struct RankNeighbors : Selection {
  static constexpr int n_rows = 16;
  int capacity;
  int ranker_bits;  // 2^ranker_bits threads rank a row.

  struct Row {
    int atom, size;
  };

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if (final_fault() != 0) return;
    auto* neighbors = Schedule::known_scratch(scratch_of<Neighbor>(team));
    auto* staged_squares = reinterpret_cast<double*>(neighbors + capacity);
    auto* rows = reinterpret_cast<Row*>(staged_squares + capacity);
    const int first_slot = team.league_rank() * n_rows;
    for (int row = team.team_rank(); row < n_rows; row += team.team_size()) {
      const int atom = row < n_slots() - first_slot ? work.identities[first_slot + row].index : -1;
      const int size = atom >= 0 ? n_neighbors(atom) : 0;
      rows[row] = {atom, size <= longest_staged ? size : 0};
    }
    team.team_barrier();
    int stride = 1;
    for (int row = 0; row < n_rows; ++row) stride = larger(stride, rows[row].size | 1);

    for (int begin = 0; begin < n_rows; begin += capacity / stride) {
      const int end = smaller(n_rows, begin + capacity / stride);
      if (begin > 0) team.team_barrier();
      for (int item = team.team_rank(); item < n_parts * n_rows; item += team.team_size()) {
        const int row = item % n_rows;
        if (row < begin || row >= end || rows[row].size == 0) continue;
        const Hits hits(*this, first_slot + row, item / n_rows);
        const std::int32_t* starts = work.starts + start_index(hits.identity.index);
        int place = (row - begin) * stride + starts[hits.part] - starts[0];
        hits.for_each_received([&](const Run& run, int other) {
          const Candidate found = candidate(hits, hits.stencil.grid, run, other);
          staged_squares[place] = found.square;
          neighbors[place++] = found.neighbor;
        });
      }
      team.team_barrier();
      for (int row = begin + (team.team_rank() >> ranker_bits); row < end; row += team.team_size() >> ranker_bits) {
        rank(rows[row], staged_squares + (row - begin) * stride, neighbors + (row - begin) * stride,
             team.team_rank() & ((1 << ranker_bits) - 1));
      }
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void rank(Row row, const double* row_squares, const Neighbor* neighbors,
                                        int ranker) const {
    for (int k = ranker; k < row.size; k += 1 << ranker_bits) {
      const Candidate mine{row_squares[k], neighbors[k]};
      int nearer = 0;
      int as_near = 0;
      for (int other = 0; other < row.size; ++other) {
        nearer += row_squares[other] < mine.square ? 1 : 0;
        as_near += row_squares[other] == mine.square ? 1 : 0;
      }
      for (int other = 0; as_near > 1 && other < row.size; ++other) {
        if (row_squares[other] == mine.square && Candidate{mine.square, neighbors[other]} < mine) ++nearer;
      }
      if (nearer < n_columns) store(wide_product(row.atom, n_columns) + nearer, mine.neighbor);
    }
  }
};

/// One thread keeps a heap in an atom's row, with the furthest on top.
struct RowHeaps : Selection {
  /// Returns whether the atom's row is for the heap.
  KOKKOS_FORCEINLINE_FUNCTION bool start(int atom) const {
    if (n_neighbors(atom) > n_columns && summary->truncated == 0) publish(&summary->truncated, 1);
    return n_neighbors(atom) > longest_staged && n_columns > 0;
  }

  KOKKOS_FORCEINLINE_FUNCTION void offer(int atom, int& size, const Candidate& found) const {
    const std::int64_t row = wide_product(atom, n_columns);
    if (size < n_columns) {
      rise(row, size++, found);
    } else if (found < get(row)) {
      sink(row, size, found);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void sort(int atom, int size) const {
    const std::int64_t row = wide_product(atom, n_columns);
    while (--size > 0) {
      const Candidate last = get(row + size);
      put(row + size, get(row));
      sink(row, size, last);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION Candidate get(std::int64_t entry) const { return {squares[entry], load(entry)}; }
  KOKKOS_FORCEINLINE_FUNCTION void put(std::int64_t entry, const Candidate& value) const {
    squares[entry] = value.square;
    store(entry, value.neighbor);
  }

  KOKKOS_FUNCTION void rise(std::int64_t row, int hole, const Candidate& value) const {
    for (; hole > 0 && get(row + (hole - 1) / 2) < value; hole = (hole - 1) / 2) {
      put(row + hole, get(row + (hole - 1) / 2));
    }
    put(row + hole, value);
  }

  /// Replaces the top.
  KOKKOS_FUNCTION void sink(std::int64_t row, int size, const Candidate& value) const {
    std::int64_t hole = 0;
    for (std::int64_t child = 1; child < size; hole = child, child = 2 * child + 1) {
      if (child + 1 < size && get(row + child) < get(row + child + 1)) ++child;
      if (!(value < get(row + child))) break;
      put(row + hole, get(row + child));
    }
    put(row + hole, value);
  }
};

/// For the long rows of a GPU.
struct HeapHits : RowHeaps {
  KOKKOS_FUNCTION void operator()(std::int64_t slot) const {
    if (final_fault() != 0 || slot >= n_slots()) return;
    const int atom = work.identities[slot].index;
    if (!start(atom)) return;
    int size = 0;
    for (int part = 0; part < n_parts; ++part) {
      const Hits hits(*this, int(slot), part);
      hits.for_each_received(
          [&](const Run& run, int other) { offer(atom, size, candidate(hits, hits.stencil.grid, run, other)); });
    }
    sort(atom, size);
  }
};

struct HeapFromWindows : RowHeaps {
  template <class Team>
  void operator()(const Team& team) const {
    if (final_fault() != 0) return;
    Cohort::for_each(*this, team, [&](Cohort cohort) {
      int sizes[Cohort::limit] = {};
      Window window(*this, cohort);
      window.slide([&] {
        for (int k = 0; k < cohort.size; ++k) {
          const Center center(*this, cohort.begin + k);
          if (!start(center.identity.index)) continue;
          window.received(center).for_each([&](int other) {
            offer(center.identity.index, sizes[k],
                  candidate(center, window.grid(), window.run(other), window.slot(other)));
          });
        }
      });
      for (int k = 0; k < cohort.size; ++k) sort(work.identities[cohort.begin + k].index, sizes[k]);
    });
  }
};

template <class Scalar>
struct FinishTable : Selection {
  const std::int64_t* atom_species;  // With `species`, null where not wanted.
  std::int64_t* species;
  Scalar* vectors;
  std::int32_t* dropped;
  std::int32_t* flags;

  KOKKOS_FUNCTION void operator()(std::int64_t entry) const {
    const std::int32_t found = final_fault();
    if (entry == 0) {
      flags[0] = found;
      flags[1] = int(summary->truncated);
    }
    if (entry < n_centers) dropped[entry] = found == 0 ? larger(n_neighbors(int(entry)) - n_columns, 0) : 0;
    if (entry >= wide_product(n_centers, n_columns)) return;
    const int atom = int(entry / n_columns);
    const bool filled = found == 0 && entry - wide_product(atom, n_columns) < n_neighbors(atom);
    // After a fault no entry looks empty, so that masking the empty ones cannot mask the NaN.
    const Neighbor neighbor = filled ? load(entry) : Neighbor{found == 0 ? -1 : 0, {}};
    const double blank = found == 0 ? 0 : Kokkos::Experimental::quiet_NaN<double>::value;
    const Vector3 vector = filled ? exact_vector(atoms, grid_of(int(atoms.system_of(atom))), atom, neighbor)
                                  : Vector3{blank, blank, blank};
    if (!filled) store(entry, neighbor);
    vectors[3 * entry] = Scalar(vector.x);
    vectors[3 * entry + 1] = Scalar(vector.y);
    vectors[3 * entry + 2] = Scalar(vector.z);
    if (species != nullptr) species[entry] = neighbor.index >= 0 ? atom_species[neighbor.index] : -1;
  }
};

template <class Space, class Scalar, class Schedule>
void select_nearest(const Space& space, FinishTable<Scalar> table, const bool* only_if, const Schedule& schedule) {
  if constexpr (uses_tiles<Space, Schedule>) {
    const int n_atoms = table.atoms.n_atoms;
    using Kernel = RankNeighbors<Schedule>;
    constexpr int rows_bytes = Kernel::n_rows * int{sizeof(typename Kernel::Row)};
    const int capacity = (schedule.scratch_bytes - rows_bytes) / int{sizeof(double) + sizeof(Neighbor)};
    // Ranking is quadratic, and the heap is faster well before a row fills the scratch.
    table.longest_staged = capacity / 3;
    const int n_threads = smaller(round_up(9 * Kernel::n_rows, schedule.team_granule), schedule.search_threads);
    const Kernel kernel{table, capacity, smaller(5, ceil_log2(n_threads & -n_threads))};
    const TeamShape shape{divide_up(n_atoms, Kernel::n_rows), n_threads, schedule.scratch_bytes};
    launch_teams<Kokkos::LaunchBounds<Schedule::search_thread_limit, Schedule::search_resident>>(
        "kmlip::nearest::rank", space, shape, OnlyIf<Kernel>{only_if, kernel});
    launch_range("kmlip::nearest::heap", space, n_atoms, OnlyIf<HeapHits>{only_if, {{table}}});
  } else {
    launch_cohorts("kmlip::nearest::heap", space, only_if, HeapFromWindows{{table}});
  }
  launch_range("kmlip::nearest::finish", space, wide_product(table.n_centers, larger(table.n_columns, 1)) + 1,
               OnlyIf<FinishTable<Scalar>>{only_if, table});
}

}  // namespace kmlip::detail
