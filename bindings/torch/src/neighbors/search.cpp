#include "neighbors/search.hpp"

#include <ATen/ops/arange.h>

#include <kmlip/detail/common/fault_rules.hpp>

namespace kmlip::ops {
namespace {

/// The mask of the atoms that are not padding.
Tensor real_atoms(const Tensor& positions, const Tensor& mask, const Tensor& species) {
  const c10::SymIntArrayRef shape = positions.sym_sizes().slice(0, std::max<std::int64_t>(positions.dim() - 1, 0));
  expect_integers({"species", species});
  TORCH_CHECK_TYPE(!mask.defined() || mask.scalar_type() == at::kBool, "mask must be bool; got ",
                   c10::getDtypeNames(mask.scalar_type()).first);
  for (const Named& given : {Named{"mask", mask}, Named{"species", species}}) {
    if (!given.tensor.defined()) continue;
    expect_shape(given, shape, shape.size() == 2 ? "(systems, atoms)" : "(atoms,)");
    expect_same_device(given, {"positions", positions});
  }
  return mask.defined() ? mask.logical_and(species.ge(0)) : species.ge(0);
}

const Operator real_atoms_op("_real_atoms(Tensor positions, Tensor? mask, Tensor species) -> Tensor", real_atoms,
                             {.composite = true});

}  // namespace

Periodicity resolved(const Periodicity& pbc, const Tensor& cell, const Tensor& positions) {
  Periodicity result = pbc;
  if (pbc.flags.defined()) {
    const Tensor flags = pbc.flags.dim() == 0 ? pbc.flags.expand({3}) : pbc.flags;
    const bool is_readable = flags.is_cpu() && flags.scalar_type() == at::kBool && flags.size(-1) == 3;
    std::array axes{true, true, true};
    if (is_readable) std::copy_n(flags.reshape({-1, 3}).any(0).const_data_ptr<bool>(), 3, axes.begin());
    result.flags = is_readable && flags.dim() == 1 ? Tensor() : flags.to(positions.device());
    result.axes = axes;
  }
  const bool needs_cell =
      !result.flags.defined() && result.axes.value_or(std::array<bool, 3>{}) != std::array<bool, 3>{};
  TORCH_CHECK_VALUE(cell.defined() || !needs_cell, "cell must be given where pbc is true; got None");
  return result;
}

Search search_of(const Tensor& positions, double cutoff, const std::optional<Tensor>& given_cell,
                 const Periodicity& pbc, const std::optional<Tensor>& batch, const AtomOptions& atoms) {
  const Tensor cell = given_cell.value_or(Tensor());
  const Periodicity periodicity = resolved(pbc, cell, positions);
  const Tensor mask = atoms.species.defined() ? real_atoms_op(positions, atoms.mask, atoms.species) : atoms.mask;
  const std::array<bool, 3> axes = periodicity.axes.value_or(std::array{true, true, true});
  return {positions,       cutoff, cell,           periodicity.flags, axes, batch.value_or(Tensor()),
          atoms.n_systems, mask,   atoms.n_centers};
}

void Search::flatten(const Tensor& known_batch) {
  if (positions.dim() != 3) return;
  TORCH_CHECK_VALUE(!batch.defined(), "batch must be None where positions is (systems, atoms, 3); got a tensor");
  TORCH_CHECK_VALUE(!n_centers, "n_centers must be None where positions is (systems, atoms, 3); got ",
                    n_centers.value_or(0));
  const Shape shape(positions.sym_sizes().slice(0, 2));
  TORCH_CHECK_VALUE(holds(n_systems.value_or(shape[0]).sym_eq(shape[0])), "n_systems must be None or the ", shape[0],
                    " of positions; got ", n_systems.value_or(0));
  if (mask.defined()) {
    expect_shape({"mask", mask}, shape, "(systems, atoms)");
    mask = mask.flatten();
  }
  n_systems = shape[0];
  batch = known_batch.defined()
              ? known_batch
              : at::arange(shape[0], positions.options().dtype(at::kLong)).unsqueeze(1).expand_symint(shape).flatten();
  positions = positions.flatten(0, 1);
}

Counted::Counted(Search& search, bool half, bool by_second, const Tensor& only_if)
    : Call("positions", search.positions),
      summary(allocate({std::int64_t{sizeof(SearchSummary)}}, at::kByte)),
      work{search.systems(*this), {search.cutoff, half, by_second}, address(summary), {}} {
  work.options.n_centers = known(search.n_rows());
  work.options.only_if = array({"stale", only_if}, at::kBool, {}, "()");
  work.workspace = workspace(&backend::NeighborsTable::search_workspace, work.systems, work.options);
  run(&backend::NeighborsTable::count, work);
}

backend::SizedSystems Search::systems(Call& call) {
  flatten();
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
  TORCH_CHECK_VALUE(batch.defined() || holds(n_systems.value_or(1).sym_eq(1)),
                    "batch must give the system of each atom, since cell, pbc or n_systems is for ",
                    n_systems.value_or(1), " systems; got None");
  arrays.n_systems = known(n_systems.value_or(-1));
  arrays.axes = axes;
  return {call.precision(), arrays, known(n_atoms()), known(cell.sym_numel()) / 9, known(pbc.sym_numel()) / 3};
}

void Search::raise(const SearchSummary& summary) const {
  const auto [fault, culprit] = std::pair(summary.fault(), summary.culprit());
  const std::string rule = kmlip::detail::rule_of_search(fault, c10::str(n_systems.value_or(max_systems)));
  TORCH_CHECK_VALUE(fault != too_many_pairs, rule, "; got ", cutoff,
                    ", which gives more. Are positions, cell and cutoff in one unit?");
  TORCH_CHECK_VALUE(fault != batch_malformed, rule, "; got ", batch[culprit].item<std::int64_t>(), " for atom ",
                    culprit);
  const bool of_cell = fault == cell_not_finite || fault == cell_singular;
  TORCH_CHECK_VALUE(!of_cell || cell.defined(), "cell must be given where pbc is true, as for system ", culprit,
                    "; got None");
  const Tensor values = !of_cell ? positions[culprit] : cell.dim() == 3 ? cell[culprit] : cell;
  TORCH_CHECK_VALUE(false, rule, fault == cell_singular ? "; got the singular " : "; got ", listed(values),
                    of_cell ? " for system " : " for atom ", culprit);
}

}  // namespace kmlip::ops
