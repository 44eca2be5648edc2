// The energies of the models in random_models.hpp, by plain loops in float64 that share no code with the evaluator.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <kmlip/potential/contents.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace kmlip::oracle {

/// Atoms in a periodic cell, at least as wide as the cutoff, that they lie in or close to.
struct PeriodicAtoms {
  std::vector<std::int64_t> numbers;
  std::vector<double> positions;
  std::vector<double> cell;

  int size() const { return int(numbers.size()); }

  /// Calls visit(atom, position) for each atom's 27 nearest images, itself among them.
  template <class Visit>
  void for_each_image(const Visit& visit) const {
    for (int k = 0; k < 27 * size(); ++k) {
      const int atom = k / 27;
      const std::array shift{k % 3 - 1, k / 3 % 3 - 1, k / 9 % 3 - 1};
      std::array<double, 3> position{};
      for (int a = 0; a < 3; ++a)
        position[a] = positions[3 * atom + a] + shift[0] * cell[a] + shift[1] * cell[3 + a] + shift[2] * cell[6 + a];
      visit(atom, position);
    }
  }
};

class PlainMember {
 public:
  using Row = std::vector<double>;

  PlainMember(const ModelContents& contents, int member, const PeriodicAtoms& atoms)
      : contents_(contents), prefix_(std::to_string(member) + "."), neighbors_(atoms.size()) {
    std::istringstream listed(contents.metadata.at("elements"));
    for (std::string number; std::getline(listed, number, ',');) elements_.push_back(std::stoi(number));
    for (const std::int64_t number : atoms.numbers) {
      species_.push_back(int(std::find(elements_.begin(), elements_.end(), number) - elements_.begin()));
      energies.push_back(array("reference_energies")[species_.back()]);
    }
    for (int atom = 0; atom < atoms.size(); ++atom) find_neighbors(atoms, atom);
    contents.metadata.at(prefix_ + "kind") == "ani" ? add_ani() : add_hipnn();
  }

  Row energies;

 private:
  struct Neighbor {
    int atom;
    double length;
    std::array<double, 3> unit;
  };

  bool has(const std::string& name) const { return contents_.arrays.count(prefix_ + name) > 0; }
  const Row& array(const std::string& name) const { return contents_.arrays.at(prefix_ + name).values; }
  double number(const std::string& key) const { return std::stod(contents_.metadata.at(prefix_ + key)); }
  static double envelope(double length, double cutoff) {
    return length < cutoff ? (1 + std::cos(M_PI * length / cutoff)) / 2 : 0;
  }

  static Row times(const Row& matrix, const Row& input) {
    Row output(matrix.size() / input.size());
    for (std::size_t row = 0; row < output.size(); ++row) {
      for (std::size_t k = 0; k < input.size(); ++k) output[row] += matrix[row * input.size() + k] * input[k];
    }
    return output;
  }
  static Row plus(Row one, const Row& other) {
    for (std::size_t k = 0; k < one.size(); ++k) one[k] += other[k];
    return one;
  }
  Row linear(const std::string& name, const Row& input) const {
    return plus(times(array(name + ".weight"), input), array(name + ".bias"));
  }

  void find_neighbors(const PeriodicAtoms& atoms, int center) {
    const double cutoff = number("cutoff");
    atoms.for_each_image([&](int atom, std::array<double, 3> vector) {
      for (int a = 0; a < 3; ++a) vector[a] -= atoms.positions[3 * center + a];
      const double length = std::hypot(vector[0], vector[1], vector[2]);
      if (length == 0 || length >= cutoff) return;
      const double shown = has("core_shortest") ? through_core(center, atom, length) : length;
      neighbors_[center].push_back({atom, shown, {vector[0] / length, vector[1] / length, vector[2] / length}});
    });
  }

  /// Adds the repulsion, and returns the distance that the network sees.
  double through_core(int center, int atom, double length) {
    const double shortest = array("core_shortest")[0];
    const double t = std::clamp(3 - length / (0.3 * shortest), 0.0, 1.0);
    if (t == 0) return length;
    const double one = elements_[species_[center]];
    const double other = elements_[species_[atom]];
    const double x = length * (std::pow(one, 0.23) + std::pow(other, 0.23)) / 0.4685;
    const double screening = 0.18175 * std::exp(-3.1998 * x) + 0.50986 * std::exp(-0.94229 * x) +
                             0.28022 * std::exp(-0.4029 * x) + 0.02817 * std::exp(-0.20162 * x);
    const double switched = 10 * std::pow(t, 3) - 15 * std::pow(t, 4) + 6 * std::pow(t, 5);
    energies[center] += switched * 14.399645 * one * other * screening / length / 2;
    return shortest * (0.9 - 0.3 * (t - 2.5 * std::pow(t, 4) + 3 * std::pow(t, 5) - std::pow(t, 6)));
  }

  void add_hipnn() {
    std::vector<Row> features(species_.size(), Row(elements_.size()));
    for (std::size_t atom = 0; atom < species_.size(); ++atom) features[atom][species_[atom]] = 1;
    for (int index = 0; index < number("n_interactions"); ++index) {
      const std::string block = "block." + std::to_string(index) + ".";
      std::vector<Row> weighted;
      weighted.reserve(features.size());
      for (const Row& row : features) weighted.push_back(times(array(block + "int_weights"), row));
      for (std::size_t atom = 0; atom < species_.size(); ++atom) {
        Row& own = features[atom];
        for (int k = 0; k <= number("n_atom_layers"); ++k) {
          const std::string layer = block + "layer." + std::to_string(k);
          Row hidden = linear(layer + ".inner", own);
          if (k == 0) hidden = plus(hidden, messages(block, weighted, neighbors_[atom]));
          for (double& value : hidden) value = value > 20 ? value : std::log1p(std::exp(value));
          const bool has_skip = has(layer + ".skip.weight");
          own = plus(linear(layer + ".outer", hidden), has_skip ? times(array(layer + ".skip.weight"), own) : own);
        }
        energies[atom] += linear(block + "head", own)[0];
      }
    }
  }

  /// The quadrupole is kept as a whole 3 x 3 matrix.
  Row messages(const std::string& block, const std::vector<Row>& weighted, const std::vector<Neighbor>& around) const {
    const Row &mu = array(block + "mu"), &sigma = array(block + "sigma");
    const std::size_t width = weighted[0].size() / mu.size();
    std::vector<std::array<double, 13>> sums(width);
    for (const Neighbor& other : around) {
      Row message(width);
      for (std::size_t v = 0; v < mu.size(); ++v) {
        const double gaussian = std::exp(-std::pow(sigma[v] * (1 / other.length - 1 / mu[v]), 2) / 2);
        for (std::size_t k = 0; k < width; ++k) message[k] += gaussian * weighted[other.atom][v * width + k];
      }
      const double weight = envelope(other.length, number("cutoff"));
      for (std::size_t k = 0; k < width; ++k) {
        sums[k][0] += weight * message[k];
        for (int a = 0; a < 3; ++a) sums[k][1 + a] += weight * message[k] * other.unit[a];
        for (int a = 0; a < 9; ++a)
          sums[k][4 + a] += weight * message[k] * (other.unit[a / 3] * other.unit[a % 3] - (a % 4 == 0 ? 1.0 / 3 : 0));
      }
    }
    Row result(width);
    for (std::size_t k = 0; k < width; ++k) {
      const auto scaled_norm = [&](const std::string& scales, int begin, int end) {
        if (!has(block + scales)) return 0.0;
        double square = number(block + "smoothing");
        for (int a = begin; a < end; ++a) square += sums[k][a] * sums[k][a];
        return array(block + scales)[k] * std::sqrt(square);
      };
      result[k] = sums[k][0] + scaled_norm("vector_scales", 1, 4) + scaled_norm("quad_scales", 4, 13);
    }
    return result;
  }

  void add_ani() {
    for (std::size_t atom = 0; atom < species_.size(); ++atom) {
      const std::string name = "element." + std::to_string(species_[atom]) + ".";
      Row row = aev(neighbors_[atom]);
      for (int k = 0; has(name + "layer." + std::to_string(k) + ".weight"); ++k) {
        row = linear(name + "layer." + std::to_string(k), row);
        for (double& value : row) value *= std::erfc(-value / std::sqrt(2)) / 2;
      }
      energies[atom] += linear(name + "head", row)[0];
    }
  }

  Row aev(const std::vector<Neighbor>& around) const {
    const auto count = int(elements_.size());
    const Row &radial = array("aev.radial_shifts"), &angular = array("aev.angular_shifts");
    const Row& sections = array("aev.sections");
    Row row(std::size_t{16} * count * (count + 2));
    for (auto one = around.begin(); one != around.end(); ++one) {
      for (int k = 0; k < 16; ++k) {
        row[16 * species_[one->atom] + k] +=
            std::exp(-19.7 * std::pow(one->length - radial[k], 2)) * envelope(one->length, 5.1) / 4;
      }
      for (auto other = around.begin(); other != one; ++other) {
        const double weight = envelope(one->length, 3.5) * envelope(other->length, 3.5);
        const int low = std::min(species_[one->atom], species_[other->atom]);
        int block = std::max(species_[one->atom], species_[other->atom]) - low;
        for (int earlier = 0; earlier < low; ++earlier) block += count - earlier;
        double cosine = 0;
        for (int a = 0; a < 3; ++a) cosine += one->unit[a] * other->unit[a];
        for (int k = 0; k < 32 && weight > 0; ++k) {
          const double peak = std::pow((1 + std::cos(std::acos(0.95 * cosine) - sections[k % 4])) / 2, 14.1);
          const double shell = std::exp(-12.5 * std::pow((one->length + other->length) / 2 - angular[k / 4], 2));
          row[16 * count + 32 * block + k] += 2 * weight * peak * shell;
        }
      }
    }
    return row;
  }

  const ModelContents& contents_;
  std::string prefix_;
  std::vector<int> elements_, species_;
  std::vector<std::vector<Neighbor>> neighbors_;
};

/// Each atom's energy, as the mean over the members.
inline std::vector<double> plain_atom_energies(const ModelContents& contents, const PeriodicAtoms& atoms) {
  const int n_members = std::stoi(contents.metadata.at("n_members"));
  std::vector<double> means(atoms.size());
  for (int member = 0; member < n_members; ++member) {
    const PlainMember plain(contents, member, atoms);
    for (int atom = 0; atom < atoms.size(); ++atom) means[atom] += plain.energies[atom] / n_members;
  }
  return means;
}

/// The energy's derivative as move(atoms, step) changes them, by a central difference.
template <class Move>
double plain_slope(const ModelContents& contents, const PeriodicAtoms& atoms, const Move& move) {
  constexpr double step = 2e-6;
  double slope = 0;
  for (const double sign : {1.0, -1.0}) {
    PeriodicAtoms moved = atoms;
    move(moved, sign * step);
    for (const double energy : plain_atom_energies(contents, moved)) slope += sign * energy / (2 * step);
  }
  return slope;
}

}  // namespace kmlip::oracle
