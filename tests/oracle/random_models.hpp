// The contents of model files with random weights, for the tests and the benchmark of the evaluator.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/potential/contents.hpp>
#include <random>
#include <string>
#include <vector>

namespace kmlip::oracle {

struct HipnnSizes {
  double cutoff;
  int order, n_features, n_sensitivities, n_interactions, n_atom_layers;
  double sharpness = 1;  // Below 1, the sensitivities are wider than those of a new model.
};

/// Each `add_` function appends one member of an ensemble.
class RandomModel {
 public:
  ModelContents contents;

  explicit RandomModel(const std::vector<int>& elements) : n_elements_(std::int64_t(elements.size())) {
    std::string listed;
    for (const int element : elements) listed += (listed.empty() ? "" : ",") + std::to_string(element);
    contents.metadata = {{"format", ModelContents::format},
                         {"version", "1"},
                         {"elements", listed},
                         {"energy_unit", "eV"},
                         {"length_unit", "Å"}};
  }

  RandomModel& add_hipnn(const HipnnSizes& sizes) {
    start_member("hipnn", sizes.cutoff, "softplus");
    set("tensor_order", std::to_string(sizes.order));
    set("n_interactions", std::to_string(sizes.n_interactions));
    set("n_atom_layers", std::to_string(sizes.n_atom_layers));
    const std::int64_t width = sizes.n_features;
    const int count = sizes.n_sensitivities;
    fill("block.0.layer.0.skip.weight", {width, n_elements_}, 1);
    for (int index = 0; index < sizes.n_interactions; ++index) {
      const std::string block = "block." + std::to_string(index) + ".";
      const std::int64_t n_inputs = index == 0 ? n_elements_ : width;
      std::vector<double> mu = spaced(1 / (0.85 * sizes.cutoff), 1 / 0.75, count, count - 1);
      for (double& peak : mu) peak = 1 / peak;
      set(block + "mu", mu);
      set(block + "sigma", std::vector<double>(count, 1.5 * count * sizes.sharpness));
      fill(block + "int_weights", {count, width, n_inputs}, 0.3 / std::sqrt(n_inputs));
      if (sizes.order >= 1) set(block + "smoothing", "0.1");
      if (sizes.order >= 1) fill(block + "vector_scales", {width}, 1);
      if (sizes.order == 2) fill(block + "quad_scales", {width}, 1);
      for (int k = 0; k <= sizes.n_atom_layers; ++k) {
        linear(block + "layer." + std::to_string(k) + ".inner", k == 0 ? n_inputs : width, width);
        linear(block + "layer." + std::to_string(k) + ".outer", width, width);
      }
      linear(block + "head", width, 1);
    }
    return *this;
  }

  /// It has the AEV of ANI-2x. `widths` has the hidden layers of each element.
  RandomModel& add_ani(const std::vector<std::vector<int>>& widths) {
    start_member("ani", 5.1, "gelu");
    set("aev.radial_cutoff", "5.1");
    set("aev.angular_cutoff", "3.5");
    set("aev.cutoff_function", "cosine");
    set("aev.radial_eta", std::vector{19.7});
    set("aev.angular_eta", std::vector{12.5});
    set("aev.zeta", std::vector{14.1});
    set("aev.radial_shifts", spaced(0.8, 5.1, 16, 16));
    set("aev.angular_shifts", spaced(0.8, 3.5, 8, 8));
    set("aev.sections", spaced(M_PI / 8, 9 * M_PI / 8, 4, 4));
    for (std::int64_t element = 0; element < n_elements_; ++element) {
      const std::string name = "element." + std::to_string(element) + ".";
      std::int64_t n_inputs = 16 * n_elements_ * (n_elements_ + 2);
      for (std::size_t k = 0; k < widths[element].size(); n_inputs = widths[element][k++])
        linear(name + "layer." + std::to_string(k), n_inputs, widths[element][k]);
      linear(name + "head", n_inputs, 1);
    }
    return *this;
  }

  /// Gives the latest member a core.
  RandomModel& with_core(double shortest) {
    contents.arrays[prefix_ + "core_shortest"] = {{n_elements_, n_elements_},
                                                  std::vector<double>(n_elements_ * n_elements_, shortest)};
    return *this;
  }

 private:
  static std::vector<double> spaced(double start, double stop, int count, int n_steps) {
    std::vector<double> values(count);
    for (int k = 0; k < count; ++k) values[k] = start + k * (stop - start) / n_steps;
    return values;
  }

  void start_member(const std::string& kind, double cutoff, const std::string& activation) {
    prefix_ = std::to_string(n_members_++) + ".";
    contents.metadata["n_members"] = std::to_string(n_members_);
    set("kind", kind);
    set("cutoff", std::to_string(cutoff));
    set("activation", activation);
    fill("reference_energies", {n_elements_}, 1);
  }

  void set(const std::string& key, const std::string& text) { contents.metadata[prefix_ + key] = text; }
  void set(const std::string& name, const std::vector<double>& values) {
    contents.arrays[prefix_ + name] = {{std::int64_t(values.size())}, values};
  }

  void fill(const std::string& name, const std::vector<std::int64_t>& shape, double scale) {
    ModelArray& array = contents.arrays[prefix_ + name] = {shape, {}};
    std::int64_t size = 1;
    for (const std::int64_t axis : shape) size *= axis;
    array.values.resize(size);
    for (double& value : array.values) value = scale * (std::ldexp(random_(), -31) - 1);
  }

  void linear(const std::string& name, std::int64_t n_inputs, std::int64_t n_outputs) {
    fill(name + ".weight", {n_outputs, n_inputs}, 1 / std::sqrt(n_inputs));
    fill(name + ".bias", {n_outputs}, 0.5);
  }

  std::int64_t n_elements_;
  int n_members_ = 0;
  std::string prefix_;
  std::mt19937 random_{0};
};

}  // namespace kmlip::oracle
