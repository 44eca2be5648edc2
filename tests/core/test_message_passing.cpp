#include <algorithm>
#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <kmlip/message_passing.hpp>
#include <kmlip/segment_products.hpp>

#include "kokkos_kernels_envsum.hpp"
#include "shapes.hpp"

#ifdef KOKKOS_ENABLE_OPENMP
#include <omp.h>
#endif

namespace kmlip::testing {
namespace {

struct Sizes {
  int n_centers, n_atoms, n_pairs, n_sensitivities, n_features;
  int n_padding = 0;
  int misalignment = 0;  // In scalars.
};

template <class Scalar>
struct Problem : Sizes {
  Indices first, second;
  std::vector<Scalar> env, sense, features;

  explicit Problem(const Sizes& sizes) : Sizes(sizes) {
    std::mt19937 random(n_pairs + n_features);
    first = random_indices(random, n_pairs, n_centers);
    second = random_indices(random, n_pairs, n_atoms);
    first.resize(n_pairs + n_padding, -1);
    second.resize(n_pairs + n_padding, -1);
    env = random_values<Scalar>(random, std::int64_t{n_centers} * n_sensitivities * n_features);
    sense = random_values<Scalar>(random, std::int64_t{n_pairs} * n_sensitivities);
    sense.resize(first.size() * n_sensitivities, NAN);
    features = random_values<Scalar>(random, std::int64_t{n_atoms} * n_features);
  }

  GroupedPairs grouped() const { return {first, second, n_centers, n_atoms, n_pairs}; }

  std::array<Expected, 3> by_plain_loops() const {
    std::array<Expected, 3> sums{Expected(env.size()), Expected(sense.size()), Expected(features.size())};
    for (std::int64_t pair = 0; pair < n_pairs; ++pair) {
      for (std::int64_t k = 0; k < std::int64_t{n_sensitivities} * n_features; ++k) {
        const std::int64_t e = first[pair] * n_sensitivities * n_features + k;
        const std::int64_t s = pair * n_sensitivities + k / n_features;
        const std::int64_t f = second[pair] * n_features + k % n_features;
        sums[0].add(e, double(sense[s]) * features[f]);
        sums[1].add(s, double(env[e]) * features[f]);
        sums[2].add(f, double(env[e]) * sense[s]);
      }
    }
    return sums;
  }
};

/// The three arrays of a problem on the device.
template <class Scalar>
struct Arrays {
  std::array<Array<Scalar*>, 3> owners;
  View<Space, Scalar***> env;
  View<Space, Scalar**> sense, features;

  Arrays(const Problem<Scalar>& problem, bool poison) {
    const auto place = [&](int index, std::vector<Scalar> values) {
      values.insert(values.begin(), problem.misalignment, NAN);
      owners[index] = poison ? poisoned<Scalar>(std::int64_t(values.size())) : upload(values);
      return owners[index].data() + problem.misalignment;
    };
    env = decltype(env)(place(0, problem.env), problem.n_centers, problem.n_sensitivities, problem.n_features);
    sense = decltype(sense)(place(1, problem.sense), problem.first.size(), problem.n_sensitivities);
    features = decltype(features)(place(2, problem.features), problem.n_atoms, problem.n_features);
  }

  std::array<std::vector<Scalar>, 3> values() const { return {download(env), download(sense), download(features)}; }
};

template <class Configuration, class Scalar>
auto three_sums(const Problem<Scalar>& problem, const GroupedPairs& grouped, const Space& space,
                std::size_t* n_launches = nullptr) {
  const auto schedule = Configuration::schedule();
  const Arrays<Scalar> in(problem, false);
  const Arrays<Scalar> out(problem, true);
  const auto workspace = poisoned<std::byte>(
      featsum_workspace<Space, Scalar, decltype(schedule)>(std::int64_t(problem.first.size()), problem.n_features));
  const auto run = [&] {
    envsum(space, in.sense, in.features, grouped.pairs(), out.env, schedule);
    sensesum(space, in.env, in.features, grouped.pairs(), out.sense, schedule);
    featsum(space, in.env, in.sense, grouped.pairs(), out.features, workspace, schedule);
  };
  if (n_launches != nullptr) {
    *n_launches = checked_launch_count(space, run);
  } else {
    run();
  }
  space.fence();
  return out.values();
}

template <class Configuration>
void check_against_plain_loops(const Sizes& sizes) {
  CAPTURE(sizes.n_centers, sizes.n_atoms, sizes.n_pairs, sizes.n_sensitivities, sizes.n_features, sizes.n_padding,
          sizes.misalignment);
  const Problem<typename Configuration::Scalar> problem(sizes);
  const auto actual = three_sums<Configuration>(problem, problem.grouped(), Configuration::space());
  const auto expected = problem.by_plain_loops();
  CHECK(expected[0].mismatches(actual[0]) == 0);
  CHECK(expected[1].mismatches(actual[1]) == 0);
  CHECK(expected[2].mismatches(actual[2]) == 0);
}

TEMPLATE_LIST_TEST_CASE("The sums equal plain loops at awkward sizes", "", Configurations) {
  const std::vector<Sizes> cases{
      {0, 0, 0, 3, 4},         {0, 0, 0, 3, 4, 5},      {4, 4, 0, 3, 4},       {4, 4, 9, 0, 4},    {4, 4, 9, 3, 0},
      {1, 1, 1, 1, 1},         {40, 40, 9, 5, 7},       {3, 9, 40, 6, 10, 11}, {5, 5, 90, 20, 80}, {5, 5, 90, 18, 50},
      {5, 5, 60, 8, 16, 0, 1}, {5, 5, 60, 8, 16, 0, 2}, {2, 3, 30, 140, 9},    {2, 3, 30, 9, 140}, {1, 2, 20, 132, 132},
      {1, 50, 3000, 5, 17},    {50, 50, 300, 4, 4},     {2, 2, 700, 12, 36},
  };
  for (const Sizes& sizes : cases) check_against_plain_loops<TestType>(sizes);
}

TEMPLATE_LIST_TEST_CASE("The sums equal plain loops at the sizes that tensor cores take", "", Configurations) {
  const std::vector<Sizes> cases{{0, 0, 0, 20, 128, 5},
                                 {9, 9, 4, 20, 128, 500},
                                 {3, 4, 200, 17, 120, 0, 1},
                                 {2, 3, 371, 24, 50, 2},
                                 {2, 3, 101, 9, 67}};
  for (const Sizes& sizes : cases) check_against_plain_loops<TestType>(sizes);
}

TEMPLATE_LIST_TEST_CASE("The sums equal plain loops at random sizes", "", Configurations) {
  std::mt19937 random(3);
  const auto below = [&](int bound) { return int(random() % bound); };
  for (int trial = 0; trial < 25; ++trial) {
    const int n_centers = 1 + below(6);
    check_against_plain_loops<TestType>(
        {n_centers, n_centers + below(3), below(120), 1 + below(40), 1 + below(100), below(3), below(4)});
  }
}

TEMPLATE_TEST_CASE("The sums equal plain loops in teams of 64", "[wide]", float, double) {
  check_against_plain_loops<With<Wide, TestType>>({2, 3, 70, 20, 80, 2});
  check_against_plain_loops<With<Wide, TestType>>({2, 2, 30, 9, 37});
}

TEMPLATE_TEST_CASE("envsum equals Kokkos Kernels' sparse and batched products", "", float, double) {
  const Problem<TestType> problem({30, 30, 400, 9, 21});
  const auto ours = three_sums<Tuned>(problem, problem.grouped(), Space())[0];
  const SortedPairs pairs(problem.first, problem.second, problem.n_atoms);
  const Arrays<TestType> in(problem, false);
  const auto check_with = [&](const auto& oracle) {
    const Arrays<TestType> out(problem, true);
    oracle(in.sense, in.features, out.env);
    Expected expected = problem.by_plain_loops()[0];
    const auto theirs = download(out.env);
    expected.values.assign(theirs.begin(), theirs.end());
    CHECK(expected.mismatches(ours) == 0);
  };
  check_with(SparseEnvsum<TestType>(pairs, problem.n_sensitivities));
  check_with(BatchedEnvsum<TestType>(pairs, problem.n_sensitivities, problem.n_features));
}

TEMPLATE_LIST_TEST_CASE("An index out of range turns every result to NaN", "", Configurations) {
  Problem<typename TestType::Scalar> problem(GENERATE(Sizes{6, 6, 20, 5, 18, 2}, Sizes{6, 6, 300, 18, 52, 2}));
  (GENERATE(true, false) ? problem.first : problem.second)[7] = GENERATE(-1, 6, 1 << 30);
  for (const auto& values : three_sums<TestType>(problem, problem.grouped(), TestType::space())) {
    CHECK(std::all_of(values.begin(), values.end(), [](auto value) { return std::isnan(value); }));
  }
}

TEMPLATE_LIST_TEST_CASE("A NaN reaches only the results that depend on it", "", Configurations) {
  Problem<typename TestType::Scalar> problem(GENERATE(Sizes{8, 8, 60, 7, 19}, Sizes{8, 40, 400, 18, 52}));
  const std::size_t depth = problem.n_sensitivities;
  const std::size_t width = problem.n_features;
  problem.env[(3 * depth + 6) * width + 15] = problem.sense[11 * depth] = problem.features[2 * width + 4] = NAN;
  const auto actual = three_sums<TestType>(problem, problem.grouped(), TestType::space());
  const auto expected = problem.by_plain_loops();
  for (int array = 0; array < 3; ++array) {
    const auto same_kind = [](auto ours, double theirs) { return std::isnan(ours) == std::isnan(theirs); };
    CHECK(std::equal(actual[array].begin(), actual[array].end(), expected[array].values.begin(), same_kind));
  }
}

TEMPLATE_LIST_TEST_CASE("The sums take at most four launches, and neither allocate nor fence", "", Configurations) {
  const int n_atoms = GENERATE(2, 100);
  const Problem<typename TestType::Scalar> problem({n_atoms, n_atoms, 5 * n_atoms, 4, 8});
  std::size_t n_launches = 0;
  three_sums<TestType>(problem, problem.grouped(), TestType::space(), &n_launches);
  CHECK(n_launches <= 4);
}

#ifdef KOKKOS_ENABLE_OPENMP
TEST_CASE("The number of threads changes no bit") {
  const Problem<float> problem({40, 40, 4000, 7, 37});
  const GroupedPairs grouped = problem.grouped();
  CHECK(three_sums<Tuned>(problem, grouped, Space(GENERATE(2, 3, 7))) == three_sums<Tuned>(problem, grouped, Space(1)));
}

TEST_CASE("Threads that OpenMP does not grant change no bit") {
  const Problem<float> problem({40, 40, 4000, 7, 37});
  const GroupedPairs grouped = problem.grouped();
  const auto expected = three_sums<Tuned>(problem, grouped, Space(1));
  const int levels = omp_get_max_active_levels();
  omp_set_max_active_levels(0);
  const auto actual = three_sums<Tuned>(problem, grouped, Space(4));
  omp_set_max_active_levels(levels);
  CHECK(actual == expected);
}
#endif

TEST_CASE("Shapes that disagree are refused") {
  const Problem<float> problem({3, 3, 5, 2, 4});
  const GroupedPairs grouped = problem.grouped();
  const Arrays<float> arrays(problem, false);
  const View<Space, float**> short_sense(arrays.sense.data(), 4, 2);
  CHECK_THROWS_WITH(envsum(Space(), short_sense, arrays.features, grouped.pairs(), arrays.env, Tuned::schedule()),
                    "kmlip: sense must have shape (5, 2); got (4, 2)");
}

TEST_CASE("Pairs with two status words are refused, since a fault in the second would go unseen") {
  const Problem<float> problem({3, 3, 5, 2, 4});
  const std::array lists{problem.grouped(), problem.grouped()};
  const Pairs<Space> mixed{lists[0].pairs().by_first, lists[1].pairs().by_second};
  const Arrays<float> arrays(problem, false);
  CHECK_THROWS_WITH(envsum(Space(), arrays.sense, arrays.features, mixed, arrays.env, Tuned::schedule()),
                    "kmlip: by_first and by_second must share one status word");
}

TEMPLATE_LIST_TEST_CASE("The products of segments equal plain loops", "", Configurations) {
  using Scalar = typename TestType::Scalar;
  const auto sizes = GENERATE(table<int, int, int>({{0, 3, 4}, {1, 1, 1}, {90, 9, 12}, {400, 20, 37}, {50, 16, 136}}));
  const int n_real = std::get<0>(sizes);
  const int n_weights = std::get<1>(sizes);
  const int n_columns = std::get<2>(sizes);
  CAPTURE(n_real, n_weights, n_columns);
  const int n_segments = 5;
  const int n_items = n_real + 7;
  std::mt19937 random(4);
  const Indices ids = random_indices(random, n_items, n_segments - 1);
  const GroupedPairs grouped(ids, ids, n_segments, n_segments, n_real);
  const std::array values{random_values<Scalar>(random, n_segments * n_weights * n_columns),
                          random_values<Scalar>(random, n_items * n_weights),
                          random_values<Scalar>(random, n_items * n_columns)};
  std::array expected{Expected(values[0].size()), Expected(values[1].size()), Expected(values[2].size())};
  for (int item = 0; item < n_real; ++item) {
    for (int k = 0; k < n_weights * n_columns; ++k) {
      const std::int64_t at[3] = {ids[item] * n_weights * n_columns + k, item * n_weights + k / n_columns,
                                  item * n_columns + k % n_columns};
      for (int a = 0; a < 3; ++a)
        expected[a].add(at[a], double(values[(a + 1) % 3][at[(a + 1) % 3]]) * values[(a + 2) % 3][at[(a + 2) % 3]]);
    }
  }

  const std::array given{upload(values[0]), upload(values[1]), upload(values[2])};
  const std::array results{poisoned<Scalar>(values[0].size()), poisoned<Scalar>(values[1].size()),
                           poisoned<Scalar>(values[2].size())};
  const auto blocks = [&](const auto& of) {
    return View<Space, Scalar***>(of[0].data(), n_segments, n_weights, n_columns);
  };
  const auto weights = [&](const auto& of) { return View<Space, Scalar**>(of[1].data(), n_items, n_weights); };
  const auto rows = [&](const auto& of) { return View<Space, Scalar**>(of[2].data(), n_items, n_columns); };
  const Space space = TestType::space();
  const auto segments = grouped.pairs().by_first;
  checked_launch_count(space, [&] {
    segment_outer(space, weights(given), rows(given), segments, blocks(results), TestType::schedule());
    segment_dot(space, blocks(given), rows(given), segments, weights(results), TestType::schedule());
    segment_mix(space, blocks(given), weights(given), segments, rows(results), TestType::schedule());
  });
  for (int a = 0; a < 3; ++a) CHECK(expected[a].mismatches(download(results[a])) == 0);
}

static_assert(takes_rows_only<View<Space, const float**>>);

TEST_CASE("The sums and the segment products refuse gaps, and too few rows of features") {
  const GroupedPairs list(Indices{0, 1, 2, 2, 1}, Indices{1, 0, 3, 1, 2}, 3, 4, 5);
  Zeros zeros;
  auto env = zeros.array(3, 2, 6);
  auto sense = zeros.array(5, 2);
  auto features = zeros.array(4, 6);
  const Refusals sum([&] { envsum(Space(), sense, features, list.pairs(), env); });
  sum.wrong_shapes("env", env);
  sum.gaps("sense", sense);
  sum.gaps("features", features);
  CHECK(sum.message_with(features, zeros.array(3, 6)) ==
        "kmlip: features must have a row for each of the list's 4 atoms; got 3");

  auto rows = zeros.array(5, 6);
  const Refusals product([&] { segment_outer(Space(), sense, rows, list.pairs().by_first, env); });
  product.wrong_shapes("blocks", env);
  product.gaps("weights", sense);
  product.gaps("rows", rows);
  CHECK(product.message_with(sense, zeros.array(4, 2)) == "kmlip: weights must have shape (5, 2); got (4, 2)");
}

}  // namespace
}  // namespace kmlip::testing
