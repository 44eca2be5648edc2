// Checks the contents of a model file, and turns them into a PackedModel. Every size comes from an array that is
// really there, so the memory taken is in proportion to the file. Needs no Kokkos.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/potential/contents_reader.hpp>
#include <kmlip/detail/potential/hipnn/bands.hpp>
#include <kmlip/detail/potential/packed_model.hpp>
#include <kmlip/detail/potential/weight_image.hpp>
#include <limits>
#include <numeric>
#include <set>
#include <string>
#include <vector>

namespace kmlip::detail {

/// The most features or sensitivities of a HIP-NN. It keeps their product within the longest axis.
inline constexpr int most_hipnn_channels = 4096;

/// Whether the entries of two members have the same names, and values for which are_alike(name, one, other) holds.
template <class Entries, class AreAlike>
bool members_agree(const Entries& entries, int member, int other, const AreAlike& are_alike) {
  const std::string prefixes[2] = {std::to_string(member) + ".", std::to_string(other) + "."};
  const auto name_at = [&](auto entry, const std::string& prefix) {
    return entry != entries.end() && entry->first.rfind(prefix, 0) == 0 ? entry->first.substr(prefix.size() - 1) : "";
  };
  for (auto one = entries.lower_bound(prefixes[0]), two = entries.lower_bound(prefixes[1]);; ++one, ++two) {
    const std::string name = name_at(one, prefixes[0]);
    if (name != name_at(two, prefixes[1])) return false;
    if (name.empty()) return true;
    if (!are_alike(name, one->second, two->second)) return false;
  }
}

inline bool can_share_an_aev(const ModelContents& contents, int member, int other) {
  const auto same_text = [](const std::string& /*name*/, const std::string& one, const std::string& two) {
    return one == two;
  };
  const auto same_array = [](const std::string& name, const ModelArray& one, const ModelArray& two) {
    const bool may_differ = name.rfind(".element.", 0) == 0 || name == ".reference_energies";
    return one.shape == two.shape && (may_differ || one.values == two.values);
  };
  return members_agree(contents.metadata, member, other, same_text) &&
         members_agree(contents.arrays, member, other, same_array);
}

/// Packs one MemberGroup. Its functions take names without the member's prefix, and read them from every member.
template <class Scalar>
struct GroupPacker {
  static constexpr std::int64_t any_size = ContentsReader::any_size;
  using Arrays = std::vector<const ModelArray*>;

  ContentsReader& reader;
  WeightImage<Scalar> image;
  int first_member, n_members, n_elements;

  MemberGroup pack(bool is_ani) {
    MemberGroup group{first_member, n_members, reader.positive(key("cutoff")), {}, {}, {}, {}};
    const int activation = reader.choice(key("activation"), {"softplus", "silu", "celu", "gelu", "tanh"});
    group.activation.kind = Activation::Kind(Activation::softplus + activation);
    if (group.activation.kind == Activation::celu) group.activation.alpha = reader.positive(key("celu_alpha"));
    const Arrays references = arrays("reference_energies", {n_elements});
    group.reference_energies = image.template store<double>(std::int64_t{n_members} * n_elements, [&](std::int64_t k) {
      return references[k / n_elements]->values[k % n_elements];
    });
    if (has("core_shortest")) {
      const std::vector<double>& shortest = values("core_shortest", {n_elements, n_elements});
      expect_within("core_shortest", shortest, 0, group.cutoff / 0.9);
      group.core_shortest = image.template store_all<double>(shortest);
    }
    if (is_ani) {
      group.network = ani(group.cutoff);
    } else {
      group.network = hipnn(group.cutoff);
    }
    return group;
  }

  /// The full key of a text, which is the same for all members.
  std::string key(const std::string& name) {
    for (int k = 1; k < n_members; ++k) reader.text(std::to_string(first_member + k) + "." + name);
    return std::to_string(first_member) + "." + name;
  }
  bool has(const std::string& name) const { return reader.has_array(std::to_string(first_member) + "." + name); }
  Arrays arrays(const std::string& name, const ContentsReader::Shape& shape) {
    Arrays found;
    for (int k = 0; k < n_members; ++k)
      found.push_back(&reader.array(std::to_string(first_member + k) + "." + name, shape));
    return found;
  }
  const std::vector<double>& values(const std::string& name, const ContentsReader::Shape& shape) {
    return arrays(name, shape)[0]->values;
  }
  void expect_within(const std::string& name, const std::vector<double>& numbers, double least, double most) const {
    for (const double number : numbers) {
      if (number < least || number > most) reader.refuse(name + " is out of range: it holds " + std::to_string(number));
    }
  }

  /// An (outputs, inputs) array of each member, as a function of the member, the input and the output.
  static auto as_torch_stores(const Arrays& weights) {
    return [&weights](int member, std::int64_t input, std::int64_t output) {
      return weights[member]->values[output * weights[member]->shape[1] + input];
    };
  }
  Stored padded(const Arrays& rows) {
    return image.padded_rows(n_members, std::int64_t(rows[0]->values.size()),
                             [&](std::int64_t member, std::int64_t k) { return rows[member]->values[k]; });
  }

  Linear linear(const std::string& name, std::int64_t n_inputs, std::int64_t n_outputs) {
    const Arrays weights = arrays(name + ".weight", {n_outputs, n_inputs});
    Linear layer = image.linear(n_members, n_inputs, weights[0]->shape[0], as_torch_stores(weights));
    layer.bias = padded(arrays(name + ".bias", {weights[0]->shape[0]}));
    return layer;
  }

  Head head(const std::string& name, std::int64_t n_inputs) {
    const Arrays weights = arrays(name + ".weight", {1, n_inputs});
    return {image.matrix(n_members, n_inputs, 1, as_torch_stores(weights)), padded(arrays(name + ".bias", {1})),
            padded(weights)};
  }

  Residual residual(const std::string& name, std::int64_t n_inputs, std::int64_t n_features, bool needs_skip) {
    Residual layer{linear(name + ".inner", n_inputs, n_features), linear(name + ".outer", n_features, n_features), {}};
    if (needs_skip || has(name + ".skip.weight")) {
      const Arrays weights = arrays(name + ".skip.weight", {n_features, n_inputs});
      layer.skip = image.linear(1, n_inputs, n_features, as_torch_stores(weights));
    }
    return layer;
  }

  Hipnn hipnn(double cutoff) {
    const ContentsReader::Shape first = arrays("block.0.int_weights", {any_size, any_size, n_elements})[0]->shape;
    const std::int64_t n_features = first[1];
    Hipnn network{int(in_whole_panels(n_features)), int(first[0]), reader.integer(key("tensor_order"), 0, 2), {}};
    if (network.width > most_hipnn_channels || network.n_sensitivities > most_hipnn_channels)
      reader.refuse("it has more than " + std::to_string(most_hipnn_channels) + " features or sensitivities");
    const int n_blocks = reader.integer(key("n_interactions"), 1, 1 << 16);
    const int n_atom_layers = reader.integer(key("n_atom_layers"), 0, 1 << 16);
    for (int index = 0; index < n_blocks; ++index) {
      const std::string name = "block." + std::to_string(index) + ".";
      const std::int64_t n_inputs = index == 0 ? n_elements : n_features;
      HipnnBlock block = interaction(network, name, n_inputs, n_features, cutoff);
      for (int k = 0; k <= n_atom_layers; ++k) {
        block.layers.push_back(residual(name + "layer." + std::to_string(k), k == 0 ? n_inputs : n_features, n_features,
                                        index == 0 && k == 0));
      }
      block.head = head(name + "head", n_features);
      network.blocks.push_back(std::move(block));
    }
    return network;
  }

  HipnnBlock interaction(const Hipnn& network, const std::string& name, std::int64_t n_inputs, std::int64_t n_features,
                         double cutoff) {
    const int count = network.n_sensitivities;
    const std::vector<double>& mu = values(name + "mu", {count});
    const std::vector<double>& sigma = values(name + "sigma", {count});
    const std::vector<double>& weights = values(name + "int_weights", {count, n_features, n_inputs});
    // Training may move the peaks past each other, and a band is narrow only if they are in order.
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int one, int other) { return 1 / mu[one] < 1 / mu[other]; });
    std::vector<double> inverse_mu;
    std::vector<double> sorted_sigma;
    for (const int k : order) {
      inverse_mu.push_back(1 / mu[k]);
      sorted_sigma.push_back(sigma[k]);
    }
    expect_within("the inverse of " + name + "mu", inverse_mu, -1e30, 1e30);

    HipnnBlock block;
    const std::vector<std::int32_t> bands = bands_of<Scalar>(inverse_mu, sorted_sigma, cutoff);
    for (std::size_t k = 0; k < bands.size(); k += 2)
      block.n_rounds = std::max(block.n_rounds, (bands[k + 1] - bands[k] + round_width - 1) / round_width);
    block.bands = image.template store_all<std::int32_t>(bands);
    inverse_mu.resize(count + round_width);
    sorted_sigma.resize(count + round_width);
    block.inverse_mu = image.store_all(inverse_mu);
    block.sigma = image.store_all(sorted_sigma);

    const std::int64_t n_outputs = std::int64_t{count} * network.width;
    const auto weight = [&](int /*member*/, std::int64_t input, std::int64_t output) {
      const std::int64_t feature = output % network.width;
      return feature < n_features ? weights[(order[output / network.width] * n_features + feature) * n_inputs + input]
                                  : 0;
    };
    if (network.blocks.empty() && n_inputs * count <= most_element_sums) {
      block.weighting = image.linear(1, n_inputs * count, network.width, [&](int member, auto row, auto feature) {
        return weight(member, row / count, row % count * network.width + feature);
      });
    } else if (network.blocks.empty()) {
      block.by_element = image.padded_rows(n_inputs, n_outputs, [&](auto row, auto k) { return weight(0, row, k); });
    } else {
      block.weighting = image.linear(1, n_inputs, n_outputs, weight);
    }
    if (network.order >= 1) {
      block.smoothing = reader.positive(key(name + "smoothing"));
      block.vector_scales = padded(arrays(name + "vector_scales", {n_features}));
    }
    if (network.order == 2) block.quad_scales = padded(arrays(name + "quad_scales", {n_features}));
    return block;
  }

  Ani ani(double cutoff) {
    Ani network;
    const auto single = [&](const std::string& name) {
      expect_within(name, values(name, {1}), 0, 1e30);
      return image.store_all(values(name, {1}));
    };
    const auto several = [&](const std::string& name, int& count) {
      const std::vector<double>& numbers = values(name, {any_size});
      if (numbers.size() > max_species) reader.refuse(name + " is too long");
      count = int(numbers.size());
      return image.store_all(numbers);
    };
    AevForm& form = network.form;
    form.n_species = n_elements;
    form.radial_cutoff = reader.positive(key("aev.radial_cutoff"));
    form.angular_cutoff = reader.positive(key("aev.angular_cutoff"));
    expect_within("a cutoff of the AEV", {form.radial_cutoff, form.angular_cutoff}, 0, cutoff);
    form.cutoff_function = CutoffFunction(reader.choice(key("aev.cutoff_function"), {"cosine", "smooth"}));
    network.radial_eta = single("aev.radial_eta");
    network.angular_eta = single("aev.angular_eta");
    network.zeta = single("aev.zeta");
    network.radial_shifts = several("aev.radial_shifts", form.n_radial_shifts);
    network.angular_shifts = several("aev.angular_shifts", form.n_angular_shifts);
    network.sections = several("aev.sections", form.n_sections);
    for (int element = 0; element < n_elements; ++element) {
      const std::string name = "element." + std::to_string(element) + ".";
      ElementNetwork& own = network.networks.emplace_back();
      const auto next_layer = [&] { return name + "layer." + std::to_string(own.hidden.size()); };
      std::int64_t n_inputs = form.n_features();
      do {
        own.hidden.push_back(linear(next_layer(), n_inputs, any_size));
        n_inputs = own.hidden.back().forward.n_columns;
        if (n_members * in_whole_panels(n_inputs) > ContentsReader::most_per_axis) reader.refuse("it is too wide");
      } while (has(next_layer() + ".weight"));
      own.head = head(name + "head", n_inputs);
    }
    return network;
  }
};

/// Fills `image` with the weights. `name` is what messages call the model.
template <class Scalar>
PackedModel pack_model(const ModelContents& contents, const std::string& name, std::vector<std::byte>& image) {
  ContentsReader reader(contents, name, std::numeric_limits<Scalar>::max());
  reader.choice("format", {ModelContents::format});
  reader.integer("version", 1, ModelContents::version);
  PackedModel model;
  // The factors are those of CODATA 2014. A model with unknown units can be run, but Python does not save it.
  constexpr double unknown = std::numeric_limits<double>::quiet_NaN();
  constexpr double energies[] = {
      1, 1e-3, 27.211386024367243, 13.605693012183622, 0.04336410390059322, 0.010364269574711572, unknown};
  constexpr double lengths[] = {1, 0.5291772105638411, 10, unknown};
  model.energy_in_ev =
      energies[reader.choice("energy_unit", {"eV", "meV", "hartree", "rydberg", "kcal/mol", "kJ/mol", "unknown"})];
  model.length_in_angstrom = lengths[reader.choice("length_unit", {"Å", "bohr", "nm", "unknown"})];
  model.energy_unit = reader.text("energy_unit");
  model.length_unit = reader.text("length_unit");
  model.elements = reader.integers("elements", 0, max_species);
  if (std::set(model.elements.begin(), model.elements.end()).size() != model.elements.size() ||
      model.elements.size() > max_species)
    reader.refuse("elements must be distinct; got " + reader.text("elements"));
  model.stored_elements = WeightImage<Scalar>{image}.template store_all<std::int64_t>(model.elements);
  model.n_members = reader.integer("n_members", 1, 1 << 16);
  for (int first = 0, end = 1; first < model.n_members; first = end++) {
    const bool is_ani = reader.choice(std::to_string(first) + ".kind", {"hipnn", "ani"}) == 1;
    for (; is_ani && end < model.n_members && can_share_an_aev(contents, first, end); ++end)
      reader.text(std::to_string(end) + ".kind");
    GroupPacker<Scalar> packer{reader, {image}, first, end - first, int(model.elements.size())};
    model.cutoff = std::max(model.cutoff, model.groups.emplace_back(packer.pack(is_ani)).cutoff);
  }
  reader.expect_all_read();
  return model;
}

}  // namespace kmlip::detail
