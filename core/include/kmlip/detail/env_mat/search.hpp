// What turns the selection of the nearest neighbours into a table with a block for each type.
#pragma once

#include <cstdint>
#include <kmlip/detail/neighbors/nearest/table.hpp>
#include <kmlip/env_mat_arrays.hpp>

namespace kmlip::detail {

struct BlockStarts {
  std::int32_t at[max_type_blocks + 1];
};

/// Also checks the sizes of a search.
template <class Scalar>
BlockStarts block_starts_of(const EnvSearch<Scalar>& search) {
  expect_size("the number of frames", search.n_frames, max_systems);
  expect_size("the number of atoms", search.n_atoms, max_items / larger<std::int64_t>(search.n_frames, 1));
  expect_size("the length of sel less 1", search.n_blocks - 1, max_type_blocks - 1);
  if (search.n_blocks > 1) expect_size("n_types", search.n_types, search.n_blocks);
  const std::int64_t most_slots = max_items / larger<std::int64_t>(search.n_frames * search.n_atoms, 1);
  BlockStarts starts{};
  for (int block = 0; block < search.n_blocks; ++block) {
    expect_size("an entry of sel", search.sel[block], most_slots - starts.at[block]);
    starts.at[block + 1] = starts.at[block] + int(search.sel[block]);
  }
  return starts;
}

template <class Scalar>
struct EnvSearchLayout {
  std::int64_t n_entries;
  bool splits;  // Whether the nearest of any type are selected first, into `mixed`.
  std::int64_t* batch;
  bool* mask;
  std::int32_t* block_starts;
  SearchSummary* summary;
  std::byte* search;
  double* heap_squares;
  std::int32_t* spare_shifts;
  TableRows mixed;

  EnvSearchLayout(Arena& arena, const EnvSearch<Scalar>& given, std::int64_t n_slots, std::int64_t search_bytes)
      : n_entries(given.n_frames * given.n_atoms * n_slots),
        splits(given.truncation == Truncation::nearest && given.n_blocks > 1),
        batch(arena.take<std::int64_t>(given.n_frames * given.n_atoms)),
        mask(arena.take<bool>(given.n_frames * given.n_atoms)),
        block_starts(arena.take<std::int32_t>(given.n_blocks + 1)),
        summary(arena.take<SearchSummary>(1)),
        search(arena.take<std::byte>(search_bytes)),
        heap_squares(arena.take<double>(n_entries)),
        spare_shifts(arena.take<std::int32_t>(splits || given.shifts == nullptr ? 3 * n_entries : 0)),
        mixed{arena.take<std::int64_t>(splits ? n_entries : 0), spare_shifts,
              arena.take<Scalar>(splits ? 3 * n_entries : 0), arena.take<std::int64_t>(splits ? n_entries : 0)} {}
};

/// Makes a ragged batch of the frames.
template <class Scalar>
struct PrepareFrames : EnvSearch<Scalar> {
  EnvSearchLayout<Scalar> work;
  BlockStarts starts;

  std::int64_t size() const {
    return larger(this->n_frames * larger<std::int64_t>(this->n_atoms, 1), this->n_blocks + 1);
  }

  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    if (index <= this->n_blocks) work.block_starts[index] = starts.at[index];
    if (index < this->n_frames) this->dropped[index] = 0;
    if (index >= this->n_frames * this->n_atoms) return;
    work.batch[index] = std::uint32_t(index) / std::uint32_t(this->n_atoms);
    work.mask[index] = this->types[index] >= 0;
  }
};

struct CheckTypes : SearchState {
  const std::int64_t* types;
  std::int64_t n_types;

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    if (atom < atoms.n_atoms && types[atom] >= n_types) report(species_out_of_range, atom);
  }
};

/// Fills one block of one row from the nearest of any type.
template <class Scalar>
struct SplitByType : EnvSearch<Scalar> {
  EnvSearchLayout<Scalar> work;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int64_t atom = item / this->n_blocks;
    const std::int64_t type = item % this->n_blocks;
    const std::int64_t row = atom * work.block_starts[this->n_blocks];
    const std::int64_t end = row + work.block_starts[type + 1];
    const bool faulted = *this->status != 0;
    const auto copy = [&](std::int64_t to, std::int64_t from, bool is_empty) {
      this->nlist[to] = is_empty ? -1 : work.mixed.indices[from];
      for (int a = 0; a < 3; ++a) {
        this->rij[3 * to + a] = is_empty ? 0 : static_cast<const Scalar*>(work.mixed.vectors)[3 * from + a];
        if (this->shifts != nullptr) this->shifts[3 * to + a] = is_empty ? 0 : work.mixed.shifts[3 * from + a];
      }
    };
    std::int64_t next = row + work.block_starts[type];
    for (std::int64_t entry = row; entry < row + work.block_starts[this->n_blocks] && !faulted; ++entry) {
      if (work.mixed.species[entry] == type && next++ < end) copy(next - 1, entry, false);
    }
    if (next > end) {
      Kokkos::atomic_add(this->dropped + atom / this->n_atoms, int(next - end));
      publish(this->outcome, table_truncated);
    }
    for (; next < end; ++next) copy(next, next, !faulted);
  }
};

}  // namespace kmlip::detail
