// envsum, sensesum and featsum, and the same three products for a row per item of some segments. Each computes one
// of three arrays from the other two, which it takes in the order env, sense, features. Its gradient for an argument
// is the product that computes that array.
#include <array>
#include <kmlip/backend/message_passing.hpp>

#include "dispatch/loader.hpp"
#include "dispatch/operator.hpp"

namespace kmlip::ops {
namespace {

using backend::Sum;

struct Family {
  std::array<const char*, 3> operators, arrays, shapes;
};

constexpr Family over_pairs{{"envsum", "sensesum", "featsum"},
                            {"env", "sense", "features"},
                            {"(centers, sensitivities, features)", "(pairs, sensitivities)", "(atoms, features)"}};
constexpr Family over_segments{{"_segment_outer", "_segment_dot", "_segment_mix"},
                               {"blocks", "weights", "rows"},
                               {"(segments, weights, columns)", "(items, weights)", "(items, columns)"}};

/// Segments travel as a list with no second atoms.
Pairs pairs_of(const Segments& segments) { return {segments, {}, n_items_of(segments), {}, {}}; }
bool has_senders(const Pairs& pairs) { return pairs.by_second.ids.defined(); }

constexpr int index_of(Sum sum) { return static_cast<int>(sum); }
constexpr Sum left_of(Sum sum) { return sum == Sum::env ? Sum::sense : Sum::env; }
constexpr Sum right_of(Sum sum) { return sum == Sum::features ? Sum::sense : Sum::features; }

struct Arrays {
  std::array<at::Tensor, 3> tensors;

  Arrays(Sum missing, at::Tensor left, at::Tensor right) {
    (*this)[left_of(missing)] = std::move(left);
    (*this)[right_of(missing)] = std::move(right);
  }
  at::Tensor& operator[](Sum array) { return tensors[index_of(array)]; }
};

at::Tensor compute(Sum sum, Arrays arrays, const Pairs& given) {
  const Family& family = has_senders(given) ? over_pairs : over_segments;
  const auto named = [&](Sum array) { return Named{family.arrays[index_of(array)], arrays[array]}; };
  const std::array inputs{left_of(sum), right_of(sum)};
  const Named leader = named(inputs[0]);
  const backend::Precision precision = precision_of(leader);
  expect_same_dtype(named(inputs[1]), leader);
  const Pairs pairs = has_senders(given) ? checked(given, leader) : pairs_of(checked(given.by_first, leader));
  if (sum == Sum::features && has_senders(pairs))
    expect_by_second(pairs, "featsum, which is also the gradient for features,");
  for (const Sum input : inputs)
    expect_dimensions(named(input), input == Sum::env ? 3 : 2, family.shapes[index_of(input)]);

  const c10::SymInt n_sensitivities = leader.tensor.sym_size(1);
  const c10::SymInt n_features = arrays[sum == Sum::env ? Sum::features : Sum::env].sym_size(-1);
  const std::array<c10::SymDimVector, 3> shapes{
      c10::SymDimVector{n_segments_of(pairs.by_first), n_sensitivities, n_features},
      c10::SymDimVector{n_items_of(pairs.by_first), n_sensitivities}, c10::SymDimVector{pairs.n_atoms, n_features}};
  for (const Sum input : inputs) expect_shape(named(input), shapes[index_of(input)], family.shapes[index_of(input)]);
  arrays[sum] = allocate(shapes[index_of(sum)], leader.tensor);
  if (leader.tensor.is_meta()) return arrays[sum];

  const Target target(leader.tensor.device());
  const auto& table = target.table<backend::MessagePassingTable>();
  for (const Sum input : inputs) arrays[input] = arrays[input].contiguous();
  backend::SumCall call{
      sum,
      precision,
      data_of(arrays[Sum::env]),
      data_of(arrays[Sum::sense]),
      data_of(arrays[Sum::features]),
      has_senders(pairs) ? data_of(pairs) : backend::PairsData{data_of(pairs.by_first, shapes[0][0].expect_int()), {}},
      n_sensitivities.expect_int(),
      n_features.expect_int(),
      {}};
  const Workspace workspace(has_senders(pairs) ? table.workspace(call) : 0, leader.tensor);
  call.workspace = workspace.bytes();
  (has_senders(pairs) ? table.sum : table.segment_product)(target.launch(), call);
  return arrays[sum];
}

template <Sum Which>
at::Tensor sum_kernel(const at::Tensor& left, const at::Tensor& right, KMLIP_PAIRS_PARAMETERS) {
  return compute(Which, {Which, left, right}, KMLIP_PAIRS_FROM_PARAMETERS);
}

template <Sum Which>
at::Tensor product_kernel(const at::Tensor& left, const at::Tensor& right, KMLIP_SEGMENTS_PARAMETERS) {
  return compute(Which, {Which, left, right}, pairs_of(KMLIP_SEGMENTS_FROM_PARAMETERS));
}

template <class Signature>
auto handles_of(const Family& family) {
  return std::array{find_operator<Signature>(family.operators[0]), find_operator<Signature>(family.operators[1]),
                    find_operator<Signature>(family.operators[2])};
}

at::Tensor call_sum(Sum sum, const at::Tensor& left, const at::Tensor& right, const Pairs& pairs) {
  static const auto sums = handles_of<decltype(sum_kernel<Sum::env>)>(over_pairs);
  static const auto products = handles_of<decltype(product_kernel<Sum::env>)>(over_segments);
  if (has_senders(pairs)) return call_with_pairs(sums[index_of(sum)], pairs, left, right);
  return call_with_segments(products[index_of(sum)], pairs.by_first, left, right);
}

struct MessagePassing : torch::autograd::Function<MessagePassing> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& left, const at::Tensor& right, Sum sum,
                            const Pairs& pairs) {
    // The gradient for one argument needs only the other.
    save_with_pairs(context, {right.requires_grad() ? left : at::Tensor(), left.requires_grad() ? right : at::Tensor()},
                    pairs);
    context->saved_data["sum"] = index_of(sum);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return call_sum(sum, left, right, pairs);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const Pairs pairs = saved_pairs(context, saved);
    const auto sum = static_cast<Sum>(context->saved_data["sum"].toInt());
    Arrays arrays(sum, saved[0], saved[1]);
    arrays[sum] = gradients[0];
    const auto gradient = [&](std::size_t argument, Sum array) {
      return context->needs_input_grad(argument)
                 ? call_sum(array, arrays[left_of(array)], arrays[right_of(array)], pairs)
                 : at::Tensor();
    };
    return {gradient(0, left_of(sum)), gradient(1, right_of(sum)), {}, {}};
  }
};

at::Tensor with_autograd(Sum sum, const at::Tensor& left, const at::Tensor& right, const Pairs& pairs) {
  if (is_differentiated(left) || is_differentiated(right)) return MessagePassing::apply(left, right, sum, pairs);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_sum(sum, left, right, pairs);
}

template <Sum Which>
at::Tensor sum_autograd(const at::Tensor& left, const at::Tensor& right, KMLIP_PAIRS_PARAMETERS) {
  return with_autograd(Which, left, right, KMLIP_PAIRS_FROM_PARAMETERS);
}

template <Sum Which>
at::Tensor product_autograd(const at::Tensor& left, const at::Tensor& right, KMLIP_SEGMENTS_PARAMETERS) {
  return with_autograd(Which, left, right, pairs_of(KMLIP_SEGMENTS_FROM_PARAMETERS));
}

template <Sum Which>
void register_sum(torch::Library& library) {
  const auto define = [&](const Family& family, const char* indices) {
    const std::string schema =
        c10::str(family.operators[index_of(Which)], "(Tensor ", family.arrays[index_of(left_of(Which))], ", Tensor ",
                 family.arrays[index_of(right_of(Which))], ", ", indices, ") -> Tensor");
    library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
    return family.operators[index_of(Which)];
  };
  register_differentiable(library, define(over_pairs, KMLIP_PAIRS_SCHEMA), TORCH_FN(sum_kernel<Which>),
                          TORCH_FN(sum_autograd<Which>));
  register_differentiable(library, define(over_segments, KMLIP_SEGMENTS_SCHEMA), TORCH_FN(product_kernel<Which>),
                          TORCH_FN(product_autograd<Which>));
}

}  // namespace

at::Tensor envsum(const at::Tensor& sense, const at::Tensor& features, const Pairs& pairs) {
  return call_sum(Sum::env, sense, features, pairs);
}

at::Tensor sensesum(const at::Tensor& env, const at::Tensor& features, const Pairs& pairs) {
  return call_sum(Sum::sense, env, features, pairs);
}

at::Tensor featsum(const at::Tensor& env, const at::Tensor& sense, const Pairs& pairs) {
  return call_sum(Sum::features, env, sense, pairs);
}

at::Tensor tensor_interaction(const at::Tensor& harmonics, const at::Tensor& sense, const at::Tensor& weighted,
                              const Pairs& pairs) {
  expect_by_second(pairs, "tensor_interaction");
  expect_same_dtype({"sense", sense}, {"harmonics", harmonics});
  expect_same_dtype({"weighted", weighted}, {"harmonics", harmonics});
  const auto expect = [](const Named& array, c10::SymDimVector leading, const char* shape) {
    expect_dimensions(array, std::ssize(leading) + 1, shape);
    leading.push_back(array.tensor.sym_size(-1));
    expect_shape(array, leading, shape);
  };
  expect({"harmonics", harmonics}, {n_items_of(pairs.by_first)}, "(pairs, components)");
  expect({"sense", sense}, {n_items_of(pairs.by_first)}, "(pairs, sensitivities)");
  expect({"weighted", weighted}, {pairs.n_atoms, sense.sym_size(1)}, "(atoms, sensitivities, out)");
  const at::Tensor messages = call_sum(Sum::features, weighted, sense, pairs_of(pairs.by_second));
  return call_sum(Sum::env, harmonics, messages, pairs_of(pairs.by_first));
}

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  register_sum<Sum::env>(library);
  register_sum<Sum::sense>(library);
  register_sum<Sum::features>(library);
  library.def(
      "tensor_interaction(Tensor harmonics, Tensor sense, Tensor weighted, " KMLIP_PAIRS_SCHEMA ") -> Tensor",
      [](const at::Tensor& harmonics, const at::Tensor& sense, const at::Tensor& weighted, KMLIP_PAIRS_PARAMETERS) {
        return tensor_interaction(harmonics, sense, weighted, KMLIP_PAIRS_FROM_PARAMETERS);
      },
      {at::Tag::pt2_compliant_tag});
  register_autocast(library, "tensor_interaction");
}

}  // namespace kmlip::ops
