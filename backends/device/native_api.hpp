// The runtime calls whose CUDA and HIP names differ only in their prefix. native.hpp defines KMLIP_NATIVE and Space.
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
  // A new instance clears its buffers on the legacy default stream. Torch's other streams do not wait for that stream.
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

/// Makes stream `later` wait for the work that is now in stream `earlier`. During a capture, this adds a graph edge.
inline void chain(void* earlier, void* later, Event event) {
  check(KMLIP_NATIVE(EventRecord)(event, static_cast<Stream>(earlier)));
  check(KMLIP_NATIVE(StreamWaitEvent)(static_cast<Stream>(later), event, 0));
}

/// While it lives, this thread may make calls that a graph capture otherwise forbids, such as allocating memory.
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
