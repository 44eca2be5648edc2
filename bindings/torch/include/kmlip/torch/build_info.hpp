// Reports how this library was built.
#pragma once

#include <kmlip/torch/api.hpp>
#include <string>

namespace kmlip::ops {

struct BuildInfo {
  std::string version, torch, kokkos;
  std::string host_backend, host_architecture;
  std::optional<std::string> device_backend, device_architecture;  ///< Empty for a build with no GPU library.
};

/// The versions, backends and architectures that this library was built with. It touches no GPU.
KMLIP_API BuildInfo build_info();

}  // namespace kmlip::ops
