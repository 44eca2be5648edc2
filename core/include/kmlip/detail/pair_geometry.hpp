// The kernels of pair_vectors and its transpose.
#pragma once

#include <cstdint>
#include <kmlip/detail/groups.hpp>

namespace kmlip::detail {

template <class Space, class Positions, class Cells, class Shifts, class Vectors>
PairGroups geometry_groups(const Positions& positions, const Cells& atom_cells, const Pairs<Space>& pairs,
                           const Shifts& shifts, const Vectors& vectors, bool by_sender) {
  const std::int64_t n_atoms = extent(positions, 0);
  const PairGroups groups = groups_of(pairs, n_atoms, by_sender);
  expect_shape("positions", positions, n_atoms, 3);
  expect_shape("vectors", vectors, groups.receivers.n_items, 3);
  if (atom_cells.size() > 0) {
    expect_shape("atom_cells", atom_cells, n_atoms, 3, 3);
    expect_shape("shifts", shifts, groups.receivers.n_items, 3);
  }
  return groups;
}

template <class Scalar>
struct PairVectors {
  PairGroups pairs;
  const Scalar* positions;
  const Scalar* atom_cells;  // Null with no cell.
  const std::int32_t* shifts;
  Scalar* vectors;
  Scalar padding_length;

  KOKKOS_FUNCTION void operator()(std::int64_t pair) const {
    Scalar* vector = vectors + 3 * pair;
    if (*pairs.receivers.status != 0 || !pairs.receivers.in_a_segment(pair) || !pairs.senders.in_a_segment(pair)) {
      for (int a = 0; a < 3; ++a) vector[a] = pairs.receivers.blank<Scalar>() + (a == 0 ? padding_length : 0);
      return;
    }
    const std::int64_t first = pairs.receivers.ids[pair];
    const std::int64_t second = pairs.senders.ids[pair];
    // In double: for unwrapped positions the two terms are large and nearly cancel.
    for (int a = 0; a < 3; ++a) {
      double offset = 0;
      for (int axis = 0; axis < 3 && atom_cells != nullptr; ++axis) {
        offset += shifts[3 * pair + axis] * double(atom_cells[9 * first + 3 * axis + a]);
      }
      vector[a] = Scalar(double(positions[3 * second + a]) - double(positions[3 * first + a]) + offset);
    }
  }
};

template <class Scalar>
struct PairVectorsTranspose {
  PairGroups pairs;
  const Scalar* vectors;
  const std::int32_t* shifts;
  Scalar* positions;
  Scalar* atom_cells;  // Null where not wanted.

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    const auto blank = pairs.receivers.blank<Scalar>();
    Scalar position[3] = {blank, blank, blank};
    Scalar cell[9];
    for (Scalar& entry : cell) entry = blank;

    const Slots sent = pairs.senders.slots(int(atom));
    for (int slot = sent.begin; slot < sent.end; ++slot) {
      const std::int64_t pair = pairs.senders.item(slot);
      for (int a = 0; a < 3; ++a) position[a] += vectors[3 * pair + a];
    }
    const Slots received = atom < pairs.receivers.n_segments ? pairs.receivers.slots(int(atom)) : Slots{0, 0};
    for (int slot = received.begin; slot < received.end; ++slot) {
      const std::int64_t pair = pairs.receivers.item(slot);
      for (int a = 0; a < 3; ++a) position[a] -= vectors[3 * pair + a];
      if (atom_cells == nullptr) continue;
      for (int row = 0; row < 3; ++row) {
        for (int a = 0; a < 3; ++a) cell[3 * row + a] += Scalar(shifts[3 * pair + row]) * vectors[3 * pair + a];
      }
    }

    for (int a = 0; a < 3; ++a) positions[3 * atom + a] = position[a];
    if (atom_cells == nullptr) return;
    for (int k = 0; k < 9; ++k) atom_cells[9 * atom + k] = cell[k];
  }
};

}  // namespace kmlip::detail
