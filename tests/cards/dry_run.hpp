// Calls every family of kernels in its GPU form, and records each launch instead of running it. No array is read, so
// the calls can have any size.
#pragma once

#include <kmlip/detail/common/launch.hpp>
#include <vector>

#include "cards.hpp"

namespace kmlip::testing {
using Space = Kokkos::Serial;
inline std::vector<Launch> launches;
}  // namespace kmlip::testing

template <>
struct kmlip::detail::Launcher<kmlip::testing::Space> {
  template <class Bounds, class Kernel>
  static void range(const char* label, const testing::Space& /*space*/, std::int64_t /*size*/,
                    const Kernel& /*kernel*/) {
    testing::launches.push_back({label, Bounds::maxTperB, Bounds::minBperSM, 0, 0});
  }

  template <class Bounds, class Kernel>
  static void teams(const char* label, const testing::Space& /*space*/, const TeamShape& shape,
                    const Kernel& /*kernel*/) {
    testing::launches.push_back(
        {label, Bounds::maxTperB, Bounds::minBperSM, shape.n_threads, shape.scratch_bytes + scratch_alignment});
  }
};

#include <kmlip/aev.hpp>
#include <kmlip/detail/potential/hipnn/passes.hpp>
#include <kmlip/env_mat.hpp>
#include <kmlip/equivariant.hpp>
#include <kmlip/interaction.hpp>
#include <kmlip/message_passing.hpp>
#include <kmlip/neighbors.hpp>
#include <kmlip/segment_products.hpp>
#include <kmlip/segments.hpp>

namespace kmlip::testing {

struct Sizes {
  std::int64_t n_atoms, pairs_per_atom, n_sensitivities, n_features;

  std::int64_t n_pairs() const { return n_atoms * pairs_per_atom; }
};

/// Its functions take one schedule, or none to use the default.
template <class Scalar>
struct DryRun : Sizes {
  Space space{};

  template <class... Schedule>
  void every_family(const Schedule&... schedule) const {
    segments_and_sums(schedule...);
    interaction(schedule...);
    equivariant(schedule...);
    evaluator(schedule...);
    for (const bool half : {false, true}) {
      for (const std::int64_t n_centers : {n_atoms, n_atoms / 2 + 1}) search({1.0, half, true, n_centers}, schedule...);
    }
    for (const Derivative derivative : {Derivative::none, Derivative::first, Derivative::second})
      descriptors(derivative, schedule...);
  }

 private:
  /// Returns an aligned address, for an array that no kernel will touch.
  template <class Element>
  static Element* unread() {
    alignas(64) static std::byte place[64];
    return reinterpret_cast<Element*>(place);
  }
  template <class Data, class... Extents>
  static View<Space, Data> array(Extents... extents) {
    return View<Space, Data>(unread<typename View<Space, Data>::value_type>(), extents...);
  }
  static auto workspace() { return array<std::byte*>(std::int64_t{1} << 50); }
  static Input<Scalar> input() { return {unread<Scalar>(), unread<Scalar>(), unread<Scalar>()}; }
  static Output<Scalar> output() { return {unread<Scalar>(), unread<Scalar>()}; }

  SegmentArrays<Space> grouped() const {
    return {array<std::int64_t*>(n_pairs()), array<std::int32_t*>(n_atoms + 1), array<std::int32_t*>(n_pairs()),
            array<std::int32_t>()};
  }
  Pairs<Space> pairs() const { return {grouped().segments(), grouped().segments()}; }

  template <class... Schedule>
  void segments_and_sums(const Schedule&... schedule) const {
    const auto env = array<Scalar***>(n_atoms, n_sensitivities, n_features);
    const auto sense = array<Scalar**>(n_pairs(), n_sensitivities);
    const auto features = array<Scalar**>(n_atoms, n_features);
    const auto rows = array<Scalar**>(n_pairs(), n_features);
    const Segments<Space> segments = grouped().segments();
    group_ids(space, segments.ids, {}, grouped(), workspace(), schedule...);
    gather_rows(space, features, segments, rows, schedule...);
    segment_sum(space, rows, segments, features, workspace(), schedule...);
    envsum(space, sense, features, pairs(), env, schedule...);
    sensesum(space, env, features, pairs(), sense, schedule...);
    featsum(space, env, sense, pairs(), features, workspace(), schedule...);
    segment_outer(space, sense, rows, segments, env, schedule...);
    segment_dot(space, env, rows, segments, sense, schedule...);
    segment_mix(space, env, sense, segments, rows, schedule...);
  }

  template <class... Schedule>
  void interaction(const Schedule&... schedule) const {
    const PairGeometry<Scalar> geometry{
        {}, input(), input(), input(), output(), output(), unread<Scalar>(), n_pairs(), n_sensitivities, 1.0, 2};
    pair_geometry(space, geometry, Derivative::second, workspace(), schedule...);
    for (const std::int64_t n_components : {1, 4, 9, 16}) {
      for (const Input<Scalar>& harmonics : {input(), Input<Scalar>{unread<Scalar>()}}) {
        const GaussianPairs<Scalar> terms{{}, input(), harmonics, input(), input(), n_components, n_sensitivities, 1.0};
        const BandedMessages<Scalar> messages{terms, input(), output(), n_atoms, n_features};
        const BandedEnvironments<Scalar> environments{terms, input(), output(), n_atoms, 4};
        for (const Derivative derivative : {Derivative::first, Derivative::second}) {
          banded_messages(space, messages, pairs(), derivative, workspace(), schedule...);
          banded_environments(space, environments, pairs(), derivative, workspace(), schedule...);
        }
      }
    }
    const TensorNorms<Scalar> norms{input(), input(), input(), output(), n_atoms, n_features, 1.0, 2};
    tensor_norms(space, norms, Derivative::second, workspace(), schedule...);
    tensor_invariants(space, TensorInvariants<Scalar>{input(), output(), n_atoms, n_features, 3, 4},
                      Derivative::second);
  }

  template <class... Schedule>
  void equivariant(const Schedule&... schedule) const {
    const Derivative second = Derivative::second;
    spherical_harmonics(space, SphericalHarmonics<Scalar>{input(), output(), n_pairs(), 3}, second);
    bessel_basis(space, BesselBasis<Scalar>{input(), output(), n_pairs(), n_sensitivities, 1.0, 6}, second);
    convolve(space, Convolution<Scalar>{input(), input(), input(), output(), n_atoms, 16},
             {{{n_features, 3}}, {{0, 3, 3}}}, pairs(), second, schedule...);
    contract(space,
             SymmetricContraction<Scalar>{input(), input(), output(), unread<std::int64_t>(), 16, 4, 410, n_features},
             pairs().by_first, second, schedule...);
  }

  /// The evaluator reads the count of its pairs, so this runs only a network, which has all its own team kernels.
  template <class Any = Space,
            class Schedule = ScheduleFor<Any>>  // `Any` delays the choice until test_cards.cpp makes it.
  void evaluator(const Schedule& schedule = {}) const {
    const detail::MemberGroup group;
    const detail::NetworkCall<Space, Scalar, Schedule> call{{int(n_atoms), int(n_atoms), 1, int(n_atoms)},
                                                            space,
                                                            schedule,
                                                            unread<std::byte>(),
                                                            group,
                                                            0,
                                                            1,
                                                            {},
                                                            nullptr,
                                                            nullptr,
                                                            unread<Scalar>(),
                                                            true,
                                                            nullptr};
    detail::HipnnBlock block;
    block.layers.resize(1);
    for (const int variant : {0, 1, 2, 3, 4, 5}) {
      block.weighting.forward.n_rows = variant / 3 * detail::most_element_sums;
      const detail::Hipnn network{
          int(detail::in_whole_panels(n_features)), int(n_sensitivities), variant % 3, {block, block}};
      detail::Arena arena(unread<std::byte>());
      detail::HipnnPasses<Space, Scalar, Schedule>{call, network, {}, {arena, network, call}}.run();
    }
  }

  template <class... Schedule>
  void search(const SearchOptions& options, const Schedule&... schedule) const {
    const Systems<Space, Scalar> systems{array<const Scalar**>(n_atoms, 3), {}, {}, {}, {}};
    const auto summary = array<SearchSummary>();
    const auto word = array<std::int32_t>();
    const std::int64_t n_rows = options.n_centers;
    const NeighborArrays<Space> list{array<std::int64_t*>(n_pairs()),
                                     array<std::int64_t*>(n_pairs()),
                                     array<std::int32_t**>(n_pairs(), 3),
                                     array<std::int32_t*>(n_rows + 1),
                                     array<std::int32_t*>(n_atoms + 1),
                                     array<std::int32_t*>(n_pairs()),
                                     array<std::int64_t*>(n_atoms),
                                     array<std::int32_t*>(2),
                                     {},
                                     word};
    const NearestArrays<Space, Scalar> table{array<std::int64_t**>(n_rows, pairs_per_atom),
                                             array<std::int32_t***>(n_rows, pairs_per_atom, 3),
                                             array<Scalar***>(n_rows, pairs_per_atom, 3),
                                             {},
                                             array<std::int32_t*>(n_rows),
                                             word,
                                             word};
    count_neighbors(space, systems, options, summary, workspace(), schedule...);
    write_neighbors(space, systems, options, summary, list, workspace(), workspace(), schedule...);
    write_nearest(space, systems, options, summary, {}, table, workspace(), workspace(), schedule...);
  }

  template <class... Schedule>
  void descriptors(Derivative derivative, const Schedule&... schedule) const {
    auto* const values = unread<Scalar>();
    auto* const indices = unread<std::int64_t>();
    const Aev<Scalar> aev{{7, 16, 8, 4, 5.1, 3.5, CutoffFunction::cosine},
                          values,
                          values,
                          values,
                          values,
                          values,
                          values,
                          indices,
                          n_atoms,
                          input(),
                          output(),
                          nullptr};
    aev_of_pairs(space, aev, pairs(), false, derivative, workspace(), schedule...);
    aev_of_molecules(space, aev, 1, derivative, workspace(), schedule...);

    const EnvTable table{1, n_atoms, n_atoms, pairs_per_atom, indices, unread<std::int32_t>(), unread<std::int32_t>()};
    const EnvRows<Scalar> rows{n_atoms, pairs_per_atom, 1,      6,       1,        0,  indices,
                               indices, values,         values, input(), output(), {}, values};
    env_rows(space, rows, derivative, schedule...);
    env_gradient(space, table, rows, values, values, workspace(), schedule...);
    env_outer_sums(space, table, values, values, values, values, workspace(), schedule...);
  }
};

}  // namespace kmlip::testing
