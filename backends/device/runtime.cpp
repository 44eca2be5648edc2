#include "runtime.hpp"

#include <cstdlib>
#include <kmlip/detail/common/launch.hpp>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "lifetime.hpp"
#include "tiles.hpp"

namespace kmlip::backend {
namespace {

struct Cache {
  std::mutex mutex;
  std::map<int, StandIn> stand_ins;  // One for each device that has been used.
  // The key includes the device, because the default stream has the same handle on all of them. The map stays small,
  // because torch takes its streams from pools of a fixed size.
  std::map<std::pair<int, void*>, native::Space> instances;
};

Cache& cache() {
  // It is never destroyed, because an exit handler may still use it after static destructors have run.
  static auto* const instance = new Cache;
  return *instance;
}

// Kokkos would abort on a card that cannot run its code.
void check_architecture(int device) {
  if (!native::runs_on(device)) {
    const std::string card = native::architecture_of(device);
    throw std::runtime_error("kmlip was built for " KMLIP_ARCHITECTURE " but GPU " + std::to_string(device) + " is " +
                             card + ". Build it again: KMLIP_GPU_ARCH=" + card + " " + rebuild_command);
  }
}

struct Nothing {
  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& /*team*/) const {}
};

native::Space make_instance(void* stream) {
  native::Space space = native::make_space(stream);
  // Ask for level-1 scratch once. Until an instance has allocated some, each team launch calls the allocator for 0
  // bytes.
  Kokkos::TeamPolicy<native::Space> policy(space, 1, 1);
  detail::launch("kmlip::warm_up", policy.set_scratch_size(1, Kokkos::PerTeam(8)), Nothing{});
  return space;
}

/// Removes an environment variable, and restores it when destroyed.
class HiddenVariable {
 public:
  explicit HiddenVariable(const char* name) : name_(name) {
    if (const char* value = std::getenv(name)) {
      value_ = value;
      unsetenv(name);
    }
  }
  ~HiddenVariable() {
    if (value_) setenv(name_, value_->c_str(), 1);
  }
  HiddenVariable(const HiddenVariable&) = delete;
  HiddenVariable& operator=(const HiddenVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> value_;
};

void start_on(int device) {
  // Kokkos would treat `device` as an index into this list, but the list is meant for the program's own Kokkos.
  const HiddenVariable visible_devices("KOKKOS_VISIBLE_DEVICES");
  start_kokkos(Kokkos::InitializationSettings().set_device_id(device), [] {
    cache().instances.clear();
    cache().stand_ins.clear();
  });
  // Check for an error after each launch, because with ROCm 6 any later call that succeeds clears it.
  detail::after_launch = native::check_last_launch;
}

/// Returns the device's stand-in stream. The first call for a device checks the card, and starts Kokkos if needed.
const StandIn& stand_in_for(const Launch& launch) {
  if (const auto found = cache().stand_ins.find(launch.device); found != cache().stand_ins.end()) return found->second;
  check_architecture(launch.device);
  if (native::is_capturing(launch.stream))
    throw std::runtime_error("kmlip cannot start inside a graph capture. Run the code once before capturing it.");
  if (!Kokkos::is_initialized()) start_on(launch.device);
  const native::Stream stream = native::make_stream();
  return cache()
      .stand_ins.emplace(launch.device, StandIn{stream, native::make_event(), make_instance(stream)})
      .first->second;
}

}  // namespace

StreamScope::StreamScope(const Launch& launch) : lock_(cache().mutex), stream_(launch.stream) {
  expect_kokkos_alive();
  const std::pair<int, void*> key{launch.device, launch.stream};
  if (const auto found = cache().instances.find(key); found != cache().instances.end()) {
    space_ = &found->second;
    return;
  }
  native::set_device(launch.device);  // An autograd thread may have no context yet.
  const StandIn& stand_in = stand_in_for(launch);
  if (native::is_capturing(launch.stream)) {
    native::chain(launch.stream, stand_in.stream, stand_in.event);
    stand_in_ = &stand_in;
    space_ = &stand_in.space;
  } else {
    space_ = &cache().instances.emplace(key, make_instance(launch.stream)).first->second;
  }
}

void StreamScope::finish() const {
  if (stand_in_ != nullptr) native::chain(stand_in_->stream, stream_, stand_in_->event);
}

KMLIP_EXPORT_TABLE Runtime kmlip_runtime() {
  return {KMLIP_BACKEND_NAME,
          KMLIP_ARCHITECTURE,
          KMLIP_KOKKOS_RELEASE,
          [](const Launch& launch) { return native::is_capturing(launch.stream); },
          [] { return detail::launch_count.load(); },
          tile_size};
}

}  // namespace kmlip::backend
