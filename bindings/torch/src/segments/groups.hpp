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

inline c10::SymInt n_items_of(const Segments& segments) { return segments.ids.sym_size(0); }
inline c10::SymInt n_segments_of(const Segments& segments) { return segments.offsets.sym_size(0) - 1; }

// These check the indices of a call, and give them as a kernel takes them.
backend::SizedSegments sized(Call& call, const Segments& segments, const c10::SymInt& n_items, const c10::SymInt& n);
inline backend::SizedSegments sized(Call& call, const Segments& segments) {
  return sized(call, segments, n_items_of(segments), n_segments_of(segments));
}
backend::SizedPairs sized(Call& call, const Pairs& pairs);
void expect_by_second(const Pairs& pairs, const char* needed_by);

/// Groups ids with no read from the device. The ids from `count` on, which may be undefined, are padding.
Segments group_unchecked(const Tensor& ids, const c10::SymInt& n, const Tensor& count);

/// Reads a status and raises its fault, or returns a copy. The other arguments serve to name the culprit: for each
/// array of indices its bound, its name, and any count of the entries before its padding.
Tensor check_status(const Tensor& status, const Tensors& ids = {}, const std::vector<c10::SymInt>& sizes = {},
                    const std::vector<std::string>& names = {}, const std::vector<std::optional<Tensor>>& counts = {});

}  // namespace kmlip::ops
