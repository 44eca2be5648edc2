// The channel-wise convolution.
#include <kmlip/backend/equivariant.hpp>

#include "dispatch/operands.hpp"
#include "segments/groups.hpp"

namespace kmlip::ops {
namespace {

/// A layout as a schema can hold it: (channels, degree) for each block, and (block, harmonic degree, degree, place) and
/// a factor for each path.
struct FlatLayout {
  std::vector<std::int64_t> blocks, paths;
  std::vector<double> factors;
};

void fields(FlatLayout& layout, auto&& field) {
  field("int[] blocks", layout.blocks);
  field("int[] paths", layout.paths);
  field("float[] factors", layout.factors);
}

ConvolutionLayout layout_of(const FlatLayout& flat) {
  TORCH_CHECK_VALUE(flat.blocks.size() % 2 == 0 && flat.paths.size() == 4 * flat.factors.size(),
                    "blocks must hold two numbers for each block, and paths four for each factor");
  std::vector<FeatureBlock> blocks;
  std::vector<ConvolutionPath> paths;
  for (std::size_t k = 0; k < flat.blocks.size(); k += 2) blocks.push_back({flat.blocks[k], flat.blocks[k + 1]});
  for (std::size_t k = 0; k < flat.paths.size(); k += 4)
    paths.push_back({flat.paths[k], flat.paths[k + 1], flat.paths[k + 2], flat.factors[k / 4], flat.paths[k + 3]});
  return {std::move(blocks), std::move(paths)};
}

std::vector<std::int64_t> flattened(const std::vector<FeatureBlock>& blocks) {
  std::vector<std::int64_t> numbers;
  for (const FeatureBlock& block : blocks) numbers.insert(numbers.end(), {block.n_channels, block.degree});
  return numbers;
}

std::vector<std::int64_t> result_blocks_of(const FlatLayout& flat) {
  return flattened(layout_of(flat).result_blocks());
}

Operands<3>::Results convolution_kernel(const Operands<3>& operands, const FlatLayout& flat, bool both_ways,
                                        const Pairs& pairs) {
  Call call("features", operands.inputs[0]);
  call.aligns = true;
  const ConvolutionLayout layout = layout_of(flat);
  if (both_ways || operands.derivative() != Derivative::none)
    expect_by_second(pairs, "A convolution with both_ways or with gradients");
  expect_dimensions({"harmonics", operands.inputs[1]}, 2, "(pairs, harmonics)");
  const c10::SymInt n_pairs = n_items_of(pairs.by_first);
  const c10::SymInt n_harmonics = operands.inputs[1].sym_size(1);
  const Convolution<void> arrays{
      operands.next_input(call, "features", {pairs.n_atoms, layout.n_features()}, "(atoms, features)"),
      operands.next_input(call, "harmonics", {n_pairs, n_harmonics}, "(pairs, harmonics)"),
      operands.next_input(call, "weights", {n_pairs, layout.n_weights()}, "(pairs, weights)"),
      operands.result(call, {pairs.n_centers(), layout.n_results()}, "(centers, results)"),
      known(pairs.n_atoms),
      known(n_harmonics),
      both_ways};
  call.run(&backend::EquivariantTable::convolve, call.precision(), arrays, layout, sized(call, pairs),
           operands.derivative());
  return call.result_array<4>();
}

const Operator convolution_blocks_op("_convolution_blocks({}) -> int[]", result_blocks_of, {.composite = true});
const Operator convolution_op(
    "_convolve(Tensor features, Tensor harmonics, Tensor weights, Tensor? grad_result, Tensor? tangent_features, "
    "Tensor? tangent_harmonics, Tensor? tangent_weights, bool[4] wanted, {}, bool both_ways, {}) -> "
    "(Tensor, Tensor, Tensor, Tensor)",
    convolution_kernel);
const Gradient convolution_rule = two_derivatives(convolution_op, "equivariant_convolution");

}  // namespace

Tensor equivariant_convolution(const Tensor& features, const Tensor& harmonics, const Tensor& weights,
                               const ConvolutionLayout& layout, const Pairs& pairs, bool both_ways) {
  FlatLayout flat{flattened(layout.blocks()), {}, {}};
  for (const ConvolutionPath& path : layout.paths()) {
    flat.paths.insert(flat.paths.end(), {path.block, path.harmonic_degree, path.degree, path.place});
    flat.factors.push_back(path.factor);
  }
  return convolution_op({{features, harmonics, weights}}, flat, both_ways, pairs).back();
}

}  // namespace kmlip::ops
