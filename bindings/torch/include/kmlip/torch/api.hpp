// What all headers of kmlip::ops share.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#define KMLIP_API __attribute__((visibility("default")))

namespace kmlip::ops {

/// A size that may be left out. A plain integer converts to it.
using OptionalSize = std::optional<c10::SymInt>;

}  // namespace kmlip::ops
