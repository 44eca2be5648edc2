// A table of neighbours for frames of one size: its search, its check, and four maps that are linear in
// each input, so that their derivatives are one another.
#include <ATen/ops/zeros.h>

#include <cmath>
#include <functional>
#include <kmlip/backend/env_mat.hpp>
#include <numeric>
#include <tuple>

#include "backends.hpp"
#include "operator.hpp"

namespace kmlip::ops {
namespace {

using at::Tensor;
using backend::EnvMap;
using backend::EnvMatTable;
using Two = std::tuple<Tensor, Tensor>;
using Five = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>;

Tensor checked_types(const Tensor& types, c10::SymIntArrayRef shape, const Named& leader) {
  expect_same_device({"types", types}, leader);
  expect_integers({"types", types});
  expect_shape({"types", types}, shape, "(frames, atoms)");
  return types.to(at::kLong).contiguous();
}

Five neighbors_kernel(const Tensor& positions, const Tensor& given_types, const OptionalTensor& cell,
                      const OptionalTensor& pbc, std::array<bool, 3> axes, double rcut, at::IntArrayRef sel,
                      std::int64_t n_types, bool nearest_first, bool with_shifts) {
  const Named leader{"positions", positions};
  const backend::Precision precision = precision_of(leader);
  expect_dimensions(leader, 3, "(frames, atoms, 3)");
  const c10::SymInt n_frames = positions.sym_size(0);
  const c10::SymInt n_atoms = positions.sym_size(1);
  expect_shape(leader, {n_frames, n_atoms, 3}, "(frames, atoms, 3)");
  const Tensor types = checked_types(given_types, {n_frames, n_atoms}, leader);
  if (cell) {
    expect_same_dtype({"cell", *cell}, leader);
    expect_shape({"cell", *cell}, {n_frames, 3, 3}, "(frames, 3, 3)");
  }
  if (pbc) {
    expect_same_device({"pbc", *pbc}, leader);
    expect_dtype({"pbc", *pbc}, at::kBool);
    expect_shape({"pbc", *pbc}, {n_frames, 3}, "(frames, 3)");
  }
  TORCH_CHECK_VALUE(rcut > 0 && std::isfinite(rcut), "rcut must be positive and finite; got ", rcut);
  TORCH_CHECK_VALUE(!sel.empty() && sel.size() <= max_type_blocks, "sel must hold from 1 to ", max_type_blocks,
                    " numbers; got ", sel.size());
  for (const std::int64_t size : sel) expect_within_limit("each number of sel", size);
  const std::int64_t n_slots = std::reduce(sel.begin(), sel.end());
  expect_within_limit("the sum of sel", n_slots);
  expect_within_limit("the number of atoms", n_frames * n_atoms);
  expect_within_limit("the sum of sel times the number of atoms", n_frames * n_atoms * n_slots);

  Tensor nlist = allocate({n_frames, n_atoms, n_slots}, positions, at::kLong);
  Tensor shifts = allocate({with_shifts ? n_frames : 0, n_atoms, n_slots, 3}, positions, at::kInt);
  Tensor rij = allocate({n_frames, n_atoms, n_slots, 3}, positions);
  Tensor dropped = allocate({n_frames}, positions, at::kInt);
  Tensor flags = allocate({2}, positions, at::kInt);
  if (!positions.is_meta()) {
    const Target target(positions.device());
    const std::array dense{positions.contiguous(), contiguous(tensor_of(cell)), contiguous(tensor_of(pbc))};
    const EnvSearch<void> search{positions.size(0),
                                 positions.size(1),
                                 data_of(dense[0]),
                                 data_of(dense[1]),
                                 data_of<bool>(dense[2]),
                                 axes,
                                 data_of<std::int64_t>(types),
                                 n_types,
                                 rcut,
                                 sel.data(),
                                 std::ssize(sel),
                                 nearest_first ? Truncation::nearest : Truncation::per_type,
                                 data_of<std::int64_t>(nlist),
                                 with_shifts ? data_of<std::int32_t>(shifts) : nullptr,
                                 data_of(rij),
                                 data_of<std::int32_t>(dropped),
                                 data_of<std::int32_t>(flags)};
    const auto& functions = target.table<EnvMatTable>();
    const Workspace workspace(functions.neighbors_workspace(precision, search), positions);
    functions.neighbors(target.launch(), precision, search, workspace.bytes());
  }
  return {rij, nlist, shifts, dropped, flags};
}

/// Its tensors may be fake until `data` is called.
struct Table {
  Tensor nlist, shifts, status;
  c10::SymInt n_atoms;

  c10::SymInt n_frames() const { return nlist.sym_size(0); }
  c10::SymDimVector slot_vectors() const { return {n_frames(), nlist.sym_size(1), nlist.sym_size(2), 3}; }

  Table checked(const Named& leader) const {
    expect_dimensions({"nlist", nlist}, 3, "(frames, centers, slots)");
    TORCH_CHECK_VALUE(holds(nlist.sym_size(1).sym_le(n_atoms)), "nlist must have at most a row for each of the ",
                      n_atoms, " atoms of a frame; got ", nlist.sym_size(1));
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

  EnvTable data() const {
    return {nlist.size(0),
            n_atoms.expect_int(),
            nlist.size(1),
            nlist.size(2),
            data_of<std::int64_t>(nlist),
            data_of<std::int32_t>(shifts),
            data_of<std::int32_t>(status)};
  }
};

Tensor check_kernel(const Tensor& nlist, c10::SymInt n_atoms, const Tensor& given_types, std::int64_t n_types) {
  Table table = Table{nlist, {}, {}, std::move(n_atoms)}.checked({"nlist", nlist});
  const Tensor types = checked_types(given_types, nlist.sym_sizes().slice(0, 2), {"nlist", nlist});
  table.status = at::zeros({}, nlist.options().dtype(at::kInt));
  if (!nlist.is_meta()) {
    const Target target(nlist.device());
    target.table<EnvMatTable>().check(target.launch(), table.data(), data_of<std::int64_t>(types), n_types);
  }
  return table.status;
}

constexpr std::array map_names{"env_vectors", "_env_vectors_transpose", "_env_outer_sums", "_env_spread"};

// A map takes and gives one array or two. A second result that it does not have is empty.
Two compute(EnvMap map, const Tensor& first, const OptionalTensor& second, const Table& given) {
  using Shape = c10::SymDimVector;
  const Named leader{map == EnvMap::vectors ? "positions" : "the first argument", first};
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
    const Named named{map == EnvMap::vectors ? "cell" : "the second argument", *second};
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

Two call(EnvMap map, const Tensor& first, const OptionalTensor& second, const Table& table) {
  using Signature = decltype(kernel<EnvMap::vectors, compute>);
  static const std::array handles{find_operator<Signature>(map_names[0]), find_operator<Signature>(map_names[1]),
                                  find_operator<Signature>(map_names[2]), find_operator<Signature>(map_names[3])};
  return handles[int(map)].call(first, second, table.nlist, optional_of(table.shifts), table.status, table.n_atoms);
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
    auto [one, other] = call(map, first, second, table);
    return {one, other};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    variable_list results(4);
    if (!gradients[0].defined()) return results;
    const variable_list saved = context->get_saved_variables();
    Table table{saved[2], saved[3], saved[4], context->saved_data["n_atoms"].toSymInt()};
    const auto spread = [&](const Tensor& matrices, const Tensor& vectors) {
      return std::get<0>(call(EnvMap::spread, matrices, vectors, table));
    };
    switch (EnvMap(context->saved_data["map"].toInt())) {
      case EnvMap::vectors:
        if (table.shifts.defined() && !context->needs_input_grad(1)) table.shifts = Tensor();
        std::tie(results[0], results[1]) = call(EnvMap::vectors_transpose, gradients[0], {}, table);
        if (!table.shifts.defined()) results[1] = Tensor();
        break;
      case EnvMap::vectors_transpose:
        results[0] = std::get<0>(
            call(EnvMap::vectors, gradients[0], optional_of(table.shifts.defined() ? gradients[1] : Tensor()), table));
        break;
      case EnvMap::outer_sums: {
        const Tensor matrices = gradients[0].add(gradients[1].unsqueeze(1));
        if (context->needs_input_grad(0)) results[0] = spread(matrices, saved[1]);
        if (context->needs_input_grad(1)) results[1] = spread(matrices.mT(), saved[0]);
        break;
      }
      case EnvMap::spread:
        if (context->needs_input_grad(0))
          results[0] = std::get<0>(call(EnvMap::outer_sums, gradients[0], saved[1], table));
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
  return call(map, first, second, table);
}

/// The vectors of a search have the derivatives of env_vectors on its table.
struct SearchFunction : torch::autograd::Function<SearchFunction> {
  static variable_list forward(AutogradContext* context, const Tensor& /*positions*/, const OptionalTensor& /*cell*/,
                               bool for_cell, const std::function<Five()>& search) {
    context->saved_data["for_cell"] = for_cell;
    auto [rij, nlist, shifts, dropped, flags] = search();
    context->save_for_backward({nlist, shifts, flags});
    context->set_materialize_grads(false);
    return {rij, nlist, shifts, dropped, flags};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    if (!gradients[0].defined()) return variable_list(4);
    const variable_list saved = context->get_saved_variables();
    const bool for_cell = context->saved_data["for_cell"].toBool();
    const Table table{saved[0], for_cell ? saved[1] : Tensor(), saved[2].select(0, 0), saved[0].sym_size(1)};
    auto [by_positions, by_cell] = call(EnvMap::vectors_transpose, gradients[0], {}, table);
    return {by_positions, for_cell ? by_cell : Tensor(), {}, {}};
  }
};

Five neighbors_autograd(const Tensor& positions, const Tensor& types, const OptionalTensor& cell,
                        const OptionalTensor& pbc, std::array<bool, 3> axes, double rcut, at::IntArrayRef sel,
                        std::int64_t n_types, bool nearest_first, bool with_shifts) {
  static const auto handle = find_operator<decltype(neighbors_kernel)>("env_neighbors");
  const std::function<Five()> search = [&] {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return handle.call(positions, types, cell, pbc, axes, rcut, sel, n_types, nearest_first, with_shifts);
  };
  const bool for_cell = is_differentiated(tensor_of(cell));
  TORCH_CHECK_VALUE(with_shifts || !for_cell, "with_shifts must be true where cell requires a gradient; got false");
  if (!for_cell && !is_differentiated(positions)) return search();
  const variable_list results = SearchFunction::apply(positions, cell, for_cell, search);
  return {results[0], results[1], results[2], results[3], results[4]};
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

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  library.def(
      "env_neighbors(Tensor positions, Tensor types, Tensor? cell, Tensor? pbc, bool[3] axes, float rcut, int[] sel, "
      "int n_types, bool nearest_first, bool with_shifts) -> (Tensor rij, Tensor nlist, Tensor shifts, Tensor dropped, "
      "Tensor flags)",
      {at::Tag::pt2_compliant_tag});
  library.def("check_env_table(Tensor nlist, SymInt n_atoms, Tensor types, int n_types) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  register_differentiable(library, "env_neighbors", TORCH_FN(neighbors_kernel), TORCH_FN(neighbors_autograd));
  register_kernel(library, "check_env_table", TORCH_FN(check_kernel));
  register_map<EnvMap::vectors>(library, "Tensor positions, Tensor? cell");
  register_map<EnvMap::vectors_transpose>(library, "Tensor by_rij, Tensor? nothing");
  register_map<EnvMap::outer_sums>(library, "Tensor left, Tensor? right");
  register_map<EnvMap::spread>(library, "Tensor matrices, Tensor? vectors");
}

}  // namespace kmlip::ops
