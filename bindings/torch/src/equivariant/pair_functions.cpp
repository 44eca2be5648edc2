// The spherical harmonics and the Bessel basis.
#include <kmlip/backend/equivariant.hpp>
#include <kmlip/torch/equivariant.hpp>

#include "dispatch/operands.hpp"

namespace kmlip::ops {
namespace {

Operands<1>::Results harmonics_kernel(const Operands<1>& operands, std::int64_t max_degree) {
  Call call("vectors", operands.inputs[0]);
  expect_dimensions(call.leader, 2, "(rows, 3)");
  TORCH_CHECK_VALUE(max_degree >= 0 && max_degree <= max_harmonic_degree, "max_degree must be from 0 to 3; got ",
                    max_degree);
  const c10::SymInt n_rows = call.leading_tensor.sym_size(0);
  const SphericalHarmonics<void> arrays{
      operands.next_input(call, "vectors", {n_rows, 3}, "(rows, 3)"),
      operands.result(call, {n_rows, (max_degree + 1) * (max_degree + 1)}, "(rows, harmonics)"), known(n_rows),
      max_degree};
  call.run(&backend::EquivariantTable::spherical_harmonics, call.precision(), arrays, operands.derivative());
  return call.result_array<2>();
}

Operands<1>::Results bessel_kernel(const Operands<1>& operands, std::int64_t n_functions, double cutoff,
                                   std::int64_t exponent) {
  Call call("lengths", operands.inputs[0]);
  expect_dimensions(call.leader, 1, "(rows,)");
  TORCH_CHECK_VALUE(n_functions >= 0, "n_functions must not be negative; got ", n_functions);
  expect_within_limit("n_functions", n_functions, max_channels);
  const c10::SymInt n_rows = call.leading_tensor.sym_size(0);
  const BesselBasis<void> arrays{operands.next_input(call, "lengths", {n_rows}, "(rows,)"),
                                 operands.result(call, {n_rows, n_functions}, "(rows, functions)"),
                                 known(n_rows),
                                 n_functions,
                                 cutoff,
                                 exponent};
  call.run(&backend::EquivariantTable::bessel_basis, call.precision(), arrays, operands.derivative());
  return call.result_array<2>();
}

const Operator harmonics_op(
    "_spherical_harmonics(Tensor vectors, Tensor? grad_result, Tensor? tangent, bool[2] wanted, int max_degree) -> "
    "(Tensor, Tensor)",
    harmonics_kernel);
const Gradient harmonics_rule = two_derivatives(harmonics_op, "spherical_harmonics");

const Operator bessel_op(
    "_bessel_basis(Tensor lengths, Tensor? grad_result, Tensor? tangent, bool[2] wanted, int n_functions, "
    "float cutoff, int exponent) -> (Tensor, Tensor)",
    bessel_kernel);
const Gradient bessel_rule = two_derivatives(bessel_op, "bessel_basis");

}  // namespace

Tensor spherical_harmonics(const Tensor& vectors, std::int64_t max_degree) {
  return harmonics_op({{vectors}}, max_degree).back();
}

Tensor bessel_basis(const Tensor& lengths, std::int64_t n_functions, double cutoff, std::int64_t exponent) {
  return bessel_op({{lengths}}, n_functions, cutoff, exponent).back();
}

}  // namespace kmlip::ops
