// Checks the views of an environment matrix against their sizes, and turns them into pointers.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/view_checks.hpp>
#include <kmlip/detail/env_mat/search.hpp>
#include <kmlip/env_mat_arrays.hpp>

namespace kmlip::detail {

template <class Scalar, class Space>
EnvSearch<Scalar> checked_pointers(const EnvSearch<Scalar, Space>& views) {
  const std::int64_t n_frames = views.n_frames;
  const std::int64_t n_atoms = views.n_atoms;
  EnvSearch<Scalar> search{n_frames,
                           n_atoms,
                           required_data("positions", views.positions, n_frames, n_atoms, 3),
                           optional_data("cells", views.cells, n_frames, 3, 3),
                           optional_data("pbc", views.pbc, n_frames, 3),
                           views.axes,
                           required_data("types", views.types, n_frames, n_atoms),
                           views.n_types,
                           views.rcut,
                           required_data("sel", views.sel, views.n_blocks),
                           views.n_blocks,
                           views.truncation,
                           nullptr,
                           nullptr,
                           nullptr,
                           required_data("dropped", views.dropped, n_frames),
                           required_data("status", views.status),
                           required_data("outcome", views.outcome)};
  // The table's width is the sum of sel, which can be read only now that it has been checked.
  const int n_slots = block_starts_of(search).at[search.n_blocks];
  search.nlist = required_data("nlist", views.nlist, n_frames, n_atoms, n_slots);
  search.shifts = optional_data("shifts", views.shifts, n_frames, n_atoms, n_slots, 3);
  search.rij = required_data("rij", views.rij, n_frames, n_atoms, n_slots, 3);
  return search;
}

template <class Space>
EnvTable checked_pointers(const EnvTableOf<Space>& views) {
  return {views.n_frames,
          views.n_atoms,
          views.n_centers,
          views.n_slots,
          required_data("nlist", views.nlist, views.n_frames, views.n_centers, views.n_slots),
          optional_data("shifts", views.shifts, views.n_frames, views.n_centers, views.n_slots, 3),
          required_data("status", views.status)};
}

/// env_rows_of_table computes the vectors itself, so it alone does not need `rij.value`.
template <class Scalar, class Space>
EnvRows<Scalar> checked_pointers(const EnvRows<Scalar, Space>& views, bool needs_rij) {
  const std::int64_t n_rows = views.n_rows;
  const std::int64_t n_slots = views.n_slots;
  if (needs_rij) required_data("rij", views.rij, n_rows, n_slots, 3);
  return {n_rows,
          n_slots,
          views.n_types,
          views.rcut,
          views.rcut_smth,
          views.protection,
          required_data("nlist", views.nlist, n_rows, n_slots),
          required_data("types", views.types, n_rows),
          optional_data("davg", views.davg, views.n_types, n_slots, 4),
          optional_data("dstd", views.dstd, views.n_types, n_slots, 4),
          optional_data("rij", views.rij, n_rows, n_slots, 3),
          optional_data("em", views.em, n_rows, n_slots, 4),
          optional_data("switches", views.switches, n_rows, n_slots),
          optional_data("em_deriv", views.em_deriv, n_rows, n_slots, 4, 3)};
}

/// For a required array with a vector for each slot of a table.
template <class AnyView, class Space>
auto slot_vectors(const char* name, const AnyView& view, const EnvTableOf<Space>& table) {
  return required_data(name, view, table.n_frames, table.n_centers, table.n_slots, 3);
}

}  // namespace kmlip::detail
