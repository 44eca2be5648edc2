#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <numeric>

#include "structures.hpp"

namespace kmlip::testing {
namespace {

/// Runs the GPU kernels with a thread per plane of bins, as they run for many atoms.
struct ByPlane : Portable {
  static auto schedule() {
    auto schedule = Portable::schedule();
    schedule.search_atoms_by_row = 0;
    return schedule;
  }
};

using Schedules = std::tuple<Tuned, Portable, ByPlane>;

void check_list(const List& list, const std::set<Pair>& expected) {
  std::vector<Pair> pairs = list.pairs();
  const int n_pairs = int(expected.size());
  REQUIRE(download(list.status)[0] == 0);
  REQUIRE(download(list.count)[0] == n_pairs);
  CHECK(std::count(pairs.begin() + n_pairs, pairs.end(), Pair{-1, -1, 0, 0, 0}) == list.capacity() - n_pairs);
  REQUIRE((std::set<Pair>(pairs.begin(), pairs.begin() + n_pairs) == expected));

  const auto by_first = download(list.first_offsets);
  const auto by_second = download(list.second_offsets);
  const auto order = download(list.second_order);
  std::vector<std::int32_t> every_pair(order.size());
  std::iota(every_pair.begin(), every_pair.end(), 0);
  auto sorted = order;
  std::sort(sorted.begin(), sorted.end());
  REQUIRE((sorted == every_pair));
  CHECK(by_first.back() == n_pairs);
  CHECK(by_second.back() == n_pairs);
  int misplaced = 0;
  for (int k = 0; k < n_pairs; ++k) {
    const std::int64_t receiver = pairs[k][0];
    const std::int64_t sender = pairs[order[k]][1];
    misplaced += k >= by_first[receiver] && k < by_first[receiver + 1] ? 0 : 1;
    misplaced += sender >= 0 && k >= by_second[sender] && k < by_second[sender + 1] ? 0 : 1;
  }
  CHECK(misplaced == 0);
}

/// Returns atoms so dense that a row fits neither in scratch nor in the hits that the count keeps for the write.
Structure droplet(std::mt19937& random) {
  Structure structure{random_values<double>(random, std::int64_t{3} * 1300)};
  for (double& value : structure.positions) value *= 1.2;
  return structure;
}

TEMPLATE_LIST_TEST_CASE("Every form of list has the pairs that brute force finds", "", Schedules) {
  const int form = GENERATE(range(0, 32));
  std::mt19937 random(form);
  Structure structure = random_batch(random, 8, (form & 16) != 0 ? 5 : 1.4);
  for (std::int64_t atom = 0; atom < structure.n_atoms() && (form & 1) != 0; ++atom) {
    structure.mask.push_back(random() % 4 == 0 ? 0 : 1);
    if (structure.mask.back() == 0) structure.positions[3 * atom] = NAN;
  }
  const SearchOptions options{3.0, (form & 2) != 0, true, (form & 4) != 0 ? structure.n_atoms() / 2 : -1};
  const Counted<TestType> search(structure, options);
  const List list(search, (form & 8) != 0 ? 20000 : 0);
  check_list(list, structure.by_brute_force(options, 6));
  CHECK(download(list.systems) == structure.batch);
  CHECK(search.summary.n_systems == 8);
}

TEMPLATE_LIST_TEST_CASE("Long rows and far images are listed too", "", Schedules) {
  std::mt19937 random(1);
  const SearchOptions options{1.4, GENERATE(false, true)};
  const Structure dense = droplet(random);
  check_list(List(Counted<TestType>(dense, options)), dense.by_brute_force(options, 0));

  const Structure wire{{0, 0, 0, 0.5, 0, 0.1}, {0, 0, 0, 0, 0, 0, 0, 0, 0.0099}, {0, 0, 1}};
  std::set<Pair> expected;
  for (int k = 0; k < 4 * 400; ++k) {
    const Pair pair{k % 2, k / 2 % 2, 0, 0, k / 4 - 200};
    const Pair self{pair[0], pair[0], 0, 0, 0};
    if (wire.length(pair) < options.cutoff && (options.half ? pair > self : pair != self)) expected.insert(pair);
  }
  check_list(List(Counted<TestType>(wire, options)), expected);
}

TEST_CASE("The order of the pairs does not depend on the schedule") {
  std::mt19937 random(2);
  const Structure structure = random_batch(random, 30, GENERATE(1.4, 5.0));
  const auto orders = [](const List& list) { return std::make_pair(list.pairs(), download(list.second_order)); };
  const auto tuned = orders(List(Counted<Tuned>(structure, {3.0})));
  CHECK((tuned == orders(List(Counted<Portable>(structure, {3.0})))));
  CHECK((tuned == orders(List(Counted<ByPlane>(structure, {3.0})))));
}

TEMPLATE_LIST_TEST_CASE("A list that is too short says how long it must be", "", Schedules) {
  std::mt19937 random(3);
  const Counted<TestType> search(random_batch(random, 8), {3.0});
  const List list(search, -1);
  CHECK(download(list.status)[0] == capacity_exceeded);
  CHECK(download(list.count)[0] == list.capacity() + 1);
  CHECK((list.pairs() == std::vector<Pair>(list.capacity(), Pair{})));
}

TEMPLATE_LIST_TEST_CASE("The launches of a search do not grow with the systems", "", Schedules) {
  std::mt19937 random(7);
  const SearchOptions options{3.0, GENERATE(false, true)};
  CHECK(List(Counted<TestType>(random_batch(random, 10), options)).n_launches ==
        List(Counted<TestType>(random_batch(random, 1000), options)).n_launches);
}

template <class Configuration>
void check_nearest(std::int64_t k, int kind) {
  std::mt19937 random(4);
  const Structure tied{{0, 0, 0, 1, 1, 1}, {2, 0, 0, 0, 2, 0, 0, 0, 2}, {1, 1, 1}};
  Structure nearly_tied{{0, 0, 0}};
  for (int step = 9; step > 0; --step) {
    const double radius = 2 + 1e-10 * step;
    nearly_tied.positions.insert(nearly_tied.positions.end(),
                                 {radius * std::cos(step * step), radius * std::sin(step * step), 0});
  }
  const Structure structure = std::array{random_batch(random, 12), tied, droplet(random), nearly_tied}[kind];
  const SearchOptions options{kind == 2 ? 1.1 : 3.0, false, false, structure.n_atoms() - 1};
  const std::int64_t n_rows = options.n_centers;

  std::vector<std::vector<std::pair<double, Pair>>> rows(n_rows);
  for (const Pair& pair : structure.by_brute_force(options, kind >= 2 ? 0 : 6)) {
    // The two images of an atom itself are equally far, however the lengths are rounded.
    rows[pair[0]].emplace_back(std::round(structure.length(pair) * 1e12), pair);
  }
  Indices indices(n_rows * k, -1);
  std::vector<std::int32_t> shifts(3 * n_rows * k);
  std::vector<std::int32_t> dropped;
  Expected vectors(3 * n_rows * k);
  for (std::int64_t atom = 0; atom < n_rows; ++atom) {
    std::sort(rows[atom].begin(), rows[atom].end());
    const auto size = std::int64_t(rows[atom].size());
    dropped.push_back(int(std::max<std::int64_t>(size - k, 0)));
    for (std::int64_t place = 0; place < 3 * std::min(size, k); ++place) {
      const Pair& pair = rows[atom][place / 3].second;
      indices[atom * k + place / 3] = pair[1];
      shifts[3 * atom * k + place] = int(pair[2 + place % 3]);
      vectors.add(3 * atom * k + place, structure.component(pair, int(place % 3)));
      vectors.magnitudes[3 * atom * k + place] = 30;  // Its terms cancel.
    }
  }

  const Counted<Configuration> search(structure, options);
  Indices own_indices(structure.n_atoms());
  std::iota(own_indices.begin(), own_indices.end(), 0);
  const auto atom_species = upload(own_indices);
  const auto indices_out = poisoned<std::int64_t>(n_rows * k);
  const auto species_out = poisoned<std::int64_t>(n_rows * k);
  const auto shifts_out = poisoned<std::int32_t>(3 * n_rows * k);
  const auto vectors_out = poisoned<double>(3 * n_rows * k);
  const auto dropped_out = poisoned<std::int32_t>(n_rows);
  const auto status = poisoned<std::int32_t>(1);
  const auto outcome = poisoned<std::int32_t>(1);
  const NearestArrays<Space, double> output{View<Space, std::int64_t**>(indices_out.data(), n_rows, k),
                                            View<Space, std::int32_t***>(shifts_out.data(), n_rows, k, 3),
                                            View<Space, double***>(vectors_out.data(), n_rows, k, 3),
                                            View<Space, std::int64_t**>(species_out.data(), n_rows, k),
                                            dropped_out,
                                            View<Space, std::int32_t>(status.data()),
                                            View<Space, std::int32_t>(outcome.data())};
  const auto workspace = poisoned<std::byte>(write_nearest_workspace(n_rows, k));
  checked_launch_count(search.space, [&] {
    write_nearest(search.space, search.systems, options, search.on_device, atom_species, output, search.workspace,
                  workspace, Configuration::schedule());
  });
  CHECK((download(indices_out) == indices));
  CHECK((download(species_out) == indices));
  CHECK((download(shifts_out) == shifts));
  CHECK(vectors.mismatches(download(vectors_out)) == 0);
  CHECK(download(dropped_out) == dropped);
  CHECK(download(status)[0] == 0);
  CHECK(download(outcome)[0] ==
        (*std::max_element(dropped.begin(), dropped.end()) > 0 ? table_truncated : table_complete));
}

TEMPLATE_LIST_TEST_CASE("The nearest neighbours come by distance, index and shift", "", Schedules) {
  const std::int64_t k = GENERATE(0, 5, 70);
  check_nearest<TestType>(k, GENERATE(0, 1, 2, 3));
}

TEST_CASE("Lists and tables are right in teams of 64", "[wide]") {
  std::mt19937 random(5);
  const Structure structure = random_batch(random, 4, 5);
  for (const SearchOptions& options : {SearchOptions{3.0}, SearchOptions{3.0, true, true, structure.n_atoms() / 2}})
    check_list(List(Counted<Wide>(structure, options)), structure.by_brute_force(options, 2));
  check_nearest<Wide>(5, 0);
}

/// A few centres among ghosts that crowd two bins.
Structure crowd(int n_atoms) {
  std::mt19937 random(6);
  Structure structure{random_values<double>(random, std::int64_t{3} * n_atoms)};
  for (std::size_t k = 0; k < structure.positions.size(); ++k) structure.positions[k] += k % 3 == 2 ? 0 : 1;
  return structure;
}

TEMPLATE_LIST_TEST_CASE("Ghosts that crowd their bins are listed, in the order of the CPU form", "", Schedules) {
  const Structure structure = crowd(GENERATE(2048, 5001));
  const SearchOptions options{2.1, GENERATE(false, true), true, 3};
  const List list(Counted<TestType>(structure, options));
  check_list(list, structure.by_brute_force(options, 0));
  CHECK((list.pairs() == List(Counted<Tuned>(structure, options)).pairs()));
}

TEST_CASE("Ghosts that crowd a bin are listed in teams of 64", "[wide]") {
  const SearchOptions options{2.1, false, false, 1};
  const Structure structure = crowd(2100);
  CHECK((List(Counted<Wide>(structure, options)).pairs() == List(Counted<Tuned>(structure, options)).pairs()));
}

TEMPLATE_LIST_TEST_CASE("The pairs that are foreseen in a tiny cell are no more than are found", "", Schedules) {
  std::mt19937 random(GENERATE(range(0, 6)));
  Structure structure = random_batch(random, 6, 4);
  const int n_short = GENERATE(1, 2, 3);
  const double scale = std::pow(3e-4, 1.0 / n_short);
  for (std::size_t k = 0; k < structure.cells.size(); ++k) structure.cells[k] *= int(k % 9 / 3) < n_short ? scale : 1;
  for (double& value : structure.positions) value *= 0.25;
  for (std::int64_t atom = 0; atom < structure.n_atoms(); ++atom) structure.mask.push_back(random() % 4 == 0 ? 0 : 1);
  const SearchSummary summary = Counted<TestType>(structure, {2.0, false, false, structure.n_atoms() * 3 / 4}).summary;
  CHECK(summary.pairs_lower_bound <= summary.n_pairs);
  // The search's early estimate of the pairs leaves out the images along a long axis.
  CHECK(summary.pairs_lower_bound > summary.n_pairs / (n_short == 3 ? 30 : 100));
}

TEST_CASE("A search runs only if the skin check asks for it") {
  const double step = GENERATE(0.49, 0.51);
  const Structure moved{{step, 0, 0, 2, 0, 0}};
  const Uploaded then(Structure{{0, 0, 0, 2, 0, 0}});
  const Uploaded now(moved);
  const Array<bool> stale("stale");
  checked_launch_count(Space(), [&] { check_skin(Space(), now.systems, then.systems, 2.0, 1.0, {}, stale); });
  const Counted<Tuned> search(moved, {3.0, false, true, -1, stale.data()});
  CHECK(search.summary.n_pairs == (step > 0.5 ? 2 : 0));
}

TEMPLATE_LIST_TEST_CASE("Faults name their atom or system", "", Schedules) {
  const auto fault_of = [](const Structure& structure, double cutoff) {
    const SearchSummary summary = Counted<TestType>(structure, {cutoff}).summary;
    return std::make_pair(summary.fault(), summary.culprit());
  };
  const auto fault = [](Fault kind, std::int64_t culprit) { return std::make_pair(std::int32_t{kind}, culprit); };
  const std::vector<double> cube{2, 0, 0, 0, 2, 0, 0, 0, 2};
  CHECK(fault_of({{0, 0, 0, 0, NAN, 0}}, 1) == fault(position_not_finite, 1));
  CHECK(fault_of({{0, 0, 0, 0, 1e12, 0}, cube}, 1) == fault(position_too_far, 1));
  CHECK(fault_of({{0, 0, 0, 1, 1, 1}, {}, {}, {1, 0}}, 1) == fault(batch_malformed, 1));
  CHECK(fault_of({{0, 0, 0}, {2, 0, 0, 0, 2, 0, 2, 2, 0}}, 1) == fault(cell_singular, 0));
  CHECK(fault_of({{0, 0, 0}, cube}, 1e5) == fault(too_many_pairs, 0));
}

TEMPLATE_TEST_CASE("Pair vectors and their transpose equal plain loops", "", Tuned, Portable) {
  std::mt19937 random(8);
  const Structure structure = random_batch(random, 6);
  const Counted<Tuned> search(structure, {3.0});
  const List found(search);
  const std::vector<Pair> list = found.pairs();
  const std::int64_t n_atoms = structure.n_atoms();
  const auto n_pairs = std::int64_t(list.size());
  std::vector<double> atom_cells(9 * n_atoms);
  for (std::int64_t k = 0; k < 9 * n_atoms; ++k)
    atom_cells[k] = structure.cells[9 * structure.system_of(k / 9) + k % 9];
  const auto weights = random_values<double>(random, 3 * n_pairs);

  Expected vectors(3 * n_pairs);
  Expected for_positions(3 * n_atoms);
  Expected for_cells(9 * n_atoms);
  for (std::int64_t k = 0; k < 3 * n_pairs; ++k) {
    const Pair& pair = list[k / 3];
    vectors.add(k, structure.component(pair, int(k % 3)));
    vectors.magnitudes[k] = 30;  // Its terms cancel.
    for_positions.add(3 * pair[1] + k % 3, weights[k]);
    for_positions.add(3 * pair[0] + k % 3, -weights[k]);
    for (std::int64_t axis = 0; axis < 3; ++axis)
      for_cells.add(9 * pair[0] + 3 * axis + k % 3, double(pair[2 + axis]) * weights[k]);
  }

  const Pairs<Space> pairs{{found.first, found.first_offsets, {}, found.status},
                           {found.second, found.second_offsets, found.second_order, found.status}};
  const auto rows = [](const Array<double*>& array) {
    return View<Space, double**>(array.data(), array.size() / 3, 3);
  };
  const auto matrices = [&](const Array<double*>& array) {
    return View<Space, double***>(array.data(), n_atoms, 3, 3);
  };
  const auto cells_in = upload(atom_cells);
  const auto weights_in = upload(weights);
  const auto vectors_out = poisoned<double>(3 * n_pairs);
  const auto positions_out = poisoned<double>(3 * n_atoms);
  const auto cells_out = poisoned<double>(9 * n_atoms);
  const Space space = TestType::space();
  const auto n_launches = checked_launch_count(space, [&] {
    pair_vectors(space, rows(search.positions), matrices(cells_in), pairs, found.shift_rows(), 0, rows(vectors_out));
    pair_vectors_transpose(space, rows(weights_in), pairs, found.shift_rows(), rows(positions_out), matrices(cells_out),
                           TestType::schedule());
  });
  CHECK(n_launches == 2);
  CHECK(vectors.mismatches(download(vectors_out)) == 0);
  CHECK(for_positions.mismatches(download(positions_out)) == 0);
  CHECK(for_cells.mismatches(download(cells_out)) == 0);
}

}  // namespace
}  // namespace kmlip::testing
