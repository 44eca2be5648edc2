// ANI's atomic environment vectors, with their first and second derivatives. aev_arrays.hpp has the formulas.
#pragma once

#include <cstdint>
#include <kmlip/aev_arrays.hpp>
#include <kmlip/detail/aev/gradients_gpu.hpp>
#include <kmlip/detail/aev/kernels_cpu.hpp>
#include <kmlip/detail/aev/values_gpu.hpp>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/schedule.hpp>
#include <kmlip/views.hpp>

namespace kmlip {
namespace detail {

template <template <class...> class Tiled, template <class...> class OnHost, class Number, class Space, class Scalar,
          class Schedule>
void launch_aev(const char* label, const Space& space, const AevProblem<Scalar>& problem, const Schedule& schedule) {
  if constexpr (uses_gpu_form<Space, Schedule>) {
    using Kernel = Tiled<Scalar, Number, Schedule>;
    using Bounds = RegisterCap<Schedule::aev_thread_limit, Kernel::resident>;
    const int n_threads = schedule.aev_threads;
    if (n_threads < 1 || n_threads > int{Bounds::maxTperB}) {
      throw std::invalid_argument("kmlip: aev_threads must be from 1 to " + std::to_string(int{Bounds::maxTperB}) +
                                  "; got " + std::to_string(n_threads));
    }
    launch_teams<Bounds>(label, space, {problem.n_centers(), n_threads, int{sizeof(typename Kernel::Scratch)}},
                         Kernel{{problem}});
  } else {
    launch_range(label, space, problem.n_centers(), OnHost<Scalar, Number>{{problem}});
  }
}

template <class Space, class Scalar, class Schedule>
void run_aev(const Space& space, const AevProblem<Scalar>& problem, Derivative derivative, const Schedule& schedule) {
  launch_range("kmlip::aev::prepare", space, AevLayout<Scalar>::n_constants(problem.form), PrepareAev<Scalar>{problem});
  with_number<Scalar>(derivative, [&](auto zero) {
    using Number = decltype(zero);
    if (derivative != Derivative::first && problem.features.value != nullptr)
      launch_aev<AevValues, SimdAevValues, Number>("kmlip::aev::values", space, problem, schedule);
    if (derivative != Derivative::none && problem.geometry.gradient != nullptr) {
      launch_aev<AevGradients, SimdAevGradients, Number>("kmlip::aev::gradients", space, problem, schedule);
      const FinishAevGradients<Scalar, uses_gpu_form<Space, Schedule>> finish{problem};
      launch_range("kmlip::aev::finish", space, finish.size(), finish);
    }
  });
}

}  // namespace detail

/// Writes the mask and positions for a search. An atom of an unknown species gets NaN, so that the search faults on it.
template <class Space, class Scalar>
void screen_aev_atoms(const Space& space, std::int64_t n_atoms, const std::int64_t* species, std::int64_t n_species,
                      const Scalar* positions, bool* is_real, Scalar* screened) {
  detail::expect_size("the number of atoms", n_atoms);
  detail::launch_range("kmlip::aev::screen", space, 3 * n_atoms,
                       detail::ScreenAtoms<Scalar>{species, n_species, positions, is_real, screened});
}

template <class Scalar>
std::int64_t aev_of_pairs_workspace(const Aev<Scalar>& arrays, std::int64_t n_pairs, bool half) {
  return detail::bytes_of<detail::AevLayout<Scalar>>(arrays, half ? n_pairs : 0);
}

/// From the vectors of a list. A half list must be grouped by second too.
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

/// From the positions of molecules that are padded to one size. It needs no search, since it looks at every pair in
/// a molecule, and so suits those of up to a hundred atoms or so.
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
