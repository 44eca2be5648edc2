#pragma once

#include "segments/groups.hpp"

namespace kmlip::ops {

/// `tensor_interaction` on a CPU, for sensitivities from `pair_geometry`. It has two derivatives. The negligible
/// sensitivities of a pair get no gradient, which is right for the tails of Gaussians and not for any zero.
Tensor banded_messages(const Tensor& harmonics, const Tensor& sense, const Tensor& weighted, const Pairs& pairs);

}  // namespace kmlip::ops
