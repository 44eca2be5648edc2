// The search for the table of an environment matrix.
#include <cmath>
#include <numeric>

#include "env_mat/env_mat.hpp"

namespace kmlip::ops::env {

Found search(const Tensor& positions, const Tensor& types, const OptionalTensor& cell, const OptionalTensor& pbc,
             std::array<bool, 3> axes, double rcut, at::IntArrayRef sel, std::int64_t n_types, bool nearest_first,
             bool with_shifts) {
  const Named leader{"positions", positions};
  const backend::Precision precision = precision_of(leader);
  expect_dimensions(leader, 3, "(frames, atoms, 3)");
  const c10::SymInt n_frames = positions.sym_size(0);
  const c10::SymInt n_atoms = positions.sym_size(1);
  expect_shape(leader, {n_frames, n_atoms, 3}, "(frames, atoms, 3)");
  expect_same_device({"types", types}, leader);
  expect_integers({"types", types});
  expect_shape({"types", types}, {n_frames, n_atoms}, "(frames, atoms)");
  if (cell) {
    expect_same_dtype({"cell", *cell}, leader);
    expect_shape({"cell", *cell}, {n_frames, 3, 3}, "(frames, 3, 3)");
  }
  if (pbc) {
    expect_same_device({"pbc", *pbc}, leader);
    expect_dtype({"pbc", *pbc}, at::kBool);
    expect_shape({"pbc", *pbc}, {n_frames, 3}, "(frames, 3)");
  }
  TORCH_CHECK_VALUE(rcut > 0 && std::isfinite(rcut), "rcut must be positive and finite; got ", rcut);
  TORCH_CHECK_VALUE(!sel.empty() && sel.size() <= max_type_blocks, "sel must hold from 1 to ", max_type_blocks,
                    " numbers; got ", sel.size());
  for (const std::int64_t size : sel) expect_within_limit("each number of sel", size);
  const std::int64_t n_slots = std::reduce(sel.begin(), sel.end());
  expect_within_limit("the sum of sel", n_slots);
  expect_within_limit("the number of atoms", n_frames * n_atoms);
  expect_within_limit("the sum of sel times the number of atoms", n_frames * n_atoms * n_slots);

  Tensor nlist = allocate({n_frames, n_atoms, n_slots}, positions, at::kLong);
  Tensor shifts = with_shifts ? allocate({n_frames, n_atoms, n_slots, 3}, positions, at::kInt) : Tensor();
  Tensor rij = allocate({n_frames, n_atoms, n_slots, 3}, positions);
  Tensor dropped = allocate({n_frames}, positions, at::kInt);
  Tensor status = allocate({}, positions, at::kInt);
  Tensor outcome = allocate({}, positions, at::kInt);
  if (!positions.is_meta()) {
    const Target target(positions.device());
    const std::array dense{positions.contiguous(), contiguous(tensor_of(cell)), contiguous(tensor_of(pbc)),
                           as_indices(types)};
    const EnvSearch<void> arrays{positions.size(0),
                                 positions.size(1),
                                 data_of(dense[0]),
                                 data_of(dense[1]),
                                 data_of<bool>(dense[2]),
                                 axes,
                                 data_of<std::int64_t>(dense[3]),
                                 n_types,
                                 rcut,
                                 sel.data(),
                                 std::ssize(sel),
                                 nearest_first ? Truncation::nearest : Truncation::per_type,
                                 data_of<std::int64_t>(nlist),
                                 data_of<std::int32_t>(shifts),
                                 data_of(rij),
                                 data_of<std::int32_t>(dropped),
                                 data_of<std::int32_t>(status),
                                 data_of<std::int32_t>(outcome)};
    const auto& functions = target.table<EnvMatTable>();
    const Workspace workspace(functions.neighbors_workspace(precision, arrays), positions);
    functions.neighbors(target.launch(), precision, arrays, workspace.bytes());
  }
  return {rij, nlist, shifts, dropped, status, outcome};
}

namespace {

Three table_kernel(const Tensor& positions, const Tensor& types, const OptionalTensor& cell, double rcut,
                   at::IntArrayRef sel, std::int64_t n_types) {
  const Found found = search(positions, types, cell, std::nullopt, {true, true, true}, rcut, sel, n_types, true, true);
  return {found.nlist, found.shifts, found.status};
}

}  // namespace

// For DeePMD-kit, which asks for the table and the matrix apart.
TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  library.def(
      "_env_table(Tensor positions, Tensor types, Tensor? cell, float rcut, int[] sel, int n_types) -> "
      "(Tensor nlist, Tensor shifts, Tensor status)",
      {at::Tag::pt2_compliant_tag});
  register_kernel(library, "_env_table", TORCH_FN(table_kernel));
}

}  // namespace kmlip::ops::env
