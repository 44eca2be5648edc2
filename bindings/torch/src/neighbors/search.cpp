#include "neighbors/search.hpp"

#include <cmath>
#include <utility>

namespace kmlip::ops {

using at::Tensor;

Search::Search(const Tensor& given_positions, double given_cutoff, const OptionalTensor& given_cell,
               const OptionalTensor& given_pbc, std::array<bool, 3> given_axes, const OptionalTensor& given_batch,
               OptionalSize given_systems, const OptionalTensor& given_mask, OptionalSize given_centers)
    : positions(given_positions.contiguous()),
      cell(contiguous(tensor_of(given_cell))),
      pbc(contiguous(tensor_of(given_pbc))),
      batch(tensor_of(given_batch)),
      mask(contiguous(tensor_of(given_mask))),
      cutoff(given_cutoff),
      axes(given_axes),
      n_systems(std::move(given_systems)) {
  const Named leader{"positions", positions};
  precision_of(leader);
  expect_dimensions(leader, 2, "(atoms, 3)");
  expect_shape(leader, {n_atoms(), 3}, "(atoms, 3)");
  expect_within_limit("the number of atoms", n_atoms());
  TORCH_CHECK_VALUE(cutoff > 0 && std::isfinite(cutoff), "cutoff must be positive and finite; got ", cutoff);
  n_centers = std::move(given_centers).value_or(n_atoms());
  TORCH_CHECK_VALUE(holds(n_centers.sym_ge(0)) && holds(n_centers.sym_le(n_atoms())),
                    "n_centers must be from 0 to the number of atoms, ", n_atoms(), "; got ", n_centers);
  if (n_systems) expect_within_limit("n_systems", *n_systems, max_systems);
  if (cell.defined()) {
    expect_same_dtype({"cell", cell}, leader);
    expect_per_system({"cell", cell}, {3, 3}, "(3, 3) or (systems, 3, 3)");
  }
  if (pbc.defined()) {
    expect_same_device({"pbc", pbc}, leader);
    expect_dtype({"pbc", pbc}, at::kBool);
    expect_per_system({"pbc", pbc}, {3}, "(3,) or (systems, 3)");
  }
  if (mask.defined()) {
    expect_same_device({"mask", mask}, leader);
    expect_dtype({"mask", mask}, at::kBool);
    expect_shape({"mask", mask}, {n_atoms()}, "(atoms,)");
  }
  if (batch.defined()) {
    expect_same_device({"batch", batch}, leader);
    expect_integers({"batch", batch});
    expect_shape({"batch", batch}, {n_atoms()}, "(atoms,)");
    batch = as_indices(batch);
    if (!n_systems && n_atoms().maybe_as_int() == 0) n_systems = 0;
  } else {
    TORCH_CHECK_VALUE(!n_systems || holds(n_systems->sym_eq(1)),
                      "batch must give the system of each atom, since cell, pbc or n_systems is for ",
                      n_systems.value_or(1), " systems; got None");
    n_systems = 1;
  }
}

void Search::expect_per_system(const Named& argument, c10::SymDimVector shape, const char* meaning) {
  if (argument.tensor.dim() == std::ssize(shape) + 1) {
    if (!n_systems) n_systems = argument.tensor.sym_size(0);
    shape.insert(shape.begin(), *n_systems);
  }
  expect_shape(argument, shape, meaning);
}

backend::SystemsData Search::data() const {
  return {precision_of({"positions", positions}),
          data_of(positions),
          data_of(cell),
          data_of<bool>(pbc),
          data_of<std::int64_t>(batch),
          data_of<bool>(mask),
          positions.size(0),
          cell.defined() ? cell.numel() / 9 : 0,
          pbc.defined() ? pbc.numel() / 3 : 0,
          n_systems ? n_systems->expect_int() : -1,
          axes};
}

void Search::raise(const SearchSummary& summary) const {
  const std::int64_t culprit = summary.culprit();
  const auto listed = [](const Tensor& values) {
    const Tensor numbers = values.to(at::kCPU, at::kDouble).contiguous();
    return c10::str(c10::ArrayRef<double>(numbers.const_data_ptr<double>(), numbers.numel()));
  };
  const auto its_cell = [&] { return listed(cell.dim() == 3 ? cell[culprit] : cell); };
  switch (summary.fault()) {
    case batch_malformed:
      TORCH_CHECK_VALUE(false, "batch must be ascending, with values in [0, ", n_systems.value_or(max_systems),
                        "); got ", batch[culprit].item<std::int64_t>(), " for atom ", culprit);
    case cell_not_finite:
      TORCH_CHECK_VALUE(false, "cell must be finite; got ", its_cell(), " for system ", culprit);
    case cell_singular:
      TORCH_CHECK_VALUE(cell.defined(), "cell must be given where pbc is true, as for system ", culprit, "; got None");
      TORCH_CHECK_VALUE(false,
                        "cell must have independent, non-zero vectors along its periodic axes; got the singular ",
                        its_cell(), " for system ", culprit);
    case position_not_finite:
      TORCH_CHECK_VALUE(false, "positions must be finite; got ", listed(positions[culprit]), " for atom ", culprit);
    case position_too_far:
      TORCH_CHECK_VALUE(false, "positions must lie within ", max_distance_in_cells,
                        " cutoffs and cells of the origin; got ", listed(positions[culprit]), " for atom ", culprit);
    default:
      TORCH_CHECK_VALUE(false, "cutoff must give at most ", max_items, " pairs and periodic images; got ", cutoff,
                        ", which gives more. Are positions, cell and cutoff in one unit?");
  }
}

Counted::Counted(const Target& target, const Search& search, bool half, bool by_second, const bool* only_if)
    : call_{search.data(), {search.cutoff, half, by_second, search.n_centers.expect_int(), only_if}, nullptr, {}},
      summary_(allocate({std::int64_t{sizeof(SearchSummary)}}, search.positions, at::kByte)),
      workspace_(target.table<backend::NeighborsTable>().search_workspace(call_.systems, call_.options),
                 search.positions) {
  call_.summary = data_of<SearchSummary>(summary_);
  call_.workspace = workspace_.bytes();
  target.table<backend::NeighborsTable>().count(target.launch(), call_);
}

SearchSummary Counted::read_summary() const { return *data_of<SearchSummary>(summary_.cpu()); }

}  // namespace kmlip::ops
