// The environment matrix from positions, with a search or on a given table. The host's time would dwarf these kernels,
// so each is one operator, and its plain gradient one more.
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <functional>
#include <span>

#include "env_mat/env_mat.hpp"

namespace kmlip::ops::env {
namespace {

/// Both operators start with the first three, and the search goes on with the others. After those come the results
/// that were asked for: any shifts or switches, and last em_deriv.
enum Result : std::uint8_t { em, rij, status, nlist_found, dropped, outcome, shifts_found };

variable_list defined_among(variable_list results) {
  std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
  return results;
}

Arrays values_for(const Tensor& vectors, const Rows& rows, bool with_switches, bool with_deriv) {
  Arrays arrays;
  arrays.rij = vectors;
  arrays.em = allocate(rows.shape({4}), vectors);
  if (with_switches) arrays.switches = allocate(rows.shape({}), vectors);
  if (with_deriv) arrays.em_deriv = allocate(rows.shape({4, 3}), vectors);
  return arrays;
}

variable_list searched_kernel(const Tensor& positions, const OptionalTensor& cell, const OptionalTensor& pbc,
                              std::array<bool, 3> axes, at::IntArrayRef sel, bool nearest_first, bool with_shifts,
                              std::int64_t n_types, bool with_deriv, const Tensor& types, const OptionalTensor& davg,
                              const OptionalTensor& dstd, double rcut, double rcut_smth, double protection) {
  const Found found = search(positions, types, cell, pbc, axes, rcut, sel, n_types, nearest_first, with_shifts);
  const Tensor& nlist = found.nlist;
  const Rows rows = KMLIP_ROWS_FROM_PARAMETERS;
  const Arrays arrays = values_for(found.rij, rows, false, with_deriv);
  rows.run(Derivative::none, arrays);
  return defined_among(
      {arrays.em, found.rij, found.status, nlist, found.dropped, found.outcome, found.shifts, arrays.em_deriv});
}

variable_list given_kernel(const Tensor& positions, const OptionalTensor& cell, const OptionalTensor& shifts,
                           bool with_switches, std::int64_t n_types, bool with_deriv, KMLIP_ROWS_PARAMETERS) {
  const Named leader{"positions", positions};
  expect_dimensions(leader, 3, "(frames, atoms, 3)");
  const Table table =
      Table{nlist, tensor_of(shifts), allocate({}, positions, at::kInt), positions.sym_size(1)}.checked(leader);
  expect_shape(leader, {table.n_frames(), table.n_atoms, 3}, "(frames, atoms, 3)");
  TORCH_CHECK_VALUE(cell.has_value() == shifts.has_value(), "cell and shifts must be given together; got one");
  if (cell) {
    expect_same_dtype({"cell", *cell}, leader);
    expect_shape({"cell", *cell}, {table.n_frames(), 3, 3}, "(frames, 3, 3)");
  }
  const Rows rows = KMLIP_ROWS_FROM_PARAMETERS;
  const Arrays arrays = values_for(allocate(table.slot_vectors(), positions), rows, with_switches, with_deriv);
  rows.check(arrays);
  if (!positions.is_meta()) {
    const Target target(positions.device());
    variable_list dense{positions.contiguous(), contiguous(tensor_of(cell))};
    const EnvRows<void> data = rows.data(arrays, dense);
    target.table<EnvMatTable>().rows_of_table(target.launch(), precision_of(leader), table.data(), data_of(dense[0]),
                                              data_of(dense[1]), n_types, data_of(arrays.rij), data);
  }
  return defined_among({arrays.em, arrays.rij, table.status, arrays.switches, arrays.em_deriv});
}

/// For the positions, and with shifts for the cell. It has no derivative of its own.
variable_list gradient_kernel(const Tensor& vectors, const OptionalTensor& by_em, const OptionalTensor& by_switches,
                              const OptionalTensor& shifts, const Tensor& faults, c10::SymInt n_atoms,
                              KMLIP_ROWS_PARAMETERS) {
  const Named leader{"rij", vectors};
  const Table table = Table{nlist, tensor_of(shifts), faults, std::move(n_atoms)}.checked(leader);
  const Rows rows = KMLIP_ROWS_FROM_PARAMETERS;
  const Arrays arrays{vectors, {}, tensor_of(by_em), tensor_of(by_switches), {}, {}, {}, {}};
  rows.check(arrays);
  Tensor by_positions = allocate({table.n_frames(), table.n_atoms, 3}, vectors);
  Tensor by_cell = shifts ? allocate({table.n_frames(), 3, 3}, vectors) : Tensor();
  if (!vectors.is_meta()) {
    const Target target(vectors.device());
    const backend::Precision precision = precision_of(leader);
    const EnvTable entries = table.data();
    const auto& functions = target.table<EnvMatTable>();
    const Workspace workspace(functions.gradient_workspace(precision, entries), vectors);
    variable_list dense;
    functions.gradient(target.launch(), precision, entries, rows.data(arrays, dense), data_of(by_positions),
                       data_of(by_cell), workspace.bytes());
  }
  return defined_among({by_positions, by_cell});
}

/// Copies of the inputs that are given, in one launch: three calls of clone() would add a sixth to a matrix's time.
variable_list copies_kernel(const Tensor& types, const OptionalTensor& nlist, const OptionalTensor& dstd) {
  const Named leader{"types", types};
  expect_integers(leader);
  if (nlist) expect_dtype({"nlist", *nlist}, at::kLong);
  const backend::Precision precision = dstd ? precision_of({"dstd", *dstd}) : backend::Precision{};
  const std::array sources{as_indices(types), contiguous(tensor_of(nlist)), contiguous(tensor_of(dstd))};
  std::array<backend::ArrayCopy, 3> arrays{};
  variable_list copies;
  for (std::size_t k = 0; k < sources.size(); ++k) {
    if (!sources[k].defined()) continue;
    expect_same_device({"nlist and dstd", sources[k]}, leader);
    copies.push_back(allocate(sources[k].sym_sizes(), sources[k]));
    if (!types.is_meta()) arrays[k] = {data_of(sources[k]), data_of(copies.back()), sources[k].numel()};
  }
  if (!types.is_meta()) {
    const Target target(types.device());
    target.table<EnvMatTable>().copy(target.launch(), precision, {arrays[0], arrays[1], arrays[2]});
  }
  return copies;
}

/// Of the results that may or may not be there, only the switches and em_deriv are not integers.
Tensor gradient_of_switches(const variable_list& gradients) {
  Tensor found;
  for (const Tensor& gradient : std::span(gradients).subspan(status)) {
    if (!gradient.defined()) continue;
    TORCH_CHECK(gradient.dim() == 3, "em_deriv has no derivative. Differentiate em, or use prod_force.");
    found = gradient;
  }
  return found;
}

Two gradient_of(const Tensor& vectors, const Tensor& by_em, const Tensor& by_switches, Tensor by_rij, const Rows& rows,
                const Table& table) {
  if (!by_rij.defined() && !is_differentiated(vectors) && !is_differentiated(by_em) &&
      !is_differentiated(by_switches)) {
    static const auto handle = find_operator<decltype(gradient_kernel)>("_env_gradient");
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const variable_list found = rows.call(handle, vectors, optional_of(by_em), optional_of(by_switches),
                                          optional_of(table.shifts), table.status, table.n_atoms);
    return {found[0], table.shifts.defined() ? found[1] : Tensor()};
  }
  if (by_em.defined() || by_switches.defined()) {
    const Tensor through_rows = std::get<0>(call_derivative(vectors, by_em, by_switches, {}, {true}, rows));
    by_rij = by_rij.defined() ? by_rij.add(through_rows) : through_rows;
  }
  return call_map(EnvMap::vectors_transpose, by_rij, {}, table);
}

struct Matrix : torch::autograd::Function<Matrix> {
  /// Gives an operator's results, and completes the rows. It sets the shifts only for a cell's gradient.
  using Compute = std::function<variable_list(Rows&, Tensor& shifts)>;

  static variable_list forward(AutogradContext* context, const Tensor& positions, const OptionalTensor& cell, Rows rows,
                               const Compute& compute) {
    Tensor shifts;
    variable_list results = compute(rows, shifts);
    const bool is_traced = c10::impl::TorchDispatchModeTLS::any_modes_set();
    rows.save(context, {results[rij], shifts, results[status], is_traced ? positions : Tensor(),
                        is_traced && shifts.defined() ? tensor_of(cell) : Tensor()});
    context->saved_data["n_atoms"] = positions.sym_size(1);
    return results;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const Tensor by_switches = gradient_of_switches(gradients);
    if (!gradients[em].defined() && !by_switches.defined() && !gradients[rij].defined()) return variable_list(4);
    const variable_list saved = context->get_saved_variables();
    const Rows rows = Rows::saved(context, saved);
    const Table table{rows.nlist, saved[1], saved[2], context->saved_data["n_atoms"].toSymInt()};
    Tensor vectors = saved[0];
    if (saved[3].defined() && at::GradMode::is_enabled()) {
      // make_fx records a saved result as detached, so it gets its history back from the inputs.
      const Tensor linear = std::get<0>(call_map(EnvMap::vectors, saved[3], optional_of(saved[4]), table));
      vectors = vectors.detach().add(linear.sub(linear.detach()));
    }
    auto [by_positions, by_cell] = gradient_of(vectors, gradients[em], by_switches, gradients[rij], rows, table);
    return {by_positions, saved[1].defined() ? by_cell : Tensor(), {}, {}};
  }

  static variable_list run(const Tensor& positions, const OptionalTensor& cell, Rows rows, const Compute& compute) {
    rows = without_derivatives(std::move(rows));
    if (is_differentiated(positions) || is_differentiated(tensor_of(cell)))
      return apply(positions, cell, rows, compute);
    Tensor unused;
    return compute(rows, unused);
  }
};

variable_list searched_autograd(const Tensor& positions, const OptionalTensor& cell, const OptionalTensor& pbc,
                                std::array<bool, 3> axes, at::IntArrayRef sel, bool nearest_first, bool with_shifts,
                                std::int64_t n_types, bool with_deriv, const Tensor& types, const OptionalTensor& davg,
                                const OptionalTensor& dstd, double rcut, double rcut_smth, double protection) {
  static const auto handle = find_operator<decltype(searched_kernel)>("env_mat");
  const bool for_cell = cell && cell->requires_grad() && at::GradMode::is_enabled();
  TORCH_CHECK_VALUE(with_shifts || !for_cell, "with_shifts must be true where cell requires a gradient; got false");
  const Tensor nlist;
  return Matrix::run(positions, cell, KMLIP_ROWS_FROM_PARAMETERS, [&](Rows& rows, Tensor& kept_shifts) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    variable_list results = handle.call(positions, cell, pbc, axes, sel, nearest_first, with_shifts, n_types,
                                        with_deriv, types, davg, dstd, rcut, rcut_smth, protection);
    rows.nlist = results[nlist_found];
    if (for_cell) kept_shifts = results[shifts_found];
    return results;
  });
}

variable_list given_autograd(const Tensor& positions, const OptionalTensor& cell, const OptionalTensor& shifts,
                             bool with_switches, std::int64_t n_types, bool with_deriv, KMLIP_ROWS_PARAMETERS) {
  static const auto handle = find_operator<decltype(given_kernel)>("env_mat_of_table");
  const bool for_cell = is_differentiated(tensor_of(cell));
  return Matrix::run(positions, cell, KMLIP_ROWS_FROM_PARAMETERS, [&](Rows& rows, Tensor& kept_shifts) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    if (for_cell) kept_shifts = tensor_of(shifts);
    return rows.call(handle, positions, cell, shifts, with_switches, n_types, with_deriv);
  });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  const auto define = [&](const char* schema) { library.def(schema, {at::Tag::pt2_compliant_tag}); };
  define(
      "env_mat(Tensor positions, Tensor? cell, Tensor? pbc, bool[3] axes, int[] sel, bool nearest_first, "
      "bool with_shifts, int n_types, bool with_deriv, Tensor types, Tensor? davg, Tensor? dstd, float rcut, "
      "float rcut_smth, float protection) -> Tensor[]");
  define(
      "env_mat_of_table(Tensor positions, Tensor? cell, Tensor? shifts, bool with_switches, int n_types, bool "
      "with_deriv, " KMLIP_ROWS_SCHEMA ") -> Tensor[]");
  define(
      "_env_gradient(Tensor rij, Tensor? by_em, Tensor? by_switches, Tensor? shifts, Tensor status, SymInt "
      "n_atoms, " KMLIP_ROWS_SCHEMA ") -> Tensor[]");
  define("_env_copies(Tensor types, Tensor? nlist, Tensor? dstd) -> Tensor[]");
  register_differentiable(library, "env_mat", TORCH_FN(searched_kernel), TORCH_FN(searched_autograd));
  register_differentiable(library, "env_mat_of_table", TORCH_FN(given_kernel), TORCH_FN(given_autograd));
  register_kernel(library, "_env_gradient", TORCH_FN(gradient_kernel));
  register_autocast(library, "_env_gradient");
  register_kernel(library, "_env_copies", TORCH_FN(copies_kernel));
  register_autocast(library, "_env_copies");
  library.impl("_env_copies", torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
}

}  // namespace kmlip::ops::env
