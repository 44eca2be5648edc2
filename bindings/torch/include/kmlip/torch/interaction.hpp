// HIP-NN's interaction layer and its steps. They have two derivatives. kmlip/interaction_arrays.hpp has the formulas.
#pragma once

#include <kmlip/torch/pairs.hpp>
#include <vector>

namespace kmlip::ops {

/// The parameters of kmlip.nn.HipnnInteraction, which the caller makes or loads.
struct KMLIP_API HipnnInteraction {
  double cutoff = required;
  at::Tensor mu, sigma;                     ///< (1, sensitivities)
  at::Tensor int_weights;                   ///< (sensitivities, out, in)
  at::Tensor selfint_weight, selfint_bias;  ///< (out, in) and (out)
  std::vector<at::Tensor> scales{};  ///< For HIP-NN-TS: vecscales, and for order 2 also quadscales. Each is (out).
  /// Needed with `scales`. It belongs to the weights: a state dict has it as "cusp_reg" in `_extra_state`. New models
  /// have 1.
  double smoothing = required;

  /// Takes (atoms, in) and (pairs, 3), and returns (centers, out). The list must be full and reach the cutoff.
  at::Tensor operator()(const at::Tensor& features, const at::Tensor& vectors, const Pairs& pairs) const;
};

struct Geometry {
  at::Tensor sensitivities;  ///< (pairs, sensitivities), where mu was given.
  at::Tensor harmonics;      ///< (pairs, (order + 1)^2), where the order is above 0.
};

/// The sensitivities and harmonics of each pair. `lengths` may be undefined if `vectors` is given. At order 0,
/// `vectors` may be undefined if `lengths` is given. Leave both `mu` and `sigma` undefined to get no sensitivities.
KMLIP_API Geometry pair_geometry(const at::Tensor& lengths, const at::Tensor& vectors, const at::Tensor& mu,
                                 const at::Tensor& sigma, double cutoff, std::int64_t order);

/// The (centers, components, out) sums of the messages, for weights of shape (sensitivities, out, in).
/// With no harmonics, as at order 0, it returns (centers, out).
KMLIP_API at::Tensor tensor_messages(const at::Tensor& features, const at::Tensor& weights, const Geometry& geometry,
                                     const Pairs& pairs);

/// For HIP-NN-TS: takes (rows, components, columns) tensors, and adds each order's norm, times its scale, to the scalar
/// component. It returns (rows, columns).
KMLIP_API at::Tensor tensor_norms(const at::Tensor& tensors, const std::vector<at::Tensor>& scales, double smoothing);

/// For HIP-HOP-NN: takes (rows, components, columns) tensors, and returns their (rows, invariants, columns) invariants
/// up to `degree`, which is from 1 to 4.
KMLIP_API at::Tensor tensor_invariants(const at::Tensor& tensors, std::int64_t degree);

}  // namespace kmlip::ops
