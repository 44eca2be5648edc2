// Lends each call a Serial or OpenMP instance of its own, so that calls from several threads can run at once.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/backend/runtime.hpp>
#include <variant>

namespace kmlip::backend {

#ifdef KOKKOS_ENABLE_OPENMP
using HostInstance = std::variant<Kokkos::Serial, Kokkos::OpenMP>;
#else
using HostInstance = std::variant<Kokkos::Serial>;
#endif

/// Takes an instance with `n_threads` threads from a pool, and returns it there when destroyed.
class InstanceLease {
 public:
  explicit InstanceLease(int n_threads);
  ~InstanceLease();
  InstanceLease(const InstanceLease&) = delete;
  InstanceLease& operator=(const InstanceLease&) = delete;

  const HostInstance& instance() const { return instance_; }

 private:
  int n_threads_;
  HostInstance instance_;
};

template <class Action>
void with_space(const Launch& launch, const Action& action) {
  const InstanceLease lease(launch.n_threads);
  std::visit(action, lease.instance());
}

}  // namespace kmlip::backend
