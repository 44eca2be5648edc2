// neighbor_list. Its sizes depend on the data, so its fake kernel has to be in Python.
#include <ATen/ops/zeros.h>

#include <cmath>
#include <kmlip/backend/neighbors.hpp>
#include <kmlip/status.hpp>
#include <tuple>

#include "backends.hpp"
#include "operator.hpp"

namespace kmlip::ops {
namespace {

using at::Tensor;

struct Search {
  Tensor positions, cell, pbc, batch;
  double cutoff;
  std::int64_t n_systems;  // Negative where the batch decides.

  Search(const Tensor& given_positions, double given_cutoff, const OptionalTensor& given_cell,
         const OptionalTensor& given_pbc, const OptionalTensor& given_batch,
         const std::optional<c10::SymInt>& given_systems)
      : positions(given_positions.contiguous()),
        cell(contiguous(tensor_of(given_cell))),
        pbc(contiguous(tensor_of(given_pbc))),
        batch(tensor_of(given_batch)),
        cutoff(given_cutoff),
        n_systems(given_systems ? given_systems->expect_int() : -1) {
    const Named leader{"positions", positions};
    expect_dimensions(leader, 2, "(atoms, 3)");
    expect_shape(leader, {positions.size(0), 3}, "(atoms, 3)");
    expect_within_limit("the number of atoms", positions.size(0));
    TORCH_CHECK_VALUE(cutoff > 0 && std::isfinite(cutoff), "cutoff must be positive and finite; got ", cutoff);
    if (given_systems) expect_within_limit("n_systems", n_systems);
    if (cell.defined()) {
      expect_same_dtype({"cell", cell}, leader);
      expect_per_system({"cell", cell}, {3, 3}, "(3, 3) or (systems, 3, 3)");
    }
    if (pbc.defined()) {
      expect_same_device({"pbc", pbc}, leader);
      expect_dtype({"pbc", pbc}, at::kBool);
      expect_per_system({"pbc", pbc}, {3}, "(3,) or (systems, 3)");
    }
    if (batch.defined()) {
      expect_same_device({"batch", batch}, leader);
      expect_integers({"batch", batch});
      expect_shape({"batch", batch}, {positions.size(0)}, "(atoms,)");
      batch = batch.to(at::kLong).contiguous();
      if (n_systems < 0 && batch.numel() == 0) n_systems = 0;
    } else {
      TORCH_CHECK_VALUE(n_systems < 0 || n_systems == 1,
                        "batch must give the system of each atom, since cell, pbc or n_systems is for ", n_systems,
                        " systems; got None");
    }
  }

  void expect_per_system(const Named& argument, c10::SymDimVector shape, const char* meaning) {
    if (argument.tensor.dim() == std::ssize(shape) + 1) {
      if (n_systems < 0) n_systems = argument.tensor.size(0);
      shape.insert(shape.begin(), n_systems);
    }
    expect_shape(argument, shape, meaning);
  }

  Tensor cell_of(std::int64_t system) const { return cell.dim() == 3 ? cell[system] : cell; }

  void raise(const SearchSummary& summary) const {
    const std::int64_t culprit = summary.culprit();
    const auto listed = [](const Tensor& values) {
      const Tensor numbers = values.to(at::kCPU, at::kDouble).contiguous();
      return c10::str(c10::ArrayRef<double>(numbers.const_data_ptr<double>(), numbers.numel()));
    };
    switch (summary.fault()) {
      case batch_malformed:
        TORCH_CHECK_VALUE(false, "batch must be ascending, with values in [0, ", n_systems >= 0 ? n_systems : max_items,
                          "); got ", batch[culprit].item<std::int64_t>(), " for atom ", culprit);
      case cell_not_finite:
        TORCH_CHECK_VALUE(false, "cell must be finite; got ", listed(cell_of(culprit)), " for system ", culprit);
      case cell_singular:
        TORCH_CHECK_VALUE(cell.defined(), "cell must be given where pbc is true, as for system ", culprit,
                          "; got None");
        TORCH_CHECK_VALUE(false,
                          "cell must have independent, non-zero vectors along its periodic axes; got the singular ",
                          listed(cell_of(culprit)), " for system ", culprit);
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
};

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> neighbor_list_kernel(
    const Tensor& positions, double cutoff, const OptionalTensor& cell, const OptionalTensor& pbc,
    const OptionalTensor& batch, std::optional<c10::SymInt> n_systems,
    bool by_second) {  // NOLINT(performance-unnecessary-value-param): torch's signature.
  const backend::Precision precision = precision_of({"positions", positions});
  const Target target(positions.device());
  target.expect_to_read("neighbor_list");
  const Search search(positions, cutoff, cell, pbc, batch, n_systems);
  const auto& table = target.table<backend::NeighborsTable>();

  const std::int64_t n_atoms = positions.size(0);
  const std::int64_t n_cells = cell ? cell->numel() / 9 : 0;
  const std::int64_t n_pbc = pbc ? pbc->numel() / 3 : 0;
  const Workspace workspace(table.search_workspace(n_atoms, std::max(n_cells, n_pbc)), positions);
  Tensor offsets = allocate({n_atoms + 1}, positions, at::kInt);
  const backend::SearchCall call{precision,
                                 data_of(search.positions),
                                 data_of(search.cell),
                                 data_of<bool>(search.pbc),
                                 data_of<std::int64_t>(search.batch),
                                 n_atoms,
                                 n_cells,
                                 n_pbc,
                                 search.n_systems,
                                 cutoff,
                                 data_of<std::int32_t>(offsets),
                                 workspace.bytes()};
  const Tensor on_device = allocate({std::int64_t{sizeof(SearchSummary)}}, positions, at::kByte);
  table.count(target.launch(), call, data_of<SearchSummary>(on_device));
  const SearchSummary summary = *data_of<SearchSummary>(on_device.cpu());
  if (summary.fault() != 0) search.raise(summary);

  const std::int64_t n_reverse = by_second ? summary.n_pairs : 0;
  Tensor first = allocate({summary.n_pairs}, positions, at::kLong);
  Tensor second = allocate({summary.n_pairs}, positions, at::kLong);
  Tensor shifts = allocate({summary.n_pairs, 3}, positions, at::kInt);
  Tensor second_order = allocate({n_reverse}, positions, at::kInt);
  Tensor systems = allocate({n_atoms}, positions, at::kLong);
  Tensor system_offsets = allocate({summary.n_systems + 1}, positions, at::kInt);
  const Workspace reverse_workspace(table.reverse_workspace(n_reverse), positions);
  table.write(target.launch(), call, summary,
              {data_of<std::int64_t>(first), data_of<std::int64_t>(second), data_of<std::int32_t>(shifts),
               data_of<std::int32_t>(second_order), data_of<std::int64_t>(systems),
               data_of<std::int32_t>(system_offsets), reverse_workspace.bytes()});
  return {first, second, shifts, offsets, second_order, systems, system_offsets};
}

}  // namespace

Pairs neighbor_list(const Tensor& positions, double cutoff, const OptionalTensor& cell, const OptionalTensor& pbc,
                    const OptionalTensor& batch) {
  static const auto handle = find_operator<decltype(neighbor_list_kernel)>("neighbor_list");
  const std::optional<c10::SymInt> n_systems;
  auto [first, second, shifts, offsets, second_order, systems, system_offsets] =
      handle.call(positions, cutoff, cell, pbc, batch, n_systems, true);
  const Tensor status = at::zeros({}, offsets.options());
  return {{first, offsets, {}, status},
          {second, offsets, second_order, status},
          positions.sym_size(0),
          cell ? shifts : Tensor(),
          {systems, system_offsets, {}, status}};
}

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  library.def(
      "neighbor_list(Tensor positions, float cutoff, Tensor? cell, Tensor? pbc, Tensor? batch, SymInt? n_systems, bool "
      "by_second) -> "
      "(Tensor first, Tensor second, Tensor shifts, Tensor offsets, Tensor second_order, Tensor batch, Tensor "
      "system_offsets)",
      {at::Tag::pt2_compliant_tag, at::Tag::cudagraph_unsafe, at::Tag::dynamic_output_shape});
  for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl("neighbor_list", torch::dispatch(key, TORCH_FN(neighbor_list_kernel)));
  }
  library.impl("neighbor_list", torch::dispatch(c10::DispatchKey::Autograd,
                                                torch::CppFunction::makeFallthrough()));  // Only integers come out.
  register_autocast(library, "neighbor_list");
}

}  // namespace kmlip::ops
