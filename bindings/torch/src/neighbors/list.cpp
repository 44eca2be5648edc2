// The search for a list: of the exact length, of a fixed capacity, or into the arrays of an earlier one.
#include "neighbors/search.hpp"

namespace kmlip::ops {
namespace {

using backend::NeighborsTable;

/// Writes the counted pairs. `next_array(shape, dtype)` gives the arrays, in the order of the operators' results.
void write_list(Counted& call, const Search& search, const c10::SymInt& capacity, bool with_count, auto next_array) {
  TORCH_CHECK_VALUE(search.n_systems,
                    "n_systems must be given with max_pairs, unless cell or pbc has a row per system; got None");
  const bool by_second = call.work.options.by_second;
  backend::WriteCall list{{}, known(capacity), known(search.n_systems.value_or(0)), {}};
  list.arrays.first = next_array({capacity}, at::kLong);
  list.arrays.second = next_array({capacity}, at::kLong);
  list.arrays.shifts = next_array({capacity, 3}, at::kInt);
  list.arrays.first_offsets = next_array({search.n_rows() + 1}, at::kInt);
  list.arrays.second_offsets = next_array({by_second ? search.n_atoms() + 1 : 0}, at::kInt);
  list.arrays.second_order = next_array({by_second ? capacity : 0}, at::kInt);
  list.arrays.systems = next_array({search.n_atoms()}, at::kLong);
  list.arrays.system_offsets = next_array({search.n_systems.value_or(0) + 1}, at::kInt);
  list.arrays.status = next_array({}, at::kInt);
  if (with_count) list.arrays.count = next_array({}, at::kLong);
  list.workspace = call.workspace(&NeighborsTable::write_workspace, list.capacity, call.work.options);
  call.run(&NeighborsTable::write, call.work, list);
}

std::array<Tensor, count_array> list_kernel(Search search, bool half, bool by_second) {
  Call("positions", search.positions).expect_to_read("neighbor_list without max_pairs");
  Counted call(search, half, by_second);
  // The offsets, the batch and the status need no count, so they are allocated while the device works.
  std::array<Tensor, count_array> early;
  early[first_offsets_array] = call.allocate({search.n_rows() + 1}, at::kInt);
  early[second_offsets_array] = call.allocate({by_second ? search.n_atoms() + 1 : 0}, at::kInt);
  early[batch_array] = call.allocate({search.n_atoms()}, at::kLong);
  early[status_array] = call.allocate({}, at::kInt);
  const SearchSummary summary = *static_cast<const SearchSummary*>(call.summary.cpu().const_data_ptr());
  if (summary.fault() != 0) search.raise(summary);
  search.n_systems = summary.n_systems;
  write_list(call, search, summary.n_pairs, false, [&](c10::SymIntArrayRef shape, at::ScalarType dtype) {
    const Tensor& ready = early[call.results.size()];
    return ready.defined() ? address(call.results.emplace_back(ready)) : call.result(shape, dtype);
  });
  return call.result_array<count_array>();
}

std::array<Tensor, n_list_arrays> padded_list_kernel(Search search, bool half, bool by_second,
                                                     const c10::SymInt& max_pairs) {
  expect_within_limit("max_pairs", max_pairs);
  Counted call(search, half, by_second);
  write_list(call, search, max_pairs, true,
             [&](c10::SymIntArrayRef shape, auto dtype) { return call.result(shape, dtype); });
  return call.result_array<n_list_arrays>();
}

void refresh_kernel(Search search, bool half, bool by_second, const Tensor& stale, const Tensors& list) {
  TORCH_CHECK_VALUE(list.size() == n_list_arrays && list[0].dim() == 1,
                    "list must hold what padded_neighbor_list returned");
  Counted call(search, half, by_second, stale);
  write_list(call, search, list[0].sym_size(0), true,
             [&, next = list.begin()](c10::SymIntArrayRef shape, auto dtype) mutable {
               const Tensor& part = *next++;
               TORCH_CHECK_VALUE(part.defined() && part.is_contiguous(),
                                 "each tensor of list must be contiguous; got a strided one");
               // Autograd may have saved the list for an earlier step, and must then refuse it.
               if (!part.is_meta() && !part.is_inference()) part.unsafeGetTensorImpl()->bump_version();
               return call.array({"each tensor of list", part}, dtype, shape, "as padded_neighbor_list returned it");
             });
}

const std::string list_results =
    "Tensor first, Tensor second, Tensor shifts, Tensor first_offsets, Tensor second_offsets, Tensor second_order, "
    "Tensor batch, Tensor batch_offsets, Tensor status";

const Operator list_op("neighbor_list({}, bool half, bool by_second) -> (" + list_results + ")", list_kernel,
                       {.no_gradient = true, .reads_device = true, .dynamic_shape = true});
const Operator padded_list_op("padded_neighbor_list({}, bool half, bool by_second, SymInt max_pairs) -> (" +
                                  list_results + ", Tensor count)",
                              padded_list_kernel, {.no_gradient = true});
const Operator refresh_op("refresh_neighbor_list({}, bool half, bool by_second, Tensor stale, Tensor(a!)[] list) -> ()",
                          refresh_kernel, {.no_gradient = true});

}  // namespace

Tensors search_list(const Search& search, const ListOptions& options) {
  const auto listed = [](const auto& arrays) { return Tensors(arrays.begin(), arrays.end()); };
  if (options.max_pairs) return listed(padded_list_op(search, options.half, options.by_second, *options.max_pairs));
  return listed(list_op(search, options.half, options.by_second));
}

void refresh_list(const Search& search, bool half, bool by_second, const Tensor& stale, const Tensors& arrays) {
  refresh_op(search, half, by_second, stale, arrays);
}

Pairs pairs_of(const Search& search, const Tensors& arrays, const ListOptions& options) {
  const auto if_given = [&](bool is_given, ListArray which) { return is_given ? arrays[which] : Tensor(); };
  const Tensor& status = arrays[status_array];
  Pairs pairs{{arrays[first_array], arrays[first_offsets_array], {}, status},
              {arrays[second_array], if_given(options.by_second, second_offsets_array),
               if_given(options.by_second, second_order_array), status},
              arrays[batch_array].sym_size(0),
              if_given(search.cell.defined(), shifts_array),
              {arrays[batch_array], arrays[batch_offsets_array], {}, status}};
  pairs.count = if_given(options.max_pairs.has_value(), count_array);
  pairs.half = options.half;
  pairs.cutoff = search.cutoff;
  pairs.uses_shifts = search.axes[0] || search.axes[1] || search.axes[2];
  return pairs;
}

Pairs neighbor_list(const Tensor& positions, double cutoff, const std::optional<Tensor>& cell, const Periodicity& pbc,
                    const std::optional<Tensor>& batch, const ListOptions& list, const AtomOptions& atoms) {
  const Search search = search_of(positions, cutoff, cell, pbc, batch, atoms);
  return pairs_of(search, search_list(search, list), list);
}

}  // namespace kmlip::ops
