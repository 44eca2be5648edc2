// The kernels that run before and after the search for nearest neighbours, to give DeePMD's table with a block of slots
// for each type. They are the same on a CPU and a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/relaxed_atomics.hpp>
#include <kmlip/detail/neighbors/nearest/table.hpp>
#include <kmlip/detail/neighbors/search_state.hpp>
#include <kmlip/env_mat_arrays.hpp>
#include <kmlip/status.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

/// The first slot of each block of a row, followed by the number of slots. A kernel takes this by value.
struct BlockStarts {
  std::int32_t at[max_type_blocks + 1];
};

/// Checks the sizes of a search, and computes the starts of the blocks from `sel`.
template <class Scalar>
BlockStarts block_starts_of(const EnvSearch<Scalar>& search) {
  expect_size("the number of frames", search.n_frames, max_systems);
  expect_size("the number of atoms", search.n_atoms, max_items / larger<std::int64_t>(search.n_frames, 1));
  if (search.n_blocks < 1 || search.n_blocks > max_type_blocks) {
    throw std::invalid_argument("kmlip: the length of sel must be from 1 to " + std::to_string(max_type_blocks) +
                                "; got " + std::to_string(search.n_blocks));
  }
  if (search.n_blocks > 1) expect_size("n_types", search.n_types, search.n_blocks);
  const std::int64_t max_slots = max_items / larger<std::int64_t>(search.n_frames * search.n_atoms, 1);
  BlockStarts starts{};
  for (int block = 0; block < search.n_blocks; ++block) {
    expect_size("an entry of sel", search.sel[block], max_slots - starts.at[block]);
    starts.at[block + 1] = starts.at[block] + int(search.sel[block]);
  }
  return starts;
}

/// The arrays in the workspace of env_neighbors.
template <class Scalar>
struct EnvSearchLayout {
  std::int64_t n_entries;
  bool splits_by_type;  // Whether the nearest of any type are first selected into `mixed`, and then split by type.
  std::int64_t* batch;
  bool* mask;
  std::int32_t* block_starts;
  SearchSummary* summary;
  std::byte* search;           // The workspace of the neighbour search.
  double* heap_squares;        // The squared distances that the selection keeps in its heaps.
  std::int32_t* spare_shifts;  // The shifts of `mixed`, or of a table whose caller wants none.
  TableRows mixed;

  EnvSearchLayout(Arena& arena, const EnvSearch<Scalar>& given, std::int64_t n_slots, std::int64_t search_bytes)
      : n_entries(given.n_frames * given.n_atoms * n_slots),
        splits_by_type(given.truncation == Truncation::nearest && given.n_blocks > 1),
        batch(arena.take<std::int64_t>(given.n_frames * given.n_atoms)),
        mask(arena.take<bool>(given.n_frames * given.n_atoms)),
        block_starts(arena.take<std::int32_t>(given.n_blocks + 1)),
        summary(arena.take<SearchSummary>(1)),
        search(arena.take<std::byte>(search_bytes)),
        heap_squares(arena.take<double>(n_entries)),
        spare_shifts(arena.take<std::int32_t>(splits_by_type || given.shifts == nullptr ? 3 * n_entries : 0)),
        mixed{arena.take<std::int64_t>(splits_by_type ? n_entries : 0), spare_shifts,
              arena.take<Scalar>(splits_by_type ? 3 * n_entries : 0),
              arena.take<std::int64_t>(splits_by_type ? n_entries : 0)} {}
};

/// Describes the frames as the ragged batch that the search takes: the system of each atom, and the mask of real atoms.
/// Also copies the starts of the blocks to the workspace, and zeroes `dropped`.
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

/// Reports a fault for each atom whose type is n_types or more.
struct CheckTypes : SearchState {
  const std::int64_t* types;
  std::int64_t n_types;

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    if (atom < atoms.n_atoms && types[atom] >= n_types) report(species_out_of_range, atom);
  }
};

/// A work item fills one block of one row with the neighbours of that type in `mixed`, and counts those that do not
/// fit. After a fault it copies the slots of `mixed` as they are, since those hold NaN.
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
      relaxed_store(this->outcome, table_truncated);
    }
    for (; next < end; ++next) copy(next, next, !faulted);
  }
};

}  // namespace kmlip::detail
