// Opens the backend libraries on first use, and says where a call runs.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/DeviceGuard.h>

#include <kmlip/backend/runtime.hpp>

namespace kmlip::ops {

void* backend_symbol(bool on_gpu, const char* name);

template <class Table>
const Table& table_for(c10::Device device) {
  const auto load = [](bool on_gpu) { return reinterpret_cast<Table (*)()>(backend_symbol(on_gpu, Table::symbol))(); };
  if (device.is_cpu()) {
    static const Table host = load(false);
    return host;
  }
  static const Table gpu = load(true);
  return gpu;
}

/// Makes a device current, and holds torch's stream or thread count for it.
class Target {
 public:
  explicit Target(c10::Device device);

  template <class Table>
  const Table& table() const {
    return table_for<Table>(device_);
  }
  const backend::Launch& launch() const { return launch_; }

  /// Throws under graph capture, saying that `what` reads from the device.
  void expect_to_read(const char* what) const;

 private:
  c10::Device device_;
  c10::DeviceGuard guard_;
  backend::Launch launch_;
};

}  // namespace kmlip::ops
