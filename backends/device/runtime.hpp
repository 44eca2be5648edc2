// Runs a call on the Kokkos instance of a native stream. CUDA and HIP differ only in their native.hpp.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/backend/runtime.hpp>
#include <mutex>

#include "native.hpp"

namespace kmlip::backend {

/// Holds the library's lock while kernels are enqueued, since Kokkos' own caches have none.
class StreamScope {
 public:
  explicit StreamScope(const Launch& launch);

  const native::Space& space() const { return *space_; }

 private:
  std::lock_guard<std::mutex> lock_;
  // First uses allocate and copy, which a graph capture would otherwise take for an error.
  native::RelaxedCapture relaxed_;
  const native::Space* space_;
};

template <class Action>
void with_space(const Launch& launch, const Action& action) {
  const StreamScope scope(launch);
  action(scope.space());
  native::check_launches();  // Kokkos does not.
}

}  // namespace kmlip::backend
