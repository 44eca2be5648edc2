// Starts this library's private Kokkos, and stops it at exit.
#pragma once

#include <unistd.h>

#include <Kokkos_Core.hpp>
#include <cstdlib>
#include <stdexcept>

namespace kmlip::backend {

/// Kokkos aborts when it is used after its end, which an exit handler of the program could bring about.
inline void expect_kokkos_alive() {
  if (Kokkos::is_finalized()) throw std::runtime_error("kmlip cannot run kernels while the process is exiting");
}

/// Call once, under a lock. `release` must destroy every instance that the caller keeps.
inline void start_kokkos(Kokkos::InitializationSettings& settings, void (*release)()) {
  static const pid_t owner = getpid();
  Kokkos::initialize(settings.set_disable_warnings(true));
  Kokkos::push_finalize_hook(release);
  static_cast<void>(std::atexit([] {
    if (getpid() != owner) return;  // A forked child holds only copies, and maybe locked ones.
    try {
      Kokkos::finalize();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the driver may be gone already.
    }
  }));
}

}  // namespace kmlip::backend
