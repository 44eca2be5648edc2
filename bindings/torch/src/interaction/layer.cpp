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

/// The weights times each atom's features, as (atoms, sensitivities, out).
Tensor weighted_features(const Tensor& features, const Tensor& weights) {
  return dense(features, weights.flatten(0, 1).t()).unflatten_symint(1, weights.sym_sizes().slice(0, 2));
}

/// The weights times environments whose last axes are (in, sensitivities).
Tensor weighted_environments(const Tensor& environments, const Tensor& weights) {
  const Tensor rows = environments.flatten(-2).flatten(0, -2);
  return dense(rows, weights.permute({2, 0, 1}).flatten(0, 1))
      .unflatten_symint(0, environments.sym_sizes().slice(0, environments.dim() - 2));
}

/// Checks what all ways through an interaction take, and returns the number of components.
c10::SymInt checked_components(const Tensor& features, const Tensor& weights, const Tensor& harmonics,
                               const Pairs& pairs, const char* features_shape = "(atoms, in)") {
  expect_dimensions({"int_weights", weights}, 3, "(sensitivities, out, in)");
  expect_shape({"features", features}, {pairs.n_atoms, weights.sym_size(2)}, features_shape);
  if (!harmonics.defined()) return 1;
  expect_dimensions({"harmonics", harmonics}, 2, "(pairs, components)");
  expect_shape({"harmonics", harmonics}, {n_items_of(pairs.by_first), harmonics.sym_size(1)}, "(pairs, components)");
  return harmonics.sym_size(1);
}

/// Whether the banded kernels take these sizes, and are faster than the sums over an array of sensitivities. They have
/// a fixed cost for each pair, which a narrow layer does not repay.
bool is_banded(const Tensor& weights, const c10::SymInt& n_components, bool sums_first) {
  const c10::SymInt n_out = weights.sym_size(1);
  const c10::SymInt n_in = weights.sym_size(2);
  if (n_components > 1) return n_components <= 16 && n_out >= 32 && (!sums_first || n_in <= 16);
  return sums_first ? !weights.is_cpu() && n_in <= 4 : n_out >= 64;
}

/// The same as tensor_messages for Gaussian sensitivities, which it keeps out of memory where that is faster.
Tensor gaussian_messages(const Tensor& features, const Tensor& weights, const Gaussians& terms, const Pairs& pairs) {
  const c10::SymInt n_components = checked_components(features, weights, terms.harmonics, pairs);
  const c10::SymInt n_out = weights.sym_size(1);
  const c10::SymInt n_in = weights.sym_size(2);
  TORCH_CHECK_VALUE(holds(terms.mu.sym_numel().sym_eq(weights.sym_size(0))),
                    "mu must have an entry for each sensitivity of int_weights; got shape ", terms.mu.sym_sizes());
  // At order 0, envsum needs no by_second, and spares the ghost atoms their product with the weights.
  const bool suits_envsum = !terms.harmonics.defined() && n_in == n_out &&
                            (!pairs.by_second.offsets.defined() || pairs.n_centers() != pairs.n_atoms);
  const bool sums_first = n_components * n_in < n_out || suits_envsum;
  if (!is_banded(weights, n_components, sums_first)) {
    const auto [lengths, vectors] =
        terms.geometry.dim() == 1 ? std::pair(terms.geometry, Tensor()) : std::pair(Tensor(), terms.geometry);
    const Tensor sense = pair_geometry(lengths, vectors, terms.mu, terms.sigma, terms.cutoff, 0).sensitivities;
    return tensor_messages(features, weights, {sense, terms.harmonics}, pairs);
  }
  if (sums_first) return weighted_environments(banded_environments(terms, features, pairs), weights);
  // The banded kernels are slow on columns that do not fill a SIMD vector.
  const c10::SymInt n_added = (16 - n_out % 16) % 16;
  if (n_added == 0) return banded_messages(terms, weighted_features(features, weights), pairs);
  const Tensor padded = at::constant_pad_nd_symint(weights, {0, 0, 0, n_added});
  return banded_messages(terms, weighted_features(features, padded), pairs).narrow_symint(-1, 0, n_out);
}

/// It checks the inputs first, since the operators would name their own arguments, which the caller never sees.
Tensor layer_messages(const Tensor& features, const Tensor& vectors, const Tensor& weights, const Tensor& mu,
                      const Tensor& sigma, const Tensors& scales, double cutoff, double smoothing,
                      const WholePairs& pairs) {
  TORCH_CHECK_VALUE(!pairs.half, "pairs must be a full list; got a half list");
  expect_to_reach(pairs, cutoff, "the layer's");
  checked_components(features, weights, {}, pairs, "(atoms, in_features)");
  expect_shape({"vectors", vectors}, {n_items_of(pairs.by_first), 3}, "(pairs, 3)");
  const auto autocast = weights.is_cpu() ? c10::DispatchKey::AutocastCPU : c10::DispatchKey::AutocastCUDA;
  for (const Named& given : {Named{"features", features}, Named{"vectors", vectors}}) {
    (c10::impl::tls_is_dispatch_key_excluded(autocast) ? expect_same_dtype : expect_same_device)(
        given, {"the layer", weights});
  }
  if (scales.empty()) return gaussian_messages(features, weights, {vectors, {}, mu, sigma, cutoff}, pairs);
  const Tensor harmonics = pair_geometry({}, vectors, {}, {}, cutoff, std::ssize(scales)).harmonics;
  return tensor_norms(gaussian_messages(features, weights, {vectors, harmonics, mu, sigma, cutoff}, pairs), scales,
                      smoothing);
}

const Operator geometry_op(
    "_geometry(Tensor? lengths, Tensor? vectors, Tensor? mu, Tensor? sigma, float cutoff, int order) -> ({})",
    pair_geometry, {.composite = true});
const Operator tensor_messages_op("_tensor_messages(Tensor features, Tensor weights, {}, {}) -> Tensor",
                                  tensor_messages, {.composite = true});
const Operator gaussian_messages_op("_gaussian_messages(Tensor features, Tensor weights, {}, {}) -> Tensor",
                                    gaussian_messages, {.composite = true});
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
  const auto& [sense, harmonics] = geometry;
  const c10::SymInt n_components = checked_components(features, weights, harmonics, pairs);
  TORCH_CHECK_VALUE(sense.defined(), "geometry must have sensitivities");
  expect_shape({"sensitivities", sense}, {n_items_of(pairs.by_first), weights.sym_size(0)}, "(pairs, sensitivities)");
  // The weights are applied before the sum over pairs where that leaves fewer values for each pair.
  if (n_components * weights.sym_size(2) > weights.sym_size(1)) {
    const Tensor weighted = weighted_features(features, weights);
    if (harmonics.defined()) return tensor_interaction(harmonics, sense, weighted, pairs);
    return tensor_interaction(sense.new_ones_symint({sense.sym_size(0), 1}), sense, weighted, pairs).squeeze(1);
  }
  if (!harmonics.defined())
    return dense(envsum(sense, features, pairs).flatten(1), weights.transpose(1, 2).flatten(0, 1));
  expect_by_second(pairs, "The interaction");
  const Tensor rows = harmonics.unsqueeze(2).mul(gather_rows(features, pairs.by_second).unsqueeze(1)).flatten(1);
  const Tensor environments = segment_outer(rows, sense, pairs.by_first);
  return weighted_environments(environments.unflatten_symint(1, {n_components, weights.sym_size(2)}), weights);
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
