// Groups ids, and checks the groups that an operator is given.
#include "segments/groups.hpp"

#include <charconv>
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

/// Formats a number as Python does, with the fewest digits that identify it exactly.
std::string written(double value) {
  std::array<char, 32> text{};
  const std::string digits(text.data(), std::to_chars(text.begin(), text.end(), value).ptr);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

const Operator group_ids_op(
    "group_ids(Tensor ids, SymInt n, Tensor? count) -> (Tensor ids, Tensor offsets, Tensor order, Tensor status)",
    group_ids_kernel, {.no_gradient = true});

}  // namespace

Segments group_unchecked(const Tensor& ids, const c10::SymInt& n, const Tensor& count) {
  const auto [own_ids, offsets, order, status] = group_ids_op(ids, n, count);
  return {own_ids, offsets, order, status};
}

Segments group_ids(const Tensor& ids, std::int64_t n, bool check) {
  Segments segments = group_unchecked(ids, n, {});
  if (check) segments.check();
  return segments;
}

void Segments::check() const { check_status(status, {ids}, {n()}, {"ids"}, {std::nullopt}); }

Segments Segments::to(at::Device device) const {
  Segments moved = *this;
  fields(moved, MoveTo{device});
  return moved;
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

void expect_to_reach(const Pairs& pairs, double cutoff, const char* whose) {
  const double reach = pairs.cutoff.value_or(cutoff);
  TORCH_CHECK_VALUE(reach >= cutoff, "pairs must reach ", whose, " cutoff, ", written(cutoff), "; got a list for ",
                    written(reach));
}

}  // namespace kmlip::ops
