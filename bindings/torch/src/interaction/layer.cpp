// Puts a HIP-NN interaction together from the sums and the pointwise operators.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linear.h>

#include "interaction/banded.hpp"
#include "interaction/dense.hpp"
#include "message_passing/sums.hpp"

namespace kmlip::ops {

void fields(Geometry& geometry, auto&& field) {
  field("Tensor? sensitivities", geometry.sensitivities);
  field("Tensor? harmonics", geometry.harmonics);
}

namespace {

void expect_weights(const Tensor& weights) {
  expect_dimensions({"int_weights", weights}, 3, "(sensitivities, out, in)");
}

/// Whether both sums are taken in one pass. `are_gaussians` says that the sensitivities are as pair_geometry gave
/// them, so that their tails may be left out. For narrower layers, finding a pair's band costs more than it saves.
bool is_banded(const Tensor& weights, bool are_gaussians) { return are_gaussians && weights.sym_size(1) >= 64; }

Tensor weighted_then_summed(const Tensor& features, const Tensor& weights, const Geometry& geometry, const Pairs& pairs,
                            bool are_gaussians) {
  const auto weighted = [&](const Tensor& by) {
    return dense(features, by.flatten(0, 1).t()).unflatten_symint(1, by.sym_sizes().slice(0, 2));
  };
  const auto& [sense, harmonics] = geometry;
  if (!is_banded(weights, are_gaussians)) return tensor_interaction(harmonics, sense, weighted(weights), pairs);
  // The banded kernels are slow on columns that do not fill a SIMD vector.
  const c10::SymInt n_out = weights.sym_size(1);
  const c10::SymInt n_added = (16 - n_out % 16) % 16;
  if (n_added == 0) return banded_messages(harmonics, sense, weighted(weights), pairs);
  const Tensor padded = at::constant_pad_nd_symint(weights, {0, 0, 0, n_added});
  return banded_messages(harmonics, sense, weighted(padded), pairs).narrow_symint(2, 0, n_out);
}

Tensor summed_messages(const Tensor& features, const Tensor& weights, const Geometry& geometry, const Pairs& pairs,
                       bool are_gaussians) {
  const auto& [sense, harmonics] = geometry;
  expect_weights(weights);
  TORCH_CHECK_VALUE(sense.dim() == 2 && harmonics.dim() == 2,
                    "geometry must have sensitivities and harmonics, with a row for each pair");
  const c10::SymInt n_sensitivities = weights.sym_size(0);
  const c10::SymInt n_out = weights.sym_size(1);
  const c10::SymInt n_in = weights.sym_size(2);
  const c10::SymInt n_components = harmonics.sym_size(1);
  expect_shape({"features", features}, {pairs.n_atoms, n_in}, "(atoms, in)");
  expect_shape({"sensitivities", sense}, {n_items_of(pairs.by_first), n_sensitivities}, "(pairs, sensitivities)");
  expect_shape({"harmonics", harmonics}, {n_items_of(pairs.by_first), n_components}, "(pairs, components)");
  // The weights are applied before the sum over pairs where that leaves fewer values for each pair.
  if (n_components * n_in > n_out) return weighted_then_summed(features, weights, geometry, pairs, are_gaussians);
  expect_by_second(pairs, "The interaction");
  const Tensor rows = harmonics.unsqueeze(2).mul(gather_rows(features, pairs.by_second).unsqueeze(1)).flatten(1);
  const Tensor env = segment_outer(rows, sense, pairs.by_first).view_symint({-1, n_in * n_sensitivities});
  return dense(env, weights.permute({2, 0, 1}).flatten(0, 1)).unflatten_symint(0, {pairs.n_centers(), n_components});
}

/// The (centers, out) sums of order 0. The weights are applied first if there are fewer outputs than inputs. With
/// equally many, they are if the sums can then be banded and no ghost atom adds to the product.
Tensor scalar_messages(const Tensor& features, const Tensor& weights, const Tensor& sense, const Pairs& pairs,
                       bool are_gaussians) {
  expect_weights(weights);
  const auto geometry = [&] { return Geometry{sense, sense.new_ones_symint({sense.sym_size(0), 1})}; };
  if (weights.sym_size(2) > weights.sym_size(1))
    return summed_messages(features, weights, geometry(), pairs, are_gaussians).squeeze(1);
  const bool can_band = is_banded(weights, are_gaussians) && pairs.by_second.offsets.defined();
  if (can_band && weights.sym_size(2) == weights.sym_size(1) && pairs.n_centers() == pairs.n_atoms)
    return weighted_then_summed(features, weights, geometry(), pairs, are_gaussians).squeeze(1);
  return dense(envsum(sense, features, pairs).flatten(1), weights.transpose(1, 2).flatten(0, 1));
}

/// What HIP-NN and HIP-NN-TS add to an atom's own term. `scales` has a vector for each order above 0.
Tensor norm_messages(const Tensor& features, const Tensor& weights, const Geometry& geometry, const Tensors& scales,
                     double smoothing, const Pairs& pairs, bool are_gaussians) {
  if (scales.empty()) return scalar_messages(features, weights, geometry.sensitivities, pairs, are_gaussians);
  return tensor_norms(summed_messages(features, weights, geometry, pairs, are_gaussians), scales, smoothing);
}

/// It checks the inputs first, since the operators would name their own arguments, which the caller never sees.
Tensor layer_messages(const Tensor& features, const Tensor& vectors, const Tensor& weights, const Tensor& mu,
                      const Tensor& sigma, const Tensors& scales, double cutoff, double smoothing,
                      const WholePairs& pairs) {
  TORCH_CHECK_VALUE(!pairs.half, "pairs must be a full list; got a half list");
  expect_to_reach(pairs, cutoff, "the layer's");
  expect_weights(weights);
  expect_shape({"features", features}, {pairs.n_atoms, weights.sym_size(2)}, "(atoms, in_features)");
  expect_shape({"vectors", vectors}, {n_items_of(pairs.by_first), 3}, "(pairs, 3)");
  const auto autocast = weights.is_cpu() ? c10::DispatchKey::AutocastCPU : c10::DispatchKey::AutocastCUDA;
  for (const Named& given : {Named{"features", features}, Named{"vectors", vectors}}) {
    (c10::impl::tls_is_dispatch_key_excluded(autocast) ? expect_same_dtype : expect_same_device)(
        given, {"the layer", weights});
  }
  const Geometry geometry = pair_geometry({}, vectors, mu, sigma, cutoff, std::ssize(scales));
  return norm_messages(features, weights, geometry, scales, smoothing, pairs, true);
}

const Operator geometry_op(
    "_geometry(Tensor? lengths, Tensor? vectors, Tensor? mu, Tensor? sigma, float cutoff, int order) -> ({})",
    pair_geometry, {.composite = true});
const Operator tensor_messages_op(
    "_tensor_messages(Tensor features, Tensor weights, {}, {}, bool are_gaussians=False) -> Tensor", summed_messages,
    {.composite = true});
const Operator norm_messages_op(
    "_norm_messages(Tensor features, Tensor weights, {}, Tensor[] scales, float smoothing, {}, "
    "bool are_gaussians=False) -> Tensor",
    norm_messages, {.composite = true});
const Operator norms_op("_norms(Tensor tensors, Tensor[] scales, float smoothing) -> Tensor", tensor_norms,
                        {.composite = true});
const Operator invariants_op("_invariants(Tensor tensors, int degree) -> Tensor", tensor_invariants,
                             {.composite = true});
const Operator layer_messages_op(
    "_layer_messages(Tensor features, Tensor vectors, Tensor weights, Tensor mu, Tensor sigma, Tensor[] scales, "
    "float cutoff, float smoothing, {}) -> Tensor",
    layer_messages, {.composite = true});

}  // namespace

Tensor tensor_messages(const Tensor& features, const Tensor& weights, const Geometry& geometry, const Pairs& pairs) {
  return summed_messages(features, weights, geometry, pairs, false);
}

Tensor HipnnInteraction::operator()(const Tensor& features, const Tensor& vectors, const Pairs& pairs) const {
  if (!scales.empty()) expect_positive("smoothing", smoothing);
  const Tensor messages =
      layer_messages_op(features, vectors, int_weights, mu, sigma, scales, cutoff, smoothing, {{pairs}});
  const bool has_ghosts = pairs.n_centers() != pairs.n_atoms;
  return messages.add(at::linear(has_ghosts ? features.narrow_symint(0, 0, pairs.n_centers()) : features,
                                 selfint_weight, selfint_bias));
}

}  // namespace kmlip::ops
