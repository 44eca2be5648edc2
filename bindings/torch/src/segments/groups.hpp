// Segments and pair lists as arguments of the operators.
#pragma once

#include <kmlip/torch.hpp>

#include "dispatch/call.hpp"
#include "dispatch/operator.hpp"

namespace kmlip::ops {

void fields(Segments& segments, auto&& field) {
  field("Tensor ids", segments.ids);
  field("Tensor offsets", segments.offsets);
  field("Tensor? order", segments.order);
  field("Tensor status", segments.status);
}

void fields(Pairs& pairs, auto&& field) {
  field("Tensor first", pairs.by_first.ids);
  field("Tensor second", pairs.by_second.ids);
  field("Tensor first_offsets", pairs.by_first.offsets);
  field("Tensor? first_order", pairs.by_first.order);
  field("Tensor? second_offsets", pairs.by_second.offsets);
  field("Tensor? second_order", pairs.by_second.order);
  field("Tensor status", pairs.by_first.status, pairs.by_second.status);
  field("SymInt n_atoms", pairs.n_atoms);
}

/// Every tensor of a list, under the names that Python's Pairs has for them.
struct PairTensors : Pairs {};

void fields(PairTensors& pairs, auto&& field) {
  field("Tensor first", pairs.by_first.ids);
  field("Tensor first_offsets", pairs.by_first.offsets);
  field("Tensor? first_order", pairs.by_first.order);
  field("Tensor second", pairs.by_second.ids);
  field("Tensor? second_offsets", pairs.by_second.offsets);
  field("Tensor? second_order", pairs.by_second.order);
  field("Tensor? batch", pairs.by_system.ids);
  field("Tensor? batch_offsets", pairs.by_system.offsets);
  field("Tensor? batch_order", pairs.by_system.order);
  field("Tensor? shifts", pairs.shifts);
  field("Tensor? count", pairs.count);
  field("Tensor status", pairs.by_first.status, pairs.by_second.status, pairs.by_system.status);
}

/// All of a list, for the composite operators. A kernel takes a plain Pairs, which has only what the sums need.
struct WholePairs : PairTensors {};

void fields(WholePairs& pairs, auto&& field) {
  fields(static_cast<PairTensors&>(pairs), field);
  field("SymInt n_atoms", pairs.n_atoms);
  field("bool half", pairs.half);
  field("float? cutoff", pairs.cutoff);
  field("bool periodic", pairs.uses_shifts);
}

inline void set_status(Pairs& pairs, const Tensor& status) {
  pairs.by_first.status = pairs.by_second.status = pairs.by_system.status = status;
}

/// The atoms of each system. They are all in one where `as_one` is set or the list has no batch.
Segments systems_of(const Pairs& pairs, bool as_one);

inline c10::SymInt n_items_of(const Segments& segments) { return segments.ids.sym_size(0); }

// These check the indices of a call, and give them as a kernel takes them.
backend::SizedSegments sized(Call& call, const Segments& segments, const c10::SymInt& n_items, const c10::SymInt& n);
inline backend::SizedSegments sized(Call& call, const Segments& segments) {
  return sized(call, segments, n_items_of(segments), segments.n());
}
backend::SizedPairs sized(Call& call, const Pairs& pairs);
void expect_by_second(const Pairs& pairs, const char* needed_by);
/// Throws if the list's cutoff is below `cutoff`. `whose` names its owner in the message, as in "the layer's".
void expect_to_reach(const Pairs& pairs, double cutoff, const char* whose);

/// Groups ids with no read from the device. The ids from `count` on, which may be undefined, are padding.
Segments group_unchecked(const Tensor& ids, const c10::SymInt& n, const Tensor& count);

/// Reads a status and raises its fault, or returns a copy. The other arguments serve to name the culprit: for each
/// array of indices its bound, its name, and any count of the entries before its padding.
Tensor check_status(const Tensor& status, const Tensors& ids = {}, const std::vector<c10::SymInt>& sizes = {},
                    const std::vector<std::string>& names = {}, const std::vector<std::optional<Tensor>>& counts = {});

}  // namespace kmlip::ops
