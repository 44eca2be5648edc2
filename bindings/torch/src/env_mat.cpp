// The environment matrix from positions, with a search or on a given table. The host's time would dwarf these kernels,
// so each is one operator, and its plain gradient one more.
#include "env_mat.hpp"

#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <algorithm>
#include <functional>

namespace kmlip::ops::env {
namespace {

/// Both operators return these first.
enum Result : std::uint8_t { em, switches, em_deriv, rij, n_shared };

Arrays values_for(const Tensor& vectors, const Rows& rows, bool with_switches, bool with_deriv) {
  return {vectors,
          {},
          {},
          {},
          {},
          rows.result(true, {4}, vectors),
          rows.result(with_switches, {}, vectors),
          rows.result(with_deriv, {4, 3}, vectors)};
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
  return {arrays.em, arrays.switches, arrays.em_deriv, found.rij, nlist, found.shifts, found.dropped, found.flags};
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
  return {arrays.em, arrays.switches, arrays.em_deriv, arrays.rij, table.status};
}

// With no derivative of its own.
Two gradient_kernel(const Tensor& vectors, const OptionalTensor& by_em, const OptionalTensor& by_switches,
                    const OptionalTensor& shifts, const Tensor& status, c10::SymInt n_atoms, KMLIP_ROWS_PARAMETERS) {
  const Named leader{"rij", vectors};
  const Table table = Table{nlist, tensor_of(shifts), status, std::move(n_atoms)}.checked(leader);
  const Rows rows = KMLIP_ROWS_FROM_PARAMETERS;
  const Arrays arrays{vectors, {}, tensor_of(by_em), tensor_of(by_switches), {}, {}, {}, {}};
  rows.check(arrays);
  Tensor by_positions = allocate({table.n_frames(), table.n_atoms, 3}, vectors);
  Tensor by_cell = allocate({shifts ? table.n_frames() : 0, 3, 3}, vectors);
  if (!vectors.is_meta()) {
    const Target target(vectors.device());
    const backend::Precision precision = precision_of(leader);
    const EnvTable entries = table.data();
    const auto& functions = target.table<EnvMatTable>();
    const Workspace workspace(functions.gradient_workspace(precision, entries), vectors);
    variable_list dense;
    functions.gradient(target.launch(), precision, entries, rows.data(arrays, dense), data_of(by_positions),
                       shifts ? data_of(by_cell) : nullptr, workspace.bytes());
  }
  return {by_positions, by_cell};
}

Two gradient_of(const Tensor& vectors, const variable_list& gradients, const Rows& rows, const Table& table) {
  const std::array inputs{vectors, gradients[em], if_real(gradients[switches])};
  if (!gradients[rij].defined() && std::ranges::none_of(inputs, is_differentiated)) {
    static const auto handle = find_operator<decltype(gradient_kernel)>("_env_gradient");
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return rows.call(handle, vectors, optional_of(inputs[1]), optional_of(inputs[2]), optional_of(table.shifts),
                     table.status, table.n_atoms);
  }
  Tensor by_rij = gradients[rij];
  if (inputs[1].defined() || inputs[2].defined()) {
    const Tensor through_rows = std::get<0>(call_derivative(vectors, inputs[1], inputs[2], {}, {true}, rows));
    by_rij = by_rij.defined() ? by_rij.add(through_rows) : through_rows;
  }
  return call_map(EnvMap::vectors_transpose, by_rij, {}, table);
}

struct Matrix : torch::autograd::Function<Matrix> {
  /// Gives an operator's results, and completes the rows and the table. The table has shifts only for a cell's
  /// gradient.
  using Compute = std::function<variable_list(Rows&, Table&)>;

  static variable_list forward(AutogradContext* context, const Tensor& positions, const OptionalTensor& cell, Rows rows,
                               const Compute& compute) {
    Table table{};
    variable_list results = compute(rows, table);
    const bool is_traced = c10::impl::TorchDispatchModeTLS::any_modes_set();
    rows.save(context, {results[rij], table.shifts, table.status, is_traced ? positions : Tensor(),
                        is_traced && table.shifts.defined() ? tensor_of(cell) : Tensor()});
    context->saved_data["n_atoms"] = positions.sym_size(1);
    return results;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!if_real(gradients[em_deriv]).defined(),
                "em_deriv has no derivative. Differentiate em, or use prod_force.");
    if (!gradients[em].defined() && !if_real(gradients[switches]).defined() && !gradients[rij].defined())
      return variable_list(4);
    const variable_list saved = context->get_saved_variables();
    const Rows rows = Rows::saved(context, saved);
    const Table table{rows.nlist, saved[1], saved[2], context->saved_data["n_atoms"].toSymInt()};
    Tensor vectors = saved[0];
    if (saved[3].defined() && at::GradMode::is_enabled()) {
      // make_fx records a saved result as detached, so it gets its history back from the inputs.
      const Tensor linear = std::get<0>(call_map(EnvMap::vectors, saved[3], optional_of(saved[4]), table));
      vectors = vectors.detach().add(linear.sub(linear.detach()));
    }
    auto [by_positions, by_cell] = gradient_of(vectors, gradients, rows, table);
    return {by_positions, saved[1].defined() ? by_cell : Tensor(), {}, {}};
  }

  static variable_list run(const Tensor& positions, const OptionalTensor& cell, Rows rows, const Compute& compute) {
    rows = without_derivatives(std::move(rows));
    if (is_differentiated(positions) || is_differentiated(tensor_of(cell)))
      return apply(positions, cell, rows, compute);
    Table unused{};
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
  return Matrix::run(positions, cell, KMLIP_ROWS_FROM_PARAMETERS, [&](Rows& rows, Table& table) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    variable_list results = handle.call(positions, cell, pbc, axes, sel, nearest_first, with_shifts, n_types,
                                        with_deriv, types, davg, dstd, rcut, rcut_smth, protection);
    rows.nlist = results[n_shared];
    if (for_cell) table.shifts = results[n_shared + 1];
    table.status = results.back().select(0, 0);
    return results;
  });
}

variable_list given_autograd(const Tensor& positions, const OptionalTensor& cell, const OptionalTensor& shifts,
                             bool with_switches, std::int64_t n_types, bool with_deriv, KMLIP_ROWS_PARAMETERS) {
  static const auto handle = find_operator<decltype(given_kernel)>("env_mat_of_table");
  const bool for_cell = is_differentiated(tensor_of(cell));
  return Matrix::run(positions, cell, KMLIP_ROWS_FROM_PARAMETERS, [&](Rows& rows, Table& table) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    variable_list results = rows.call(handle, positions, cell, shifts, with_switches, n_types, with_deriv);
    if (for_cell) table.shifts = tensor_of(shifts);
    table.status = results.back();
    return results;
  });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  const auto define = [&](const char* schema) { library.def(schema, {at::Tag::pt2_compliant_tag}); };
  // After the shared results come nlist, shifts, dropped and the two flags.
  define(
      "env_mat(Tensor positions, Tensor? cell, Tensor? pbc, bool[3] axes, int[] sel, bool nearest_first, "
      "bool with_shifts, int n_types, bool with_deriv, Tensor types, Tensor? davg, Tensor? dstd, float rcut, "
      "float rcut_smth, float protection) -> Tensor[]");
  // After them comes the status.
  define(
      "env_mat_of_table(Tensor positions, Tensor? cell, Tensor? shifts, bool with_switches, int n_types, bool "
      "with_deriv, " KMLIP_ROWS_SCHEMA ") -> Tensor[]");
  define(
      "_env_gradient(Tensor rij, Tensor? by_em, Tensor? by_switches, Tensor? shifts, Tensor status, SymInt "
      "n_atoms, " KMLIP_ROWS_SCHEMA ") -> (Tensor, Tensor)");
  register_differentiable(library, "env_mat", TORCH_FN(searched_kernel), TORCH_FN(searched_autograd));
  register_differentiable(library, "env_mat_of_table", TORCH_FN(given_kernel), TORCH_FN(given_autograd));
  register_kernel(library, "_env_gradient", TORCH_FN(gradient_kernel));
  register_autocast(library, "_env_gradient");
}

}  // namespace kmlip::ops::env
