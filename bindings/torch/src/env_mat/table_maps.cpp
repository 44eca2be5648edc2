// Four maps on a table of neighbours that are linear in each input, so that their derivatives are one another.
#include "env_mat/env_mat.hpp"

namespace kmlip::ops::env {

Table Table::checked(const Named& leader) const {
  expect_dimensions({"nlist", nlist}, 3, "(frames, centers, slots)");
  TORCH_CHECK_VALUE(holds(nlist.sym_size(1).sym_le(n_atoms)), "nlist must have at most a row for each of the ", n_atoms,
                    " atoms of a frame; got ", nlist.sym_size(1));
  expect_within_limit("the size of nlist", nlist.sym_numel());
  expect_within_limit("the number of atoms", n_frames() * n_atoms);
  const auto check = [&](const Named& part, at::ScalarType dtype, c10::SymIntArrayRef shape, const char* meaning) {
    if (!part.tensor.defined()) return part.tensor;
    expect_same_device(part, leader);
    expect_dtype(part, dtype);
    expect_shape(part, shape, meaning);
    return part.tensor.contiguous();
  };
  return {check({"nlist", nlist}, at::kLong, nlist.sym_sizes(), ""),
          check({"shifts", shifts}, at::kInt, slot_vectors(), "(frames, centers, slots, 3)"),
          check({"status", status}, at::kInt, {}, "()"), n_atoms};
}

EnvTable Table::data() const {
  return {nlist.size(0),
          n_atoms.expect_int(),
          nlist.size(1),
          nlist.size(2),
          data_of<std::int64_t>(nlist),
          data_of<std::int32_t>(shifts),
          data_of<std::int32_t>(status)};
}

namespace {

constexpr std::array map_names{"_env_vectors", "_env_vectors_transpose", "_env_outer_sums", "_env_spread"};

Two compute(EnvMap map, const Tensor& first, const OptionalTensor& second, const Table& given) {
  using Shape = c10::SymDimVector;
  const Named leader{"the first argument", first};
  const backend::Precision precision = precision_of(leader);
  const Table table = given.checked(leader);
  const Shape positions{table.n_frames(), table.n_atoms, 3};
  const Shape matrices{table.n_frames(), table.n_atoms, 3, 3};
  const Shape totals{table.n_frames(), 3, 3};
  const Shape slots = table.slot_vectors();
  const std::optional<Shape> cells = table.shifts.defined() ? std::optional(totals) : std::nullopt;
  const std::array<std::array<std::optional<Shape>, 4>, map_names.size()> forms{{{positions, cells, slots, {}},
                                                                                 {slots, {}, positions, cells},
                                                                                 {slots, slots, matrices, totals},
                                                                                 {matrices, slots, slots, {}}}};
  const auto& shapes = forms[int(map)];
  expect_shape(leader, shapes[0].value_or(Shape()), "that suits nlist");
  TORCH_CHECK_VALUE(second.has_value() == shapes[1].has_value(), "cell and shifts must be given together; got one");
  if (second) {
    const Named named{"the second argument", *second};
    expect_same_dtype(named, leader);
    expect_shape(named, shapes[1].value_or(Shape()), "that suits nlist");
  }
  const std::array results{allocate(shapes[2].value_or(Shape()), first), allocate(shapes[3].value_or(Shape{0}), first)};
  if (!first.is_meta()) {
    const Target target(first.device());
    const std::array dense{first.contiguous(), contiguous(tensor_of(second))};
    const backend::EnvMapCall call{map,
                                   precision,
                                   table.data(),
                                   {data_of(dense[0]), data_of(dense[1])},
                                   {data_of(results[0]), shapes[3] ? data_of(results[1]) : nullptr}};
    const auto& functions = target.table<EnvMatTable>();
    const Workspace workspace(functions.map_workspace(call), first);
    functions.map(target.launch(), call, workspace.bytes());
  }
  return {results[0], results[1]};
}

template <EnvMap Map, Two (*Run)(EnvMap, const Tensor&, const OptionalTensor&, const Table&)>
Two kernel(const Tensor& first, const OptionalTensor& second, const Tensor& nlist, const OptionalTensor& shifts,
           const Tensor& status, c10::SymInt n_atoms) {
  return Run(Map, first, second, {nlist, tensor_of(shifts), status, std::move(n_atoms)});
}

struct MapFunction : torch::autograd::Function<MapFunction> {
  static variable_list forward(AutogradContext* context, const Tensor& first, const OptionalTensor& second, EnvMap map,
                               const Table& table) {
    const bool is_bilinear = map == EnvMap::outer_sums || map == EnvMap::spread;
    context->save_for_backward({is_bilinear ? first : Tensor(), is_bilinear ? tensor_of(second) : Tensor(), table.nlist,
                                table.shifts, table.status});
    context->saved_data["map"] = int(map);
    context->saved_data["n_atoms"] = table.n_atoms;
    // The empty result would cost a launch for its zeros.
    context->set_materialize_grads(map == EnvMap::outer_sums ||
                                   (map == EnvMap::vectors_transpose && table.shifts.defined()));
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    auto [one, other] = call_map(map, first, second, table);
    return {one, other};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    variable_list results(4);
    if (!gradients[0].defined()) return results;
    const variable_list saved = context->get_saved_variables();
    Table table{saved[2], saved[3], saved[4], context->saved_data["n_atoms"].toSymInt()};
    const auto spread = [&](const Tensor& matrices, const Tensor& vectors) {
      return std::get<0>(call_map(EnvMap::spread, matrices, vectors, table));
    };
    switch (EnvMap(context->saved_data["map"].toInt())) {
      case EnvMap::vectors:
        if (table.shifts.defined() && !context->needs_input_grad(1)) table.shifts = Tensor();
        std::tie(results[0], results[1]) = call_map(EnvMap::vectors_transpose, gradients[0], {}, table);
        if (!table.shifts.defined()) results[1] = Tensor();
        break;
      case EnvMap::vectors_transpose:
        results[0] = std::get<0>(call_map(EnvMap::vectors, gradients[0],
                                          optional_of(table.shifts.defined() ? gradients[1] : Tensor()), table));
        break;
      case EnvMap::outer_sums: {
        const Tensor matrices = gradients[0].add(gradients[1].unsqueeze(1));
        if (context->needs_input_grad(0)) results[0] = spread(matrices, saved[1]);
        if (context->needs_input_grad(1)) results[1] = spread(matrices.mT(), saved[0]);
        break;
      }
      case EnvMap::spread:
        if (context->needs_input_grad(0))
          results[0] = std::get<0>(call_map(EnvMap::outer_sums, gradients[0], saved[1], table));
        if (context->needs_input_grad(1)) results[1] = spread(saved[0].mT(), gradients[0]);
    }
    return results;
  }
};

Two with_autograd(EnvMap map, const Tensor& first, const OptionalTensor& second, const Table& table) {
  if (is_differentiated(first) || is_differentiated(tensor_of(second))) {
    const variable_list results = MapFunction::apply(first, second, map, table);
    return {results[0], results[1]};
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_map(map, first, second, table);
}

template <EnvMap Map>
void register_map(torch::Library& library, const char* inputs) {
  const char* name = map_names[int(Map)];
  library.def(
      c10::str(name, "(", inputs, ", Tensor nlist, Tensor? shifts, Tensor status, SymInt n_atoms) -> (Tensor, Tensor)")
          .c_str(),
      {at::Tag::pt2_compliant_tag});
  register_differentiable(library, name, TORCH_FN((kernel<Map, compute>)), TORCH_FN((kernel<Map, with_autograd>)));
}

}  // namespace

Two call_map(EnvMap map, const Tensor& first, const OptionalTensor& second, const Table& table) {
  using Signature = decltype(kernel<EnvMap::vectors, compute>);
  static const std::array handles{find_operator<Signature>(map_names[0]), find_operator<Signature>(map_names[1]),
                                  find_operator<Signature>(map_names[2]), find_operator<Signature>(map_names[3])};
  return handles[int(map)].call(first, second, table.nlist, optional_of(table.shifts), table.status, table.n_atoms);
}

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  register_map<EnvMap::vectors>(library, "Tensor positions, Tensor? cell");
  register_map<EnvMap::vectors_transpose>(library, "Tensor by_rij, Tensor? nothing");
  register_map<EnvMap::outer_sums>(library, "Tensor left, Tensor? right");
  register_map<EnvMap::spread>(library, "Tensor matrices, Tensor? vectors");
}

}  // namespace kmlip::ops::env
