// The runtime calls that CUDA and HIP spell alike but for a prefix. native.hpp defines KMLIP_NATIVE and Space.
#pragma once

#include <stdexcept>
#include <string>

namespace kmlip::backend::native {

using Stream = KMLIP_NATIVE(Stream_t);
using Event = KMLIP_NATIVE(Event_t);

inline void check(KMLIP_NATIVE(Error_t) error) {
  if (error != KMLIP_NATIVE(Success))
    throw std::runtime_error(std::string("kmlip: GPU error: ") + KMLIP_NATIVE(GetErrorString)(error));
}

inline void check_last_launch() { check(KMLIP_NATIVE(GetLastError)()); }

inline void set_device(int device) { check(KMLIP_NATIVE(SetDevice)(device)); }

inline bool is_capturing(void* stream) {
  auto status = KMLIP_NATIVE(StreamCaptureStatusNone);
  if (stream != nullptr) check(KMLIP_NATIVE(StreamIsCapturing)(static_cast<Stream>(stream), &status));
  return status != KMLIP_NATIVE(StreamCaptureStatusNone);
}

inline Space make_space(void* stream) {
  Space space(static_cast<Stream>(stream));
  // The instance clears its buffers on the legacy stream, for which torch's side streams do not wait.
  check(KMLIP_NATIVE(StreamSynchronize)(nullptr));
  return space;
}

inline Stream make_stream() {
  Stream stream = nullptr;
  check(KMLIP_NATIVE(StreamCreateWithFlags)(&stream, KMLIP_NATIVE(StreamNonBlocking)));
  return stream;
}

inline Event make_event() {
  Event event = nullptr;
  check(KMLIP_NATIVE(EventCreateWithFlags)(&event, KMLIP_NATIVE(EventDisableTiming)));
  return event;
}

/// Makes the next work of `later` wait for all that `earlier` has so far. Under capture that is an edge of the graph.
inline void chain(void* earlier, void* later, Event event) {
  check(KMLIP_NATIVE(EventRecord)(event, static_cast<Stream>(earlier)));
  check(KMLIP_NATIVE(StreamWaitEvent)(static_cast<Stream>(later), event, 0));
}

class RelaxedCapture {
 public:
  RelaxedCapture() { check(KMLIP_NATIVE(ThreadExchangeStreamCaptureMode)(&mode_)); }
  ~RelaxedCapture() { static_cast<void>(KMLIP_NATIVE(ThreadExchangeStreamCaptureMode)(&mode_)); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  KMLIP_NATIVE(StreamCaptureMode) mode_ = KMLIP_NATIVE(StreamCaptureModeRelaxed);
};

}  // namespace kmlip::backend::native
