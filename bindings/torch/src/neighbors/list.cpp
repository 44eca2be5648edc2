// The operators of the neighbour search.
#include "neighbors/search.hpp"

namespace kmlip::ops {
namespace {

using backend::NeighborsTable;

/// Checks a search, and enqueues the count of its pairs.
struct Counted : Call {
  Tensor summary = allocate({std::int64_t{sizeof(SearchSummary)}}, at::kByte);
  backend::SearchCall work;

  Counted(Search& search, bool half, bool by_second, const Tensor& only_if = {})
      : Call("positions", search.positions),
        work{search.systems(*this), {search.cutoff, half, by_second}, address(summary), {}} {
    work.options.n_centers = known(search.n_rows());
    work.options.only_if = array({"stale", only_if}, at::kBool, {}, "()");
    work.workspace = workspace(&NeighborsTable::search_workspace, work.systems, work.options);
    run(&NeighborsTable::count, work);
  }
};

/// Writes the counted pairs. `next_array(shape, dtype)` gives the arrays, in the order of the operators' results.
void write_list(Counted& call, const Search& search, const c10::SymInt& capacity, bool with_count, auto next_array) {
  TORCH_CHECK_VALUE(search.n_systems,
                    "n_systems must be given with max_pairs, unless cell or pbc has a row per system; got None");
  const bool by_second = call.work.options.by_second;
  backend::WriteCall list{{}, known(capacity), known(*search.n_systems), {}};
  list.arrays.first = next_array({capacity}, at::kLong);
  list.arrays.second = next_array({capacity}, at::kLong);
  list.arrays.shifts = next_array({capacity, 3}, at::kInt);
  list.arrays.first_offsets = next_array({search.n_rows() + 1}, at::kInt);
  list.arrays.second_offsets = next_array({by_second ? search.n_atoms() + 1 : 0}, at::kInt);
  list.arrays.second_order = next_array({by_second ? capacity : 0}, at::kInt);
  list.arrays.systems = next_array({search.n_atoms()}, at::kLong);
  list.arrays.system_offsets = next_array({*search.n_systems + 1}, at::kInt);
  list.arrays.status = next_array({}, at::kInt);
  if (with_count) list.arrays.count = next_array({}, at::kLong);
  list.workspace = call.workspace(&NeighborsTable::write_workspace, list.capacity, call.work.options);
  call.run(&NeighborsTable::write, call.work, list);
}

std::array<Tensor, 9> list_kernel(Search search, bool half, bool by_second) {
  Call("positions", search.positions).expect_to_read("neighbor_list without max_pairs");
  Counted call(search, half, by_second);
  // The offsets, the batch and the status need no count, so they are allocated while the device works.
  std::array<Tensor, 9> early;
  early[3] = call.allocate({search.n_rows() + 1}, at::kInt);
  early[4] = call.allocate({by_second ? search.n_atoms() + 1 : 0}, at::kInt);
  early[6] = call.allocate({search.n_atoms()}, at::kLong);
  early[8] = call.allocate({}, at::kInt);
  const SearchSummary summary = *static_cast<const SearchSummary*>(call.summary.cpu().const_data_ptr());
  if (summary.fault() != 0) search.raise(summary);
  search.n_systems = summary.n_systems;
  write_list(call, search, summary.n_pairs, false, [&](c10::SymIntArrayRef shape, at::ScalarType dtype) {
    const Tensor& ready = early[call.results.size()];
    return ready.defined() ? address(call.results.emplace_back(ready)) : call.result(shape, dtype);
  });
  return call.result_array<9>();
}

std::array<Tensor, 10> padded_list_kernel(Search search, bool half, bool by_second, const c10::SymInt& max_pairs) {
  expect_within_limit("max_pairs", max_pairs);
  Counted call(search, half, by_second);
  write_list(call, search, max_pairs, true,
             [&](c10::SymIntArrayRef shape, auto dtype) { return call.result(shape, dtype); });
  return call.result_array<10>();
}

void refresh_kernel(Search search, bool half, bool by_second, const Tensor& stale, const Tensors& list) {
  TORCH_CHECK_VALUE(list.size() == 10 && list[0].dim() == 1, "list must hold what padded_neighbor_list returned");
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

Tensor check_skin_kernel(Search now, double skin, const Tensor& positions, const Tensor& cell, const Tensor& pbc,
                         const Tensor& batch, const Tensor& mask, const Tensor& status) {
  Call call("positions", now.positions);
  Search then{positions, now.cutoff, cell, pbc, now.axes, batch, now.n_systems, mask, now.n_centers};
  expect_not_negative("skin", skin);
  call.run(&NeighborsTable::check_skin,
           backend::SkinCall{now.systems(call), then.systems(call), now.cutoff, skin,
                             call.array({"status", status}, at::kInt, {}, "()"), call.result({}, at::kBool)});
  return call.results[0];
}

std::array<Tensor, 7> nearest_kernel(Search search, const c10::SymInt& k, const Tensor& species) {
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
  call.run(&NeighborsTable::write_nearest, call.work,
           backend::NearestCall{call.indices({"species", species}, {search.n_atoms()}, "(atoms,)"), arrays, known(k),
                                call.workspace(&NeighborsTable::nearest_workspace, known(n_rows), known(k))});
  return call.result_array<7>();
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
const Operator check_skin_op(
    "check_skin({}, float skin, Tensor old_positions, Tensor? old_cell, Tensor? old_pbc, "
    "Tensor? old_batch, Tensor? old_mask, Tensor status) -> Tensor",
    check_skin_kernel, {.no_gradient = true});
const Operator nearest_op(
    "nearest_neighbors({}, SymInt k, Tensor? species) -> (Tensor indices, Tensor shifts, Tensor vectors, "
    "Tensor species, Tensor dropped, Tensor status, Tensor outcome)",
    nearest_kernel);

}  // namespace

Pairs neighbor_list(const Tensor& positions, double cutoff, const std::optional<Tensor>& cell,
                    const std::optional<Tensor>& pbc, const std::optional<Tensor>& batch) {
  const auto [box, flags, systems_given] =
      std::tuple(cell.value_or(Tensor()), pbc.value_or(Tensor()), batch.value_or(Tensor()));
  const auto [first, second, shifts, first_offsets, second_offsets, second_order, systems, system_offsets, status] =
      list_op({positions, cutoff, box, flags, {true, true, true}, systems_given, {}, {}, {}}, false, true);
  return {{first, first_offsets, {}, status},
          {second, second_offsets, second_order, status},
          positions.sym_size(0),
          cell ? shifts : Tensor(),
          {systems, system_offsets, {}, status}};
}

}  // namespace kmlip::ops
