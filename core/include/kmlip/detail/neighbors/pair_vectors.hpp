// The kernels that compute pair vectors from a finished list, and their transpose for the backward pass. Each serves as
// both the CPU and the GPU form.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/segments/ordered_sums.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/views.hpp>

namespace kmlip::detail {

/// Checks the shapes of the arguments of pair_vectors or its transpose, and returns the pairs as kernels read them.
template <class Space, class Positions, class Cells, class Shifts, class Vectors>
PairGroups vector_groups(const Positions& positions, const Cells& atom_cells, const Pairs<Space>& pairs,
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

/// Computes the vector of one pair. Padding gets (padding_length, 0, 0), and every vector is NaN after a fault.
template <class Scalar>
struct PairVectors {
  PairGroups pairs;
  const Scalar* positions;
  const Scalar* atom_cells;  // Null if there is no cell.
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
    // The sum is in float64, because for unwrapped positions the difference and the offset are large and nearly cancel.
    Scalar result[3];
    for (int a = 0; a < 3; ++a) {
      double offset = 0;
      for (int axis = 0; axis < 3 && atom_cells != nullptr; ++axis) {
        offset += shifts[3 * pair + axis] * double(atom_cells[9 * first + 3 * axis + a]);
      }
      result[a] = Scalar(double(positions[3 * second + a]) - double(positions[3 * first + a]) + offset);
    }
    // The stores come last. They might alias the inputs, so a load after one of them would have to wait for it.
    for (int a = 0; a < 3; ++a) vector[a] = result[a];
  }
};

/// Sums the gradients in `vectors` into gradients for the positions and the atoms' cells. A work item handles `width`
/// Cartesian components of one atom.
template <class Scalar, bool GpuForm>
struct PairVectorsTranspose {
  static constexpr int width = components_per_item<GpuForm>;

  PairGroups pairs;
  const Scalar* vectors;
  const std::int32_t* shifts;
  Scalar* positions;
  Scalar* atom_cells;  // Null if the cells' gradients are not wanted.

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const std::int64_t atom = item * width / 3;
    const auto first = int(item * width % 3);
    const auto part_of = [&](std::int64_t pair, Scalar factor) {
      Kokkos::Array<Scalar, width> part;
      for (int a = 0; a < width; ++a) part[a] = factor * vectors[3 * pair + first + a];
      return part;
    };
    const auto blank = pairs.receivers.blank<Scalar>();
    const Slots received = atom < pairs.receivers.n_segments ? pairs.receivers.slots(int(atom)) : Slots{0, 0};
    Kokkos::Array<Scalar, width> position{};
    add_terms<GpuForm>(position, pairs.senders.slots(int(atom)),
                       [&](int slot) { return part_of(pairs.senders.item(slot), 1); });
    add_terms<GpuForm>(position, received, [&](int slot) { return part_of(pairs.receivers.item(slot), -1); });
    for (int a = 0; a < width; ++a) positions[item * width + a] = position[a] + blank;
    if (atom_cells == nullptr) return;

    Kokkos::Array<Scalar, 3 * width> cell{};
    add_terms<GpuForm>(cell, received, [&](int slot) {
      const std::int64_t pair = pairs.receivers.item(slot);
      Kokkos::Array<Scalar, 3 * width> terms;
      for (int row = 0; row < 3; ++row) {
        const auto part = part_of(pair, Scalar(shifts[3 * pair + row]));
        for (int a = 0; a < width; ++a) terms[row * width + a] = part[a];
      }
      return terms;
    });
    for (int k = 0; k < 3 * width; ++k) atom_cells[9 * atom + 3 * (k / width) + first + k % width] = cell[k] + blank;
  }
};

}  // namespace kmlip::detail
