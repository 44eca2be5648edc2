// The pointwise operators of an interaction. One operator gives a function or either of its derivatives, from a list
// of the tensors that are present. Bit masks say which those are, and which results are wanted.
#include <ATen/LegacyVmapTransforms.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <kmlip/backend/interaction.hpp>
#include <kmlip/interaction_arrays.hpp>
#include <vector>

#include "dispatch/loader.hpp"
#include "dispatch/operator.hpp"

namespace kmlip::ops {
namespace {

using at::Tensor;
using backend::Pointwise;

// The arguments are the inputs, the gradients of the outputs, the first output itself and the tangents of the inputs.
// The results are the gradients of the inputs and the outputs, so a result has the place and shape of an argument.
constexpr int n_inputs = 4;
constexpr int first_output = n_inputs;
constexpr int n_results = first_output + 2;
constexpr int known_output = n_results;
constexpr int first_tangent = known_output + 1;
constexpr int n_arguments = first_tangent + n_inputs;

constexpr std::array operator_names{"_pair_geometry", "_tensor_norms", "_tensor_invariants"};

struct Request {
  Pointwise function;
  std::int64_t present, wanted, derivative;
  double constant;
  std::int64_t level;  // The order of the harmonics, or the degree of the invariants.
};

struct Placed : std::array<Tensor, n_arguments> {
  Placed(at::TensorList list, std::int64_t mask) {
    TORCH_CHECK_VALUE(mask >> n_arguments == 0 && std::popcount(std::uint64_t(mask)) == std::ssize(list),
                      "present must have a bit for each of the ", list.size(), " arguments; got ", mask);
    const auto* next = list.begin();
    for (int place = 0; place < n_arguments; ++place) {
      if ((mask >> place & 1) != 0) (*this)[place] = *next++;
    }
  }

  variable_list list(std::int64_t& mask) const {
    variable_list present;
    mask = 0;
    for (int place = 0; place < n_arguments; ++place) {
      if (!(*this)[place].defined()) continue;
      present.push_back((*this)[place]);
      mask |= 1 << place;
    }
    return present;
  }
};

struct Layout {
  std::array<std::optional<c10::SymDimVector>, n_results> shapes;  // Empty for what the call does not have.
  c10::SymInt n_rows, n_columns;
  int order = 0;
};

Layout geometry_layout(const Placed& given, const Request& request) {
  const auto& [lengths, vectors, mu, sigma] = std::tie(given[0], given[1], given[2], given[3]);
  TORCH_CHECK_VALUE(request.level >= 0 && request.level <= 2, "order must be 0, 1 or 2; got ", request.level);
  TORCH_CHECK_VALUE(vectors.defined() || (lengths.defined() && request.level == 0), "vectors must be given; got None");
  TORCH_CHECK_VALUE(mu.defined() == sigma.defined(), "mu and sigma must be given together; got only one");
  TORCH_CHECK_VALUE(request.constant > 0 && std::isfinite(request.constant), "cutoff must be positive and finite; got ",
                    request.constant);
  if (lengths.defined()) expect_dimensions({"lengths", lengths}, 1, "(pairs,)");
  if (vectors.defined()) expect_dimensions({"vectors", vectors}, 2, "(pairs, 3)");
  Layout layout{
      {}, (lengths.defined() ? lengths : vectors).sym_size(0), mu.defined() ? mu.sym_numel() : 0, int(request.level)};
  if (lengths.defined()) layout.shapes[0] = {layout.n_rows};
  if (vectors.defined())
    expect_shape({"vectors", vectors}, layout.shapes[1].emplace(c10::SymDimVector{layout.n_rows, 3}), "(pairs, 3)");
  if (mu.defined()) {
    expect_shape({"sigma", sigma}, mu.sym_sizes(), "of mu");
    layout.shapes[2] = layout.shapes[3] = c10::SymDimVector(mu.sym_sizes());
    layout.shapes[first_output] = {layout.n_rows, layout.n_columns};
  }
  if (layout.order > 0) layout.shapes[first_output + 1] = {layout.n_rows, (layout.order + 1) * (layout.order + 1)};
  return layout;
}

Layout tensors_layout(const Tensor& tensors, int lowest_order, int highest_order) {
  TORCH_CHECK_VALUE(tensors.defined(), "tensors must be given; got None");
  expect_dimensions({"tensors", tensors}, 3, "(rows, components, columns)");
  const std::int64_t n_components = tensors.sym_size(1).guard_int(__FILE__, __LINE__);
  const int order = int(std::sqrt(double(n_components))) - 1;
  TORCH_CHECK_VALUE(order >= lowest_order && order <= highest_order && (order + 1) * (order + 1) == n_components,
                    "tensors must have (order + 1)² components, for an order from ", lowest_order, " to ",
                    highest_order, "; got ", n_components);
  return {{c10::SymDimVector(tensors.sym_sizes())}, tensors.sym_size(0), tensors.sym_size(2), order};
}

Layout layout_of(const Placed& given, const Request& request) {
  if (request.function == Pointwise::pair_geometry) return geometry_layout(given, request);
  if (request.function == Pointwise::tensor_invariants) {
    TORCH_CHECK_VALUE(request.level >= 1 && request.level <= 4, "degree must be from 1 to 4; got ", request.level);
    Layout layout = tensors_layout(given[0], 0, 3);
    layout.shapes[first_output] = {layout.n_rows, invariant_count(layout.order, int(request.level)), layout.n_columns};
    return layout;
  }
  Layout layout = tensors_layout(given[0], 1, 2);
  for (int place = 1; place <= layout.order; ++place) {
    TORCH_CHECK_VALUE(given[place].defined(), "scales must be given for each order; got None for order ", place);
    expect_shape({"scales", given[place]}, layout.shapes[place].emplace(c10::SymDimVector{layout.n_columns}),
                 "(columns,)");
  }
  layout.shapes[first_output] = {layout.n_rows, layout.n_columns};
  return layout;
}

variable_list compute(at::TensorList arguments, const Request& request) {
  Placed given(arguments, request.present);
  const Layout layout = layout_of(given, request);
  const Named leader{"the first argument", arguments[0]};
  const backend::Precision precision = precision_of(leader);
  for (int place = 0; place < n_arguments; ++place) {
    if (!given[place].defined()) continue;
    const auto& shape = layout.shapes[place == known_output ? first_output : place % first_tangent];
    TORCH_CHECK_VALUE(shape, "argument ", place, " must be left out; got a tensor");
    expect_same_dtype({"every argument", given[place]}, leader);
    expect_shape({"a gradient or tangent", given[place]}, *shape, "of its array");
  }
  const bool needs_known =
      request.function == Pointwise::pair_geometry && request.derivative > 0 && layout.shapes[first_output];
  const std::int64_t possible = request.derivative == 0   ? 3 << first_output
                                : request.derivative == 1 ? (1 << n_inputs) - 1
                                                          : (1 << n_results) - 1;
  TORCH_CHECK_VALUE(request.derivative >= 0 && request.derivative <= 2 && (request.wanted & ~possible) == 0 &&
                        given[known_output].defined() == needs_known,
                    "derivative must be 0, 1 or 2 and suit the arguments and the wanted results; got ",
                    request.derivative);
  Placed results({}, 0);
  for (int place = 0; place < n_results; ++place) {
    if ((request.wanted >> place & 1) == 0) continue;
    TORCH_CHECK_VALUE(layout.shapes[place], "result ", place, " must not be wanted, since there is none");
    results[place] = allocate(*layout.shapes[place], leader.tensor);
  }

  if (!leader.tensor.is_meta()) {
    const Target target(leader.tensor.device());
    for (Tensor& tensor : given) tensor = contiguous(tensor);
    backend::PointwiseCall call{request.function,
                                Derivative(request.derivative),
                                precision,
                                {},
                                {},
                                data_of(given[known_output]),
                                layout.n_rows.expect_int(),
                                layout.n_columns.expect_int(),
                                request.constant,
                                layout.order,
                                int(request.level),
                                {}};
    for (int k = 0; k < n_inputs; ++k)
      call.inputs[k] = {data_of(given[k]), data_of(given[first_tangent + k]), data_of(results[k])};
    for (int k = 0; k < 2; ++k)
      call.outputs[k] = {data_of(results[first_output + k]), data_of(given[first_output + k])};
    const auto& table = target.table<backend::InteractionTable>();
    const Workspace workspace(table.workspace(call), leader.tensor);
    call.workspace = workspace.bytes();
    table.run(target.launch(), call);
  }
  std::int64_t mask = 0;
  return results.list(mask);
}

template <Pointwise Function, variable_list (*Run)(at::TensorList, const Request&)>
variable_list kernel(at::TensorList arguments, std::int64_t present, std::int64_t wanted, std::int64_t derivative,
                     double constant, std::int64_t level) {
  return Run(arguments, {Function, present, wanted, derivative, constant, level});
}

variable_list call(at::TensorList arguments, const Request& request) {
  using Signature = decltype(kernel<Pointwise::pair_geometry, compute>);
  static const std::array handles{find_operator<Signature>(operator_names[0]),
                                  find_operator<Signature>(operator_names[1]),
                                  find_operator<Signature>(operator_names[2])};
  return handles[int(request.function)].call(arguments, request.present, request.wanted, request.derivative,
                                             request.constant, request.level);
}

Placed call_derivative(Request request, std::int64_t derivative, const Placed& arguments, std::int64_t wanted) {
  request.derivative = derivative;
  request.wanted = wanted;
  const variable_list list = arguments.list(request.present);
  return {call(list, request), wanted};
}

Placed next_derivative(const Request& before, Placed arguments, const Placed& incoming, std::int64_t needed) {
  for (int place = 0; place < n_results; ++place) {
    if (incoming[place].defined()) arguments[place < n_inputs ? first_tangent + place : place] = incoming[place];
  }
  return call_derivative(before, before.derivative + 1, arguments, needed & ((1 << n_results) - 1));
}

/// The second derivative is linear in its tangents, so its gradient for them is no higher one: the Hessian, which is
/// symmetric, times what comes in for the inputs, plus the first derivative of what comes in for the outputs. A
/// Hessian-vector product asks for it.
Placed gradient_for_tangents(const Request& before, const Placed& arguments, const Placed& incoming,
                             std::int64_t needed) {
  refuse_third_derivative((needed & ((1 << n_results) - 1)) != 0, operator_names[int(before.function)]);
  std::array<Placed, 2> given{arguments, arguments};  // For the first derivative and the second.
  std::array<bool, 2> has_term{};
  for (int place = 0; place < n_results; ++place) {
    const bool is_input = place < n_inputs;
    if (is_input) given[0][first_tangent + place] = Tensor();
    given[is_input][is_input ? first_tangent + place : place] = incoming[place];
    has_term[is_input] |= incoming[place].defined();
  }
  Placed results({}, 0);
  for (int term = 0; term < 2; ++term) {
    if (!has_term[term]) continue;
    const Placed parts = call_derivative(before, term + 1, given[term], needed >> first_tangent);
    for (int k = 0; k < n_inputs; ++k) {
      Tensor& sum = results[first_tangent + k];
      sum = sum.defined() ? sum.add(parts[k]) : parts[k];
    }
  }
  return results;
}

struct PointwiseFunction : torch::autograd::Function<PointwiseFunction> {
  static variable_list forward(AutogradContext* context, at::TensorList arguments, Request request) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    Placed saved(arguments, request.present);
    // The derivatives of the geometry start from its sensitivities.
    const bool keeps_output =
        request.function == Pointwise::pair_geometry && request.derivative == 0 && saved[2].defined();
    TORCH_CHECK_VALUE(!keeps_output || (request.wanted >> first_output & 1) != 0,
                      "the sensitivities must be wanted where mu is given");
    variable_list results = call(arguments, request);
    if (keeps_output) saved[known_output] = results[0];
    std::int64_t kept = 0;
    context->save_for_backward(saved.list(kept));
    context->saved_data["request"] = std::vector<std::int64_t>{int(request.function), request.present, request.wanted,
                                                               request.derivative,    request.level,   kept};
    context->saved_data["constant"] = request.constant;
    context->set_materialize_grads(false);
    return results;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const std::vector<std::int64_t> numbers = context->saved_data["request"].toIntVector();
    const Request before{Pointwise(numbers[0]),
                         numbers[1],
                         numbers[2],
                         numbers[3],
                         context->saved_data["constant"].toDouble(),
                         numbers[4]};
    Placed arguments(context->get_saved_variables(), numbers[5]);
    if (arguments[known_output].defined()) arguments[known_output] = arguments[known_output].detach();
    const Placed incoming(gradients, before.wanted);
    std::int64_t needed = 0;
    for (int place = 0, edge = 0; place < n_arguments; ++place) {
      if ((before.present >> place & 1) != 0 && context->needs_input_grad(edge++)) needed |= 1 << place;
    }
    const Placed results = before.derivative < 2 ? next_derivative(before, arguments, incoming, needed)
                                                 : gradient_for_tangents(before, arguments, incoming, needed);
    variable_list by_argument;
    for (int place = 0; place < n_arguments; ++place) {
      if ((before.present >> place & 1) != 0) by_argument.push_back(results[place]);
    }
    by_argument.emplace_back();
    return by_argument;
  }
};

variable_list with_autograd(at::TensorList arguments, const Request& request) {
  if (std::ranges::any_of(arguments, is_differentiated)) return PointwiseFunction::apply(arguments, request);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call(arguments, request);
}

/// For is_grads_batched and vectorize=True. Torch loops over the batch for other operators, but not where they take a
/// list.
variable_list one_at_a_time(at::TensorList arguments, const Request& request) {
  variable_list batched;
  std::ranges::copy_if(arguments, std::back_inserter(batched), at::isBatchedTensor);
  const auto views = at::MultiBatchVmapTransform::logicalToPhysical(batched);
  const at::IntArrayRef batch_shape = views[0].tensor().sizes().slice(0, views[0].numBatchDims());
  std::vector<variable_list> parts(std::popcount(std::uint64_t(request.wanted)));
  for (std::int64_t item = 0; item < c10::multiply_integers(batch_shape); ++item) {
    variable_list single(arguments.begin(), arguments.end());
    const auto* view = views.begin();
    for (Tensor& tensor : single) {
      if (at::isBatchedTensor(tensor)) tensor = view++->tensor().flatten(0, std::ssize(batch_shape) - 1)[item];
    }
    const variable_list results = call(single, request);
    for (std::size_t k = 0; k < parts.size(); ++k) parts[k].push_back(results[k]);
  }
  variable_list stacked;
  for (const variable_list& part : parts)
    stacked.push_back(views[0].getPhysicalToLogicalMap().apply(at::stack(part).unflatten(0, batch_shape)));
  return stacked;
}

template <Pointwise Function>
void register_pointwise(torch::Library& library) {
  const char* name = operator_names[int(Function)];
  const std::string schema = c10::str(
      name, "(Tensor[] arguments, int present, int wanted, int derivative, float constant, int level) -> Tensor[]");
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  register_differentiable(library, name, TORCH_FN((kernel<Function, compute>)),
                          TORCH_FN((kernel<Function, with_autograd>)));
  library.impl(name, torch::dispatch(c10::DispatchKey::Batched, TORCH_FN((kernel<Function, one_at_a_time>))));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  register_pointwise<Pointwise::pair_geometry>(library);
  register_pointwise<Pointwise::tensor_norms>(library);
  register_pointwise<Pointwise::tensor_invariants>(library);
}

}  // namespace kmlip::ops
