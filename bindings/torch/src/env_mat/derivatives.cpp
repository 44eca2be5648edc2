// The two derivatives of the environment matrix for its vectors.
#include <algorithm>
#include <cmath>

#include "env_mat/env_mat.hpp"

namespace kmlip::ops::env {

void Rows::check(const Arrays& arrays) const {
  const Named leader{"the positions", arrays.rij};
  precision_of(leader);
  expect_dimensions({"nlist", nlist}, 3, "(frames, centers, slots)");
  expect_dtype({"nlist", nlist}, at::kLong);
  expect_integers({"types", types});
  expect_shape({"types", types}, nlist.sym_sizes().slice(0, 2), "(frames, centers)");
  for (const Named& index : {Named{"nlist", nlist}, Named{"types", types}}) expect_same_device(index, leader);
  const auto check_values = [&](const Named& values, c10::SymIntArrayRef sizes, const char* meaning) {
    if (!values.tensor.defined()) return;
    expect_same_dtype(values, leader);
    expect_shape(values, sizes, meaning);
  };
  check_values({"rij", arrays.rij}, shape({3}), "(frames, centers, slots, 3)");
  check_values({"tangent", arrays.tangent}, shape({3}), "of rij");
  check_values({"net_deriv", arrays.by_em}, shape({4}), "of em");
  check_values({"by_switches", arrays.by_switches}, shape({}), "of nlist");
  for (const Named& table : {Named{"davg", davg}, Named{"dstd", dstd}}) {
    if (!table.tensor.defined()) continue;
    expect_dimensions(table, 3, "(types, slots, 4)");
    check_values(table, {statistics().sym_size(0), nlist.sym_size(2), 4}, "(types, slots, 4)");
  }
  TORCH_CHECK_VALUE(rcut_smth < rcut && std::isfinite(rcut - rcut_smth), "rcut_smth must be finite and below rcut, ",
                    rcut, "; got ", rcut_smth);
  TORCH_CHECK_VALUE(protection >= 0 && std::isfinite(protection), "protection must be finite and not negative; got ",
                    protection);
}

EnvRows<void> Rows::data(const Arrays& arrays, variable_list& dense) const {
  const auto input = [&](const Tensor& tensor) { return data_of(dense.emplace_back(contiguous(tensor))); };
  const auto output = [](const Tensor& tensor) { return tensor.numel() > 0 ? data_of(tensor) : nullptr; };
  return {types.numel(),
          nlist.size(2),
          statistics().defined() ? statistics().size(0) : INT64_MAX,
          rcut,
          rcut_smth,
          protection,
          static_cast<const std::int64_t*>(input(nlist)),
          static_cast<const std::int64_t*>(input(as_indices(types))),
          input(davg),
          input(dstd),
          {input(arrays.rij), input(arrays.tangent), output(arrays.by_rij)},
          {output(arrays.em), input(arrays.by_em)},
          {output(arrays.switches), input(arrays.by_switches)},
          output(arrays.em_deriv)};
}

void Rows::run(Derivative derivative, const Arrays& arrays) const {
  check(arrays);
  if (arrays.rij.is_meta()) return;
  const Target target(arrays.rij.device());
  variable_list dense;
  target.table<EnvMatTable>().rows(target.launch(), precision_of({"rij", arrays.rij}), data(arrays, dense), derivative);
}

Rows without_derivatives(Rows rows) {
  TORCH_CHECK(!is_differentiated(rows.davg) && !is_differentiated(rows.dstd),
              "kmlip::env_mat has no derivative for davg and dstd; got one that requires a gradient");
  return rows;
}

namespace {

using Wanted = std::array<bool, 3>;

Three derivative_kernel(const Tensor& rij, const OptionalTensor& by_em, const OptionalTensor& by_switches,
                        const OptionalTensor& tangent, Wanted wanted, KMLIP_ROWS_PARAMETERS) {
  TORCH_CHECK_VALUE(tangent || !(wanted[1] || wanted[2]), "tangent must be given for the change of a value; got None");
  const Rows rows = KMLIP_ROWS_FROM_PARAMETERS;
  const Arrays arrays{rij,
                      tensor_of(tangent),
                      tensor_of(by_em),
                      tensor_of(by_switches),
                      rows.result(wanted[0], {3}, rij),
                      rows.result(wanted[1], {4}, rij),
                      rows.result(wanted[2], {}, rij),
                      {}};
  rows.run(tangent ? Derivative::second : Derivative::first, arrays);
  return {arrays.by_rij, arrays.em, arrays.switches};
}

variable_list listed(const Three& results) {
  return {std::get<0>(results), std::get<1>(results), std::get<2>(results)};
}

struct RowDerivative : torch::autograd::Function<RowDerivative> {
  static variable_list forward(AutogradContext* context, const Tensor& rij, const OptionalTensor& by_em,
                               const OptionalTensor& by_switches, const OptionalTensor& tangent, Wanted wanted,
                               const Rows& rows) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    rows.save(context, {rij, tensor_of(by_em), tensor_of(by_switches), tensor_of(tangent)});
    return listed(call_derivative(rij, tensor_of(by_em), tensor_of(by_switches), tensor_of(tangent), wanted, rows));
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const Rows rows = Rows::saved(context, saved);
    std::array<bool, 4> needs{};
    for (int k = 0, edge = 0; k < 4; ++k) needs[k] = saved[k].defined() && context->needs_input_grad(edge++);
    variable_list results(6);
    if (!saved[3].defined()) {
      if (!if_real(gradients[0]).defined()) return results;
      const variable_list found =
          listed(call_derivative(saved[0], saved[1], saved[2], gradients[0], {needs[0], needs[1], needs[2]}, rows));
      std::ranges::transform(found, results.begin(), if_real);
      return results;
    }
    // The change of a value is a first derivative, and so has one more. That of the gradient is linear in the tangent.
    const Tensor by_change = if_real(gradients[0]);
    refuse_third_derivative(by_change.defined() && (needs[0] || needs[1] || needs[2]), "env_mat");
    const auto for_rij = [&](const Tensor& tangent) {
      return std::get<0>(
          call_derivative(saved[0], if_real(gradients[1]), if_real(gradients[2]), tangent, {true}, rows));
    };
    if (needs[0]) results[0] = for_rij(saved[3]);
    if (needs[3]) results[3] = for_rij({});
    if (needs[3] && by_change.defined())
      results[3] = results[3].add(std::get<0>(call_derivative(saved[0], saved[1], saved[2], by_change, {true}, rows)));
    return results;
  }
};

Three derivative_autograd(const Tensor& rij, const OptionalTensor& by_em, const OptionalTensor& by_switches,
                          const OptionalTensor& tangent, Wanted wanted, KMLIP_ROWS_PARAMETERS) {
  const Rows rows = without_derivatives(KMLIP_ROWS_FROM_PARAMETERS);
  const std::array inputs{rij, tensor_of(by_em), tensor_of(by_switches), tensor_of(tangent)};
  if (std::ranges::none_of(inputs, is_differentiated)) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return call_derivative(rij, inputs[1], inputs[2], inputs[3], wanted, rows);
  }
  const variable_list results = RowDerivative::apply(rij, by_em, by_switches, tangent, wanted, rows);
  return {results[0], results[1], results[2]};
}

}  // namespace

Three call_derivative(const Tensor& rij, const Tensor& by_em, const Tensor& by_switches, const Tensor& tangent,
                      Wanted wanted, const Rows& rows) {
  static const auto handle = find_operator<decltype(derivative_kernel)>("_env_rows_derivative");
  return rows.call(handle, rij, optional_of(by_em), optional_of(by_switches), optional_of(tangent), wanted);
}

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  library.def(
      "_env_rows_derivative(Tensor rij, Tensor? by_em, Tensor? by_switches, Tensor? tangent, bool[3] "
      "wanted, " KMLIP_ROWS_SCHEMA ") -> (Tensor, Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  register_differentiable(library, "_env_rows_derivative", TORCH_FN(derivative_kernel), TORCH_FN(derivative_autograd));
}

}  // namespace kmlip::ops::env
