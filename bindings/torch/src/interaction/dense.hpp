// The matrix products of HIP-NN's layers. They take the evaluator's kernel where that is faster than torch's.
#pragma once

#include "dispatch/fields.hpp"

namespace kmlip::ops {

/// What follows a product. Each part may be undefined.
struct AfterProduct {
  Tensor bias{}, addend{};
  Tensor slopes_at{};  ///< The sum is multiplied by the slope of softplus at these values.
};

Tensor times_slope(const Tensor& factor, const Tensor& hidden);

/// (input weights + bias + addend) * softplus'(slopes_at), with derivatives of any order.
Tensor dense(const Tensor& input, const Tensor& weights, const AfterProduct& after = {});

/// The transpose of `left` times `right`, as in the gradient of a layer's weights.
Tensor transposed_product(const Tensor& left, const Tensor& right);

/// input weights + bias, and its softplus.
std::pair<Tensor, Tensor> activated_dense(const Tensor& input, const Tensor& weights, const Tensor& bias);

}  // namespace kmlip::ops
