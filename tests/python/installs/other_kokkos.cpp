// Stands for a program that has a Kokkos of its own, and shows it to everything that it loads.
#include <Kokkos_Core.hpp>

extern "C" {

void other_start() { Kokkos::initialize(Kokkos::InitializationSettings().set_disable_warnings(true)); }
void other_stop() { Kokkos::finalize(); }
bool other_is_running() { return Kokkos::is_initialized(); }

int other_sum(int count) {
  int total = 0;
  Kokkos::parallel_reduce(
      count, [](int k, int& sum) { sum += k; }, total);
  return total;
}
}
