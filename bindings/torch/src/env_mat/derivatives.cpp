// The rows of the environment matrix, and their two derivatives for the vectors of the slots.
#include <cmath>

#include "env_mat/env_mat.hpp"

namespace kmlip::ops::env {

Shape Rows::shape(std::initializer_list<c10::SymInt> per_slot) const {
  Shape sizes(nlist.sym_sizes());
  sizes.append(per_slot);
  return sizes;
}

EnvRows<void> Rows::arrays(Call& call, const Tensor& grad_em, const Tensor& grad_switches) const {
  expect_dimensions({"nlist", nlist}, 3, "(frames, centers, slots)");
  TORCH_CHECK_VALUE(rcut_smth < rcut && std::isfinite(rcut - rcut_smth), "rcut_smth must be finite and below rcut, ",
                    rcut, "; got ", rcut_smth);
  expect_not_negative("protection", protection);
  const Tensor& statistics = davg.defined() ? davg : dstd;
  const Shape by_type{statistics.dim() == 3 ? statistics.sym_size(0) : 1, nlist.sym_size(2), 4};
  return {known(types.sym_numel()),
          known(nlist.sym_size(2)),
          statistics.defined() ? known(by_type[0]) : INT64_MAX,
          rcut,
          rcut_smth,
          protection,
          call.array({"nlist", nlist}, at::kLong, nlist.sym_sizes(), ""),
          call.indices({"types", types}, nlist.sym_sizes().slice(0, 2), "(frames, centers)"),
          call.values({"davg", davg}, by_type, "(types, slots, 4)"),
          call.values({"dstd", dstd}, by_type, "(types, slots, 4)"),
          {},
          {nullptr, call.values({"net_deriv", grad_em}, shape({4}), "of em")},
          {nullptr, call.values({"by_switches", grad_switches}, shape({}), "of nlist")},
          nullptr};
}

namespace {

/// The gradient for rij. With a tangent, the changes along it of that gradient, the matrix and the switches. A result
/// that is not wanted is empty.
Three derivative_kernel(const Tensor& rij, const Tensor& grad_em, const Tensor& grad_switches, const Tensor& along,
                        std::array<bool, 3> wanted, const Rows& rows) {
  Call call("the positions", rij);
  TORCH_CHECK_VALUE(along.defined() || !(wanted[1] || wanted[2]),
                    "tangent must be given for the change of a value; got None");
  EnvRows<void> arrays = rows.arrays(call, grad_em, grad_switches);
  arrays.rij = {call.values({"rij", rij}, rows.shape({3}), "(frames, centers, slots, 3)"),
                call.values({"tangent", along}, rows.shape({3}), "of rij"),
                call.result(wanted[0] ? rows.shape({3}) : Shape{0})};
  arrays.em.value = call.result(wanted[1] ? rows.shape({4}) : Shape{0});
  arrays.switches.value = call.result(wanted[2] ? rows.shape({}) : Shape{0});
  call.run(&EnvMatTable::rows, call.precision(), arrays, along.defined() ? Derivative::second : Derivative::first);
  return call.result_array<3>();
}

const Operator derivative_op(
    "_env_rows_derivative(Tensor rij, Tensor? by_em, Tensor? by_switches, Tensor? tangent, "
    "bool[3] wanted, {}) -> (Tensor, Tensor, Tensor)",
    derivative_kernel);

Tensors derivative_backward(const Backward& backward, const Tensor& /*rij*/, const Tensor& /*grad_em*/,
                            const Tensor& /*grad_switches*/, const Tensor& along, std::array<bool, 3> had,
                            const Rows& rows) {
  const auto derive = [&](Derivative /*next*/, const Placed& given, Wanted wanted) {
    const auto [rij, em, switches] = derivative_op(given[input], given[output], given[output + 1], given[tangent],
                                                   {wanted[input], wanted[output], wanted[output + 1]}, rows);
    Placed found{rij};
    found[output] = em;
    found[output + 1] = switches;
    return found;
  };
  const at::DimVector results{had[0] ? input : no_place, had[1] ? output : no_place, had[2] ? output + 1 : no_place};
  const Derivative derivative = along.defined() ? Derivative::second : Derivative::first;
  return twice_differentiable(backward, {"env_mat", derivative, {input, output, output + 1, tangent}, results}, derive);
}

const Gradient derivative_rule(derivative_op, 4, Saves::all_inputs, derivative_backward);

}  // namespace

Tensor rows_gradient(const Tensor& rij, const Tensor& grad_em, const Tensor& grad_switches, const Rows& rows) {
  return derivative_op(rij, grad_em, grad_switches, {}, {true, false, false}, rows)[0];
}

}  // namespace kmlip::ops::env
