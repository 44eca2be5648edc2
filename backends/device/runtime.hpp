// Runs a call on the Kokkos instance of a native stream. CUDA and HIP differ only in their native.hpp.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/backend/runtime.hpp>
#include <mutex>
#include <stdexcept>

#include "native.hpp"

namespace kmlip::backend {

/// A stream of the library's own, with its instance. It does the work of a stream that is first seen under capture,
/// since making an instance clears memory, and HIP then invalidates the capture.
struct StandIn {
  native::Stream stream;
  native::Event event;
  native::Space space;
};

/// Holds the library's lock while kernels are enqueued, since Kokkos' own caches have none.
class StreamScope {
 public:
  explicit StreamScope(const Launch& launch);

  const native::Space& space() const { return *space_; }
  /// Orders the caller's stream after the kernels, where a stand-in got them.
  void finish() const;

 private:
  std::lock_guard<std::mutex> lock_;
  // First uses allocate and copy, which a graph capture would otherwise take for an error.
  native::RelaxedCapture relaxed_;
  void* stream_;
  const StandIn* stand_in_ = nullptr;
  const native::Space* space_ = nullptr;
};

template <class Action>
void with_space(const Launch& launch, const Action& action) {
  const StreamScope scope(launch);
  try {
    action(scope.space());
  } catch (const std::invalid_argument&) {
    scope.finish();  // A refused call must leave a capture able to end.
    throw;
  }
  scope.finish();
}

}  // namespace kmlip::backend
