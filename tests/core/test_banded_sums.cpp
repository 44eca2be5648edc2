#include <catch2/generators/catch_generators.hpp>
#include <kmlip/interaction.hpp>

#include "derivatives.hpp"
#include "shapes.hpp"

namespace kmlip::testing {
namespace {

/// Pairs with ghosts and padding, on both sides of the cutoff. Their terms are the first four inputs of a Function.
struct BandedCase {
  static constexpr int n_centers = 3, n_atoms = 4, n_pairs = 150, capacity = n_pairs + 2;
  static constexpr double cutoff = 3;

  int n_components, n_sensitivities;
  double sharpness;  // The distance between two peaks, in their widths. The bands are short where it is large.
  bool has_vectors, wants_harmonics;

  std::mt19937 random{4};
  Indices first = padded(random_indices(random, n_pairs, n_centers));
  Indices second = padded(random_indices(random, n_pairs, n_atoms));
  GroupedPairs grouped{first, second, n_centers, n_atoms, n_pairs};
  Values lengths = random_lengths();
  Values harmonics = random_values<double>(random, std::int64_t{capacity} * n_components);

  static Indices padded(Indices indices) {
    indices.resize(capacity, -1);
    return indices;
  }
  Values random_lengths() {
    Values found = random_values<double>(random, capacity);
    for (double& length : found) length = 1 / (0.75 + 0.45 * length);
    return found;
  }
  double mu(int v) const { return 1 / (0.35 + 0.8 * v / n_sensitivities); }
  double sigma() const { return sharpness * n_sensitivities / 0.8; }

  /// Harmonics that get no gradient are no input, but a constant.
  Lists inputs_with(const Values& rows) const {
    Lists inputs{{}, wants_harmonics ? harmonics : Values{}, {}, Values(n_sensitivities, sigma()), rows};
    for (const double r : lengths) {
      const Values geometry = has_vectors ? Values{2 * r / 7, -3 * r / 7, 6 * r / 7} : Values{r};
      inputs[0].insert(inputs[0].end(), geometry.begin(), geometry.end());
    }
    for (int v = 0; v < n_sensitivities; ++v) inputs[2].push_back(mu(v));
    return inputs;
  }

  GaussianPairs<double, Space> terms_of(const Call& call, const Array<double*>& constant_harmonics) const {
    GaussianPairs<double, Space> terms{{},
                                       {},
                                       {},
                                       shaped(call.inputs[2], n_sensitivities),
                                       shaped(call.inputs[3], n_sensitivities),
                                       n_components,
                                       n_sensitivities,
                                       cutoff};
    if (has_vectors) terms.vectors = shaped(call.inputs[0], capacity, 3);
    if (!has_vectors) terms.lengths = shaped(call.inputs[0], capacity);
    terms.harmonics =
        shaped(wants_harmonics ? call.inputs[1] : Input<double>{constant_harmonics.data()}, capacity, n_components);
    return terms;
  }

  /// Calls add(row of the receiver's component, sender, v, harmonic times sensitivity) for every term of the sums.
  void for_each_term(const std::function<void(std::int64_t, std::int64_t, int, double)>& add) const {
    for (int pair = 0; pair < n_pairs; ++pair) {
      const double r = lengths[pair];
      const double envelope = r < cutoff ? (1 + std::cos(M_PI * r / cutoff)) / 2 : 0;
      for (int v = 0; v < n_sensitivities; ++v) {
        const double sensitivity = std::exp(-std::pow(sigma() * (1 / r - 1 / mu(v)), 2) / 2) * envelope;
        for (int t = 0; t < n_components; ++t)
          add(first[pair] * n_components + t, second[pair], v, harmonics[pair * n_components + t] * sensitivity);
      }
    }
  }
};

BandedCase banded_case(int index, bool wants_harmonics) {
  return {std::array{4, 2, 9, 1, 16}[index], std::array{3, 3, 20, 11, 37}[index],
          std::array{1.0, 0.1, 1.8, 3.0, 0.4}[index], index % 2 == 0, wants_harmonics};
}

TEMPLATE_TEST_CASE("The banded messages follow their formula, with ghosts and padding", "", Tuned, Portable) {
  const int index = GENERATE(0, 1, 2, 3, 4);
  BandedCase given = banded_case(index, GENERATE(false, true));
  const int width = std::array{2, 127, 70, 6, 2}[index];
  const int n_results = BandedCase::n_centers * given.n_components * width;
  const Values weighted =
      random_values<double>(given.random, std::int64_t{BandedCase::n_atoms} * given.n_sensitivities * width);
  const auto harmonics = upload(given.harmonics);
  const Function messages(given.inputs_with(weighted), {n_results}, [&](const Call& call) {
    const BandedMessages<double, Space> arrays{
        given.terms_of(call, harmonics), shaped(call.inputs[4], BandedCase::n_atoms, given.n_sensitivities, width),
        shaped(call.outputs[0], BandedCase::n_centers, given.n_components, width), BandedCase::n_atoms, width};
    const auto workspace =
        poisoned<std::byte>(banded_workspace(arrays.terms, BandedCase::capacity, BandedCase::n_atoms));
    const Space space = TestType::space();
    CHECK(checked_launch_count(space, [&] {
            banded_messages(space, arrays, given.grouped.pairs(), call.derivative, workspace, TestType::schedule());
          }) <= 4);
  });

  Values expected(n_results);
  given.for_each_term([&](std::int64_t row, std::int64_t sender, int v, double term) {
    for (int column = 0; column < width; ++column)
      expected[row * width + column] += term * weighted[(sender * given.n_sensitivities + v) * width + column];
  });
  CHECK(Function::mismatches(messages.at(0, Derivative::none).outputs[0], expected) == 0);
  messages.check_derivatives();
}

TEMPLATE_TEST_CASE("The banded environments follow their formula, with ghosts and padding", "", Tuned, Portable) {
  const int index = GENERATE(0, 1, 2, 3, 4);
  const bool is_sparse = GENERATE(false, true);
  BandedCase given = banded_case(index, is_sparse);
  const int n_features = std::array{1, 35, 4, 6, 3}[index];
  const int n_results = BandedCase::n_centers * given.n_components * n_features * given.n_sensitivities;
  Values features = random_values<double>(given.random, std::int64_t{BandedCase::n_atoms} * n_features);
  for (std::size_t k = 0; k < features.size() && is_sparse; k += 2) features[k] = 0;
  const auto harmonics = upload(given.harmonics);
  const Function environments(given.inputs_with(features), {n_results}, [&](const Call& call) {
    const BandedEnvironments<double, Space> arrays{
        given.terms_of(call, harmonics), shaped(call.inputs[4], BandedCase::n_atoms, n_features),
        shaped(call.outputs[0], BandedCase::n_centers, given.n_components, n_features, given.n_sensitivities),
        BandedCase::n_atoms, n_features};
    const auto workspace =
        poisoned<std::byte>(banded_workspace(arrays.terms, BandedCase::capacity, BandedCase::n_atoms));
    const Space space = TestType::space();
    CHECK(checked_launch_count(space, [&] {
            banded_environments(space, arrays, given.grouped.pairs(), call.derivative, workspace, TestType::schedule());
          }) <= 6);
  });

  Values expected(n_results);
  given.for_each_term([&](std::int64_t row, std::int64_t sender, int v, double term) {
    for (int i = 0; i < n_features; ++i)
      expected[(row * n_features + i) * given.n_sensitivities + v] += term * features[sender * n_features + i];
  });
  CHECK(Function::mismatches(environments.at(0, Derivative::none).outputs[0], expected) == 0);
  environments.check_derivatives();
}

TEST_CASE("The banded sums refuse each wrong or missing view by name") {
  Zeros zeros;
  const GroupedPairs grouped({0, 1, 1, 0, 1}, {2, 0, 1, 1, 2}, 2, 3, 5);
  const auto workspace = zeros.workspace();
  const GaussianPairs<double, Space> terms{
      zeros.input(5), {}, zeros.input(5, 4), zeros.input(6), zeros.input(6), 4, 6, 1.0};
  BandedMessages<double, Space> messages{terms, zeros.input(3, 6, 8), zeros.output(2, 4, 8), 3, 8};
  BandedEnvironments<double, Space> environments{terms, zeros.input(3, 7), zeros.output(2, 4, 7, 6), 3, 7};
  const Refusals refusals([&] {
    banded_messages(Space(), messages, grouped.pairs(), Derivative::second, workspace);
    banded_environments(Space(), environments, grouped.pairs(), Derivative::second, workspace);
  });
  refusals.wrong_shapes("lengths.value", messages.terms.lengths.value);
  refusals.wrong_shapes("harmonics.value", messages.terms.harmonics.value);
  refusals.required("mu", messages.terms.mu);
  refusals.required("sigma", environments.terms.sigma);
  refusals.required("weighted", messages.weighted);
  refusals.optional("tensors", messages.tensors);
  refusals.required("features", environments.features);
  refusals.optional("environments", environments.environments);
  const std::string needs_one = "kmlip: one of lengths and vectors must be given, and not both";
  CHECK(refusals.message_with(messages.terms.lengths, {}) == needs_one);
  CHECK(refusals.message_with(messages.terms.vectors, zeros.input(5, 3)) == needs_one);
  CHECK(refusals.message_with(messages.terms.harmonics, {}) ==
        "kmlip: harmonics.value is required for more than one component");
  CHECK(refusals.message_with(messages.terms.cutoff, 0) == "kmlip: cutoff must be positive");
}

TEMPLATE_TEST_CASE("The GPU form of the banded messages refuses a misaligned array", "", Tuned, Portable) {
  Zeros zeros;
  const GroupedPairs grouped({0}, {0}, 1, 1, 1);
  const Input<double> input{zeros.array(4).data()};
  const BandedMessages<double> arrays{
      {input, {}, {}, input, input, 1, 1, 1.0}, {input.value + 1}, {zeros.array(2).data()}, 1, 2};
  const auto run = [&] {
    banded_messages(TestType::space(), arrays, grouped.pairs(), Derivative::none, zeros.workspace(),
                    TestType::schedule());
  };
  if (detail::uses_gpu_form<Space, decltype(TestType::schedule())>) {
    CHECK_THROWS_AS(run(), std::invalid_argument);
  } else {
    CHECK_NOTHROW(run());
  }
  Kokkos::fence();
}

}  // namespace
}  // namespace kmlip::testing
