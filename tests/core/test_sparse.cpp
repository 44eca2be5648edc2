#include <algorithm>
#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <stdexcept>

#include "kokkos_kernels_envsum.hpp"
#include "support.hpp"

namespace kmlip::testing {

TEST_CASE("KokkosSparse multiplies by a pair list in place") {
  constexpr int n_centers = 40;
  constexpr int n_atoms = 55;
  constexpr int capacity = 300;
  const int count = GENERATE_COPY(0, 70, capacity);
  std::mt19937 random(count);
  Indices first = random_indices(random, capacity, n_centers);
  std::sort(first.begin(), first.begin() + count);
  const Indices second = random_indices(random, capacity, n_atoms);
  const auto values = random_values<double>(random, capacity);
  const auto features = random_values<double>(random, n_atoms);
  Expected expected(n_centers);
  for (int pair = 0; pair < count; ++pair) expected.add(first[pair], values[pair] * features[second[pair]]);

  const GroupedPairs grouped(first, second, n_centers, n_atoms, count);
  Pairs<Space> pairs = grouped.pairs();
  const auto uploaded = upload(values);
  const auto product = poisoned<double>(n_centers);
  CHECK_THROWS_AS(multiply_in_place(pairs, count, uploaded, upload(features), product), std::invalid_argument);

  pairs.by_first.order = {};
  const std::array<const void*, 3> own{pairs.by_first.offsets.data(), pairs.by_second.ids.data(), uploaded.data()};
  CHECK(multiply_in_place(pairs, count, uploaded, upload(features), product) == own);
  CHECK(expected.mismatches(download(product)) == 0);
}

}  // namespace kmlip::testing
