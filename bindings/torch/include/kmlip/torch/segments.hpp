// Items grouped by id, and the two linear maps that a grouping defines.
#pragma once

#include <kmlip/torch/api.hpp>

namespace kmlip::ops {

/// Segment s holds the items order[offsets[s]] to order[offsets[s + 1] - 1]. Get one from group_ids or from a Pairs.
/// Its tensors belong together, so do not write to them.
struct KMLIP_API Segments {
  at::Tensor ids;      ///< int64, and -1 for padding.
  at::Tensor offsets;  ///< int32
  at::Tensor order;    ///< int32, or undefined where the items are sorted by id.
  at::Tensor status;   ///< An int32 scalar. Unless it is 0, every result that uses these indices is NaN.

  c10::SymInt n() const { return offsets.sym_size(0) - 1; }
  /// Reads `status`, and throws the fault that it holds.
  void check() const;
  Segments to(at::Device device) const;
};

/// Groups int32 or int64 ids from 0 to n - 1, in any order. It throws for one out of range. With check = false it reads
/// nothing from the device, and such an id sets the status.
KMLIP_API Segments group_ids(const at::Tensor& ids, std::int64_t n, bool check = true);

/// values[segments.ids], with zeros for padding.
KMLIP_API at::Tensor gather_rows(const at::Tensor& values, const Segments& segments);

/// Sums the rows that share an id, with the same bits every time.
KMLIP_API at::Tensor segment_sum(const at::Tensor& values, const Segments& segments);

}  // namespace kmlip::ops
