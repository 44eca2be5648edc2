// envsum, sensesum and featsum. Each computes one of three arrays from the other two, which it takes in the
// order env, sense, features. Its gradient for an argument is the sum that computes that array.
#include <array>
#include <kmlip/backend/message_passing.hpp>

#include "backends.hpp"
#include "operator.hpp"

namespace kmlip::ops {
namespace {

using backend::Sum;

constexpr std::array operator_names{"envsum", "sensesum", "featsum"};
constexpr std::array array_names{"env", "sense", "features"};
constexpr std::array array_shapes{"(centers, sensitivities, features)", "(pairs, sensitivities)", "(atoms, features)"};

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
  Named named(Sum array) const { return {array_names[index_of(array)], tensors[index_of(array)]}; }
};

at::Tensor compute(Sum sum, Arrays arrays, const Pairs& given) {
  const std::array inputs{left_of(sum), right_of(sum)};
  const Named leader = arrays.named(inputs[0]);
  const backend::Precision precision = precision_of(leader);
  expect_same_dtype(arrays.named(inputs[1]), leader);
  const Pairs pairs = checked(given, leader);
  if (sum == Sum::features) expect_by_second(pairs, "featsum, which is also the gradient for features,");
  for (const Sum input : inputs)
    expect_dimensions(arrays.named(input), input == Sum::env ? 3 : 2, array_shapes[index_of(input)]);

  const c10::SymInt n_sensitivities = leader.tensor.sym_size(1);
  const c10::SymInt n_features = arrays[sum == Sum::env ? Sum::features : Sum::env].sym_size(-1);
  const std::array<c10::SymDimVector, 3> shapes{
      c10::SymDimVector{n_segments_of(pairs.by_first), n_sensitivities, n_features},
      c10::SymDimVector{n_items_of(pairs.by_first), n_sensitivities}, c10::SymDimVector{pairs.n_atoms, n_features}};
  for (const Sum input : inputs)
    expect_shape(arrays.named(input), shapes[index_of(input)], array_shapes[index_of(input)]);
  arrays[sum] = allocate(shapes[index_of(sum)], leader.tensor);
  if (leader.tensor.is_meta()) return arrays[sum];

  const Target target(leader.tensor.device());
  const auto& table = target.table<backend::MessagePassingTable>();
  for (const Sum input : inputs) arrays[input] = arrays[input].contiguous();
  backend::SumCall call{sum,
                        precision,
                        data_of(arrays[Sum::env]),
                        data_of(arrays[Sum::sense]),
                        data_of(arrays[Sum::features]),
                        data_of(pairs),
                        n_sensitivities.expect_int(),
                        n_features.expect_int(),
                        {}};
  const Workspace workspace(table.workspace(call), leader.tensor);
  call.workspace = workspace.bytes();
  table.sum(target.launch(), call);
  return arrays[sum];
}

template <Sum Which>
at::Tensor sum_kernel(const at::Tensor& left, const at::Tensor& right, KMLIP_PAIRS_PARAMETERS) {
  return compute(Which, {Which, left, right}, KMLIP_PAIRS_FROM_PARAMETERS);
}

at::Tensor call_sum(Sum sum, const at::Tensor& left, const at::Tensor& right, const Pairs& pairs) {
  using Signature = decltype(sum_kernel<Sum::env>);
  static const std::array handles{find_operator<Signature>(operator_names[0]),
                                  find_operator<Signature>(operator_names[1]),
                                  find_operator<Signature>(operator_names[2])};
  return call_with_pairs(handles[index_of(sum)], pairs, left, right);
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

template <Sum Which>
at::Tensor sum_autograd(const at::Tensor& left, const at::Tensor& right, KMLIP_PAIRS_PARAMETERS) {
  const Pairs pairs = KMLIP_PAIRS_FROM_PARAMETERS;
  if (is_differentiated(left) || is_differentiated(right)) return MessagePassing::apply(left, right, Which, pairs);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_sum(Which, left, right, pairs);
}

template <Sum Which>
void register_sum(torch::Library& library, const char* schema) {
  library.def(schema, {at::Tag::pt2_compliant_tag});
  register_differentiable(library, operator_names[index_of(Which)], TORCH_FN(sum_kernel<Which>),
                          TORCH_FN(sum_autograd<Which>));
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

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  register_sum<Sum::env>(library, "envsum(Tensor sense, Tensor features, " KMLIP_PAIRS_SCHEMA ") -> Tensor");
  register_sum<Sum::sense>(library, "sensesum(Tensor env, Tensor features, " KMLIP_PAIRS_SCHEMA ") -> Tensor");
  register_sum<Sum::features>(library, "featsum(Tensor env, Tensor sense, " KMLIP_PAIRS_SCHEMA ") -> Tensor");
}

}  // namespace kmlip::ops
