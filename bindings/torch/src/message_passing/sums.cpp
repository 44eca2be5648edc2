// envsum, sensesum and featsum, and the same three products for a row per item of some segments. Each computes one of
// the arrays env, sense and features from the other two, which it takes in that order.
#include "message_passing/sums.hpp"

#include <kmlip/backend/message_passing.hpp>

#include "dispatch/autograd.hpp"

namespace kmlip::ops {
namespace {

using backend::MessagePassingTable;
using backend::Sum;

using Names = std::array<const char*, 3>;
constexpr Names sum_arrays[] = {{"blocks", "weights", "rows"}, {"env", "sense", "features"}};
constexpr Names sum_shapes[] = {{"(segments, weights, columns)", "(items, weights)", "(items, columns)"},
                                {"(centers, sensitivities, features)", "(pairs, sensitivities)", "(atoms, features)"}};

/// Computes any of the sums. A product over segments passes them as `pairs.by_first`, with `by_second` left empty.
Tensor compute_sum(Sum sum, const Tensor& left, const Tensor& right, const Pairs& pairs) {
  const bool has_senders = pairs.by_second.ids.defined();
  const auto& [names, meanings] = std::tie(sum_arrays[has_senders], sum_shapes[has_senders]);
  const std::array given{sum == Sum::env ? 1 : 0, sum == Sum::features ? 1 : 2};
  const std::array inputs{Named{names[given[0]], left}, Named{names[given[1]], right}};
  Call call(inputs[0].name, left);
  if (sum == Sum::features && has_senders) expect_by_second(pairs, "featsum, which is also the gradient for features,");
  for (const int k : {0, 1}) expect_dimensions(inputs[k], given[k] == 0 ? 3 : 2, meanings[given[k]]);

  const c10::SymInt n_sensitivities = left.sym_size(1);
  const c10::SymInt n_features = (sum == Sum::env ? right : left).sym_size(-1);
  const std::array shapes{Shape{pairs.by_first.n(), n_sensitivities, n_features},
                          Shape{n_items_of(pairs.by_first), n_sensitivities}, Shape{pairs.n_atoms, n_features}};
  const auto indices = has_senders ? sized(call, pairs) : backend::SizedPairs{sized(call, pairs.by_first), {}};
  std::array<void*, 3> arrays{};
  for (const int k : {0, 1}) arrays[given[k]] = call.values(inputs[k], shapes[given[k]], meanings[given[k]]);
  arrays[int(sum)] = call.result(shapes[int(sum)]);
  backend::SumCall work{sum,     call.precision(),       arrays[0],         arrays[1], arrays[2],
                        indices, known(n_sensitivities), known(n_features), {}};
  if (has_senders) work.workspace = call.workspace(&MessagePassingTable::workspace, work);
  call.run(has_senders ? &MessagePassingTable::sum : &MessagePassingTable::segment_product, work);
  return std::move(call.results[0]);
}

template <Sum Which>
Tensor sum_kernel(const Tensor& left, const Tensor& right, const Pairs& pairs) {
  return compute_sum(Which, left, right, pairs);
}

template <Sum Which>
Tensor product_kernel(const Tensor& left, const Tensor& right, const Segments& segments) {
  return compute_sum(Which, left, right, {segments, {}, n_items_of(segments), {}, {}});
}

const Operator envsum_op("envsum(Tensor sense, Tensor features, {}) -> Tensor", sum_kernel<Sum::env>);
const Operator sensesum_op("sensesum(Tensor env, Tensor features, {}) -> Tensor", sum_kernel<Sum::sense>);
const Operator featsum_op("featsum(Tensor env, Tensor sense, {}) -> Tensor", sum_kernel<Sum::features>);
const Multilinear sum_gradients{&envsum_op, &sensesum_op, &featsum_op};

const Operator outer_op("_segment_outer(Tensor weights, Tensor rows, {}) -> Tensor", product_kernel<Sum::env>);
const Operator dot_op("_segment_dot(Tensor blocks, Tensor rows, {}) -> Tensor", product_kernel<Sum::sense>);
const Operator mix_op("_segment_mix(Tensor blocks, Tensor weights, {}) -> Tensor", product_kernel<Sum::features>);
const Multilinear product_gradients{&outer_op, &dot_op, &mix_op};

Tensor tensor_interaction_steps(const Tensor& harmonics, const Tensor& sense, const Tensor& weighted,
                                const Pairs& pairs) {
  expect_by_second(pairs, "tensor_interaction");
  const auto expect = [&](const Named& array, Shape leading, const char* shape) {
    expect_dimensions(array, std::ssize(leading) + 1, shape);
    leading.push_back(array.tensor.sym_size(-1));
    expect_same_dtype(array, {"harmonics", harmonics});
    expect_shape(array, leading, shape);
  };
  expect({"harmonics", harmonics}, {n_items_of(pairs.by_first)}, "(pairs, components)");
  expect({"sense", sense}, {n_items_of(pairs.by_first)}, "(pairs, sensitivities)");
  expect({"weighted", weighted}, {pairs.n_atoms, sense.sym_size(1)}, "(atoms, sensitivities, out)");
  return outer_op(harmonics, mix_op(weighted, sense, pairs.by_second), pairs.by_first);
}

const Operator tensor_interaction_op(
    "tensor_interaction(Tensor harmonics, Tensor sense, Tensor weighted, {}) -> Tensor", tensor_interaction_steps,
    {.composite = true, .widens = true});

Pairs pairs_among(const Tensor& per_atom, const Tensor& first, const Tensor& second) {
  return group_pairs(first, second, per_atom.dim() > 0 ? per_atom.size(0) : 0);
}

}  // namespace

Tensor envsum(const Tensor& sense, const Tensor& features, const Pairs& pairs) {
  return envsum_op(sense, features, pairs);
}
Tensor sensesum(const Tensor& env, const Tensor& features, const Pairs& pairs) {
  return sensesum_op(env, features, pairs);
}
Tensor featsum(const Tensor& env, const Tensor& sense, const Pairs& pairs) { return featsum_op(env, sense, pairs); }

Tensor envsum(const Tensor& sense, const Tensor& features, const Tensor& first, const Tensor& second) {
  return envsum(sense, features, pairs_among(features, first, second));
}
Tensor sensesum(const Tensor& env, const Tensor& features, const Tensor& first, const Tensor& second) {
  return sensesum(env, features, pairs_among(features, first, second));
}
Tensor featsum(const Tensor& env, const Tensor& sense, const Tensor& first, const Tensor& second) {
  return featsum(env, sense, pairs_among(env, first, second));
}

Tensor segment_outer(const Tensor& weights, const Tensor& rows, const Segments& segments) {
  return outer_op(weights, rows, segments);
}

Tensor tensor_interaction(const Tensor& harmonics, const Tensor& sense, const Tensor& weighted, const Pairs& pairs) {
  return tensor_interaction_op(harmonics, sense, weighted, pairs);
}

}  // namespace kmlip::ops
