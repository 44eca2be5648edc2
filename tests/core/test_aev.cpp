#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <kmlip/aev.hpp>

#include "derivatives.hpp"
#include "shapes.hpp"

namespace kmlip::testing {
namespace {

/// Two molecules of one size in a small box, with some padding.
struct Molecules {
  static constexpr double radial_eta = 3, angular_eta = 2, zeta = 4.5;

  AevForm form;
  int size;
  Values radial_shifts, angular_shifts, sections, positions;
  Indices species;

  Molecules(const AevForm& shape, int n_atoms) : form(shape), size(n_atoms) {
    std::mt19937 random(n_atoms);
    const auto spread = [&](int count) {
      Values values = random_values<double>(random, count);
      for (double& value : values) value = 1.5 * (value + 1);
      return values;
    };
    radial_shifts = spread(form.n_radial_shifts);
    angular_shifts = spread(form.n_angular_shifts);
    sections = spread(form.n_sections);
    positions = spread(2 * 3 * size);
    species = random_indices(random, 2 * size, form.n_species);
    for (int atom = 1; atom < 2 * size; atom += 9) species[atom] = -1;
  }

  std::array<double, 3> vector(std::int64_t from, std::int64_t to) const {
    return {positions[3 * to] - positions[3 * from], positions[3 * to + 1] - positions[3 * from + 1],
            positions[3 * to + 2] - positions[3 * from + 2]};
  }

  double envelope(double x) const {
    if (x >= 1) return 0;
    return form.cutoff_function == CutoffFunction::smooth ? std::exp(1 - 1 / (1 - x * x))
                                                          : std::cos(M_PI * x) / 2 + 0.5;
  }

  void add_triple(double* row, int i, int j, int k) const {
    const auto u = vector(i, j);
    const auto v = vector(i, k);
    const double r = std::hypot(u[0], u[1], u[2]);
    const double s = std::hypot(v[0], v[1], v[2]);
    const double weight = 2 * envelope(r / form.angular_cutoff) * envelope(s / form.angular_cutoff);
    if (weight == 0) return;
    const double angle = std::acos(0.95 * std::inner_product(u.begin(), u.end(), v.begin(), 0.0) / (r * s));
    const auto [low, high] = std::minmax(species[j], species[k]);
    std::int64_t pair = high - low;
    for (int earlier = 0; earlier < low; ++earlier) pair += form.n_species - earlier;
    double* feature = row + form.n_radial() + pair * form.n_angular_shifts * form.n_sections;
    for (const double shift : angular_shifts) {
      for (const double section : sections) {
        *feature++ += weight * std::exp(-angular_eta * std::pow((r + s) / 2 - shift, 2)) *
                      std::pow((1 + std::cos(angle - section)) / 2, zeta);
      }
    }
  }

  Values plain_features() const {
    Values features(species.size() * form.n_features());
    for (int i = 0; i < 2 * size; ++i) {
      double* row = &features[i * form.n_features()];
      for (int j = i - i % size; j < i - i % size + size && species[i] >= 0; ++j) {
        if (j == i || species[j] < 0) continue;
        const auto u = vector(i, j);
        const double r = std::hypot(u[0], u[1], u[2]);
        for (int m = 0; m < form.n_radial_shifts; ++m) {
          row[species[j] * form.n_radial_shifts + m] +=
              std::exp(-radial_eta * std::pow(r - radial_shifts[m], 2)) * envelope(r / form.radial_cutoff) / 4;
        }
        for (int k = i - i % size; k < j; ++k) {
          if (k != i && species[k] >= 0) add_triple(row, i, j, k);
        }
      }
    }
    return features;
  }

  /// Calls run(arrays), with the constants and species on the device.
  template <class Scalar, class Run>
  std::int32_t with_arrays(const Input<Scalar, Space, 2>& geometry, const Output<Scalar>& features,
                           const Run& run) const {
    const auto uploaded = [](const Values& values) {
      return upload(std::vector<Scalar>(values.begin(), values.end()));
    };
    const auto singles = uploaded({radial_eta, angular_eta, zeta});
    const std::array lists{uploaded(radial_shifts), uploaded(angular_shifts), uploaded(sections)};
    const auto kinds = upload(species);
    const auto status = poisoned<std::int32_t>(1);
    run(Aev<Scalar, Space>{form, shaped(singles.data()), lists[0], shaped(singles.data() + 1),
                           shaped(singles.data() + 2), lists[1], lists[2], kinds, 2 * size, geometry,
                           shaped(features, 2 * size, form.n_features()), shaped(status.data())});
    return download(status)[0];
  }
};

template <class Configuration, class Scalar>
std::int32_t run_on_positions(const Molecules& given, const Input<Scalar>& geometry, const Output<Scalar>& features,
                              Derivative derivative) {
  return given.with_arrays(shaped(geometry, 2 * given.size, 3), features, [&](const Aev<Scalar, Space>& arrays) {
    const auto workspace = poisoned<std::byte>(aev_of_molecules_workspace(arrays, given.size));
    const Space space = Configuration::space();
    CHECK(checked_launch_count(space, [&] {
            aev_of_molecules(space, arrays, given.size, derivative, workspace, Configuration::schedule());
          }) <= 4);
  });
}

// The first two have few neighbours. The third has more angular neighbours than a tile holds, and the fourth more
// candidates.
Molecules molecules_of(int index) {
  const std::array<Molecules, 4> all{{{{3, 16, 8, 4, 3.0, 2.0, CutoffFunction::cosine}, 17},
                                      {{2, 19, 5, 9, 2.5, 2.5, CutoffFunction::smooth}, 9},
                                      {{2, 2, 1, 2, 3.5, 2.9, CutoffFunction::cosine}, 80},
                                      {{3, 3, 2, 1, 4.0, 0.9, CutoffFunction::cosine}, 150}}};
  return all.at(index);
}

template <class Configuration>
void check_formulas(const Molecules& given) {
  const Values expected = given.plain_features();
  const Function aev({given.positions}, {int(expected.size())}, [&](const Call& call) {
    CHECK(run_on_positions<Configuration>(given, call.inputs[0], call.outputs[0], call.derivative) == 0);
  });
  CHECK(Function::mismatches(aev.at(0, Derivative::none).outputs[0], expected) == 0);
  aev.check_derivatives();
}

TEMPLATE_TEST_CASE("The AEV of molecules follows its formulas", "", Tuned, Portable) {
  check_formulas<TestType>(molecules_of(GENERATE(0, 1, 2, 3)));
}

TEST_CASE("The AEV follows its formulas in teams of 64", "[wide]") { check_formulas<Wide>({molecules_of(0).form, 6}); }

TEMPLATE_TEST_CASE("The AEV of a full or half list is that of its molecules", "", Tuned, Portable) {
  const Molecules given = molecules_of(GENERATE(0, 2));
  const bool half = GENERATE(false, true);
  const int n_atoms = 2 * given.size;
  Indices first;
  Indices second;
  Values vectors;
  for (int j = 0; j < n_atoms; ++j) {
    for (int i = j - j % given.size; i < (half ? j : j - j % given.size + given.size); ++i) {
      if (i == j) continue;
      first.push_back(i);
      second.push_back(j);
      for (const double component : given.vector(i, j)) vectors.push_back(component);
    }
  }
  const auto count = std::int64_t(first.size());
  first.push_back(-1);
  second.push_back(-1);
  vectors.insert(vectors.end(), {1, 0, 0});
  const GroupedPairs list(first, second, n_atoms, n_atoms, count);

  const Values expected = given.plain_features();
  const Function aev({vectors}, {int(expected.size())}, [&](const Call& call) {
    given.with_arrays(shaped(call.inputs[0], count + 1, 3), call.outputs[0], [&](const Aev<double, Space>& arrays) {
      const auto workspace = poisoned<std::byte>(aev_of_pairs_workspace(arrays, count + 1, half));
      const Space space = TestType::space();
      aev_of_pairs(space, arrays, list.pairs(), half, call.derivative, workspace, TestType::schedule());
      space.fence();
    });
  });
  CHECK(Function::mismatches(aev.at(0, Derivative::none).outputs[0], expected) == 0);
  aev.check_derivatives();
}

TEMPLATE_TEST_CASE("A species out of range spoils its own molecule alone", "", Tuned, Portable) {
  Molecules given = molecules_of(0);
  const Values expected = given.plain_features();
  given.species[0] = given.form.n_species;
  const auto positions = upload(given.positions);
  const auto features = poisoned<double>(std::int64_t(expected.size()));
  CHECK(run_on_positions<TestType, double>(given, {positions.data()}, {features.data()}, Derivative::none) ==
        species_out_of_range);
  const Values actual = download(features);
  const auto half = std::ptrdiff_t(expected.size() / 2);
  CHECK(std::isnan(actual[0]));
  CHECK(std::isnan(actual[2 * given.form.n_features()]));
  CHECK(Function::mismatches({actual.begin() + half, actual.end()}, {expected.begin() + half, expected.end()}) == 0);
}

TEMPLATE_TEST_CASE("The gradient reports a position that is not finite", "", Tuned, Portable) {
  Molecules given = molecules_of(0);
  given.species[0] = 0;
  given.positions[0] = NAN;
  const auto positions = upload(given.positions);
  const auto weights = upload(Values(given.species.size() * given.form.n_features(), 1));
  const auto gradient = poisoned<double>(std::int64_t(given.positions.size()));
  CHECK(run_on_positions<TestType, double>(given, {positions.data(), nullptr, gradient.data()},
                                           {nullptr, weights.data()}, Derivative::first) == position_not_finite);
  CHECK(std::isnan(download(gradient)[0]));
}

TEST_CASE("Screening masks padding, and gives an unknown species a position of NaN") {
  const auto species = upload(Indices{1, -1, 2});
  const auto positions = upload(Values{1, 2, 3, 4, 5, 6, 7, 8, 9});
  Zeros zeros;
  auto given = shaped(positions.data(), 3, 3);
  auto is_real = zeros.array<bool>(3);
  auto screened = zeros.array(3, 3);
  const Refusals refusals([&] { screen_aev_atoms(Space(), species, 2, given, is_real, screened); });
  const Values found = download(screened);
  CHECK(Values(found.begin(), found.begin() + 6) == Values{1, 2, 3, 4, 5, 6});
  CHECK(std::isnan(found[6]));
  CHECK(download(shaped(reinterpret_cast<std::uint8_t*>(is_real.data()), 3)) == std::vector<std::uint8_t>{1, 0, 1});
  refusals.required("positions", given);
  refusals.required("is_real", is_real);
  refusals.required("screened", screened);
}

static_assert(takes_rows_only<decltype(Aev<double, Space>::geometry.value)>);
static_assert(takes_rows_only<decltype(Aev<double, Space>::features.value)>);
static_assert(std::is_same_v<decltype(Aev<float>::geometry), Input<float>>);
static_assert(std::is_same_v<decltype(Aev<float>::zeta), const float*>);

TEST_CASE("The AEV refuses each wrong or missing view by name") {
  const bool of_pairs = GENERATE(false, true);
  const AevForm form{2, 3, 4, 5, 3.0, 2.0, CutoffFunction::cosine};
  const GroupedPairs list(Indices{0, 1, 2, 3, 3}, Indices{1, 0, 5, 4, 2}, 4, 6, 5);
  Zeros zeros;
  Aev<double, Space> arrays{form,
                            zeros.array(),
                            zeros.array(3),
                            zeros.array(),
                            zeros.array(),
                            zeros.array(4),
                            zeros.array(5),
                            zeros.array<std::int64_t>(6),
                            6,
                            zeros.input(of_pairs ? 5 : 6, 3),
                            zeros.output(of_pairs ? 4 : 6, form.n_features()),
                            zeros.array<std::int32_t>()};
  const auto workspace = zeros.workspace();
  const Refusals refusals([&] {
    of_pairs ? aev_of_pairs(Space(), arrays, list.pairs(), false, Derivative::second, workspace)
             : aev_of_molecules(Space(), arrays, 3, Derivative::second, workspace);
  });
  refusals.required("radial_eta", arrays.radial_eta);
  refusals.required("radial_shifts", arrays.radial_shifts);
  refusals.required("angular_eta", arrays.angular_eta);
  refusals.required("zeta", arrays.zeta);
  refusals.required("angular_shifts", arrays.angular_shifts);
  refusals.required("sections", arrays.sections);
  refusals.required("species", arrays.species);
  refusals.required("geometry", arrays.geometry);
  refusals.optional("features", arrays.features);
  refusals.optional("status", arrays.status);
}

}  // namespace
}  // namespace kmlip::testing
