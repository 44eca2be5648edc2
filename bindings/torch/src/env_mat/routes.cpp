// The public env_mat, prod_force and prod_virial, and the checks that name the input that caused a fault.
#include <numeric>

#include "env_mat/env_mat.hpp"
#include "neighbors/search.hpp"

namespace kmlip::ops {

/// `pbc` has been through resolved(), unless it was left out. The read that `check` asks for is left to the caller.
void fields(EnvMatOptions& options, auto&& field) {
  field("float rcut", options.rcut);
  field("float rcut_smth", options.rcut_smth);
  field("int[] sel", options.sel);
  field("bool mixed_types", options.mixed_types);
  field("Tensor? davg", options.davg);
  field("Tensor? dstd", options.dstd);
  field("bool deriv", options.deriv);
  field("Tensor? pbc", options.pbc.flags);
  field("bool[3]? axes", options.pbc.axes);
  field("str truncation", options.truncation);
  field("float protection", options.protection);
  field("Tensor? nlist", options.nlist);
  field("Tensor? shifts", options.shifts);
}

/// What the force and the virial need of a matrix.
void fields(EnvMat& env, auto&& field) {
  field("Tensor rij", env.rij);
  field("Tensor nlist", env.nlist);
  field("Tensor status", env.status);
  field("Tensor types", env.types);
  field("Tensor? dstd", env.dstd);
  field("SymInt n_atoms", env.n_atoms);
  field("float rcut", env.rcut);
  field("float rcut_smth", env.rcut_smth);
  field("float protection", env.protection);
}

namespace env {
namespace {

/// A bound that no type reaches.
constexpr std::int64_t any_type = std::int64_t{1} << 62;
constexpr std::array all_axes{true, true, true};

/// Checks `sel` against the statistics, and returns the bound on the types.
std::int64_t n_types_of(const EnvMatOptions& options) {
  TORCH_CHECK_VALUE(!options.mixed_types || options.sel.size() == 1, "sel must hold one number with mixed_types; got ",
                    options.sel.size());
  std::int64_t n_types = options.mixed_types ? any_type : std::ssize(options.sel);
  for (const Named& table : {Named{"davg", options.davg}, Named{"dstd", options.dstd}}) {
    if (!table.tensor.defined()) continue;
    if (n_types == any_type)
      n_types = table.tensor.dim() > 0 ? table.tensor.sym_size(0).guard_int(__FILE__, __LINE__) : 1;
    expect_shape(table, {n_types, std::reduce(options.sel.begin(), options.sel.end()), 4}, "(types, slots, 4)");
  }
  return n_types;
}

/// The results are em, em_deriv, rij, nlist, dropped, status, types and dstd of an EnvMat, and the Outcome of a search.
std::array<Tensor, 9> matrix_steps(const Tensor& positions, const Tensor& types, Tensor cell,
                                   const EnvMatOptions& options) {
  const std::int64_t n_types = n_types_of(options);
  TORCH_CHECK_VALUE(options.truncation == "per_type" || options.truncation == "nearest",
                    "truncation must be 'per_type' or 'nearest'; got '", options.truncation, "'");
  TORCH_CHECK_VALUE(positions.dim() == 3 && types.dim() == 2,
                    "positions and types must have shapes (frames, atoms, 3) and (frames, atoms); got ",
                    positions.sym_sizes(), " and ", types.sym_sizes());
  const auto for_each_frame = [&](const Tensor& tensor, std::int64_t n_axes) {
    if (!tensor.defined() || tensor.dim() != n_axes) return tensor;
    Shape shape(tensor.sym_sizes());
    shape.insert(shape.begin(), positions.sym_size(0));
    return tensor.expand_symint(shape);
  };
  cell = for_each_frame(cell, 2);
  Terms terms{types, options.davg, options.dstd, options.rcut, options.rcut_smth, options.protection};
  Tensor nlist = options.nlist;
  Tensors results;
  if (!nlist.defined()) {
    TORCH_CHECK_VALUE(!options.shifts.defined(), "shifts must be None without nlist; got a tensor");
    results =
        searched_matrix({positions, cell, for_each_frame(options.pbc.flags, 1), options.pbc.axes.value_or(all_axes),
                         options.sel, options.truncation == "nearest", cell.requires_grad(), n_types},
                        options.deriv, terms);
  } else {
    expect_integers({"nlist", nlist});
    const std::int64_t n_slots = std::reduce(options.sel.begin(), options.sel.end());
    TORCH_CHECK_VALUE(nlist.dim() == 3 && holds(nlist.sym_size(2).sym_eq(n_slots)),
                      "nlist must have shape (frames, centers, ", n_slots, "), to suit sel; got ", nlist.sym_sizes());
    TORCH_CHECK_VALUE(!options.pbc.axes, "pbc must be None with nlist, whose shifts tell the images; got a value");
    if (nlist.scalar_type() != at::kLong) nlist = nlist.to(at::kLong);
    if (nlist.sym_size(1) < types.sym_size(1) && types.sym_size(1) == positions.sym_size(1))
      terms.types = types.narrow_symint(1, 0, nlist.sym_size(1)).contiguous();
    results = matrix_of_table(positions, cell, options.shifts, n_types, options.deriv, {terms, nlist});
  }
  // The caller may refill its tensors before it asks for the forces.
  const bool is_searched = !nlist.defined();
  const bool is_callers = !is_searched && nlist.is_same(options.nlist);
  const Tensors copies = copies_of(terms.types, is_callers ? nlist : Tensor(), options.dstd);
  return {results[em_result],
          options.deriv ? results.back() : Tensor(),
          results[rij_result],
          is_searched  ? results[nlist_result]
          : is_callers ? copies[1]
                       : nlist,
          is_searched ? results[dropped_result] : Tensor(),
          results[status_result],
          copies[0],
          options.dstd.defined() ? copies.back() : Tensor(),
          is_searched ? results[outcome_result] : Tensor()};
}

void check_table_kernel(const Tensor& status, const Tensor& nlist, const c10::SymInt& n_atoms) {
  if (status.is_meta()) return;
  Call("status", status).expect_to_read("Checking a matrix");
  const int faults = status.item<std::int32_t>();
  if (faults == 0) return;
  TORCH_CHECK_VALUE((faults & species_out_of_range) == 0,
                    "types must be below the number of types that sel, davg and dstd have; got another");
  if ((faults & index_out_of_range) != 0)
    expect_nowhere(nlist.lt(-1).logical_or(nlist.ge(n_atoms)), nlist,
                   c10::str("nlist must be at least -1 and below ", n_atoms));
  check_status(status);
}

/// Throws the fault of a search with its culprit: a type, or else whatever the search for a list meets.
void raise_matrix_fault(const Tensor& positions, const Tensor& types, const Tensor& cell, const EnvMatOptions& options,
                        const Tensor& status, std::int64_t outcome) {
  if (outcome != table_faulted || status.is_meta()) return;
  const std::int64_t n_types = n_types_of(options);
  expect_nowhere(types.to(at::kLong).ge(n_types), types, c10::str("types must be below ", n_types));
  search_list(
      {positions, options.rcut, cell, options.pbc.flags, options.pbc.axes.value_or(all_axes), {}, {}, types.ge(0), {}},
      {.by_second = false});
  check_status(status);
}

/// The gradient of the energy for rij.
Tensor slot_gradient(const Tensor& net_deriv, const EnvMat& env) {
  return rows_gradient(env.rij, net_deriv, {},
                       {{env.types, {}, env.dstd, env.rcut, env.rcut_smth, env.protection}, env.nlist});
}

Tensor force_steps(const Tensor& net_deriv, const EnvMat& env) {
  return slot_transpose_op(slot_gradient(net_deriv, env), {}, {env.nlist, {}, env.status, env.n_atoms})[0].neg();
}

Two virial_steps(const Tensor& net_deriv, const EnvMat& env) {
  const auto [of_atoms, of_frames] =
      outer_sums_op(slot_gradient(net_deriv, env), env.rij, {env.nlist, {}, env.status, env.n_atoms});
  return {of_frames.neg(), of_atoms.neg()};
}

const Operator matrix_op(
    "_env_mat(Tensor positions, Tensor types, Tensor? cell, {}) -> (Tensor em, Tensor? em_deriv, Tensor rij, Tensor "
    "nlist, "
    "Tensor? dropped, Tensor status, Tensor types, Tensor? dstd, Tensor? outcome)",
    matrix_steps, {.composite = true});
const Operator check_table_op("_check_env_mat(Tensor status, Tensor nlist, SymInt n_atoms) -> ()", check_table_kernel,
                              {.no_gradient = true, .reads_device = true});
const Operator raise_fault_op(
    "_raise_env_mat_fault(Tensor positions, Tensor types, Tensor? cell, {}, Tensor status, int outcome) -> ()",
    raise_matrix_fault, {.no_gradient = true, .reads_device = true});
const Operator force_op("_prod_force(Tensor net_deriv, {}) -> Tensor", force_steps, {.composite = true});
const Operator virial_op("_prod_virial(Tensor net_deriv, {}) -> (Tensor virial, Tensor atom_virials)", virial_steps,
                         {.composite = true});

}  // namespace
}  // namespace env

EnvMat env_mat(const Tensor& positions, const Tensor& types, const std::optional<Tensor>& given_cell,
               const EnvMatOptions& given) {
  const Tensor cell = given_cell.value_or(Tensor());
  EnvMatOptions options = given;
  options.pbc = resolved(given.pbc, cell, positions);
  const auto [em, em_deriv, rij, nlist, dropped, status, own_types, dstd, outcome] =
      env::matrix_op(positions, types, cell, options);
  const bool reads = options.check && outcome.defined();
  if (reads) Call("positions", positions).expect_to_read("env_mat");
  if (const int found = reads ? outcome.item<std::int32_t>() : table_complete; found != table_complete) {
    env::raise_fault_op(positions, types, cell, options, status, found);
    TORCH_WARN_ONCE("Some atoms have more neighbours than sel=", at::IntArrayRef(options.sel),
                    " holds; `dropped` counts them");
  }
  return {em,
          em_deriv,
          rij,
          nlist,
          dropped.defined() ? dropped : status.new_zeros_symint({positions.sym_size(0)}),
          status,
          own_types,
          dstd,
          positions.sym_size(1),
          options.rcut,
          options.rcut_smth,
          options.protection};
}

void EnvMat::check() const { env::check_table_op(status, nlist, n_atoms); }

EnvMat EnvMat::to(at::Device device) const {
  EnvMat moved = *this;
  const MoveTo move{device};
  fields(moved, move);
  for (Tensor* result : {&moved.em, &moved.em_deriv, &moved.dropped}) move("", *result);
  return moved;
}

Tensor prod_force(const Tensor& net_deriv, const EnvMat& env) { return env::force_op(net_deriv, env); }

std::pair<Tensor, Tensor> prod_virial(const Tensor& net_deriv, const EnvMat& env) {
  const auto [virial, atom_virials] = env::virial_op(net_deriv, env);
  return {virial, atom_virials};
}

}  // namespace kmlip::ops
