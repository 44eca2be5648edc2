// Groups ids, and checks the groups that an operator is given.
#include "segments/groups.hpp"

#include <kmlip/backend/segments.hpp>

namespace kmlip::ops {
namespace {

std::array<Tensor, 4> group_ids_kernel(const Tensor& ids, const c10::SymInt& n, const Tensor& count) {
  Call call("ids", ids);
  expect_integers(call.leader);
  expect_dimensions(call.leader, 1, "(items,)");
  const c10::SymInt n_items = ids.sym_size(0);
  expect_within_limit("the length of ids", n_items);
  expect_within_limit("n", n);
  const SegmentArrays<Pointers> arrays{call.result({n_items}, at::kLong), call.result({n + 1}, at::kInt),
                                       call.result({n_items}, at::kInt), call.result({}, at::kInt)};
  call.results[3].zero_();
  call.run(&backend::SegmentsTable::group_ids,
           backend::GroupCall{call.array(call.leader, ids.scalar_type(), {n_items}, ""), ids.scalar_type() == at::kInt,
                              call.array({"count", count}, at::kLong, {}, "()"), known(n_items), known(n), arrays,
                              call.workspace(&backend::SegmentsTable::group_ids_workspace, known(n_items))});
  return call.result_array<4>();
}

const Operator group_ids_op(
    "group_ids(Tensor ids, SymInt n, Tensor? count) -> (Tensor ids, Tensor offsets, Tensor order, Tensor status)",
    group_ids_kernel, {.no_gradient = true});

}  // namespace

Segments group_unchecked(const Tensor& ids, const c10::SymInt& n, const Tensor& count) {
  const auto [own_ids, offsets, order, status] = group_ids_op(ids, n, count);
  return {own_ids, offsets, order, status};
}

Segments group_ids(const Tensor& ids, std::int64_t n) {
  Segments segments = group_unchecked(ids, n, {});
  check_status(segments.status, {segments.ids}, {n}, {"ids"}, {std::nullopt});
  return segments;
}

Pairs group_pairs(const Tensor& first, const Tensor& second, std::int64_t n_atoms) {
  expect_shape({"second", second}, first.sym_sizes(), "(pairs,)");
  expect_same_device({"second", second}, {"first", first});
  Pairs pairs{group_unchecked(first, n_atoms, {}), group_unchecked(second, n_atoms, {}), n_atoms, {}, {}};
  pairs.by_first.status = pairs.by_second.status =
      check_status(pairs.by_first.status.bitwise_or(pairs.by_second.status), {pairs.by_first.ids, pairs.by_second.ids},
                   {n_atoms, n_atoms}, {"first", "second"}, {std::nullopt, std::nullopt});
  return pairs;
}

backend::SizedSegments sized(Call& call, const Segments& segments, const c10::SymInt& n_items, const c10::SymInt& n) {
  expect_same_device({"the pairs or segments", segments.ids}, call.leader);
  TORCH_CHECK_VALUE(holds(n.sym_ge(0)), "offsets must not be empty");
  const kmlip::Segments<Pointers> arrays{
      call.array({"ids", segments.ids}, at::kLong, {n_items}, "(items,)"),
      call.array({"offsets", segments.offsets}, at::kInt, {n + 1}, "(segments + 1,)"),
      call.array({"order", segments.order}, at::kInt, {n_items}, "(items,)"),
      call.array({"status", segments.status}, at::kInt, {}, "()")};
  return {arrays, known(n_items), known(n)};
}

backend::SizedPairs sized(Call& call, const Pairs& pairs) {
  return {sized(call, pairs.by_first), sized(call, pairs.by_second, n_items_of(pairs.by_first), pairs.n_atoms)};
}

void expect_by_second(const Pairs& pairs, const char* needed_by) {
  TORCH_CHECK_VALUE(pairs.by_second.offsets.defined(), needed_by,
                    " sums over the pairs of each second atom, but the list was built with by_second=False");
}

}  // namespace kmlip::ops
