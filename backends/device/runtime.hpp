// Runs a call on the Kokkos instance of a native stream. CUDA and HIP differ only in their native.hpp.
#pragma once

#include <Kokkos_Core.hpp>
#include <kmlip/backend/runtime.hpp>
#include <mutex>
#include <stdexcept>

#include "native.hpp"

namespace kmlip::backend {

/// A stream that the library owns, with its Kokkos instance. It runs the kernels of any stream that kmlip first sees
/// during a graph capture. That stream cannot get an instance then: making one clears memory, and HIP would invalidate
/// the capture.
struct StandIn {
  native::Stream stream;
  native::Event event;
  native::Space space;
};

/// Holds the library's lock while kernels are enqueued, because Kokkos' own caches are not thread-safe.
class StreamScope {
 public:
  explicit StreamScope(const Launch& launch);

  const native::Space& space() const { return *space_; }
  /// If the kernels went to the stand-in stream, makes the caller's stream wait for them.
  void finish() const;

 private:
  std::lock_guard<std::mutex> lock_;
  // Kokkos allocates and copies when a kernel is first used, which a graph capture would otherwise treat as an error.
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
    scope.finish();  // A capture cannot end until the stand-in stream has rejoined the caller's.
    throw;
  }
  scope.finish();
}

}  // namespace kmlip::backend
