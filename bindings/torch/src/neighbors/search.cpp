#include "neighbors/search.hpp"

#include <kmlip/backend/faults.hpp>

namespace kmlip::ops {

backend::SizedSystems Search::systems(Call& call) {
  expect_dimensions({"positions", positions}, 2, "(atoms, 3)");
  expect_within_limit("the number of atoms", n_atoms());
  expect_positive("cutoff", cutoff);
  TORCH_CHECK_VALUE(holds(n_rows().sym_ge(0)) && holds(n_rows().sym_le(n_atoms())),
                    "n_centers must be from 0 to the number of atoms, ", n_atoms(), "; got ", n_rows());
  if (n_systems) expect_within_limit("n_systems", *n_systems, max_systems);
  const auto per_system = [&](const Tensor& tensor, Shape shape) {
    if (!tensor.defined() || tensor.dim() != std::ssize(shape) + 1) return shape;
    if (!n_systems) n_systems = tensor.sym_size(0);
    shape.insert(shape.begin(), *n_systems);
    return shape;
  };
  Systems<Pointers, void> arrays{call.values({"positions", positions}, {n_atoms(), 3}, "(atoms, 3)"),
                                 call.values({"cell", cell}, per_system(cell, {3, 3}), "(3, 3) or (systems, 3, 3)"),
                                 call.array({"pbc", pbc}, at::kBool, per_system(pbc, {3}), "(3,) or (systems, 3)"),
                                 call.indices({"batch", batch}, {n_atoms()}, "(atoms,)"),
                                 call.array({"mask", mask}, at::kBool, {n_atoms()}, "(atoms,)")};
  if (!n_systems && (!batch.defined() || n_atoms().maybe_as_int() == 0)) n_systems = batch.defined() ? 0 : 1;
  TORCH_CHECK_VALUE(batch.defined() || holds(n_systems->sym_eq(1)),
                    "batch must give the system of each atom, since cell, pbc or n_systems is for ",
                    n_systems.value_or(1), " systems; got None");
  arrays.n_systems = known(n_systems.value_or(-1));
  arrays.axes = axes;
  return {call.precision(), arrays, known(n_atoms()), known(cell.sym_numel()) / 9, known(pbc.sym_numel()) / 3};
}

void Search::raise(const SearchSummary& summary) const {
  const auto [fault, culprit] = std::pair(summary.fault(), summary.culprit());
  const std::string rule = backend::rule_of_search(fault, c10::str(n_systems.value_or(max_systems)));
  TORCH_CHECK_VALUE(fault != too_many_pairs, rule, "; got ", cutoff,
                    ", which gives more. Are positions, cell and cutoff in one unit?");
  TORCH_CHECK_VALUE(fault != batch_malformed, rule, "; got ", batch[culprit].item<std::int64_t>(), " for atom ",
                    culprit);
  const bool of_cell = fault == cell_not_finite || fault == cell_singular;
  TORCH_CHECK_VALUE(!of_cell || cell.defined(), "cell must be given where pbc is true, as for system ", culprit,
                    "; got None");
  const Tensor values = (!of_cell          ? positions[culprit]
                         : cell.dim() == 3 ? cell[culprit]
                                           : cell)
                            .to(at::kCPU, at::kDouble)
                            .contiguous();
  TORCH_CHECK_VALUE(false, rule, fault == cell_singular ? "; got the singular " : "; got ",
                    c10::ArrayRef<double>(values.const_data_ptr<double>(), values.numel()),
                    of_cell ? " for system " : " for atom ", culprit);
}

}  // namespace kmlip::ops
