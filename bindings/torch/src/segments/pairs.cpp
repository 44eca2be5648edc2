// Makes a Pairs from a caller's own indices, and joins several Pairs into one.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "segments/groups.hpp"

namespace kmlip::ops {

void fields(PairsOptions& options, auto&& field) {
  field("bool check", options.check);
  field("Tensor? shifts", options.shifts);
  field("SymInt? n_centers", options.n_centers);
  field("Tensor? batch", options.batch);
  field("SymInt? n_systems", options.n_systems);
  field("Tensor? count", options.count);
  field("bool half", options.half);
  field("float? cutoff", options.cutoff);
}

namespace {

/// Returns a copy of the status, or throws its fault with the index that caused it.
Tensor checked_status(const Pairs& pairs) {
  const auto count = pairs.count.defined() ? std::optional(pairs.count) : std::nullopt;
  if (!pairs.batch().defined())
    return check_status(pairs.status(), {pairs.first(), pairs.second()}, {pairs.n_centers(), pairs.n_atoms},
                        {"first", "second"}, {count, count});
  return check_status(pairs.status(), {pairs.first(), pairs.second(), pairs.batch()},
                      {pairs.n_centers(), pairs.n_atoms, pairs.n_systems()}, {"first", "second", "batch"},
                      {count, count, std::nullopt});
}

PairTensors group_steps(const Tensor& first, const Tensor& second, const c10::SymInt& n_atoms,
                        const PairsOptions& options) {
  expect_integers({"first", first});
  TORCH_CHECK_VALUE(first.dim() == 1, "first must have one dimension; got shape ", first.sym_sizes());
  const c10::SymInt n_pairs = first.sym_size(0);
  const auto expect_alongside = [&](const Named& argument, c10::SymIntArrayRef shape, const char* meaning) {
    if (!argument.tensor.defined()) return;
    expect_integers(argument);
    expect_shape(argument, shape, meaning);
    expect_same_device(argument, {"first", first});
  };
  expect_within_limit("n_atoms", n_atoms);
  const c10::SymInt n_centers = options.n_centers.value_or(n_atoms);
  TORCH_CHECK_VALUE(holds(n_centers.sym_ge(0)) && holds(n_centers.sym_le(n_atoms)),
                    "n_centers must be from 0 to n_atoms, ", n_atoms, "; got ", n_centers);
  if (options.cutoff) expect_positive("cutoff", *options.cutoff);
  TORCH_CHECK_VALUE(options.batch.defined() == options.n_systems.has_value(),
                    "batch and n_systems must be given together; got only one of them");
  expect_within_limit("n_systems", options.n_systems.value_or(0));
  expect_alongside({"second", second}, {n_pairs}, "(pairs,)");
  expect_alongside({"count", options.count}, {}, "()");
  expect_alongside({"shifts", options.shifts}, {n_pairs, 3}, "(pairs, 3)");
  expect_alongside({"batch", options.batch}, {n_atoms}, "(atoms,)");

  const auto copy = [](const Tensor& given, at::ScalarType dtype) {
    return given.defined() ? given.to(dtype, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous)
                           : given;
  };
  const Tensor count = copy(options.count, at::kLong);
  Pairs pairs{group_unchecked(first, n_centers, count),
              group_unchecked(second, n_atoms, count),
              n_atoms,
              copy(options.shifts, at::kInt),
              {},
              count,
              options.half,
              options.cutoff};
  Tensor status = pairs.by_first.status.bitwise_or(pairs.by_second.status);
  if (options.n_systems) {
    pairs.by_system = group_unchecked(options.batch, *options.n_systems, {});
    status = status.bitwise_or(pairs.by_system.status);
  }
  if (pairs.shifts.defined() && options.shifts.scalar_type() != at::kInt) {
    Tensor is_too_large = pairs.shifts.ne(options.shifts).any(1);
    if (count.defined()) is_too_large = is_too_large.logical_and(at::arange(n_pairs, count.options()).lt(count));
    status = status.bitwise_or(is_too_large.any().to(at::kInt));  // That is the bit of index_out_of_range.
  }
  set_status(pairs, status);
  if (options.check) set_status(pairs, checked_status(pairs));
  return {pairs};
}

/// Joins one grouping of each list. The ids and items of a list follow those of the lists before it.
Segments joined(const std::vector<Pairs>& lists, const auto& segments_of, const auto& n_ids_of) {
  std::vector<Segments> parts;
  std::ranges::transform(lists, std::back_inserter(parts), segments_of);
  const bool has_offsets = std::ranges::all_of(parts, [](const Segments& part) { return part.offsets.defined(); });
  const bool has_order =
      has_offsets && std::ranges::any_of(parts, [](const Segments& part) { return part.order.defined(); });
  Tensors ids, offsets, orders;
  c10::SymInt first_id = 0, first_item = 0;
  for (std::size_t k = 0; k < parts.size(); ++k) {
    const Segments& part = parts[k];
    ids.push_back(part.ids.add(first_id));
    if (has_offsets)
      offsets.push_back((k + 1 < parts.size() ? part.offsets.slice(0, 0, -1) : part.offsets).add(first_item));
    if (has_order)
      orders.push_back(
          (part.order.defined() ? part.order : at::arange(n_items_of(part), part.offsets.options())).add(first_item));
    first_id += n_ids_of(lists[k]);
    first_item += n_items_of(part);
  }
  return {at::cat(ids), has_offsets ? at::cat(offsets) : Tensor(), has_order ? at::cat(orders) : Tensor(), {}};
}

/// `tensors` holds the fields of PairTensors for the first list, then those for the second, and so on.
PairTensors cat_steps(const std::vector<std::optional<Tensor>>& tensors, const std::vector<c10::SymInt>& n_atoms,
                      const std::vector<bool>& half) {
  Stack stack(tensors.begin(), tensors.end());
  Stack one;
  push(one, PairTensors());
  TORCH_CHECK_VALUE(half.size() == n_atoms.size() && stack.size() == one.size() * half.size(),
                    "tensors, n_atoms and half must describe equally many lists");
  std::vector<Pairs> lists;
  c10::IValue* next = stack.data();
  for (std::size_t k = 0; k < half.size(); ++k) {
    Pairs& pairs = lists.emplace_back(take<PairTensors>(next));
    pairs.n_atoms = n_atoms[k];
    pairs.half = half[k];
  }
  return {Pairs::cat(lists)};
}

const Operator group_pairs_op("_group_pairs(Tensor first, Tensor second, SymInt n_atoms, {}) -> ({})", group_steps,
                              {.composite = true});
const Operator cat_pairs_op("_cat_pairs(Tensor?[] tensors, SymInt[] n_atoms, bool[] half) -> ({})", cat_steps,
                            {.composite = true});
const Operator check_pairs_op("_check_pairs({}) -> Tensor",
                              +[](const WholePairs& pairs) { return checked_status(pairs); }, {.composite = true});

}  // namespace

Pairs group_pairs(const Tensor& first, const Tensor& second, std::int64_t n_atoms, const PairsOptions& options) {
  Pairs pairs = group_pairs_op(first, second, n_atoms, options);
  pairs.n_atoms = n_atoms;
  pairs.half = options.half;
  pairs.cutoff = options.cutoff;
  return pairs;
}

void Pairs::check() const { checked_status(*this); }

Pairs Pairs::to(at::Device device) const {
  PairTensors moved{*this};
  fields(moved, MoveTo{device});
  return moved;
}

Segments systems_of(const Pairs& pairs, bool as_one) {
  if (!as_one && pairs.batch().defined()) return pairs.by_system;
  const Tensor& status = pairs.status();
  return {status.new_zeros_symint({pairs.n_atoms}, at::kLong),
          at::arange(2, status.options()).mul(pairs.n_atoms),
          {},
          status};
}

Pairs Pairs::cat(const std::vector<Pairs>& lists) {
  TORCH_CHECK_VALUE(!lists.empty(), "lists must hold at least one Pairs; got none");
  const Pairs& head = lists[0];
  const auto form_of = [](const Pairs& list) {
    return c10::str("half=", list.half ? "True" : "False", " on ", list.status().device());
  };
  const bool has_shifts = std::ranges::any_of(lists, [](const Pairs& list) { return list.shifts.defined(); });
  Pairs all{{}, {}, 0, {}, {}, {}, head.half, {}, std::ranges::any_of(lists, &Pairs::periodic)};
  c10::SymInt n_pairs = 0;
  for (std::size_t k = 0; k < lists.size(); ++k) {
    const Pairs& list = lists[k];
    TORCH_CHECK_VALUE(!list.count.defined() && holds(list.n_centers().sym_eq(list.n_atoms)),
                      "lists must have no padding and no ghost atoms; lists[", k, "] has");
    TORCH_CHECK_VALUE(list.half == head.half && list.status().device() == head.status().device(),
                      "lists must agree in half and device; got ", form_of(head), " for lists[0], and ", form_of(list),
                      " for lists[", k, "]");
    if (list.cutoff) all.cutoff = std::min(*list.cutoff, all.cutoff.value_or(*list.cutoff));
    all.n_atoms += list.n_atoms;
    n_pairs += n_items_of(list.by_first);
  }
  TORCH_CHECK_VALUE(std::max(known(all.n_atoms), known(n_pairs)) <= max_items, "lists must hold at most ", max_items,
                    " atoms and pairs; got ", all.n_atoms, " and ", n_pairs);
  Tensors statuses, shifts;
  for (const Pairs& list : lists) {
    statuses.push_back(list.status());
    if (has_shifts)
      shifts.push_back(list.shifts.defined() ? list.shifts
                                             : list.status().new_zeros_symint({n_items_of(list.by_first), 3}));
  }
  all.by_first = joined(lists, &Pairs::by_first, std::mem_fn(&Pairs::n_atoms));
  all.by_second = joined(lists, &Pairs::by_second, std::mem_fn(&Pairs::n_atoms));
  all.by_system = joined(
      lists, [](const Pairs& list) { return systems_of(list, false); }, std::mem_fn(&Pairs::n_systems));
  if (has_shifts) all.shifts = at::cat(shifts);
  set_status(all, at::stack(statuses).max());
  return all;
}

}  // namespace kmlip::ops
