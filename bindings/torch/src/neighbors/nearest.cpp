// The k nearest neighbours of each atom, as a table.
#include <ATen/ops/arange.h>

#include "neighbors/search.hpp"

namespace kmlip::ops {
namespace {

/// The members of a NeighborTable, and the Outcome.
using TableResults = std::array<Tensor, 7>;

TableResults nearest_kernel(Search search, const c10::SymInt& k, const Tensor& species) {
  expect_within_limit("k", k);
  Counted call(search, false, false);
  const c10::SymInt n_rows = search.n_rows();
  expect_within_limit("k times the number of centers", n_rows * k);
  const NearestArrays<Pointers, void> arrays{call.result({n_rows, k}, at::kLong),
                                             call.result({n_rows, k, 3}, at::kInt),
                                             call.result({n_rows, k, 3}),
                                             call.result({species.defined() ? n_rows : 0, k}, at::kLong),
                                             call.result({n_rows}, at::kInt),
                                             call.result({}, at::kInt),
                                             call.result({}, at::kInt)};
  call.run(&backend::NeighborsTable::write_nearest, call.work,
           backend::NearestCall{call.indices({"species", species}, {search.n_atoms()}, "(atoms,)"), arrays, known(k),
                                call.workspace(&backend::NeighborsTable::nearest_workspace, known(n_rows), known(k))});
  return call.result_array<7>();
}

const std::string table_results =
    " -> (Tensor indices, Tensor shifts, Tensor vectors, Tensor species, Tensor dropped, Tensor status, Tensor "
    "outcome)";
const Operator nearest_op("nearest_neighbors({}, SymInt k, Tensor? species)" + table_results, nearest_kernel);

/// Works the vectors out again by pair_vectors, which has the derivatives. An empty entry is a pair of a centre with
/// itself.
Tensor differentiable_vectors(const Search& search, const Tensor& indices, const Tensor& shifts, const Tensor& status) {
  const Tensor centers = at::arange(indices.sym_size(0), indices.options()).unsqueeze(1).expand_as(indices);
  const Tensor is_filled = indices.ge(0);
  Pairs pairs{group_unchecked(centers.flatten(), search.n_atoms(), {}),
              group_unchecked(indices.where(is_filled, centers).flatten(), search.n_atoms(), {}),
              search.n_atoms(),
              search.cell.defined() ? shifts.flatten(0, 1) : Tensor(),
              {}};
  if (search.cell.dim() == 3 && search.batch.defined())
    pairs.by_system = group_unchecked(search.batch, search.cell.sym_size(0), {});
  set_status(pairs, status);  // Any index out of range here is a fault that the search has found.
  return pair_vectors(search.positions, pairs, search.cell)
      .view_symint(shifts.sym_sizes())
      .where(is_filled.unsqueeze(2), 0);
}

TableResults nearest_steps(Search search, const c10::SymInt& k, const Tensor& species) {
  search.flatten();
  const bool is_needed =
      at::GradMode::is_enabled() && (search.positions.requires_grad() || search.cell.requires_grad());
  const Tensor flat_species = species.dim() > 1 ? species.flatten() : species;
  if (!is_needed) return nearest_op(search, k, flat_species);
  Search values = search;
  values.positions = search.positions.detach();
  if (search.cell.defined()) values.cell = search.cell.detach();
  TableResults results = nearest_op(values, k, flat_species);
  auto& [indices, shifts, vectors, table_species, dropped, status, outcome] = results;
  vectors = differentiable_vectors(search, indices, shifts, status);
  return results;
}

/// After a fault, runs the search for a list on the same input. That meets the same fault, and throws with its cause.
void raise_table_fault(const Search& search, std::int64_t outcome) {
  if (outcome == table_faulted && !search.positions.is_meta()) search_list(search, {.by_second = false});
}

const Operator nearest_table_op("_nearest_table({}, SymInt k, Tensor? species)" + table_results, nearest_steps,
                                {.composite = true});
const Operator raise_table_fault_op("_raise_table_fault({}, int outcome) -> ()", raise_table_fault,
                                    {.no_gradient = true, .reads_device = true});

}  // namespace

void NeighborTable::check() const { check_status(status); }

NeighborTable nearest_neighbors(const Tensor& positions, double cutoff, std::int64_t k,
                                const std::optional<Tensor>& cell, const Periodicity& pbc,
                                const std::optional<Tensor>& batch, const AtomOptions& atoms, bool check) {
  const Search search = search_of(positions, cutoff, cell, pbc, batch, atoms);
  const auto [indices, shifts, vectors, species, dropped, status, outcome] = nearest_table_op(search, k, atoms.species);
  if (check) Call("positions", positions).expect_to_read("nearest_neighbors");
  if (const int found = check ? outcome.item<std::int32_t>() : table_complete; found != table_complete) {
    raise_table_fault_op(search, found);
    TORCH_WARN_ONCE("Some atoms have more than k=", k, " neighbours; `dropped` counts the rest");
  }
  return {indices, shifts, vectors, atoms.species.defined() ? species : Tensor(), dropped, status};
}

}  // namespace kmlip::ops
