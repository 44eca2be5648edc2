// Starts this library's private Kokkos, and stops it at exit.
#pragma once

#include <unistd.h>

#include <Kokkos_Core.hpp>
#include <cstdlib>
#include <stdexcept>

namespace kmlip::backend {

/// Kokkos aborts if it is used after Kokkos::finalize, which can happen when a program's exit handler calls kmlip.
inline void expect_kokkos_alive() {
  if (Kokkos::is_finalized()) throw std::runtime_error("kmlip cannot run kernels while the process is exiting");
}

/// Call once, under a lock. `release` must destroy every instance that the caller keeps.
inline void start_kokkos(Kokkos::InitializationSettings& settings, void (*release)()) {
  static const pid_t owner = getpid();
  Kokkos::initialize(settings.set_disable_warnings(true));
  Kokkos::push_finalize_hook(release);
  static_cast<void>(std::atexit([] {
    // A forked child has only copies of Kokkos' state, whose locks may be held by threads that it does not have.
    if (getpid() != owner) return;
    try {
      Kokkos::finalize();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the driver may be gone already.
    }
  }));
}

}  // namespace kmlip::backend
