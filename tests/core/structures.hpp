// Makes batches of systems, and finds their pairs both by brute force and with kmlip's search.
#pragma once

#include <algorithm>
#include <array>
#include <kmlip/neighbors.hpp>
#include <set>

#include "support.hpp"

namespace kmlip::testing {

using Pair = std::array<std::int64_t, 5>;  // first, second and the shift

struct Structure {
  std::vector<double> positions;
  std::vector<double> cells{};
  std::vector<std::uint8_t> pbc{};
  Indices batch{};
  std::vector<std::uint8_t> mask{};

  std::int64_t n_atoms() const { return std::int64_t(positions.size() / 3); }
  std::int64_t system_of(std::int64_t atom) const { return batch.empty() ? 0 : batch[atom]; }

  double component(const Pair& pair, int axis) const {
    double value = positions[3 * pair[1] + axis] - positions[3 * pair[0] + axis];
    for (int k = 0; k < 3 && !cells.empty(); ++k) {
      value += double(pair[2 + k]) * cells[9 * system_of(pair[0]) + 3 * k + axis];
    }
    return value;
  }
  double length(const Pair& pair) const {
    return std::sqrt(std::pow(component(pair, 0), 2) + std::pow(component(pair, 1), 2) +
                     std::pow(component(pair, 2), 2));
  }

  std::set<Pair> by_brute_force(const SearchOptions& options, int reach) const {
    std::set<Pair> pairs;
    const int side = 2 * reach + 1;
    for (std::int64_t k = 0; k < (options.n_centers < 0 ? n_atoms() : options.n_centers) * n_atoms(); ++k) {
      const std::int64_t i = k / n_atoms();
      const std::int64_t j = k % n_atoms();
      if (system_of(i) != system_of(j) || (!mask.empty() && (mask[i] == 0 || mask[j] == 0))) continue;
      for (int image = 0; image < side * side * side; ++image) {
        const Pair pair{i, j, image % side - reach, image / side % side - reach, image / side / side - reach};
        bool allowed = options.half ? pair > Pair{i, i, 0, 0, 0} : pair != Pair{i, i, 0, 0, 0};
        for (int axis = 0; axis < 3; ++axis) allowed &= pair[2 + axis] == 0 || pbc[3 * system_of(i) + axis] != 0;
        if (allowed && length(pair) < options.cutoff) pairs.insert(pair);
      }
    }
    return pairs;
  }
};

/// Returns sheared cells with some atoms outside them. Their widths are from under half of the cutoff of 3 to several
/// times it.
inline Structure random_batch(std::mt19937& random, int n_systems, double thinnest = 1.4) {
  Structure structure;
  for (int system = 0; system < n_systems; ++system) {
    const double size = std::max(thinnest, std::array{1.4, 4.0, 7.0, 11.0}[random() % 4]);
    const auto shear = random_values<double>(random, 9);
    for (int k = 0; k < 9; ++k) {
      structure.cells.push_back(size * (k % 4 == 0 ? std::copysign(1.0, shear[k]) : 0.2 * shear[k]));
    }
    for (int axis = 0; axis < 3; ++axis) structure.pbc.push_back(random() % 4 == 0 ? 0 : 1);
    const auto n_atoms = std::int64_t(random() % std::size_t(3 * size));
    for (const double value : random_values<double>(random, 3 * n_atoms)) {
      structure.positions.push_back(0.7 * size * value);
    }
    structure.batch.insert(structure.batch.end(), n_atoms, system);
  }
  return structure;
}

struct Uploaded {
  Array<double*> positions, cells;
  Array<std::uint8_t*> pbc, mask;
  Array<std::int64_t*> batch;
  Systems<Space, double> systems;

  explicit Uploaded(const Structure& structure)
      : positions(upload(structure.positions)),
        cells(upload(structure.cells)),
        pbc(upload(structure.pbc)),
        mask(upload(structure.mask)),
        batch(upload(structure.batch)),
        systems{View<Space, const double**>(positions.data(), structure.n_atoms(), 3),
                View<Space, const double***>(cells.data(), cells.size() / 9, 3, 3),
                View<Space, const bool**>(reinterpret_cast<const bool*>(pbc.data()), pbc.size() / 3, 3), batch,
                View<Space, const bool*>(reinterpret_cast<const bool*>(mask.data()), mask.size())} {}
};

template <class Configuration>
struct Counted : Uploaded {
  SearchOptions options;
  std::int64_t n_atoms, n_centers;
  Space space = Configuration::space();
  Array<std::byte*> workspace;
  Array<SearchSummary> on_device{"summary"};
  SearchSummary summary{};
  std::size_t n_launches = 0;

  Counted(const Structure& structure, const SearchOptions& given)
      : Uploaded(structure),
        options(given),
        n_atoms(structure.n_atoms()),
        n_centers(given.n_centers < 0 ? n_atoms : given.n_centers),
        workspace(poisoned<std::byte>(search_workspace(systems, options, Configuration::schedule()))) {
    n_launches = checked_launch_count(
        space, [&] { count_neighbors(space, systems, options, on_device, workspace, Configuration::schedule()); });
    summary = download(on_device)[0];
  }
};

struct List {
  Array<std::int64_t*> first, second, systems;
  Array<std::int32_t*> shifts, first_offsets, second_offsets, second_order, system_offsets;
  Array<std::int64_t> count{"count"};
  Array<std::int32_t> status{"status"};
  std::size_t n_launches;

  template <class Configuration>
  explicit List(const Counted<Configuration>& search, std::int64_t spare = 0)
      : first(poisoned<std::int64_t>(search.summary.n_pairs + spare)),
        second(poisoned<std::int64_t>(capacity())),
        systems(poisoned<std::int64_t>(search.n_atoms)),
        shifts(poisoned<std::int32_t>(3 * capacity())),
        first_offsets(poisoned<std::int32_t>(search.n_centers + 1)),
        second_offsets(poisoned<std::int32_t>(search.n_atoms + 1)),
        second_order(poisoned<std::int32_t>(capacity())),
        system_offsets(poisoned<std::int32_t>(search.summary.n_systems + 1)) {
    const auto workspace = poisoned<std::byte>(write_neighbors_workspace(capacity(), search.options));
    const NeighborArrays<Space> output{first,        second,  shift_rows(),   first_offsets, second_offsets,
                                       second_order, systems, system_offsets, count,         status};
    n_launches = search.n_launches + checked_launch_count(search.space, [&] {
                   write_neighbors(search.space, search.systems, search.options, search.on_device, output,
                                   search.workspace, workspace, Configuration::schedule());
                 });
  }

  std::int64_t capacity() const { return std::int64_t(first.size()); }
  View<Space, std::int32_t**> shift_rows() const { return View<Space, std::int32_t**>(shifts.data(), capacity(), 3); }

  std::vector<Pair> pairs() const {
    const auto i = download(first);
    const auto j = download(second);
    const auto s = download(shifts);
    std::vector<Pair> list(i.size());
    for (std::size_t k = 0; k < i.size(); ++k) list[k] = {i[k], j[k], s[3 * k], s[3 * k + 1], s[3 * k + 2]};
    return list;
  }
};

}  // namespace kmlip::testing
