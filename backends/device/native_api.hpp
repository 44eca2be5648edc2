// The runtime calls that CUDA and HIP spell alike but for a prefix. native.hpp defines KMLIP_NATIVE and Space.
#pragma once

#include <stdexcept>
#include <string>

namespace kmlip::backend::native {

using Stream = KMLIP_NATIVE(Stream_t);

inline void check(KMLIP_NATIVE(Error_t) error) {
  if (error != KMLIP_NATIVE(Success))
    throw std::runtime_error(std::string("kmlip: GPU error: ") + KMLIP_NATIVE(GetErrorString)(error));
}

inline void check_launches() { check(KMLIP_NATIVE(GetLastError)()); }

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
