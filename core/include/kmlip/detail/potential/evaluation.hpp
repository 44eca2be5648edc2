// One evaluation of a packed model: the survey, the list of pairs, each group of members in turn, and the totals. It
// keeps no state, so the torch operators can run it on their own memory and on any instance.
#pragma once

#include <cstdint>
#include <kmlip/detail/potential/ani.hpp>
#include <kmlip/detail/potential/checked_results.hpp>
#include <kmlip/detail/potential/hipnn/passes.hpp>
#include <kmlip/detail/potential/pair_kernels.hpp>
#include <kmlip/detail/potential/survey.hpp>
#include <kmlip/neighbors.hpp>
#include <kmlip/potential/arrays.hpp>
#include <kmlip/segments.hpp>
#include <variant>

namespace kmlip::detail {

template <class Scalar>
std::int64_t network_bytes(const MemberGroup& group, NetworkSizes sizes) {
  Arena arena;
  if (const auto* const ani = std::get_if<Ani>(&group.network)) {
    static_cast<void>(AniLayout<Scalar>(arena, *ani, group.n_members, sizes));
  } else {
    static_cast<void>(HipnnLayout<Scalar>(arena, std::get<Hipnn>(group.network), sizes));
  }
  return arena.used();
}

/// A CPU thread's part of a chunk should stay in its cache. A GPU needs large chunks to fill it, and gets as many atoms
/// as fit in a fixed amount of memory.
template <class Scalar, class Space>
std::int64_t default_chunk_size(const Space& space, const PackedModel& model) {
  constexpr std::int64_t most_bytes = std::int64_t{512} << 20;
  constexpr int atoms_per_thread = 240;
  constexpr int granule = 16;
  std::int64_t granule_bytes = 1;
  for (const MemberGroup& group : model.groups)
    granule_bytes = larger(granule_bytes, network_bytes<Scalar>(group, {0, 0, 0, granule}));
  const std::int64_t fitting = larger<std::int64_t>(most_bytes / granule_bytes, 1) * granule;
  constexpr bool on_cpu = Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible;
  return on_cpu ? smaller(fitting, wide_product(atoms_per_thread, space.concurrency())) : fitting;
}

/// The second workspace. It also stands in for the results that the caller has left out, but that others need.
template <class Space, class Scalar>
struct EvaluationLayout {
  NeighborArrays<Space> list;
  Scalar *vectors, *grad_vectors, *grad_positions, *learned;
  PotentialResults<Pointers> results;
  double* own_energies;
  Workspace<Space> shared;  // For the search's second half, then for each network, and for the sums over systems.

  EvaluationLayout(Arena& arena, const PackedModel& model, NetworkSizes sizes, std::int64_t n_pairs,
                   std::int64_t n_systems, Wanted wanted, const PotentialResults<Pointers>& given)
      : results(given) {
    const std::int64_t n_atoms = sizes.n_atoms;
    const auto take = [&](auto& view, auto... extents) {
      using Taken = std::decay_t<decltype(view)>;
      view = Taken(take_lines<typename Taken::value_type>(arena, (std::int64_t{1} * ... * extents)), extents...);
    };
    take(list.first, n_pairs);
    take(list.second, n_pairs);
    take(list.shifts, n_pairs, 3);
    take(list.first_offsets, std::int64_t{sizes.n_centers} + 1);
    take(list.second_offsets, n_atoms + 1);
    take(list.second_order, n_pairs);
    take(list.systems, n_atoms);
    take(list.system_offsets, n_systems + 1);
    take(list.status);
    vectors = take_lines<Scalar>(arena, 3 * n_pairs);
    grad_vectors = wanted.forces || wanted.virials ? take_lines<Scalar>(arena, 3 * n_pairs) : nullptr;
    grad_positions = wanted.forces ? take_lines<Scalar>(arena, 3 * n_atoms) : nullptr;

    const auto provide = [&](double*& array, bool is_needed, std::int64_t size) {
      if (array == nullptr && is_needed) array = take_lines<double>(arena, size);
    };
    provide(results.atom_energies, true, n_atoms);
    provide(results.atom_virials, wanted.virials, 9 * n_atoms);
    provide(results.virials, given.stresses != nullptr, 9 * n_systems);
    provide(results.member_energies, given.energy_spread != nullptr, model.n_members * n_systems);
    provide(results.member_forces, given.forces_spread != nullptr, 3 * n_atoms * model.n_members);
    own_energies = wanted.by_member ? take_lines<double>(arena, n_atoms) : nullptr;

    int most_members = 0;
    std::int64_t bytes = larger(write_neighbors_workspace(n_pairs, {1}), segment_sum_workspace<double>(n_atoms, 9));
    for (const MemberGroup& group : model.groups) {
      most_members = larger(most_members, group.n_members);
      bytes = larger(bytes, network_bytes<Scalar>(group, sizes));
    }
    learned = take_lines<Scalar>(arena, wide_product(sizes.n_centers, most_members));
    take(shared, bytes);
  }
};

/// All that follows the survey.
template <class Space, class Scalar, class Schedule>
struct Evaluation {
  const Space& space;
  const Schedule& schedule;
  const PackedModel& model;
  const std::byte* weights;
  const Ghosts<Space, Scalar>& ghosts;
  const Survey<Space>& survey;
  NetworkSizes sizes;
  Wanted wanted;
  EvaluationLayout<Space, Scalar> work;

  void run() const {
    write_neighbors(space, survey.systems, survey.options, survey.summary(), work.list, survey.search_memory(),
                    work.shared, schedule);
    for (const MemberGroup& group : model.groups) {
      // Each member's own forces need a backward pass of their own.
      const int step = wanted.by_member ? 1 : group.n_members;
      for (int first = 0; first < group.n_members; first += step) run_members(group, first, step);
    }
    const PotentialResults<Pointers>& results = work.results;
    const std::int64_t n_systems = survey.systems.n_systems;
    sum_by_system(results.atom_energies, 1, results.energies);
    sum_by_system(results.atom_virials, 9, results.virials);
    launch_range("kmlip::potential::stress", space, results.stresses != nullptr ? n_systems : 0,
                 WriteStress{atoms_of(survey.systems), results.virials, results.stresses});
    write_spread(results.member_energies, n_systems, results.energy_spread);
    write_spread(results.member_forces, wide_product(sizes.n_atoms, 3), results.forces_spread);
  }

  Pairs<Space> pairs() const {
    const NeighborArrays<Space>& list = work.list;
    return {{list.first, list.first_offsets, {}, list.status},
            {list.second, list.second_offsets, list.second_order, list.status}};
  }

  void run_members(const MemberGroup& group, int first, int count) const {
    const GroupPairs<Scalar> shown{atoms_of(survey.systems),
                                   groups_of(pairs(), sizes.n_atoms, true),
                                   work.list.shifts.data(),
                                   survey.work.species,
                                   model.stored_elements.in<std::int64_t>(weights),
                                   sizes.n_elements,
                                   count,
                                   group.core_shortest.in<double>(weights),
                                   work.vectors,
                                   work.grad_vectors};
    launch_range("kmlip::potential::vectors", space, survey.n_pairs, ShowPairs<Scalar>{shown, work.results.status});
    run_network({sizes, space, schedule, weights, group, first, count, shown.pairs, shown.species, work.vectors,
                 work.learned, wanted.forces || wanted.virials, work.grad_vectors});
    if (shown.core_shortest != nullptr)
      launch_range("kmlip::potential::core", space, survey.n_pairs, LeaveCore<Scalar>{shown});
    if (wanted.forces) {
      pair_vectors_transpose(space, View<Space, const Scalar**>(work.grad_vectors, survey.n_pairs, 3), pairs(), {},
                             View<Space, Scalar**>(work.grad_positions, sizes.n_atoms, 3), {}, schedule);
    }

    const PotentialResults<Pointers>& results = work.results;
    const std::int64_t member = group.first_member + first;
    const auto row_of_member = [&](double* rows, std::int64_t size) {
      return rows != nullptr ? rows + member * size : rows;
    };
    launch_range<SmallBlocks>(
        "kmlip::potential::atom_results", space, sizes.n_atoms,
        AddAtomResults<Scalar>{shown, survey.work.is_real, work.learned,
                               group.reference_energies.in<double>(weights) + wide_product(first, sizes.n_elements),
                               work.grad_positions, 1.0 / model.n_members, member == 0, results.atom_energies,
                               results.forces, results.atom_virials, work.own_energies,
                               row_of_member(results.member_forces, wide_product(sizes.n_atoms, 3))});
    sum_by_system(work.own_energies, 1, row_of_member(results.member_energies, survey.systems.n_systems));
  }

  void run_network(const NetworkCall<Space, Scalar, Schedule>& call) const {
    Arena arena(work.shared.data());
    if (const auto* const ani = std::get_if<Ani>(&call.group.network)) {
      AniPasses<Space, Scalar, Schedule>{call, *ani, survey.elements, {arena, *ani, call.n_members, sizes}}.run();
    } else {
      const auto& hipnn = std::get<Hipnn>(call.group.network);
      HipnnPasses<Space, Scalar, Schedule>{call, hipnn, ghosts, {arena, hipnn, sizes}}.run();
    }
  }

  void sum_by_system(const double* rows, int width, double* sums) const {
    if (sums == nullptr) return;
    const Segments<Space> systems{work.list.systems, work.list.system_offsets, {}, work.list.status};
    segment_sum(space, View<Space, const double**>(rows, sizes.n_atoms, width), systems,
                View<Space, double**>(sums, survey.systems.n_systems, width), work.shared, schedule);
  }

  void write_spread(const double* by_member, std::int64_t size, double* spreads) const {
    launch_range("kmlip::potential::spread", space, spreads != nullptr ? size : 0,
                 WriteSpread{by_member, model.n_members, size, spreads});
  }
};

/// Potential::evaluate specifies this. A `chunk_size` of 0 takes the default.
template <class Space, class Scalar, class Schedule>
void evaluate(const Space& space, const PackedModel& model, const std::byte* weights, Systems<Space, double> systems,
              Argument<Space, const std::int64_t*> numbers, const PotentialResults<Space>& results,
              const Ghosts<Space, Scalar>& ghosts, std::int64_t chunk_size, const Memory& memory,
              const Schedule& schedule) {
  const std::int64_t n_atoms = extent(systems.positions, 0);
  const PotentialResults<Pointers> pointers = checked_pointers(results, n_atoms, model.n_members);
  if (systems.n_systems >= 0) expect_shape("energies", results.energies, systems.n_systems);
  systems.n_systems = extent(results.energies, 0);
  if (systems.n_systems > 1) required_data("batch", systems.batch, n_atoms);
  expect_contiguous_systems(systems);
  const Atoms atoms = atoms_of(systems);
  expect_usable_ghosts(ghosts, model, results, n_atoms);

  if (chunk_size == 0) chunk_size = default_chunk_size<Scalar>(space, model);
  chunk_size = smaller<std::int64_t>(chunk_size, max_items / 16);  // An atom has a row for each component.
  const NetworkSizes sizes{atoms.n_atoms, ghosts.n_local < 0 ? atoms.n_atoms : int(ghosts.n_local),
                           int(model.elements.size()), int(smaller(chunk_size, larger<std::int64_t>(n_atoms, 1)))};
  const Survey<Space> survey(space, model, weights, systems, required_data("numbers", numbers, n_atoms), sizes,
                             pointers.status, memory, schedule);
  const Wanted wanted(results);
  const auto laid_out = [&](Arena& arena) {
    return EvaluationLayout<Space, Scalar>(arena, model, sizes, survey.n_pairs, systems.n_systems, wanted, pointers);
  };
  Arena sizing;
  laid_out(sizing);
  Arena arena(memory(1, sizing.used()));
  Evaluation<Space, Scalar, Schedule>{space, schedule, model, weights, ghosts, survey, sizes, wanted, laid_out(arena)}
      .run();
}

}  // namespace kmlip::detail
