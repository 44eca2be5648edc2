// group_ids, check_status, gather_rows and segment_sum.
#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>

#include <kmlip/backend/segments.hpp>
#include <kmlip/status.hpp>
#include <string>
#include <tuple>
#include <vector>

#include "dispatch/loader.hpp"
#include "dispatch/operator.hpp"

namespace kmlip::ops {
namespace {

using backend::SegmentsTable;

// NOLINTNEXTLINE(performance-unnecessary-value-param): the dispatcher passes a SymInt by value.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> group_ids_kernel(const at::Tensor& given, c10::SymInt n,
                                                                            const OptionalTensor& count) {
  expect_integers({"ids", given});
  expect_dimensions({"ids", given}, 1, "(items,)");
  expect_within_limit("the length of ids", given.sym_size(0));
  expect_within_limit("n", n);
  if (count) {
    expect_same_device({"count", *count}, {"ids", given});
    expect_dtype({"count", *count}, at::kLong);
    expect_dimensions({"count", *count}, 0, "()");
  }
  at::Tensor ids = allocate(given.sym_sizes(), given, at::kLong);
  at::Tensor offsets = allocate({n + 1}, given, at::kInt);
  at::Tensor order = allocate(given.sym_sizes(), given, at::kInt);
  at::Tensor status = at::zeros({}, offsets.options());
  if (!given.is_meta()) {
    const Target target(given.device());
    const auto& table = target.table<SegmentsTable>();
    const at::Tensor input = given.contiguous();
    const Workspace workspace(table.group_ids_workspace(input.size(0)), input);
    table.group_ids(target.launch(),
                    {data_of(input), input.scalar_type() == at::kInt, data_of<std::int64_t>(tensor_of(count)),
                     input.size(0), n.expect_int(), data_of<std::int64_t>(ids), data_of<std::int32_t>(offsets),
                     data_of<std::int32_t>(order), data_of<std::int32_t>(status), workspace.bytes()});
  }
  return {ids, offsets, order, status};
}

// A search that read nothing has kept only the kind of its fault.
void raise_search_fault(int faults, at::TensorList ids, const c10::List<OptionalTensor>& counts) {
  if ((faults & capacity_exceeded) != 0) {
    const OptionalTensor count = counts.empty() ? std::nullopt : OptionalTensor(counts[0]);
    TORCH_CHECK_VALUE(!count, "max_pairs must be at least ", count->item<std::int64_t>(), "; got ", ids[0].size(0));
    TORCH_CHECK_VALUE(false, "max_pairs must be at least the count of the pairs; got less");
  }
  const auto refuse = [&](Fault fault, const auto&... expected) {
    TORCH_CHECK_VALUE((faults & fault) == 0, expected...,
                      "; got otherwise. The same search with a read from the device names the culprit.");
  };
  refuse(batch_malformed, "batch must be ascending, with values in [0, n_systems)");
  refuse(cell_not_finite, "cell must be finite");
  refuse(cell_singular, "cell must have independent, non-zero vectors along its periodic axes");
  refuse(position_not_finite, "positions must be finite");
  refuse(position_too_far, "positions must lie within ", max_distance_in_cells, " cutoffs and cells of the origin");
  refuse(too_many_pairs, "cutoff must give at most ", max_items, " pairs and periodic images");
}

// Only `status` is read unless it holds a fault. The rest serves to name the culprit.
at::Tensor check_status_kernel(const at::Tensor& status, at::TensorList ids, c10::SymIntArrayRef sizes,
                               const std::vector<std::string>& names, const c10::List<OptionalTensor>& counts) {
  expect_dtype({"status", status}, at::kInt);
  TORCH_CHECK_VALUE(ids.size() == sizes.size() && ids.size() == names.size() && ids.size() == counts.size(),
                    "ids, sizes, names and counts must be equally long");
  if (status.is_meta()) return status.clone();
  Target(status.device()).expect_to_read("Checking indices");
  at::Tensor copy = status.clone();  // Before the wait, which hides it.
  const int faults = status.item<std::int32_t>();
  if (faults == 0) return copy;

  TORCH_CHECK_VALUE((faults & species_out_of_range) == 0,
                    "species must be from 0 to n_species - 1, or -1 for padding; got another");
  raise_search_fault(faults, ids, counts);
  for (std::size_t k = 0; k < ids.size(); ++k) {
    const std::int64_t length = ids[k].size(0);
    const OptionalTensor count = counts[k];
    const std::int64_t n_real = count ? count->item<std::int64_t>() : length;
    TORCH_CHECK_VALUE(n_real >= 0 && n_real <= length, "count must be from 0 to the length of ", names[k], ", ", length,
                      "; got ", n_real);
    const at::Tensor real = ids[k].narrow(0, 0, n_real);
    const at::Tensor culprits = ((real < 0) | (real >= sizes[k].expect_int())).nonzero();
    if (culprits.size(0) == 0) continue;
    const auto index = culprits[0].item<std::int64_t>();
    TORCH_CHECK_INDEX(false, names[k], " must hold indices in [0, ", sizes[k], "); got ",
                      real[index].item<std::int64_t>(), " at position ", index);
  }
  TORCH_CHECK_INDEX(false, "an index, count or int32 shift was out of range when these indices were grouped (status ",
                    faults, ")");
}

// Summing is the transpose of gathering, so one function of each kind serves both.
template <bool Sums>
at::Tensor rows_kernel(const at::Tensor& given, KMLIP_SEGMENTS_PARAMETERS) {
  const Named named{"values", given};
  const backend::Precision precision = precision_of(named);
  const Segments segments = checked(KMLIP_SEGMENTS_FROM_PARAMETERS, named);
  TORCH_CHECK_VALUE(given.dim() > 0, "values must have at least one dimension; got a scalar");
  c10::SymDimVector shape(given.sym_sizes());
  shape[0] = Sums ? n_items_of(segments) : n_segments_of(segments);
  expect_shape(named, shape, Sums ? "(items, ...)" : "(segments, ...)");
  shape[0] = Sums ? n_segments_of(segments) : n_items_of(segments);
  at::Tensor output = allocate(shape, given);
  if (given.is_meta()) return output;

  const Target target(given.device());
  const auto& table = target.table<SegmentsTable>();
  const at::Tensor values = given.contiguous();
  backend::RowsCall call{precision,
                         data_of(values),
                         data_of(segments, offsets.size(0) - 1),
                         c10::multiply_integers(values.sizes().slice(1)),
                         data_of(output),
                         {}};
  const Workspace workspace(Sums ? table.segment_sum_workspace(call) : 0, values);
  call.workspace = workspace.bytes();
  (Sums ? table.segment_sum : table.gather_rows)(target.launch(), call);
  return output;
}

template <bool Sums>
at::Tensor call_rows(const at::Tensor& values, const Segments& segments) {
  static const auto handle = find_operator<decltype(rows_kernel<Sums>)>(Sums ? "segment_sum" : "gather_rows");
  return call_with_segments(handle, segments, values);
}

template <bool Sums>
struct Rows : torch::autograd::Function<Rows<Sums>> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& values, const Segments& segments) {
    context->save_for_backward({segments.ids, segments.offsets, segments.order, segments.status});
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return call_rows<Sums>(values, segments);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    return {call_rows<!Sums>(gradients[0], {saved[0], saved[1], saved[2], saved[3]}), {}};
  }
};

template <bool Sums>
at::Tensor rows_autograd(const at::Tensor& values, KMLIP_SEGMENTS_PARAMETERS) {
  const auto segments = KMLIP_SEGMENTS_FROM_PARAMETERS;
  if (is_differentiated(values)) return Rows<Sums>::apply(values, segments);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_rows<Sums>(values, segments);
}

Segments group_unchecked(const at::Tensor& ids, std::int64_t n) {
  static const auto handle = find_operator<decltype(group_ids_kernel)>("group_ids");
  Segments segments;
  std::tie(segments.ids, segments.offsets, segments.order, segments.status) = handle.call(ids, n, std::nullopt);
  return segments;
}

}  // namespace

Segments group_ids(const at::Tensor& ids, std::int64_t n) {
  Segments segments = group_unchecked(ids, n);
  check_status_kernel(segments.status, {segments.ids}, {n}, {"ids"}, c10::List<OptionalTensor>({std::nullopt}));
  return segments;
}

Pairs group_pairs(const at::Tensor& first, const at::Tensor& second, std::int64_t n_atoms) {
  expect_shape({"second", second}, first.sym_sizes(), "(pairs,)");
  expect_same_device({"second", second}, {"first", first});
  Pairs pairs{group_unchecked(first, n_atoms), group_unchecked(second, n_atoms), n_atoms, {}, {}};
  pairs.by_first.status = pairs.by_second.status = check_status_kernel(
      pairs.by_first.status | pairs.by_second.status, {pairs.by_first.ids, pairs.by_second.ids}, {n_atoms, n_atoms},
      {"first", "second"}, c10::List<OptionalTensor>({std::nullopt, std::nullopt}));
  return pairs;
}

at::Tensor gather_rows(const at::Tensor& values, const Segments& segments) {
  return call_rows<false>(values, segments);
}

at::Tensor segment_sum(const at::Tensor& values, const Segments& segments) { return call_rows<true>(values, segments); }

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  library.def(
      "group_ids(Tensor ids, SymInt n, Tensor? count) -> (Tensor ids, Tensor offsets, Tensor order, Tensor status)",
      {at::Tag::pt2_compliant_tag});
  library.def("check_status(Tensor status, Tensor[] ids, SymInt[] sizes, str[] names, Tensor?[] counts) -> Tensor",
              {at::Tag::pt2_compliant_tag, at::Tag::cudagraph_unsafe});
  library.def("gather_rows(Tensor values, " KMLIP_SEGMENTS_SCHEMA ") -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("segment_sum(Tensor values, " KMLIP_SEGMENTS_SCHEMA ") -> Tensor", {at::Tag::pt2_compliant_tag});
  register_kernel(library, "group_ids", TORCH_FN(group_ids_kernel));
  register_kernel(library, "check_status", TORCH_FN(check_status_kernel));
  register_differentiable(library, "gather_rows", TORCH_FN(rows_kernel<false>), TORCH_FN(rows_autograd<false>));
  register_differentiable(library, "segment_sum", TORCH_FN(rows_kernel<true>), TORCH_FN(rows_autograd<true>));
}

}  // namespace kmlip::ops
