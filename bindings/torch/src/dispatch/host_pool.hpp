// The memory of large results on a CPU. The page faults of fresh memory take longer than most kernels, and do not get
// faster with more threads. So a bounded amount of freed memory is kept for the next call.
#pragma once

#include <ATen/core/Tensor.h>

namespace kmlip::ops {

/// As `at::empty` on the CPU.
at::Tensor empty_on_host(c10::IntArrayRef shape, at::ScalarType dtype);

}  // namespace kmlip::ops
