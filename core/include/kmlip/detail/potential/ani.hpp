// Runs ANI forward and backward, a chunk of atoms at a time. The members of a group share the AEV and every launch.
//
// The AEV has columns only for the elements that are present, and the first layer skips the others' weights.
#pragma once

#include <cstdint>
#include <kmlip/aev.hpp>
#include <kmlip/detail/potential/network_call.hpp>
#include <kmlip/detail/potential/survey.hpp>

namespace kmlip::detail {

/// The sum of the padded widths of the hidden layers, for the element that has the most.
inline std::int64_t most_hidden_units(const Ani& network) {
  std::int64_t most = 0;
  for (const ElementNetwork& element : network.networks) {
    std::int64_t sum = 0;
    for (const Linear& layer : element.hidden) sum += in_whole_panels(layer.forward.n_columns);
    most = larger(most, sum);
  }
  return most;
}

template <class Scalar>
struct AniLayout {
  std::int64_t hidden_scalars;

  std::int32_t* ranks;        // (elements): each one's index among those that are present.
  std::int32_t* used_panels;  // For each panel of the narrowed AEV, that of the full one.
  std::int64_t* species;      // (atoms): the rank of each atom's element.
  Scalar* features;           // (chunk, columns), and then their gradient.
  Scalar *hidden, *slopes;    // Layer after layer, each (rows, members, width). The gradient replaces `hidden`.
  AevLayout<Scalar> constants;

  AniLayout(Arena& arena, const Ani& network, int n_members, NetworkSizes sizes)
      : hidden_scalars(wide_product(sizes.chunk, n_members) * most_hidden_units(network)),
        ranks(take_lines<std::int32_t>(arena, sizes.n_elements)),
        used_panels(take_lines<std::int32_t>(arena, network.form.n_features() / panel_width)),
        species(take_lines<std::int64_t>(arena, sizes.n_atoms)),
        features(take_lines<Scalar>(arena, sizes.chunk * network.form.n_features())),
        hidden(take_lines<Scalar>(arena, hidden_scalars)),
        slopes(take_lines<Scalar>(arena, hidden_scalars)),
        constants(arena, Aev<Scalar>{network.form, {}, {}, {}, {}, {}, {}, {}, 0, {}, {}, {}}, 0) {}
};

/// One work item fills `ranks` and `used_panels`.
struct ListUsedPanels {
  const std::int32_t* is_present;
  int n_elements, radial_panels, angular_panels;
  std::int32_t *ranks, *used_panels;

  KOKKOS_FUNCTION void operator()(std::int64_t /*item*/) const {
    int n_used = 0;
    int panel = 0;
    const auto add_block = [&](bool is_used, int n_panels) {
      for (int k = 0; k < n_panels && is_used; ++k) used_panels[n_used++] = panel + k;
      panel += n_panels;
    };
    for (int one = 0, rank = 0; one < n_elements; rank += is_present[one++]) {
      ranks[one] = is_present[one] != 0 ? rank : 0;
      add_block(is_present[one] != 0, radial_panels);
    }
    for (int one = 0; one < n_elements; ++one) {
      for (int other = one; other < n_elements; ++other)
        add_block(is_present[one] != 0 && is_present[other] != 0, angular_panels);
    }
  }
};

struct RankSpecies {
  const std::int64_t* species;
  const std::int32_t* ranks;
  std::int64_t* ranked;

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const { ranked[atom] = ranks[species[atom]]; }
};

template <class Space, class Scalar, class Schedule>
struct AniPasses {
  const NetworkCall<Space, Scalar, Schedule>& call;
  const Ani& network;
  const ElementCensus& census;
  AniLayout<Scalar> work;

  void run() const {
    if (census.n_present == 0) return;
    AevForm form = network.form;
    const int n_angular = form.n_angular_shifts * form.n_sections;
    const bool narrows =
        census.n_present < call.n_elements && form.n_radial_shifts % panel_width == 0 && n_angular % panel_width == 0;
    if (narrows) {
      form.n_species = census.n_present;
      launch_range("kmlip::potential::used_panels", call.space, 1,
                   ListUsedPanels{census.is_present, call.n_elements, form.n_radial_shifts / panel_width,
                                  n_angular / panel_width, work.ranks, work.used_panels});
      launch_range("kmlip::potential::ranks", call.space, call.n_atoms,
                   RankSpecies{call.species, work.ranks, work.species});
    }
    const Aev<Scalar> aev{form,
                          call.stored(network.radial_eta),
                          call.stored(network.radial_shifts),
                          call.stored(network.angular_eta),
                          call.stored(network.zeta),
                          call.stored(network.angular_shifts),
                          call.stored(network.sections),
                          narrows ? work.species : call.species,
                          call.n_atoms,
                          {call.vectors, nullptr, call.grad_vectors},
                          {work.features, work.features},
                          nullptr};
    AevProblem<Scalar> problem = checked_problem(aev, work.constants, call.pairs, false, 0);
    launch_range("kmlip::aev::prepare", call.space, AevLayout<Scalar>::n_constants(form), PrepareAev<Scalar>{problem});
    call.for_each_chunk(0, call.n_centers, call.chunk, [&](int first, int count) {
      // The kernels then number the centres from the chunk's start. They read a centre's species only to test for
      // padding, and no atom has that species here.
      problem.pairs.receivers.offsets = call.pairs.receivers.offsets + first;
      problem.pairs.receivers.n_segments = count;
      launch_aev<AevValuesGpu, AevValuesCpu, Scalar>("kmlip::aev::values", call.space, problem, call.schedule);
      const std::int32_t* const starts = census.starts_on_host + wide_product(first / call.chunk, call.n_elements);
      for (int element = 0; element < call.n_elements; ++element) {
        const ElementRows rows{census.places_in_chunks + starts[element], starts[element + 1] - starts[element], first,
                               problem.n_features, narrows ? work.used_panels : nullptr};
        if (rows.count > 0) run_element(network.networks[element], rows);
      }
      if (call.with_gradient) {
        launch_aev<AevGradientsGpu, AevGradientsCpu, Scalar>("kmlip::aev::gradients", call.space, problem,
                                                             call.schedule);
      }
    });
  }

  /// The atoms of one element in one chunk, and the AEV's columns.
  struct ElementRows {
    const std::int32_t* places;
    int count, first_atom, n_features;
    const std::int32_t* used_panels;
  };

  void run_element(const ElementNetwork& element, const ElementRows& rows) const {
    const int n_layers = int(element.hidden.size());
    const int n_members = call.n_members;
    const int member = call.first_member;
    const auto width_of = [&](int layer) { return int(in_whole_panels(element.hidden[layer].forward.n_columns)); };
    const auto start_of = [&](int layer) {
      std::int64_t units = 0;
      for (int k = 0; k < layer; ++k) units += width_of(k);
      return units * wide_product(rows.count, n_members);
    };
    const auto into = [&](int layer, MemberRows<const Scalar> input) {
      const int width = width_of(layer);
      return Dense<Scalar>(input, {work.hidden + start_of(layer), wide_product(n_members, width), width}, rows.count,
                           width, n_members);
    };
    const auto from = [&](int layer) {
      return MemberRows<const Scalar>{work.hidden + start_of(layer), wide_product(n_members, width_of(layer)),
                                      width_of(layer)};
    };

    for (int layer = 0; layer < n_layers; ++layer) {
      const MemberRows<const Scalar> aev{work.features, rows.n_features, 0, rows.places};
      Dense<Scalar> dense = into(layer, layer > 0 ? from(layer - 1) : aev)
                                .times(element.hidden[layer].forward, call.weights, member)
                                .with_bias(element.hidden[layer].bias, call.weights, member)
                                .activated_by(call.group.activation, work.slopes + start_of(layer));
      if (layer == 0) {
        dense.depth = rows.n_features;
        dense.used_rows = rows.used_panels;
      }
      call.run(dense);
    }
    const MemberRows<Scalar> learned{call.learned + wide_product(rows.first_atom, n_members), n_members, 1,
                                     rows.places};
    call.run(Dense<Scalar>(from(n_layers - 1), learned, rows.count, 1, n_members)
                 .times(element.head.forward, call.weights, member)
                 .with_bias(element.head.bias, call.weights, member));
    if (!call.with_gradient) return;

    call.run(into(n_layers - 1, {})
                 .with_bias(element.head.slopes, call.weights, member)
                 .scaled_by(work.slopes + start_of(n_layers - 1)));
    for (int layer = n_layers - 1; layer > 0; --layer) {
      call.run(into(layer - 1, from(layer))
                   .times(element.hidden[layer].transposed, call.weights, member)
                   .scaled_by(work.slopes + start_of(layer - 1)));
    }
    // The members' first layers form one tall matrix, so one product also sums over the members.
    Dense<Scalar> dense(from(0), {work.features, rows.n_features, 0, rows.places}, rows.count, rows.n_features);
    dense.times(element.hidden[0].transposed, call.weights, member);
    dense.depth = n_members * width_of(0);
    dense.used_panels = rows.used_panels;
    call.run(dense);
  }
};

}  // namespace kmlip::detail
