#include "runtime.hpp"

#include <pthread.h>

#include <algorithm>
#include <kmlip/detail/common/launch.hpp>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "lifetime.hpp"
#include "tiles.hpp"

#ifdef KOKKOS_ENABLE_OPENMP
#include <omp.h>
#endif

namespace kmlip::backend {
namespace {

// The pool holds only idle instances, so a forked child inherits none that is locked.
struct Pool {
  std::mutex mutex;
  std::multimap<int, HostInstance> idle;
};

Pool& pool() {
  // It is never destroyed, because an exit handler may still use it after static destructors have run.
  static auto* const instance = new Pool;
  return *instance;
}

// These hold the pool's lock across a fork. They are registered when the library loads, because a fork during the
// first call would otherwise leave the child's pool locked.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { pool().mutex.lock(); }, [] { pool().mutex.unlock(); }, [] { pool().mutex.unlock(); });

/// Kokkos aborts if its OpenMP backend is started or used in a parallel region, even one that got a single thread.
bool is_in_parallel_region() {
#ifdef KOKKOS_ENABLE_OPENMP
  return omp_get_level() > 0;
#else
  return false;
#endif
}

void start() {
  // Start with one thread, because the default instance is never used and a wider region would hang in a forked child.
#ifdef KOKKOS_ENABLE_OPENMP
  const int threads_before = omp_get_max_threads();
#endif
  start_kokkos(Kokkos::InitializationSettings().set_num_threads(1), [] {
    const std::lock_guard lock(pool().mutex);
    pool().idle.clear();
  });
#ifdef KOKKOS_ENABLE_OPENMP
  omp_set_num_threads(threads_before);  // Kokkos has changed OpenMP's thread count, which torch also uses.
#endif
}

HostInstance borrow(int n_threads) {
  const std::lock_guard lock(pool().mutex);
  expect_kokkos_alive();
  if (!Kokkos::is_initialized()) is_in_parallel_region() ? std::thread(start).join() : start();
  if (auto node = pool().idle.extract(n_threads)) return std::move(node.mapped());
#ifdef KOKKOS_ENABLE_OPENMP
  if (n_threads > 1) return Kokkos::OpenMP(n_threads);
#endif
  return Kokkos::Serial(Kokkos::NewInstance{});
}

constexpr int most_threads = 512;  // The most threads that a Kokkos OpenMP instance supports.

}  // namespace

InstanceLease::InstanceLease(int n_threads)
    : n_threads_(is_in_parallel_region() ? 1 : std::min(n_threads, most_threads)), instance_(borrow(n_threads_)) {}

InstanceLease::~InstanceLease() {
  const std::lock_guard lock(pool().mutex);
  pool().idle.emplace(n_threads_, std::move(instance_));
}

KMLIP_EXPORT_TABLE Runtime kmlip_runtime() {
  return {KMLIP_BACKEND_NAME,
          KMLIP_ARCHITECTURE,
          KMLIP_KOKKOS_RELEASE,
          [](const Launch& /*launch*/) { return false; },
          [] { return detail::launch_count.load(); },
          tile_size};
}

}  // namespace kmlip::backend
