#include "runtime.hpp"

#include <kmlip/detail/launch.hpp>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>

#include "lifetime.hpp"
#include "tiles.hpp"

namespace kmlip::backend {
namespace {

struct Cache {
  std::mutex mutex;
  std::set<int> checked_devices;
  // The default stream has the same handle on every device. Torch's streams come from fixed pools.
  std::map<std::pair<int, void*>, native::Space> instances;
};

Cache& cache() {
  static auto* const instance = new Cache;  // Never destroyed: the order of exit handlers is not ours.
  return *instance;
}

// Kokkos would abort on a card that cannot run its code.
void check_architecture(int device) {
  if (cache().checked_devices.count(device) > 0) return;
  if (!native::runs_on(device)) {
    const std::string card = native::architecture_of(device);
    throw std::runtime_error("kmlip was built for " KMLIP_ARCHITECTURE " but GPU " + std::to_string(device) + " is " +
                             card + ". Build it again: KMLIP_GPU_ARCH=" + card + " " + rebuild_command);
  }
  cache().checked_devices.insert(device);
}

struct Nothing {
  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& /*team*/) const {}
};

native::Space make_instance(const Launch& launch) {
  native::set_device(launch.device);  // An autograd thread may have no context yet.
  check_architecture(launch.device);
  if (!Kokkos::is_initialized()) {
    if (native::is_capturing(launch.stream)) {
      throw std::runtime_error("kmlip cannot start inside a graph capture. Run the code once before capturing it.");
    }
    start_kokkos(Kokkos::InitializationSettings().set_device_id(launch.device), [] { cache().instances.clear(); });
    native::set_device(launch.device);
  }
  native::Space space = native::make_space(launch.stream);
  // Until an instance has served level-1 scratch once, every team launch calls the allocator for 0 bytes.
  Kokkos::TeamPolicy<native::Space> policy(space, 1, 1);
  detail::launch("kmlip::warm_up", policy.set_scratch_size(1, Kokkos::PerTeam(8)), Nothing{});
  return space;
}

const native::Space* instance_for(const Launch& launch) {
  expect_kokkos_alive();
  const std::pair<int, void*> key{launch.device, launch.stream};
  auto found = cache().instances.find(key);
  if (found == cache().instances.end()) found = cache().instances.emplace(key, make_instance(launch)).first;
  return &found->second;
}

}  // namespace

StreamScope::StreamScope(const Launch& launch) : lock_(cache().mutex), space_(instance_for(launch)) {}

KMLIP_EXPORT_TABLE Runtime kmlip_runtime() {
  return {KMLIP_BACKEND_NAME,
          KMLIP_ARCHITECTURE,
          KMLIP_KOKKOS_RELEASE,
          []() -> const char* { return nullptr; },
          [](const Launch& launch) { return native::is_capturing(launch.stream); },
          [] { return detail::launch_count.load(); },
          tile_size};
}

}  // namespace kmlip::backend
