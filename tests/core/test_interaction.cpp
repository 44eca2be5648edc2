#include <catch2/generators/catch_generators.hpp>
#include <kmlip/interaction.hpp>

#include "derivatives.hpp"
#include "shapes.hpp"

namespace kmlip::testing {
namespace {

Values shifted(Values values, double shift) {
  for (double& value : values) value += shift;
  return values;
}

TEMPLATE_TEST_CASE("The geometry of pairs follows its formulas", "", Tuned, Portable) {
  const int n_pairs = GENERATE(1, 71);
  const int n_columns = GENERATE(3, 37);
  constexpr double cutoff = 2.5;
  std::mt19937 random(1);
  const Values vectors = shifted(random_values<double>(random, 3 * n_pairs), 1.2);
  const Values mu = shifted(random_values<double>(random, n_columns), 2);
  const Values sigma = shifted(random_values<double>(random, n_columns), 3);
  const Function geometry({vectors, mu, sigma}, {n_pairs * n_columns, n_pairs * 9}, [&](const Call& call) {
    const PairGeometry<double, Space> arrays{{},
                                             shaped(call.inputs[0], n_pairs, 3),
                                             shaped(call.inputs[1], n_columns),
                                             shaped(call.inputs[2], n_columns),
                                             shaped(call.outputs[0], n_pairs, n_columns),
                                             shaped(call.outputs[1], n_pairs, 9),
                                             shaped(call.known, n_pairs, n_columns),
                                             n_pairs,
                                             n_columns,
                                             cutoff,
                                             2};
    const auto workspace = poisoned<std::byte>(pair_geometry_workspace(arrays));
    const Space space = TestType::space();
    CHECK(checked_launch_count(
              space, [&] { pair_geometry(space, arrays, call.derivative, workspace, TestType::schedule()); }) <= 4);
  });

  Lists expected(2);
  for (int pair = 0; pair < n_pairs; ++pair) {
    const double* vector = &vectors[3 * pair];
    const double r = std::hypot(vector[0], vector[1], vector[2]);
    const double envelope = r < cutoff ? (1 + std::cos(M_PI * r / cutoff)) / 2 : 0;
    for (int k = 0; k < n_columns; ++k)
      expected[0].push_back(std::exp(-std::pow(sigma[k] * (1 / r - 1 / mu[k]), 2) / 2) * envelope);
    const double x = vector[0] / r;
    const double y = vector[1] / r;
    const double z = vector[2] / r;
    expected[1].insert(expected[1].end(), {1, x, y, z, x * x - 1.0 / 3, x * y, x * z, y * y - 1.0 / 3, y * z});
  }
  const Lists outputs = geometry.at(0, Derivative::none).outputs;
  for (int k = 0; k < 2; ++k) CHECK(Function::mismatches(outputs[k], expected[k]) == 0);
  geometry.check_derivatives();
}

TEMPLATE_TEST_CASE("The norms of tensors follow their formula", "[wide]", Tuned, Portable, Wide) {
  constexpr int n_rows = 1031;
  constexpr int width = 3;
  std::mt19937 random(2);
  const Values tensors = random_values<double>(random, n_rows * 9 * width);
  const Lists scales{{0.5, -1, 2}, {3, 0.25, -2}};
  const Function norms({tensors, scales[0], scales[1]}, {n_rows * width}, [&](const Call& call) {
    const TensorNorms<double, Space> arrays{shaped(call.inputs[0], n_rows, 9, width),
                                            shaped(call.inputs[1], width),
                                            shaped(call.inputs[2], width),
                                            shaped(call.outputs[0], n_rows, width),
                                            n_rows,
                                            width,
                                            0.01,
                                            2};
    const auto workspace = poisoned<std::byte>(tensor_norms_workspace(arrays));
    const Space space = TestType::space();
    CHECK(checked_launch_count(
              space, [&] { tensor_norms(space, arrays, call.derivative, workspace, TestType::schedule()); }) <= 2);
  });

  Values expected;
  for (int k = 0; k < n_rows * width; ++k) {
    const auto t = [&](int component) { return tensors[(k / width * 9 + component) * width + k % width]; };
    const double vector = std::hypot(t(1), t(2), t(3));
    const double quad = std::hypot(std::hypot(t(4), t(7), t(4) + t(7)), M_SQRT2 * std::hypot(t(5), t(6), t(8)));
    expected.push_back(t(0) + scales[0][k % width] * std::hypot(vector, 0.1) +
                       scales[1][k % width] * std::hypot(quad, 0.1));
  }
  CHECK(Function::mismatches(norms.at(0, Derivative::none).outputs[0], expected) == 0);
  norms.check_derivatives();
}

Function invariants_of(const Values& tensors, int n_rows, int width, int order, int degree) {
  return {{tensors}, {n_rows * invariant_count(order, degree) * width}, [=](const Call& call) {
            const TensorInvariants<double, Space> arrays{
                shaped(call.inputs[0], n_rows, (order + 1) * (order + 1), width),
                shaped(call.outputs[0], n_rows, invariant_count(order, degree), width),
                n_rows,
                width,
                order,
                degree};
            CHECK(checked_launch_count(Space(), [&] { tensor_invariants(Space(), arrays, call.derivative); }) <= 2);
          }};
}

TEST_CASE("The invariants of one direction are the same for any direction") {
  const auto invariants = [](double x, double y, double z) {
    Values tensors{1, x, y, z, x * x - 1.0 / 3, x * y, x * z, y * y - 1.0 / 3, y * z};
    tensors.insert(tensors.end(), {x * (x * x - 0.6), y * (x * x - 0.2), z * (x * x - 0.2), x * (y * y - 0.2),
                                   x * y * z, y * (y * y - 0.6), z * (y * y - 0.2)});
    return invariants_of(tensors, 1, 1, 3, 4).at(0, Derivative::none).outputs[0];
  };
  // Along z: A = diag(-1, -1, 2) / 3, b = diag(2, 2, 6) / 25 and e = (0, 0, 2 / 5).
  const Values expected{1,       1,   2.0 / 3, 2.0 / 9,  0.4,        44.0 / 625, 2.0 / 3,
                        4.0 / 9, 0.4, 0.24,    8.0 / 75, 28.0 / 225, 0.16};
  CHECK(Function::mismatches(invariants(0, 0, 1), expected) == 0);
  CHECK(Function::mismatches(invariants(2.0 / 7, -3.0 / 7, 6.0 / 7), expected) == 0);
}

TEST_CASE("The invariants have two derivatives") {
  const int order = GENERATE(0, 1, 2, 3);
  const int degree = GENERATE(2, 4);
  std::mt19937 random(3);
  invariants_of(random_values<double>(random, 5 * (order + 1) * (order + 1) * 3), 5, 3, order, degree)
      .check_derivatives();
}

static_assert(takes_rows_only<decltype(PairGeometry<double, Space>::vectors.value)>);
static_assert(takes_rows_only<decltype(TensorNorms<double, Space>::tensors.gradient)>);
static_assert(takes_rows_only<decltype(TensorInvariants<double, Space>::invariants.value)>);
static_assert(std::is_same_v<decltype(PairGeometry<float>::mu), decltype(TensorNorms<float>::tensors)>);

TEST_CASE("pair_geometry refuses each wrong or missing view by name") {
  Zeros zeros;
  PairGeometry<double, Space> arrays{zeros.input(5),
                                     zeros.input(5, 3),
                                     zeros.input(2),
                                     zeros.input(2),
                                     zeros.output(5, 2),
                                     zeros.output(5, 4),
                                     zeros.array(5, 2),
                                     5,
                                     2,
                                     1.0,
                                     1};
  const auto workspace = zeros.workspace();
  Derivative derivative = Derivative::second;
  const Refusals refusals([&] { pair_geometry(Space(), arrays, derivative, workspace); });
  refusals.optional("lengths.value", arrays.lengths.value);
  refusals.optional("lengths.tangent", arrays.lengths.tangent);
  refusals.optional("lengths.gradient", arrays.lengths.gradient);
  refusals.required("vectors", arrays.vectors);
  refusals.required("mu", arrays.mu);
  refusals.required("sigma", arrays.sigma);
  refusals.optional("sensitivities", arrays.sensitivities);
  refusals.optional("harmonics", arrays.harmonics);
  refusals.required("known_sensitivities", arrays.known_sensitivities);
  CHECK(refusals.message_with(arrays.order, 3) == "kmlip: order must be from 0 to 2; got 3");

  derivative = Derivative::none;
  arrays.harmonics = {};
  refusals.optional("known_sensitivities", arrays.known_sensitivities);
  refusals.optional("vectors.value", arrays.vectors.value);
  arrays.lengths = {};
  refusals.required("vectors.value", arrays.vectors.value);
}

TEST_CASE("With no pairs, only the arrays that have no elements may be left out") {
  Zeros zeros;
  PairGeometry<double, Space> arrays{{}, {}, zeros.input(2), zeros.input(2), {}, {}, {}, 0, 2, 1.0, 1};
  const Refusals refusals([&] { pair_geometry(Space(), arrays, Derivative::first, zeros.workspace()); });
  refusals.required("mu.value", arrays.mu.value);
  CHECK(refusals.message_with(arrays.vectors.value, View<Space, const double**>(arrays.mu.value.data(), 0, 3)).empty());
  CHECK(refusals.message_with(arrays.vectors.value, View<Space, const double**>(arrays.mu.value.data(), 3, 0)) ==
        "kmlip: vectors.value must have shape (0, 3); got (3, 0)");
}

TEST_CASE("tensor_norms refuses each wrong or missing view by name") {
  Zeros zeros;
  TensorNorms<double, Space> arrays{
      zeros.input(5, 9, 2), zeros.input(2), zeros.input(2), zeros.output(5, 2), 5, 2, 0.1, 2};
  const auto workspace = zeros.workspace();
  const Refusals refusals([&] { tensor_norms(Space(), arrays, Derivative::second, workspace); });
  refusals.required("tensors", arrays.tensors);
  refusals.required("vector_scales", arrays.vector_scales);
  refusals.required("quad_scales", arrays.quad_scales);
  refusals.optional("norms", arrays.norms);
  CHECK(refusals.message_with(arrays.order, 0) == "kmlip: order must be from 1 to 2; got 0");

  arrays.order = 1;
  arrays.tensors = zeros.input(5, 4, 2);
  refusals.optional("quad_scales.value", arrays.quad_scales.value);
}

TEST_CASE("tensor_invariants refuses each wrong or missing view by name") {
  Zeros zeros;
  TensorInvariants<double, Space> arrays{zeros.input(5, 16, 2), zeros.output(5, 13, 2), 5, 2, 3, 4};
  const Refusals refusals([&] { tensor_invariants(Space(), arrays, Derivative::second); });
  refusals.required("tensors", arrays.tensors);
  refusals.optional("invariants", arrays.invariants);
  CHECK(refusals.message_with(arrays.degree, 0) == "kmlip: degree must be from 1 to 4; got 0");
}

}  // namespace
}  // namespace kmlip::testing
