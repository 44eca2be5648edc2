// What all headers of kmlip::ops share.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <limits>
#include <optional>

#define KMLIP_API __attribute__((visibility("default")))

namespace kmlip::ops {

/// A size that may be left out. A plain integer converts to it.
using OptionalSize = std::optional<c10::SymInt>;

/// The first value of a number that has no default. A call refuses it, and names the member that was not set.
inline constexpr double required = std::numeric_limits<double>::quiet_NaN();

}  // namespace kmlip::ops
