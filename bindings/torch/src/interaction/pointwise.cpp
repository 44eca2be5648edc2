// The pointwise operators of an interaction. One operator gives a function or either of its derivatives, from a list of
// the tensors that are present. Its schema says which those are, and which results are wanted, by bit masks.
#include <ATen/LegacyVmapTransforms.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <kmlip/backend/interaction.hpp>
#include <kmlip/interaction_arrays.hpp>
#include <kmlip/torch/interaction.hpp>

#include "dispatch/autograd.hpp"
#include "dispatch/call.hpp"

namespace kmlip::ops {
namespace {

using backend::InteractionTable;

struct Request {
  std::int64_t present, wanted, derivative;
  double constant;     ///< The cutoff of the geometry, or the smoothing of the norms.
  std::int64_t level;  ///< The order of the harmonics, or the degree of the invariants.
};

void fields(Request& request, auto&& field) {
  field("int present", request.present);
  field("int wanted", request.wanted);
  field("int derivative", request.derivative);
  field("float constant", request.constant);
  field("int level", request.level);
}

/// The masks have a bit for each Place but the fifth input.
constexpr int bit_of(std::int64_t place) { return 1 << (place < output ? place : place - 1); }

at::DimVector places_in(std::int64_t mask) {
  at::DimVector places;
  for (int place = 0; place < n_places; ++place) {
    if (place != output - 1 && (mask & bit_of(place)) != 0) places.push_back(place);
  }
  return places;
}

Placed placed(const Tensors& list, std::int64_t mask) {
  const at::DimVector places = places_in(mask);
  TORCH_CHECK_VALUE(places.size() == list.size(), "present must have a bit for each argument; got ", mask);
  Placed tensors;
  for (std::size_t k = 0; k < list.size(); ++k) tensors[places[k]] = list[k];
  return tensors;
}

/// A call whose kernel takes its arrays in the order of their places. Each clears its bit in `unused`.
struct PlacedCall : Call {
  Placed given;
  Request unused;
  Derivative derivative;

  Address read(int place, const char* name, const Shape& shape, const char* meaning) {
    unused.present &= ~bit_of(place);
    return values({name, given[place]}, shape, meaning);
  }
  Address write(int place, const Shape& shape, Derivative without) {
    if ((unused.wanted & bit_of(place)) == 0 || derivative == without) return {};
    unused.wanted &= ~bit_of(place);
    return result(shape);
  }
  Input<void> input_at(int k, const char* name, const Shape& shape, const char* meaning) {
    if (!given[k].defined()) return {};
    return {read(k, name, shape, meaning), read(tangent + k, "its tangent", shape, meaning),
            write(k, shape, Derivative::none)};
  }
  Output<void> output_at(int k, const Shape& shape) {
    return {write(output + k, shape, Derivative::first), read(output + k, "a gradient", shape, "of its output")};
  }

  void finish(auto kernel, const auto& arrays, const auto&... workspace) const {
    TORCH_CHECK_VALUE((unused.present | unused.wanted) == 0 && unused.derivative >= 0 && unused.derivative <= 2,
                      "the arguments and the wanted results must suit the function and its derivative");
    run(kernel, precision(), arrays, derivative, workspace...);
  }
};

void geometry_kernel(PlacedCall& call, double cutoff, std::int64_t order) {
  const auto& [lengths, vectors, mu, sigma] = std::tie(call.given[0], call.given[1], call.given[2], call.given[3]);
  TORCH_CHECK_VALUE(order >= 0 && order <= 2, "order must be 0, 1 or 2; got ", order);
  TORCH_CHECK_VALUE(vectors.defined() || (lengths.defined() && order == 0), "vectors must be given; got None");
  TORCH_CHECK_VALUE(mu.defined() == sigma.defined(), "mu and sigma must be given together; got only one");
  const bool needs_known = mu.defined() && call.derivative != Derivative::none;
  TORCH_CHECK_VALUE(call.given[known_output].defined() == needs_known, "only a derivative takes the sensitivities");
  expect_positive("cutoff", cutoff);
  const c10::SymInt n_pairs = call.leading_tensor.dim() > 0 ? call.leading_tensor.sym_size(0) : 0;
  const Shape peaks = mu.defined() ? Shape(mu.sym_sizes()) : Shape{0};
  const Shape sense{n_pairs, mu.defined() ? mu.sym_numel() : 0};
  const PairGeometry<void> arrays{call.input_at(0, "lengths", {n_pairs}, "(pairs,)"),
                                  call.input_at(1, "vectors", {n_pairs, 3}, "(pairs, 3)"),
                                  call.input_at(2, "mu", peaks, "of mu"),
                                  call.input_at(3, "sigma", peaks, "of mu"),
                                  mu.defined() ? call.output_at(0, sense) : Output<void>{},
                                  order > 0 ? call.output_at(1, {n_pairs, (order + 1) * (order + 1)}) : Output<void>{},
                                  call.read(known_output, "sensitivities", sense, "(pairs, sensitivities)"),
                                  known(n_pairs),
                                  known(sense[1]),
                                  cutoff,
                                  int(order)};
  call.finish(&InteractionTable::pair_geometry, arrays,
              call.workspace(&InteractionTable::geometry_workspace, call.precision(), arrays));
}

/// The order of the tensors, which are the first input.
int tensor_order(const PlacedCall& call, int lowest, int highest) {
  TORCH_CHECK_VALUE(call.given[0].defined(), "tensors must be given; got None");
  expect_dimensions({"tensors", call.given[0]}, 3, "(rows, components, columns)");
  const std::int64_t n_components = call.given[0].sym_size(1).guard_int(__FILE__, __LINE__);
  const int order = int(std::sqrt(double(n_components))) - 1;
  TORCH_CHECK_VALUE(order >= lowest && order <= highest && (order + 1) * (order + 1) == n_components,
                    "tensors must have (order + 1)² components, for an order from ", lowest, " to ", highest, "; got ",
                    n_components);
  return order;
}

void norms_kernel(PlacedCall& call, double smoothing, std::int64_t /*level*/) {
  const int order = tensor_order(call, 1, 2);
  const Shape shape(call.given[0].sym_sizes());
  TORCH_CHECK_VALUE(call.given[1].defined() && call.given[2].defined() == (order == 2),
                    "scales must hold a vector for each order, up to ", order);
  const TensorNorms<void> arrays{call.input_at(0, "tensors", shape, "of tensors"),
                                 call.input_at(1, "scales", {shape[2]}, "(columns,)"),
                                 call.input_at(2, "scales", {shape[2]}, "(columns,)"),
                                 call.output_at(0, {shape[0], shape[2]}),
                                 known(shape[0]),
                                 known(shape[2]),
                                 smoothing,
                                 order};
  call.finish(&InteractionTable::tensor_norms, arrays,
              call.workspace(&InteractionTable::norms_workspace, call.precision(), arrays));
}

void invariants_kernel(PlacedCall& call, double /*constant*/, std::int64_t degree) {
  TORCH_CHECK_VALUE(degree >= 1 && degree <= 4, "degree must be from 1 to 4; got ", degree);
  const int order = tensor_order(call, 0, 3);
  const Shape shape(call.given[0].sym_sizes());
  const TensorInvariants<void> arrays{call.input_at(0, "tensors", shape, "of tensors"),
                                      call.output_at(0, {shape[0], invariant_count(order, int(degree)), shape[2]}),
                                      known(shape[0]),
                                      known(shape[2]),
                                      order,
                                      int(degree)};
  call.finish(&InteractionTable::tensor_invariants, arrays);
}

using PointwiseOperator = Operator<Tensors, const Tensors&, const Request&>;

/// For is_grads_batched and vectorize=True. Torch loops over the batch for other operators, but not where they take a
/// list.
Tensors one_at_a_time(const PointwiseOperator& op, const Tensors& arguments, const Request& request) {
  Tensors batched;
  std::ranges::copy_if(arguments, std::back_inserter(batched), at::isBatchedTensor);
  const auto views = at::MultiBatchVmapTransform::logicalToPhysical(batched);
  const at::IntArrayRef batch_shape = views[0].tensor().sizes().slice(0, views[0].numBatchDims());
  std::vector<Tensors> parts(places_in(request.wanted).size());
  for (std::int64_t item = 0; item < c10::multiply_integers(batch_shape); ++item) {
    Tensors single = arguments;
    const auto* view = views.begin();
    for (Tensor& tensor : single) {
      if (at::isBatchedTensor(tensor)) tensor = view++->tensor().flatten(0, std::ssize(batch_shape) - 1)[item];
    }
    const Tensors results = op(single, request);
    for (std::size_t k = 0; k < parts.size(); ++k) parts[k].push_back(results[k]);
  }
  Tensors stacked;
  for (const Tensors& part : parts)
    stacked.push_back(views[0].getPhysicalToLogicalMap().apply(at::stack(part).unflatten(0, batch_shape)));
  return stacked;
}

struct PointwiseFunction {
  decltype(&geometry_kernel) kernel;
  const char* name;
  PointwiseOperator op{std::string(name) + "(Tensor[] arguments, {}) -> Tensor[]",
                       [this](auto& arguments, auto& request) {
                         TORCH_CHECK_VALUE(!arguments.empty(), "arguments must not be empty");
                         PlacedCall call{{"the first argument", arguments[0]},
                                         placed(arguments, request.present),
                                         request,
                                         Derivative(request.derivative)};
                         kernel(call, request.constant, request.level);
                         return std::move(call.results);
                       }};
  Gradient rule{op, 1, Saves::all_inputs,
                [this](auto& given, auto&, auto& request) { return backward(given, request); },
                [this](auto& results, auto&, auto& request) { return known_of(results, request); }};

  PointwiseFunction(decltype(kernel) function, const char* op_name) : kernel(function), name(op_name) {
    op.on_key(c10::DispatchKey::Batched,
              [this](auto& arguments, auto& request) { return one_at_a_time(op, arguments, request); });
  }

  /// The derivatives of the geometry start from its sensitivities, which it has where mu, its third input, is given.
  Stack known_of(const Tensors& results, const Request& request) const {
    if (kernel != geometry_kernel || request.derivative != 0 || (request.present & bit_of(input + 2)) == 0) return {};
    TORCH_CHECK_VALUE((request.wanted & bit_of(output)) != 0, "the sensitivities must be wanted where mu is given");
    return {results[0]};
  }

  /// Calls the operator with the tensors that are defined.
  Placed operator()(const Placed& given, Wanted wanted, Derivative derivative, double constant,
                    std::int64_t level) const {
    Request request{0, 0, int(derivative), constant, level};
    Tensors list;
    for (int place = 0; place < n_places; ++place) {
      if (wanted[place]) request.wanted |= bit_of(place);
      if (!given[place].defined()) continue;
      list.push_back(given[place]);
      request.present |= bit_of(place);
    }
    return placed(op(list, request), request.wanted);
  }

  Tensors backward(const Backward& saved, const Request& before) const {
    return twice_differentiable(
        saved, {name, Derivative(before.derivative), places_in(before.present), places_in(before.wanted)},
        [&](Derivative derivative, Placed given, Wanted wanted) {
          if (!saved.extras.empty()) given[known_output] = saved.extras[0].toTensor().detach();
          return (*this)(given, wanted, derivative, before.constant, before.level);
        });
  }
};

const PointwiseFunction geometry_function(geometry_kernel, "_pair_geometry");
const PointwiseFunction norms_function(norms_kernel, "_tensor_norms");
const PointwiseFunction invariants_function(invariants_kernel, "_tensor_invariants");

}  // namespace

Geometry pair_geometry(const Tensor& lengths, const Tensor& vectors, const Tensor& mu, const Tensor& sigma,
                       double cutoff, std::int64_t order) {
  const Wanted wanted = Wanted().set(output, mu.defined()).set(output + 1, order > 0);
  const Placed results = geometry_function({lengths, vectors, mu, sigma}, wanted, Derivative::none, cutoff, order);
  return {results[output], results[output + 1]};
}

Tensor tensor_norms(const Tensor& tensors, const Tensors& scales, double smoothing) {
  TORCH_CHECK_VALUE(scales.size() <= 2, "scales must hold a vector for each order, up to 2; got ", scales.size());
  expect_not_negative("smoothing", smoothing);
  Placed given{tensors};
  std::ranges::copy(scales, &given[input + 1]);
  return norms_function(given, Wanted().set(output), Derivative::none, smoothing, 0)[output];
}

Tensor tensor_invariants(const Tensor& tensors, std::int64_t degree) {
  return invariants_function({tensors}, Wanted().set(output), Derivative::none, 0, degree)[output];
}

}  // namespace kmlip::ops
