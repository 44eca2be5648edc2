#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <kmlip/detail/potential/dense_layer.hpp>
#include <kmlip/potential.hpp>
#include <map>
#include <numeric>

#include "plain_potential.hpp"
#include "random_models.hpp"
#include "support.hpp"

namespace kmlip::testing {
namespace {

using Numbers = std::vector<double>;

template <class Configuration>
using PotentialWith = Potential<Space, typename Configuration::Scalar, decltype(Configuration::schedule())>;

template <class Configuration>
PotentialWith<Configuration> potential_of(const ModelContents& contents) {
  return {Configuration::space(), contents, Configuration::schedule()};
}

/// Between them they have every order, bands wider than a round, layers wider than a tile, and absent elements.
ModelContents numbered_model(int index) {
  RandomModel model({8, 6, 1});
  const std::vector<std::vector<int>> widths{{70, 9}, {5}, {20, 17, 33}};
  if (index == 0) model.add_hipnn({4.0, 0, 20, 8, 3, 1});
  if (index == 1) model.add_hipnn({4.5, 1, 7, 47, 2, 0, 0.05}).with_core(1.9);
  if (index == 2) model.add_hipnn({3.5, 2, 140, 3, 2, 0});
  // This has too many sensitivities for sums by element, as has the second.
  if (index == 4) model.add_hipnn({3.5, 2, 70, 43, 1, 0});
  if (index == 3) model.add_ani(widths).add_ani(widths).add_hipnn({3.0, 2, 4, 4, 2, 1}).add_ani(widths).with_core(1.9);
  return model.contents;
}

/// Hydrogen and oxygen on a shaken lattice in a sheared cell, with about 50 neighbours within 5 Å.
PeriodicAtoms lattice_of_atoms(int n_along_x = 3) {
  std::mt19937 random(n_along_x);
  PeriodicAtoms atoms{{}, {}, {2.1 * n_along_x, 0, 0, 0.4, 6.3, 0, -0.3, 0.2, 6.3}};
  for (int site = 0; site < 9 * n_along_x; ++site) {
    atoms.numbers.push_back(random() % 3 == 0 ? 8 : 1);
    const Numbers noise = random_values<double>(random, 3);
    const std::array place{site / 9, site / 3 % 3, site % 3};
    for (int a = 0; a < 3; ++a) atoms.positions.push_back(2.1 * (place[a] + 0.5) + 0.5 * noise[a]);
  }
  return atoms;
}

/// Atoms on the device, and poisoned arrays for their results. Without a cell they have open boundaries.
struct Evaluated {
  std::int64_t n_atoms;
  Array<std::int64_t*> numbers;
  Array<double*> positions, cell, energy, atom_energies, forces, virial, atom_virials;
  Array<std::int32_t*> status = poisoned<std::int32_t>(1);

  explicit Evaluated(const PeriodicAtoms& atoms)
      : n_atoms(atoms.size()),
        numbers(upload(atoms.numbers)),
        positions(upload(atoms.positions)),
        cell(upload(atoms.cell)),
        energy(poisoned<double>(1)),
        atom_energies(poisoned<double>(n_atoms)),
        forces(poisoned<double>(3 * n_atoms)),
        virial(poisoned<double>(9)),
        atom_virials(poisoned<double>(9 * n_atoms)) {}

  Systems<Space, double> systems() const {
    return {View<Space, const double**>(positions.data(), n_atoms, 3),
            View<Space, const double***>(cell.data(), cell.size() / 9, 3, 3)};
  }
  PotentialResults<Space> results() const {
    PotentialResults<Space> all{energy, atom_energies, View<Space, double**>(forces.data(), n_atoms, 3),
                                View<Space, double***>(virial.data(), 1, 3, 3),
                                View<Space, double***>(atom_virials.data(), n_atoms, 3, 3)};
    all.status = View<Space, std::int32_t>(status.data());
    return all;
  }

  template <class Configuration>
  Evaluated& by(PotentialWith<Configuration>& potential,
                const Ghosts<Space, typename Configuration::Scalar>& ghosts = {}) {
    const Space space = Configuration::space();
    potential.evaluate(space, systems(), numbers, results(), ghosts);
    space.fence();
    return *this;
  }
};

/// The largest difference over the largest expected value. It is NaN if any value is.
double relative_error(const Numbers& actual, const Numbers& expected) {
  REQUIRE(actual.size() == expected.size());
  double error = 0;
  double scale = 0;
  for (std::size_t k = 0; k < actual.size(); ++k) {
    if (std::isnan(actual[k] - expected[k])) return NAN;
    error = std::max(error, std::abs(actual[k] - expected[k]));
    scale = std::max(scale, std::abs(expected[k]));
  }
  return error / scale;
}

template <class Configuration>
constexpr double tolerance_of = sizeof(typename Configuration::Scalar) == 4 ? 2e-5 : 1e-12;

template <class Configuration>
void check_against_plain_loops(const ModelContents& contents) {
  const PeriodicAtoms atoms = lattice_of_atoms();
  auto potential = potential_of<Configuration>(contents);
  const Evaluated found = Evaluated(atoms).by<Configuration>(potential);
  const Numbers expected = plain_atom_energies(contents, atoms);
  CHECK(download(found.status)[0] == 0);
  CHECK(relative_error(download(found.atom_energies), expected) < tolerance_of<Configuration>);
  const Numbers own = download(found.atom_energies);
  CHECK(relative_error(download(found.energy), {std::accumulate(own.begin(), own.end(), 0.0)}) < 1e-13);

  // One random direction tests every force, and one random strain every entry of the virial.
  std::mt19937 random(1);
  const auto check_slope = [&](const Numbers& derivatives, const auto& move) {
    const Numbers direction = random_values<double>(random, std::int64_t(derivatives.size()));
    const double slope =
        plain_slope(contents, atoms, [&](PeriodicAtoms& moved, double step) { move(moved, direction, step); });
    const double norm = std::sqrt(std::inner_product(derivatives.begin(), derivatives.end(), derivatives.begin(), 0.0));
    CHECK(std::abs(std::inner_product(direction.begin(), direction.end(), derivatives.begin(), slope)) <
          std::max(1e-6, tolerance_of<Configuration>) * norm);
  };
  check_slope(download(found.forces), [](PeriodicAtoms& moved, const Numbers& direction, double step) {
    for (std::size_t k = 0; k < direction.size(); ++k) moved.positions[k] += step * direction[k];
  });
  check_slope(download(found.virial), [](PeriodicAtoms& moved, const Numbers& strain, double step) {
    for (Numbers* const rows : {&moved.positions, &moved.cell}) {
      const Numbers before = *rows;
      for (std::size_t k = 0; k < 3 * before.size(); ++k)
        (*rows)[k / 9 * 3 + k % 3] += step * before[k / 3] * strain[k % 9];
    }
  });
}

TEMPLATE_LIST_TEST_CASE("A potential gives the energies of plain loops, and their slopes", "", Configurations) {
  check_against_plain_loops<TestType>(numbered_model(GENERATE(0, 1, 2, 3, 4)));
}

TEMPLATE_LIST_TEST_CASE("A potential is right for a system that fills the largest tiles", "", Configurations) {
  RandomModel model({8, 1});
  const ModelContents contents = model.add_hipnn({2.4, 0, 50, 2, 2, 0}).contents;
  auto potential = potential_of<TestType>(contents);
  const PeriodicAtoms atoms = lattice_of_atoms(1840);
  potential.set_chunk_size(atoms.size());
  const Evaluated whole = Evaluated(atoms).by<TestType>(potential);
  // Small chunks take the smallest tiles, which the test above compares with plain loops.
  for (const int chunk_size : {1000, 6000}) {
    potential.set_chunk_size(chunk_size);
    const Evaluated in_chunks = Evaluated(atoms).by<TestType>(potential);
    CHECK(relative_error(download(whole.atom_energies), download(in_chunks.atom_energies)) == 0);
    CHECK(relative_error(download(whole.forces), download(in_chunks.forces)) == 0);
  }
}

TEMPLATE_TEST_CASE("A dense layer of training takes strided weights, and either activates or applies a slope", "",
                   Tuned, Portable) {
  using Schedule = std::conditional_t<on_cpu, decltype(TestType::schedule()), backend::Schedule>;
  constexpr std::int64_t n_rows = 37, depth = 53, n_columns = 48;
  const bool activates = GENERATE(false, true);
  std::mt19937 random(6);
  const auto [input, weights, bias, addend] =
      std::tuple{random_values<float>(random, n_rows * depth), random_values<float>(random, depth * n_columns),
                 random_values<float>(random, n_columns), random_values<float>(random, n_rows * n_columns)};
  const std::array given{upload(input), upload(weights), upload(bias), upload(addend)};
  const std::array found{poisoned<float>(n_rows * n_columns), poisoned<float>(n_rows * n_columns),
                         poisoned<float>(64 * n_columns)};
  detail::dense_layer<Schedule>(
      Space(), detail::DenseLayer<float>{given[0].data(), given[1].data(), given[2].data(), given[3].data(),
                                         activates ? nullptr : given[3].data(), found[0].data(),
                                         activates ? found[1].data() : nullptr, found[2].data(), n_rows, depth,
                                         n_columns, 1, depth});
  const std::array results{download(found[0]), download(found[1])};
  int n_wrong = 0;
  for (std::int64_t k = 0; k < n_rows * n_columns; ++k) {
    double sum = double(bias[k % n_columns]) + addend[k];
    for (std::int64_t d = 0; d < depth; ++d)
      sum += double(input[k / n_columns * depth + d]) * weights[k % n_columns * depth + d];
    const auto differs = [&](int which, double right) { return !(std::abs(results[which][k] - right) < 2e-5); };
    n_wrong += int(activates ? differs(0, sum) || differs(1, std::log1p(std::exp(sum)))
                             : differs(0, sum / (1 + std::exp(-addend[k]))));
  }
  CHECK(n_wrong == 0);
}

#if !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)
TEST_CASE("The parts of a transposed product add up to plain loops, with the same bits on any number of threads") {
  const auto [n_rows, n_left, n_right] =
      GENERATE(table<std::int64_t, std::int64_t, std::int64_t>({{1, 16, 16}, {97, 80, 144}, {773, 144, 48}}));
  std::mt19937 random(7);
  const auto left = random_values<float>(random, n_rows * n_left);
  const auto right = random_values<float>(random, n_rows * n_right);
  detail::TransposedProduct<float> arrays{left.data(), right.data(), nullptr, n_rows, n_left, n_right};
  const std::int64_t size = n_left * n_right;
  const auto parts_on = [&](const Space& space) {
    const auto parts = poisoned<float>(arrays.n_parts() * size);
    arrays.parts = parts.data();
    detail::transposed_product(space, arrays);
    return download(parts);
  };
  const auto parts = parts_on(Tuned::space());
  CHECK(parts == parts_on(Portable::space()));
  int n_wrong = 0;
  for (std::int64_t k = 0; k < size; ++k) {
    double excess = 0;
    for (std::int64_t part = 0; part < arrays.n_parts(); ++part) excess += parts[part * size + k];
    for (std::int64_t row = 0; row < n_rows; ++row)
      excess -= double(left[row * n_left + k / n_right]) * right[row * n_right + k % n_right];
    n_wrong += int(!(std::abs(excess) < 5e-5));
  }
  CHECK(n_wrong == 0);
}
#endif

TEMPLATE_LIST_TEST_CASE("The size of the chunks changes no bit of a potential's results", "", Configurations) {
  auto potential = potential_of<TestType>(numbered_model(GENERATE(0, 3)));
  const PeriodicAtoms atoms = lattice_of_atoms(15);
  const Evaluated whole = Evaluated(atoms).by<TestType>(potential);
  potential.set_chunk_size(29);
  const Evaluated chunked = Evaluated(atoms).by<TestType>(potential);
  CHECK(download(chunked.atom_energies) == download(whole.atom_energies));
  CHECK(download(chunked.forces) == download(whole.forces));
  CHECK(download(chunked.atom_virials) == download(whole.atom_virials));
}

/// A slab of a cell along x: its own atoms, and then a ghost of every image that is within a cutoff of one of them.
struct Domain {
  PeriodicAtoms atoms;
  std::vector<int> owners;  // The index of each atom in the whole system.
  int n_local = 0;

  Domain(const PeriodicAtoms& whole, double begin, double end, double cutoff) {
    for (int atom = 0; atom < whole.size(); ++atom) {
      const double* const position = &whole.positions[3 * atom];
      if (position[0] >= begin && position[0] < end) add(whole, atom, {position[0], position[1], position[2]});
    }
    n_local = atoms.size();
    whole.for_each_image([&](int atom, const std::array<double, 3>& position) {
      double nearest = cutoff;
      for (int local = 0; local < n_local; ++local) {
        const double* const other = &atoms.positions[3 * local];
        nearest = std::min(nearest, std::hypot(position[0] - other[0], position[1] - other[1], position[2] - other[2]));
      }
      if (nearest > 0 && nearest < cutoff) add(whole, atom, position);
    });
  }

  void add(const PeriodicAtoms& whole, int atom, const std::array<double, 3>& position) {
    atoms.numbers.push_back(whole.numbers[atom]);
    atoms.positions.insert(atoms.positions.end(), position.begin(), position.end());
    owners.push_back(atom);
  }

  /// Adds the rows from `begin` to `end` to their owners' rows of `sums`.
  template <class Rows>
  void add_to_owners(const Rows& rows, int begin, int end, Numbers& sums) const {
    const std::size_t width = owners.empty() ? 0 : rows.size() / owners.size();
    for (std::size_t k = begin * width; k < end * width; ++k) sums.at(owners[k / width] * width + k % width) += rows[k];
  }
};

TEMPLATE_LIST_TEST_CASE("A system that is split into domains gives the results of the whole", "", Configurations) {
  using Scalar = typename TestType::Scalar;
  auto potential = potential_of<TestType>(numbered_model(GENERATE(0, 3)));
  potential.set_chunk_size(50);
  const PeriodicAtoms atoms = lattice_of_atoms(4);
  const Evaluated whole = Evaluated(atoms).by<TestType>(potential);
  const double cutoff = potential.cutoff();
  const std::vector<Domain> domains{{atoms, 0, 3, cutoff}, {atoms, 3, 3, cutoff}, {atoms, 3, 9, cutoff}};

  // The domains run one after another, so each exchange reads what all of them sent in the sweep before. Every sweep
  // makes one more exchange right.
  std::map<int, Numbers> received;
  std::map<int, Numbers> sent;
  std::array<Numbers, 3> sums;
  for (std::size_t sweep = 0; sweep <= sent.size(); ++sweep) {
    received = std::exchange(sent, {});
    sums = {Numbers(atoms.size()), Numbers(3 * atoms.size()), Numbers(9 * atoms.size())};
    for (const Domain& domain : domains) {
      int n_calls = 0;
      const auto exchange = [&](bool to_ghosts) {
        return [&, to_ghosts](const View<Space, Scalar**>& rows) {
          Kokkos::fence();
          const std::size_t width = potential.exchange_width();
          REQUIRE((rows.extent(0) == domain.owners.size() && rows.extent(1) == width));
          // The ghosts' features are not written yet.
          std::vector<Scalar> values =
              download(View<Space, Scalar**>(rows.data(), to_ghosts ? domain.n_local : rows.extent(0), width));
          values.resize(rows.size());
          Numbers &outgoing = sent[n_calls], &incoming = received[n_calls++];
          outgoing.resize(atoms.size() * width);
          incoming.resize(atoms.size() * width);
          domain.add_to_owners(values, to_ghosts ? 0 : domain.n_local, to_ghosts ? domain.n_local : domain.atoms.size(),
                               outgoing);
          for (std::size_t k = 0; k < values.size(); ++k) {
            const auto arrived = Scalar(incoming[domain.owners[k / width] * width + k % width]);
            if (to_ghosts == (k >= domain.n_local * width)) values[k] = to_ghosts ? arrived : values[k] + arrived;
          }
          Kokkos::deep_copy(View<Space, Scalar*>(rows.data(), rows.size()), upload(values));
        };
      };
      const Evaluated part =
          Evaluated(domain.atoms).by<TestType>(potential, {domain.n_local, exchange(true), exchange(false)});
      CHECK(n_calls == int(sent.size()));
      domain.add_to_owners(download(part.atom_energies), 0, domain.atoms.size(), sums[0]);
      domain.add_to_owners(download(part.forces), 0, domain.atoms.size(), sums[1]);
      domain.add_to_owners(download(part.atom_virials), 0, domain.atoms.size(), sums[2]);
    }
  }
  CHECK(sent.size() == (potential.n_members() == 1 ? 4 : 2));
  CHECK(relative_error(sums[0], download(whole.atom_energies)) < tolerance_of<TestType>);
  CHECK(relative_error(sums[1], download(whole.forces)) < tolerance_of<TestType>);
  CHECK(relative_error(sums[2], download(whole.atom_virials)) < tolerance_of<TestType>);
}

TEST_CASE("A potential gives each member's results, and with energies alone has no backward pass") {
  const ModelContents contents = numbered_model(3);
  auto potential = potential_of<With<Tuned, double>>(contents);
  const PeriodicAtoms atoms = lattice_of_atoms();
  const Evaluated found(atoms);
  const auto energies = poisoned<double>(4);
  const auto forces = poisoned<double>(4 * 3 * atoms.size());
  PotentialResults<Space> results{found.energy};
  results.member_energies = View<Space, double**>(energies.data(), 4, 1);
  const auto evaluate = [&] { potential.evaluate(Space(), found.systems(), found.numbers, results); };
  for (const std::string& label : watch(evaluate).kernels) CHECK(label.find("gradients") == std::string::npos);
  for (int member = 0; member < 4; ++member) {
    const Numbers expected = PlainMember(contents, member, atoms).energies;
    CHECK(relative_error({download(energies)[member]}, {std::accumulate(expected.begin(), expected.end(), 0.0)}) <
          1e-12);
  }
  results.member_forces = View<Space, double***>(forces.data(), 4, atoms.size(), 3);
  evaluate();
  const Numbers each = download(forces);
  Numbers mean(each.size() / 4);
  for (std::size_t k = 0; k < each.size(); ++k) mean[k % mean.size()] += each[k] / 4;
  CHECK(relative_error(mean, download(Evaluated(atoms).by<With<Tuned, double>>(potential).forces)) < 1e-12);
}

TEST_CASE("A warm potential allocates nothing, fences once, and stays on its instance") {
  const Space space = Portable::space();
  auto potential = potential_of<With<Portable, float>>(numbered_model(3));
  PeriodicAtoms atoms = lattice_of_atoms(6);
  const auto events_of = [&] {
    const Evaluated found(atoms);
    Events events = watch([&] { potential.evaluate(space, found.systems(), found.numbers, found.results()); });
    space.fence();
    return events;
  };
  CHECK(events_of().allocations >= 2);
  for (double& length : atoms.cell) length *= 0.99;  // This adds a few pairs.
  const Events warm = events_of();
  CHECK(warm.allocations == 0);
  CHECK(warm.fences == 1);
  if constexpr (!on_cpu) {
    for (const auto instance : warm.instances) CHECK(instance == Kokkos::Tools::Experimental::device_id(space));
  }
}

TEST_CASE("A potential names bad input, and stays usable") {
  using Catch::Matchers::ContainsSubstring;
  using Configuration = With<Tuned, double>;
  auto potential = potential_of<Configuration>(numbered_model(0));
  PeriodicAtoms atoms = lattice_of_atoms();
  const Evaluated good = Evaluated(atoms).by<Configuration>(potential);
  const Numbers expected = download(good.forces);
  const auto nothing = [](const auto& /*rows*/) {};
  const auto evaluate = [&](const PotentialResults<Space>& results, const Ghosts<Space, double>& ghosts = {}) {
    potential.evaluate(Space(), good.systems(), good.numbers, results, ghosts);
  };
  CHECK_THROWS_WITH(evaluate({}), ContainsSubstring("energies is required"));
  CHECK_THROWS_WITH(evaluate({good.virial}), ContainsSubstring("batch is required"));
  CHECK_THROWS_WITH(evaluate({good.energy, good.forces}), ContainsSubstring("atom_energies must have shape (27)"));
  CHECK_THROWS_WITH(evaluate(good.results(), {5, nothing}),
                    ContainsSubstring("needs copy_to_ghosts and add_to_owners"));
  CHECK_THROWS_WITH(evaluate(good.results(), {28, nothing, nothing}),
                    ContainsSubstring("n_local must be from 0 to 27"));
  PotentialResults<Space> with_spread = good.results();
  with_spread.energy_spread = good.energy;
  CHECK_THROWS_WITH(evaluate(with_spread, {5, nothing, nothing}), ContainsSubstring("spread cannot be computed"));
  atoms.numbers[4] = 7;
  CHECK_THROWS_WITH(Evaluated(atoms).by<Configuration>(potential), ContainsSubstring("[8, 6, 1]; got 7 for atom 4"));
  atoms.numbers[4] = 1;
  std::copy_n(atoms.positions.begin(), 3, atoms.positions.begin() + 3);
  const Evaluated coinciding = Evaluated(atoms).by<Configuration>(potential);
  CHECK(download(coinciding.status)[0] == atoms_coincide);
  CHECK(std::isnan(download(coinciding.energy)[0]));
  evaluate(good.results());
  CHECK(download(good.forces) == expected);
}

TEST_CASE("A potential refuses contents with any entry missing or of another shape") {
  RandomModel model({8, 1});
  const ModelContents good = model.add_hipnn({4.0, 2, 3, 2, 2, 1}).add_ani({{3, 2}, {4}}).contents;
  const auto load = [](const ModelContents& contents) { potential_of<With<Tuned, float>>(contents); };
  load(good);
  for (const auto& entry : good.metadata) {
    ModelContents changed = good;
    changed.metadata.erase(entry.first);
    CHECK_THROWS_WITH(load(changed), "kmlip: the model cannot be evaluated: it lacks " + entry.first);
  }
  for (const auto& entry : good.arrays) {
    std::array<ModelContents, 4> changed{good, good, good, good};
    changed[0].arrays.erase(entry.first);
    changed[1].arrays[entry.first].values.pop_back();
    changed[2].arrays[entry.first].shape.back() = std::int64_t{1} << 62;
    changed[3].arrays[entry.first].values.back() = 1e300;
    for (const ModelContents& contents : changed) CHECK_THROWS_AS(load(contents), std::invalid_argument);
  }
}

}  // namespace
}  // namespace kmlip::testing
