// HIP-NN's three sums. The overloads that take `first` and `second` build a Pairs on every call.
#pragma once

#include <kmlip/torch/pairs.hpp>

namespace kmlip::ops {

/// env[a, v, f] adds sense[p, v] features[second[p], f] over the pairs p with first[p] = a.
KMLIP_API at::Tensor envsum(const at::Tensor& sense, const at::Tensor& features, const Pairs& pairs);
KMLIP_API at::Tensor envsum(const at::Tensor& sense, const at::Tensor& features, const at::Tensor& first,
                            const at::Tensor& second);

/// sense[p, v] adds env[first[p], v, f] features[second[p], f] over f.
KMLIP_API at::Tensor sensesum(const at::Tensor& env, const at::Tensor& features, const Pairs& pairs);
KMLIP_API at::Tensor sensesum(const at::Tensor& env, const at::Tensor& features, const at::Tensor& first,
                              const at::Tensor& second);

/// features[a, f] adds env[first[p], v, f] sense[p, v] over v and the pairs p with second[p] = a.
KMLIP_API at::Tensor featsum(const at::Tensor& env, const at::Tensor& sense, const Pairs& pairs);
KMLIP_API at::Tensor featsum(const at::Tensor& env, const at::Tensor& sense, const at::Tensor& first,
                             const at::Tensor& second);

/// T[a, t, o] adds harmonics[p, t] sense[p, v] weighted[second[p], v, o] over v and the pairs p with first[p] = a.
KMLIP_API at::Tensor tensor_interaction(const at::Tensor& harmonics, const at::Tensor& sense,
                                        const at::Tensor& weighted, const Pairs& pairs);

}  // namespace kmlip::ops
