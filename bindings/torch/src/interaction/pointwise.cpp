// The pointwise operators of an interaction. One operator gives a function or either of its derivatives, from a list of
// the tensors that are present. Its schema says which those are, and which results are wanted, by a bit for each Place.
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

using backend::Pointwise;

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

at::DimVector places_in(std::int64_t mask) {
  at::DimVector places;
  for (int place = 0; place < n_places; ++place) {
    if ((mask >> place & 1) != 0) places.push_back(place);
  }
  return places;
}

Placed placed(const Tensors& list, std::int64_t mask) {
  const at::DimVector places = places_in(mask);
  TORCH_CHECK_VALUE(mask >> n_places == 0 && places.size() == list.size(), "present must have a bit for each of the ",
                    list.size(), " arguments; got ", mask);
  Placed tensors;
  for (std::size_t k = 0; k < list.size(); ++k) tensors[places[k]] = list[k];
  return tensors;
}

struct Layout {
  std::array<std::optional<Shape>, known_output> shapes;  ///< Empty for what the call does not have.
  c10::SymInt n_rows, n_columns;
  int order = 0;
};

Layout geometry_layout(const Placed& given, const Request& request) {
  const auto& [lengths, vectors, mu, sigma] = std::tie(given[0], given[1], given[2], given[3]);
  TORCH_CHECK_VALUE(request.level >= 0 && request.level <= 2, "order must be 0, 1 or 2; got ", request.level);
  TORCH_CHECK_VALUE(vectors.defined() || (lengths.defined() && request.level == 0), "vectors must be given; got None");
  TORCH_CHECK_VALUE(mu.defined() == sigma.defined(), "mu and sigma must be given together; got only one");
  expect_positive("cutoff", request.constant);
  if (lengths.defined()) expect_dimensions({"lengths", lengths}, 1, "(pairs,)");
  if (vectors.defined()) expect_dimensions({"vectors", vectors}, 2, "(pairs, 3)");
  Layout layout{
      {}, (lengths.defined() ? lengths : vectors).sym_size(0), mu.defined() ? mu.sym_numel() : 0, int(request.level)};
  if (lengths.defined()) layout.shapes[0] = {layout.n_rows};
  if (vectors.defined())
    expect_shape({"vectors", vectors}, layout.shapes[1].emplace(Shape{layout.n_rows, 3}), "(pairs, 3)");
  if (mu.defined()) {
    expect_shape({"sigma", sigma}, mu.sym_sizes(), "of mu");
    layout.shapes[2] = layout.shapes[3] = Shape(mu.sym_sizes());
    layout.shapes[output] = {layout.n_rows, layout.n_columns};
  }
  if (layout.order > 0) layout.shapes[output + 1] = {layout.n_rows, (layout.order + 1) * (layout.order + 1)};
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
  return {{Shape(tensors.sym_sizes())}, tensors.sym_size(0), tensors.sym_size(2), order};
}

Layout layout_of(Pointwise function, const Placed& given, const Request& request) {
  if (function == Pointwise::pair_geometry) return geometry_layout(given, request);
  if (function == Pointwise::tensor_invariants) {
    TORCH_CHECK_VALUE(request.level >= 1 && request.level <= 4, "degree must be from 1 to 4; got ", request.level);
    Layout layout = tensors_layout(given[0], 0, 3);
    layout.shapes[output] = {layout.n_rows, invariant_count(layout.order, int(request.level)), layout.n_columns};
    return layout;
  }
  Layout layout = tensors_layout(given[0], 1, 2);
  for (int place = 1; place <= layout.order; ++place) {
    TORCH_CHECK_VALUE(given[place].defined(), "scales must be given for each order; got None for order ", place);
    expect_shape({"scales", given[place]}, layout.shapes[place].emplace(Shape{layout.n_columns}), "(columns,)");
  }
  layout.shapes[output] = {layout.n_rows, layout.n_columns};
  return layout;
}

Tensors compute_pointwise(Pointwise function, const Tensors& arguments, const Request& request) {
  const Placed given = placed(arguments, request.present);
  const Layout layout = layout_of(function, given, request);
  Call call("the first argument", arguments[0]);
  const bool needs_known = function == Pointwise::pair_geometry && request.derivative > 0 && layout.shapes[output];
  const std::int64_t possible =
      (request.derivative != 1 ? 3 << output : 0) | (request.derivative != 0 ? (1 << output) - 1 : 0);
  TORCH_CHECK_VALUE(request.derivative >= 0 && request.derivative <= 2 && (request.wanted & ~possible) == 0 &&
                        given[known_output].defined() == needs_known,
                    "derivative must be 0, 1 or 2 and suit the arguments and the wanted results; got ",
                    request.derivative);
  const auto shape_at = [&](std::int64_t place) -> const Shape& {
    const auto& shape = layout.shapes[place == known_output ? int{output} : place % tangent];
    TORCH_CHECK_VALUE(shape, "argument or result ", place, " must be left out, since this function has none");
    return *shape;
  };
  std::array<Address, n_places> read;
  std::array<Address, n_places> written;
  for (const auto k : places_in(request.present))
    read[k] = call.values({"every argument", given[k]}, shape_at(k), "of its array");
  for (const auto k : places_in(request.wanted)) written[k] = call.result(shape_at(k));
  decltype(backend::PointwiseCall::inputs) inputs;
  decltype(backend::PointwiseCall::outputs) outputs;
  for (int k = 0; k < 4; ++k) inputs[k] = {read[input + k], read[tangent + k], written[input + k]};
  for (int k = 0; k < 2; ++k) outputs[k] = {written[output + k], read[output + k]};
  backend::PointwiseCall work{function,
                              Derivative(request.derivative),
                              call.precision(),
                              inputs,
                              outputs,
                              read[known_output],
                              known(layout.n_rows),
                              known(layout.n_columns),
                              request.constant,
                              layout.order,
                              int(request.level),
                              backend::Bytes()};
  work.workspace = call.workspace(&backend::InteractionTable::workspace, work);
  call.run(&backend::InteractionTable::run, work);
  return std::move(call.results);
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
  Pointwise function;
  const char* name;
  PointwiseOperator op{
      std::string(name) + "(Tensor[] arguments, {}) -> Tensor[]",
      [this](auto& arguments, auto& request) { return compute_pointwise(function, arguments, request); }};
  Gradient rule{op, 1, Saves::all_inputs,
                [this](auto& given, auto&, auto& request) { return backward(given, request); },
                [this](auto& results, auto&, auto& request) { return known_of(results, request); }};

  PointwiseFunction(Pointwise which, const char* op_name) : function(which), name(op_name) {
    op.on_key(c10::DispatchKey::Batched,
              [this](auto& arguments, auto& request) { return one_at_a_time(op, arguments, request); });
  }

  /// The derivatives of the geometry start from its sensitivities, which it has where mu, its third input, is given.
  Stack known_of(const Tensors& results, const Request& request) const {
    if (function != Pointwise::pair_geometry || request.derivative != 0 || !Wanted(request.present)[input + 2])
      return {};
    TORCH_CHECK_VALUE(Wanted(request.wanted)[output], "the sensitivities must be wanted where mu is given");
    return {results[0]};
  }

  /// Calls the operator with the tensors that are defined.
  Placed operator()(const Placed& given, Wanted wanted, Derivative derivative, double constant,
                    std::int64_t level) const {
    Request request{0, std::int64_t(wanted.to_ulong()), int(derivative), constant, level};
    Tensors list;
    for (int place = 0; place < n_places; ++place) {
      if (!given[place].defined()) continue;
      list.push_back(given[place]);
      request.present |= 1 << place;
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

const PointwiseFunction geometry_function(Pointwise::pair_geometry, "_pair_geometry");
const PointwiseFunction norms_function(Pointwise::tensor_norms, "_tensor_norms");
const PointwiseFunction invariants_function(Pointwise::tensor_invariants, "_tensor_invariants");

}  // namespace

Geometry pair_geometry(const Tensor& lengths, const Tensor& vectors, const Tensor& mu, const Tensor& sigma,
                       double cutoff, std::int64_t order) {
  TORCH_CHECK_VALUE(lengths.defined() || vectors.defined(), "vectors must be given; got None");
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
