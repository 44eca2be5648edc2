// ANI's atomic environment vectors, with their first and second derivatives. aev_arrays.hpp has the formulas.
#pragma once

#include <cstdint>
#include <kmlip/aev_arrays.hpp>
#include <kmlip/detail/aev/checked_views.hpp>
#include <kmlip/detail/aev/gradients_gpu.hpp>
#include <kmlip/detail/aev/kernels_cpu.hpp>
#include <kmlip/detail/aev/values_gpu.hpp>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/segments/sender_count.hpp>
#include <kmlip/schedule.hpp>
#include <kmlip/views.hpp>

namespace kmlip {
namespace detail {

template <template <class...> class OnGpu, template <class...> class OnCpu, class Number, class Space, class Scalar,
          class Schedule>
void launch_aev(const char* label, const Space& space, const AevProblem<Scalar>& problem, const Schedule& schedule) {
  if constexpr (uses_gpu_form<Space, Schedule>) {
    using Kernel = OnGpu<Scalar, Number, Schedule>;
    using Bounds = RegisterCap<Schedule::aev_thread_limit, Kernel::resident>;
    const int n_threads = schedule.aev_threads;
    if (n_threads < 1 || n_threads > int{Bounds::maxTperB}) {
      throw std::invalid_argument("kmlip: aev_threads must be from 1 to " + std::to_string(int{Bounds::maxTperB}) +
                                  "; got " + std::to_string(n_threads));
    }
    launch_teams<Bounds>(label, space, {problem.n_centers(), n_threads, int{sizeof(typename Kernel::Scratch)}},
                         Kernel{{problem}});
  } else {
    launch_range(label, space, problem.n_centers(), OnCpu<Scalar, Number>{{problem}});
  }
}

template <class Space, class Scalar, class Schedule>
void run_aev(const Space& space, const AevProblem<Scalar>& problem, Derivative derivative, const Schedule& schedule) {
  launch_range("kmlip::aev::prepare", space, AevLayout<Scalar>::n_constants(problem.form), PrepareAev<Scalar>{problem});
  with_number<Scalar>(derivative, [&](auto zero) {
    using Number = decltype(zero);
    if (derivative != Derivative::first && problem.features.value != nullptr)
      launch_aev<AevValuesGpu, AevValuesCpu, Number>("kmlip::aev::values", space, problem, schedule);
    if (derivative != Derivative::none && problem.geometry.gradient != nullptr) {
      launch_aev<AevGradientsGpu, AevGradientsCpu, Number>("kmlip::aev::gradients", space, problem, schedule);
      const FinishAevGradients<Scalar, uses_gpu_form<Space, Schedule>> finish{problem};
      launch_range("kmlip::aev::finish", space, finish.size(), finish);
    }
  });
}

template <class Space, class Scalar>
void screen_atoms(const Space& space, std::int64_t n_atoms, const ScreenAtoms<Scalar>& kernel) {
  expect_size("the number of atoms", n_atoms);
  launch_range("kmlip::aev::screen", space, 3 * n_atoms, kernel);
}

}  // namespace detail

/// Returns the bytes of workspace that aev_of_pairs needs for these arrays and a list of `n_pairs` entries.
template <class Scalar, class Space>
std::int64_t aev_of_pairs_workspace(const Aev<Scalar, Space>& arrays, std::int64_t n_pairs, bool half) {
  // Only the list knows the number of centres, so the rows of the features are left for aev_of_pairs to check.
  const std::int64_t n_centers =
      detail::larger(detail::extent(arrays.features.value, 0), detail::extent(arrays.features.gradient, 0));
  return aev_of_pairs_workspace(detail::checked_pointers(arrays, n_pairs, n_centers), n_pairs, half);
}

/// Computes the AEV of each receiver of a list, or a derivative of it. `arrays.geometry` holds the pairs' vectors. Set
/// `half` if the list has each pair in one direction only; such a list must also be grouped by second.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void aev_of_pairs(const Space& space, const Aev<Scalar, Space>& arrays, const Pairs<Space>& pairs, bool half,
                  Derivative derivative, Workspace<Space> workspace, const Schedule& schedule = {}) {
  const detail::Groups receivers = detail::groups_of(pairs.by_first);
  const Aev<Scalar> pointers = detail::checked_pointers(arrays, receivers.n_items, receivers.n_segments);
  detail::expect_row_per_sender("species", arrays.n_atoms, pairs);
  aev_of_pairs(space, pointers, pairs, half, derivative, workspace, schedule);
}

/// Returns the bytes of workspace that aev_of_molecules needs for these arrays.
template <class Scalar, class Space>
std::int64_t aev_of_molecules_workspace(const Aev<Scalar, Space>& arrays, std::int64_t molecule_size) {
  return aev_of_molecules_workspace(detail::checked_pointers(arrays, arrays.n_atoms, arrays.n_atoms), molecule_size);
}

/// Computes the AEV of each atom, or a derivative of it, for molecules that are all padded to `molecule_size` atoms.
/// `arrays.geometry` holds the positions. It needs no search because it tests every pair in a molecule, which suits
/// molecules of up to about a hundred atoms.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void aev_of_molecules(const Space& space, const Aev<Scalar, Space>& arrays, std::int64_t molecule_size,
                      Derivative derivative, Workspace<Space> workspace, const Schedule& schedule = {}) {
  aev_of_molecules(space, detail::checked_pointers(arrays, arrays.n_atoms, arrays.n_atoms), molecule_size, derivative,
                   workspace, schedule);
}

/// Prepares atoms for a neighbour search. `is_real` becomes the search's mask, which is false for species -1, and
/// `screened` a copy of the (atoms, 3) positions. An atom of an unknown species gets NaN, so the search reports it.
template <class Space, class Scalar>
void screen_aev_atoms(const Space& space, Argument<Space, const std::int64_t*> species, std::int64_t n_species,
                      Argument<Space, const Scalar**> positions, Argument<Space, bool*> is_real,
                      View<Space, Scalar**> screened) {
  using namespace detail;
  const std::int64_t n_atoms = extent(species, 0);
  screen_atoms(
      space, n_atoms,
      ScreenAtoms<Scalar>{required_data("species", species, n_atoms), n_species,
                          required_data("positions", positions, n_atoms, 3), required_data("is_real", is_real, n_atoms),
                          required_data("screened", screened, n_atoms, 3)});
}

// The same functions on plain pointers, for callers that have no views. They cannot check layouts or shapes.

template <class Space, class Scalar>
void screen_aev_atoms(const Space& space, std::int64_t n_atoms, const std::int64_t* species, std::int64_t n_species,
                      const Scalar* positions, bool* is_real, Scalar* screened) {
  detail::screen_atoms(space, n_atoms, detail::ScreenAtoms<Scalar>{species, n_species, positions, is_real, screened});
}

template <class Scalar>
std::int64_t aev_of_pairs_workspace(const Aev<Scalar>& arrays, std::int64_t n_pairs, bool half) {
  return detail::bytes_of<detail::AevLayout<Scalar>>(arrays, half ? n_pairs : 0);
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void aev_of_pairs(const Space& space, const Aev<Scalar>& arrays, const Pairs<Space>& pairs, bool half,
                  Derivative derivative, Workspace<Space> workspace, const Schedule& schedule = {}) {
  using namespace detail;
  const PairGroups groups = groups_of(pairs, arrays.n_atoms, half);
  const auto layout = lay_out<AevLayout<Scalar>>(workspace, arrays, half ? groups.receivers.n_items : 0);
  const AevProblem<Scalar> problem = checked_problem(arrays, layout, groups, half, 0);
  run_aev(space, problem, derivative, schedule);
}

template <class Scalar>
std::int64_t aev_of_molecules_workspace(const Aev<Scalar>& arrays, std::int64_t molecule_size) {
  return detail::bytes_of<detail::AevLayout<Scalar>>(arrays, arrays.n_atoms * molecule_size);
}

template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void aev_of_molecules(const Space& space, const Aev<Scalar>& arrays, std::int64_t molecule_size, Derivative derivative,
                      Workspace<Space> workspace, const Schedule& schedule = {}) {
  using namespace detail;
  expect_size("molecule_size", molecule_size);
  if (arrays.n_atoms > 0 && (molecule_size == 0 || arrays.n_atoms % molecule_size != 0)) {
    throw std::invalid_argument("kmlip: molecule_size must divide the number of atoms; got " +
                                std::to_string(molecule_size) + " for " + std::to_string(arrays.n_atoms));
  }
  const auto layout = lay_out<AevLayout<Scalar>>(workspace, arrays, arrays.n_atoms * molecule_size);
  const AevProblem<Scalar> problem = checked_problem(arrays, layout, {}, false, larger(int(molecule_size), 1));
  run_aev(space, problem, derivative, schedule);
}

}  // namespace kmlip
