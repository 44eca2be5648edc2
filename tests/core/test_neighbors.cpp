#include <algorithm>
#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <kmlip/neighbors.hpp>
#include <set>

#include "support.hpp"

namespace kmlip::testing {
namespace {

using Pair = std::array<std::int64_t, 5>;  // first, second and the shift

struct Structure {
  std::vector<double> positions;
  std::vector<double> cells;
  std::vector<std::uint8_t> pbc;
  Indices batch;

  std::int64_t n_atoms() const { return std::int64_t(positions.size() / 3); }
  std::int64_t system_of(std::int64_t atom) const { return batch.empty() ? 0 : batch[atom]; }

  double component(const Pair& pair, int axis) const {
    double value = positions[3 * pair[1] + axis] - positions[3 * pair[0] + axis];
    for (int k = 0; k < 3 && !cells.empty(); ++k)
      value += double(pair[2 + k]) * cells[9 * system_of(pair[0]) + 3 * k + axis];
    return value;
  }

  std::set<Pair> by_brute_force(double cutoff, int reach) const {
    std::set<Pair> pairs;
    const int side = 2 * reach + 1;
    for (std::int64_t k = 0; k < n_atoms() * n_atoms(); ++k) {
      for (int image = 0; image < side * side * side && system_of(k / n_atoms()) == system_of(k % n_atoms()); ++image) {
        const Pair pair{k / n_atoms(), k % n_atoms(), image % side - reach, image / side % side - reach,
                        image / side / side - reach};
        bool allowed = pair != Pair{pair[0], pair[0], 0, 0, 0};
        for (int axis = 0; axis < 3; ++axis) allowed &= pair[2 + axis] == 0 || pbc[3 * system_of(pair[0]) + axis] != 0;
        if (allowed && std::hypot(component(pair, 0), component(pair, 1), component(pair, 2)) < cutoff)
          pairs.insert(pair);
      }
    }
    return pairs;
  }
};

struct Search {
  Array<double*> positions, cells;
  Array<std::uint8_t*> pbc;
  Array<std::int64_t*> batch, first, second, systems;
  Array<std::int32_t*> offsets, shifts, second_order, system_offsets;
  SearchSummary summary{};
  std::size_t n_launches = 0;

  Search(const Structure& structure, double cutoff)
      : positions(upload(structure.positions)),
        cells(upload(structure.cells)),
        pbc(upload(structure.pbc)),
        batch(upload(structure.batch)),
        offsets(poisoned<std::int32_t>(structure.n_atoms() + 1)) {
    const Systems<Space, double> input{
        View<Space, const double**>(positions.data(), structure.n_atoms(), 3),
        View<Space, const double***>(cells.data(), cells.size() / 9, 3, 3),
        View<Space, const bool**>(reinterpret_cast<const bool*>(pbc.data()), pbc.size() / 3, 3), batch};
    const auto workspace = poisoned<std::byte>(search_workspace(structure.n_atoms(), std::int64_t(cells.size() / 9)));
    const auto on_device = poisoned<SearchSummary>(1);
    n_launches = checked_launch_count(Space(), [&] {
      count_neighbors(Space(), input, cutoff, offsets, View<Space, SearchSummary>(on_device.data()), workspace,
                      Tuned::schedule());
    });
    summary = download(on_device)[0];
    if (summary.fault() != 0) return;

    first = poisoned<std::int64_t>(summary.n_pairs);
    second = poisoned<std::int64_t>(summary.n_pairs);
    shifts = poisoned<std::int32_t>(3 * summary.n_pairs);
    second_order = poisoned<std::int32_t>(summary.n_pairs);
    systems = poisoned<std::int64_t>(structure.n_atoms());
    system_offsets = poisoned<std::int32_t>(summary.n_systems + 1);
    const auto reverse_workspace = poisoned<std::byte>(reverse_pairs_workspace(summary.n_pairs));
    const NeighborArrays<Space> output{first, second, shift_rows(), second_order, systems, system_offsets};
    n_launches += checked_launch_count(Space(), [&] {
      write_neighbors(Space(), input, cutoff, offsets, summary, output, workspace, reverse_workspace);
    });
  }

  View<Space, std::int32_t**> shift_rows() const {
    return View<Space, std::int32_t**>(shifts.data(), summary.n_pairs, 3);
  }

  std::vector<Pair> pairs() const {
    const auto i = download(first);
    const auto j = download(second);
    const auto s = download(shifts);
    std::vector<Pair> list(i.size());
    for (std::size_t k = 0; k < i.size(); ++k) list[k] = {i[k], j[k], s[3 * k], s[3 * k + 1], s[3 * k + 2]};
    return list;
  }
};

/// Sheared cells, from under half the cutoff of 3 to several times it, with atoms outside them.
Structure random_batch(std::mt19937& random, int n_systems) {
  Structure structure;
  for (int system = 0; system < n_systems; ++system) {
    const double size = std::array{1.4, 4.0, 10.0}[random() % 3];
    const auto shear = random_values<double>(random, 9);
    for (int k = 0; k < 9; ++k)
      structure.cells.push_back(size * (k % 4 == 0 ? std::copysign(1.0, shear[k]) : 0.2 * shear[k]));
    for (int axis = 0; axis < 3; ++axis) structure.pbc.push_back(random() % 4 == 0 ? 0 : 1);
    const auto n_atoms = std::int64_t(random() % std::size_t(2 * size));
    for (const double value : random_values<double>(random, 3 * n_atoms))
      structure.positions.push_back(0.7 * size * value);
    structure.batch.insert(structure.batch.end(), n_atoms, system);
  }
  return structure;
}

TEST_CASE("A ragged batch has the pairs that brute force finds") {
  std::mt19937 random(GENERATE(1, 2, 3, 4, 5, 6));
  const Structure structure = random_batch(random, 8);
  const Search search(structure, 3.0);
  REQUIRE(search.summary.fault() == 0);
  const std::vector<Pair> pairs = search.pairs();
  const std::set<Pair> expected = structure.by_brute_force(3.0, 6);
  CHECK(pairs.size() == expected.size());
  CHECK(std::set<Pair>(pairs.begin(), pairs.end()) == expected);
  CHECK(download(search.systems) == structure.batch);
  CHECK(search.summary.n_systems == 8);

  const auto offsets = download(search.offsets);
  const auto reverse = download(search.second_order);
  int misplaced = 0;
  for (int k = 0; k < int(pairs.size()); ++k) {
    const Pair& pair = pairs[k];
    misplaced += k >= offsets[pair[0]] && k < offsets[pair[0] + 1] ? 0 : 1;
    misplaced += pairs[reverse[k]] == Pair{pair[1], pair[0], -pair[2], -pair[3], -pair[4]} ? 0 : 1;
  }
  CHECK(misplaced == 0);
}

TEST_CASE("The launches of a search are bounded, whatever the number of systems") {
  std::mt19937 random(7);
  CHECK(Search(random_batch(random, GENERATE(3, 1000)), 3.0).n_launches <= 29);
}

TEST_CASE("Faults name their atom or system") {
  const auto fault_of = [](const Structure& structure, double cutoff) {
    const SearchSummary summary = Search(structure, cutoff).summary;
    return std::make_pair(summary.fault(), summary.culprit());
  };
  const auto fault = [](Fault kind, std::int64_t culprit) { return std::make_pair(std::int32_t{kind}, culprit); };
  const std::vector<double> cube{2, 0, 0, 0, 2, 0, 0, 0, 2};
  CHECK(fault_of({{0, 0, 0, 0, NAN, 0}, {}, {}, {}}, 1) == fault(position_not_finite, 1));
  CHECK(fault_of({{0, 0, 0, 0, 1e12, 0}, cube, {}, {}}, 1) == fault(position_too_far, 1));
  CHECK(fault_of({{0, 0, 0, 1, 1, 1}, {}, {}, {1, 0}}, 1) == fault(batch_malformed, 1));
  CHECK(fault_of({{0, 0, 0}, {2, 0, 0, 0, 2, 0, 2, 2, 0}, {}, {}}, 1) == fault(cell_singular, 0));
  CHECK(fault_of({{0, 0, 0}, cube, {}, {}}, 1e5) == fault(too_many_pairs, 0));
}

TEST_CASE("Pair vectors and their transpose equal plain loops") {
  std::mt19937 random(8);
  const Structure structure = random_batch(random, 6);
  const Search search(structure, 3.0);
  const std::vector<Pair> list = search.pairs();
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

  const Array<std::int32_t> status("status");
  const Pairs<Space> pairs{{search.first, search.offsets, {}, status},
                           {search.second, search.offsets, search.second_order, status}};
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
  const auto n_launches = checked_launch_count(Space(), [&] {
    pair_vectors(Space(), rows(search.positions), matrices(cells_in), pairs, search.shift_rows(), 0, rows(vectors_out));
    pair_vectors_transpose(Space(), rows(weights_in), pairs, search.shift_rows(), rows(positions_out),
                           matrices(cells_out));
  });
  CHECK(n_launches == 2);
  CHECK(vectors.mismatches(download(vectors_out)) == 0);
  CHECK(for_positions.mismatches(download(positions_out)) == 0);
  CHECK(for_cells.mismatches(download(cells_out)) == 0);
}

}  // namespace
}  // namespace kmlip::testing
