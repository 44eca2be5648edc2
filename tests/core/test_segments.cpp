#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <kmlip/segments.hpp>
#include <numeric>

#include "shapes.hpp"

namespace kmlip::testing {
namespace {

template <class Configuration, class Id>
Grouped group(const std::vector<Id>& ids, int n_segments, std::int64_t count) {
  Grouped grouped(std::int64_t(ids.size()), n_segments);
  const Array<std::int64_t> n_real("count");
  Kokkos::deep_copy(n_real, count);
  const auto given = upload(ids);
  const auto workspace = poisoned<std::byte>(group_ids_workspace(std::int64_t(ids.size())));
  const Space space = Configuration::space();
  const auto launches = checked_launch_count(space, [&] {
    group_ids(space, View<Space, const Id*>(given), n_real, grouped.arrays(), workspace, Configuration::schedule());
  });
  CHECK(launches <= 18);
  return grouped;
}

template <class Configuration>
void check_stable_sort(int n_items, int n_segments) {
  CAPTURE(n_items, n_segments);
  std::mt19937 random(1);
  const Indices ids = random_indices(random, n_items, n_segments);
  std::vector<std::int32_t> order(n_items);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return ids[a] < ids[b]; });
  std::vector<std::int32_t> offsets(n_segments + 1);
  for (const auto id : ids) ++offsets[id + 1];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  const Grouped grouped = group<Configuration>(std::vector<std::int32_t>(ids.begin(), ids.end()), n_segments, n_items);
  CHECK(download(grouped.ids) == ids);
  CHECK(download(grouped.order) == order);
  CHECK(download(grouped.offsets) == offsets);
  CHECK(download(grouped.status)[0] == 0);
}

TEMPLATE_TEST_CASE("Grouping is a stable sort", "", Tuned, Portable) {
  const auto sizes =
      GENERATE(table<int, int>({{0, 0}, {0, 5}, {1, 1}, {700, 1}, {1025, 255}, {2500, 256}, {3000, 70000}}));
  check_stable_sort<TestType>(std::get<0>(sizes), std::get<1>(sizes));
}

TEST_CASE("Grouping is a stable sort in teams of 64", "[wide]") { check_stable_sort<Wide>(2100, 40); }

TEST_CASE("Padding is set aside, and only bad ids before it are faults") {
  const Grouped padded = group<Tuned>(Indices{2, 0, 99, -7}, 3, 2);
  CHECK(download(padded.ids) == Indices{2, 0, -1, -1});
  CHECK(download(padded.offsets) == std::vector<std::int32_t>{0, 1, 1, 2});
  CHECK(download(padded.order) == std::vector<std::int32_t>{1, 0, 2, 3});
  CHECK(download(padded.status)[0] == 0);

  const std::int64_t bad = GENERATE(as<std::int64_t>{}, -1, 3, std::int64_t{1} << 32);
  CHECK(download(group<Tuned>(Indices{0, bad}, 3, 2).status)[0] == index_out_of_range);
  CHECK(download(group<Tuned>(Indices{0, 1}, 3, 3).status)[0] == count_out_of_range);
}

TEMPLATE_LIST_TEST_CASE("Rows are gathered and summed", "", Configurations) {
  using Scalar = typename TestType::Scalar;
  const int n_columns = GENERATE(0, 1, 7, 12);
  // Lengths on both sides of every boundary between plain and chunked sums.
  const std::vector<int> lengths{0, 3, 127, 128, 0, 129, 191, 192, 1, 8191, 8192, 12400, 0};
  Indices ids;
  for (std::size_t segment = 0; segment < lengths.size(); ++segment)
    ids.insert(ids.end(), lengths[segment], std::int64_t(segment));
  std::mt19937 random(2);
  std::shuffle(ids.begin(), ids.end(), random);
  const auto n_real = std::int64_t(ids.size());
  ids.resize(n_real + 600);
  const auto n_items = std::int64_t(ids.size());
  const auto n_segments = std::int64_t(lengths.size());
  const Grouped grouped = group<Tuned>(ids, int(n_segments), n_real);

  const auto per_item = random_values<Scalar>(random, n_items * n_columns);
  const auto per_segment = random_values<Scalar>(random, n_segments * n_columns);
  std::vector<Scalar> expected_rows(n_items * n_columns);
  Expected expected_sums(n_segments * n_columns);
  for (std::int64_t k = 0; k < n_real * n_columns; ++k) {
    const std::int64_t target = ids[k / n_columns] * n_columns + k % n_columns;
    expected_rows[k] = per_segment[target];
    expected_sums.add(target, per_item[k]);
  }

  const auto items = upload(per_item);
  const auto segments = upload(per_segment);
  const auto rows = poisoned<Scalar>(n_items * n_columns);
  const auto sums = poisoned<Scalar>(n_segments * n_columns);
  const auto workspace = poisoned<std::byte>(segment_sum_workspace<Scalar>(n_items, n_columns));
  const auto matrix = [&](const Array<Scalar*>& array, std::int64_t n_rows) {
    return View<Space, Scalar**>(array.data(), n_rows, n_columns);
  };
  const Space space = TestType::space();
  const auto run = [&] {
    gather_rows(space, matrix(segments, n_segments), grouped.arrays().segments(), matrix(rows, n_items),
                TestType::schedule());
    segment_sum(space, matrix(items, n_items), grouped.arrays().segments(), matrix(sums, n_segments), workspace,
                TestType::schedule());
  };
  if (n_columns > 0) {
    CHECK(checked_launch_count(space, run) == 4);
  } else {
    CHECK(watch(run).kernels.empty());
  }
  CHECK(download(rows) == expected_rows);
  CHECK(expected_sums.mismatches(download(sums)) == 0);
}

TEST_CASE("Rows with gaps between them are refused") {
  const Grouped grouped = group<Tuned>(Indices{2, 0, 1, 0}, 3, 4);
  const Segments<Space> segments = grouped.arrays().segments();
  Zeros zeros;
  auto per_item = zeros.array(4, 5);
  auto per_segment = zeros.array(3, 5);
  const Refusals gather([&] { gather_rows(Space(), per_segment, segments, per_item); });
  gather.wrong_shapes("values", per_segment);
  gather.gaps("the output", per_item);
  const Refusals sum([&] { segment_sum(Space(), per_item, segments, per_segment, zeros.workspace()); });
  sum.wrong_shapes("values", per_item);
  sum.gaps("the output", per_segment);
}

}  // namespace
}  // namespace kmlip::testing
