// Both forms of the equivariant kernels, against identities of the harmonics and their own finite differences. pytest
// compares the library with e3nn.
#include <catch2/generators/catch_generators.hpp>
#include <kmlip/equivariant.hpp>
#include <kmlip/segments.hpp>

#include "derivatives.hpp"

namespace kmlip::testing {
namespace {

Function harmonics_of(const Values& vectors) {
  const int n_rows = int(vectors.size()) / 3;
  return {{vectors}, {16 * n_rows}, [=](const Call& call) {
            const SphericalHarmonics<double, Space> arrays{shaped(call.inputs[0], n_rows, 3),
                                                           shaped(call.outputs[0], n_rows, 16), n_rows, 3};
            CHECK(checked_launch_count(Space(), [&] { spherical_harmonics(Space(), arrays, call.derivative); }) == 1);
          }};
}

std::vector<ConvolutionPath> every_path() {
  std::vector<ConvolutionPath> paths;
  for (int left = 0; left <= 3; ++left) {
    for (int right = 0; right <= 3; ++right) {
      for (int degree = std::abs(left - right); degree <= std::min(left + right, 3); ++degree)
        paths.push_back({left, right, degree});
    }
  }
  return paths;
}

#ifdef KOKKOS_ENABLE_HIP
// hipcc takes minutes to compile the paths for a schedule, and AMD's has no intrinsics that the portable one lacks.
using PathSchedules = std::tuple<Tuned>;
#else
using PathSchedules = std::tuple<Tuned, Portable>;
#endif

/// A convolution whose last pair is padding.
template <class Configuration>
Function convolution_of(const ConvolutionLayout& layout, const Lists& inputs, const Indices& first,
                        const Indices& second, bool both_ways) {
  const auto n_atoms = std::int64_t(inputs[0].size()) / layout.n_features();
  const auto n_pairs = std::int64_t(first.size());
  const GroupedPairs pairs(first, second, n_atoms, n_atoms, n_pairs - 1);
  return {inputs, {int(n_atoms * layout.n_results())}, [=, space = Configuration::space()](const Call& call) {
            const Convolution<double, Space> arrays{shaped(call.inputs[0], n_atoms, layout.n_features()),
                                                    shaped(call.inputs[1], n_pairs, 16),
                                                    shaped(call.inputs[2], n_pairs, layout.n_weights()),
                                                    shaped(call.outputs[0], n_atoms, layout.n_results()),
                                                    n_atoms,
                                                    16,
                                                    both_ways};
            const auto run = [&] {
              convolve(space, arrays, layout, pairs.pairs(), call.derivative, Configuration::schedule());
            };
            CHECK(checked_launch_count(space, run) <= 4 * layout.blocks().size());
          }};
}

}  // namespace

TEST_CASE("The harmonics obey the addition theorem") {
  const Values vectors{0.3, -1.2, 0.4, 2, 1, -2};
  const Function harmonics = harmonics_of(vectors);
  const Values found = harmonics.at(0, Derivative::none).outputs[0];
  const double x = (0.6 - 1.2 - 0.8) / (1.3 * 3);
  Values sums(4);
  for (int k = 0; k < 16; ++k) sums[int(std::sqrt(k))] += found[k] * found[16 + k];
  CHECK(Function::mismatches(sums, {1, 3 * x, 5 * (3 * x * x - 1) / 2, 7 * (5 * x * x - 3) * x / 2}) == 0);
  harmonics.check_derivatives();
}

TEST_CASE("The Bessel basis follows its formula") {
  const Values lengths{0.2, 1.7, 3.9, 4.5};
  const Function basis({lengths}, {4 * 5}, [](const Call& call) {
    const BesselBasis<double, Space> arrays{shaped(call.inputs[0], 4), shaped(call.outputs[0], 4, 5), 4, 5, 4.0, 2};
    CHECK(checked_launch_count(Space(), [&] { bessel_basis(Space(), arrays, call.derivative); }) == 1);
  });
  Values expected;
  for (const double r : lengths) {
    const double u = std::min(r / 4, 1.0);
    for (int n = 1; n <= 5; ++n)
      expected.push_back(std::sqrt(0.5) * std::sin(n * M_PI * u) / r * (1 - u * u * (6 - 8 * u + 3 * u * u)));
  }
  CHECK(Function::mismatches(basis.at(0, Derivative::none).outputs[0], expected) == 0);
  basis.check_derivatives();
}

TEMPLATE_LIST_TEST_CASE("Two harmonics of one direction couple to a third of it, or to nothing", "", PathSchedules) {
  const Values directions = harmonics_of({0.3, -1.2, 0.4, 1, 1, 1}).at(0, Derivative::none).outputs[0];
  // The squares of the 3j symbols (l1 l2 l3; 0 0 0), which are 0 where the degrees add up to an odd number.
  const auto squared_symbol = [](double a, double b, double c) {
    const double half = (a + b + c) / 2;
    const auto f = [](double n) { return std::tgamma(n + 1); };
    if (half != std::floor(half)) return 0.0;
    return f(a + b - c) * f(a - b + c) * f(b + c - a) / f(2 * half + 1) *
           std::pow(f(half) / (f(half - a) * f(half - b) * f(half - c)), 2);
  };
  for (const ConvolutionPath& path : every_path()) {
    const ConvolutionLayout layout({{1, 0}, {1, 1}, {1, 2}, {1, 3}}, {path});
    Values features(48);
    std::copy_n(directions.begin(), 16, features.begin() + 32);
    const Function layer = convolution_of<TestType>(layout, {features, directions, {1, 1}}, {1, 1}, {2, 2}, false);
    const auto [a, b, c] = std::tuple{double(path.block), double(path.harmonic_degree), double(path.degree)};
    const double scale = std::sqrt((2 * a + 1) * (2 * b + 1) * squared_symbol(a, b, c));
    Values expected(3 * layout.n_results());
    for (int m = 0; m < layout.n_results(); ++m)
      expected[layout.n_results() + m] = scale * directions[path.degree * path.degree + m];
    CHECK(Function::mismatches(layer.at(0, Derivative::none).outputs[0], expected) == 0);
  }
}

TEMPLATE_LIST_TEST_CASE("A convolution has the same results in every form, and two derivatives", "", PathSchedules) {
  // Odd widths, whole packs for several atoms in a warp, and more channels than a warp takes at a time.
  const ConvolutionLayout layout = GENERATE(ConvolutionLayout({{19, 0}, {8, 1}, {1, 2}, {6, 3}, {2, 1}}, every_path()),
                                            ConvolutionLayout({{20, 0}, {4, 1}, {8, 2}, {4, 3}}, every_path()),
                                            ConvolutionLayout({{70, 1}}, {{0, 3, 2}, {0, 1, 1, -2}}));
  const int n_pairs = layout.paths().size() > 2 ? 11 : 140;  // The second gives a sender more than one pass.
  std::mt19937 random(3);
  Indices first = random_indices(random, n_pairs, 2);
  Indices second = random_indices(random, n_pairs, 2);
  for (std::int64_t& atom : first) atom *= 2;
  second[3] = 2;
  const Lists inputs{random_values<double>(random, 3 * layout.n_features()),
                     random_values<double>(random, std::int64_t{n_pairs} * 16),
                     random_values<double>(random, n_pairs * layout.n_weights())};
  for (const bool both_ways : {false, true}) {
    const Function layer = convolution_of<TestType>(layout, inputs, first, second, both_ways);
    const Function tuned = convolution_of<Tuned>(layout, inputs, first, second, both_ways);
    const auto [ours, theirs] = std::pair{layer.at(0, Derivative::second), tuned.at(0, Derivative::second)};
    CHECK(Function::mismatches(ours.outputs[0], theirs.outputs[0]) == 0);
    for (int k = 0; k < 3; ++k) CHECK(Function::mismatches(ours.gradients[k], theirs.gradients[k]) == 0);
    layer.check_derivatives();
  }
}

TEMPLATE_LIST_TEST_CASE("A convolution has its derivatives where the result is too large for the cache", "",
                        PathSchedules) {
  const ConvolutionLayout layout({{64, 1}}, {{0, 3, 3}, {0, 2, 3}, {0, 1, 0}});
  constexpr std::int64_t n_atoms = 2400, n_pairs = 60;
  std::mt19937 random(5);
  const Lists inputs{random_values<double>(random, n_atoms * layout.n_features()),
                     random_values<double>(random, n_pairs * 16),
                     random_values<double>(random, n_pairs * layout.n_weights())};
  const Indices first = random_indices(random, n_pairs, n_atoms);
  convolution_of<TestType>(layout, inputs, first, random_indices(random, n_pairs, 9), false).check_derivatives();
}

TEMPLATE_TEST_CASE("A contraction sums its terms by element", "", Tuned, Portable) {
  constexpr int n_atoms = 150;
  const int width = GENERATE(3, 70);
  std::mt19937 random(4);
  const Indices terms{1, 0, -1, -1, 0, 1, 1, -1, 1, 0, 1, 0};
  const Indices ids = random_indices(random, n_atoms, 2);
  const GroupedPairs elements(ids, ids, 3, 3, n_atoms - 1);
  const auto table = upload(terms);
  const Lists inputs{random_values<double>(random, std::int64_t{n_atoms} * 2 * width),
                     random_values<double>(random, std::int64_t{9} * width)};
  const Function layer(inputs, {n_atoms * 2 * width}, [&](const Call& call) {
    const SymmetricContraction<double, Space> arrays{shaped(call.inputs[0], n_atoms, 2, width),
                                                     shaped(call.inputs[1], 3, 3, width),
                                                     shaped(call.outputs[0], n_atoms, 2, width),
                                                     shaped(table.data(), 3, 4),
                                                     2,
                                                     2,
                                                     3,
                                                     width};
    const Space space = TestType::space();
    const auto run = [&] { contract(space, arrays, elements.pairs().by_first, call.derivative, TestType::schedule()); };
    CHECK(checked_launch_count(space, run) <= 3);
  });
  Values expected(inputs[0].size());
  for (int k = 0; k < (n_atoms - 1) * width; ++k) {
    const int first = k / width * 2 * width + k % width;
    const auto coefficient = [&](int term) { return inputs[1][(ids[k / width] * 3 + term) * width + k % width]; };
    const auto [x, y] = std::pair{inputs[0][first], inputs[0][first + width]};
    expected[first] = coefficient(1) * y * y;
    expected[first + width] = coefficient(0) * x + coefficient(2) * x * x * y;
  }
  CHECK(Function::mismatches(layer.at(0, Derivative::none).outputs[0], expected) == 0);
  layer.check_derivatives();
}

}  // namespace kmlip::testing
