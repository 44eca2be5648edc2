// A schedule says how kernels divide their work among threads, and which intrinsics they use. It is the last argument
// of most functions. Leave it out to get ScheduleFor<Space>, or pass a copy of that with other sizes.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/schedules/cuda.hpp>
#include <kmlip/schedules/default.hpp>
#include <kmlip/schedules/hip.hpp>

namespace kmlip {
namespace detail {

template <class Space>
struct ScheduleOf {
  using type = DefaultSchedule;
};

#ifdef KOKKOS_ENABLE_CUDA
template <>
struct ScheduleOf<Kokkos::Cuda> {
  using type = CudaSchedule;
};
#endif

#ifdef KOKKOS_ENABLE_HIP
template <>
struct ScheduleOf<Kokkos::HIP> {
  using type = HipSchedule;
};
#endif

}  // namespace detail

/// The schedule that a function uses unless it is given one: CudaSchedule for CUDA, HipSchedule for HIP, and
/// DefaultSchedule for every other execution space. All three need the same workspaces, so a workspace that was sized
/// for one of them serves the others.
template <class Space>
using ScheduleFor = typename detail::ScheduleOf<Space>::type;

}  // namespace kmlip
