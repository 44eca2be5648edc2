// What the other families use of the sums, beyond the public functions.
#pragma once

#include "segments/groups.hpp"

namespace kmlip::ops {

/// blocks[s, k, f] adds weights[p, k] rows[p, f] over the items p of segment s.
Tensor segment_outer(const Tensor& weights, const Tensor& rows, const Segments& segments);

}  // namespace kmlip::ops
