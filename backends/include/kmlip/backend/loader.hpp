// Opens the backend libraries on first use. They lie in the folder of the library that this code is linked into.
#pragma once

#include <kmlip/backend/runtime.hpp>

namespace kmlip::backend {

/// The GPU library that was built, or "none", and its architecture.
extern const char* const device_library;
extern const char* const device_architecture;

/// Throws std::runtime_error, with the cure, where the library is missing or cannot run on this machine.
void* find_symbol(bool on_gpu, const char* name);

/// The functions of one family, from the CPU library or the GPU library.
template <class Table>
const Table& table_for(bool on_gpu) {
  const auto load = [&] { return reinterpret_cast<Table (*)()>(find_symbol(on_gpu, Table::symbol))(); };
  if (!on_gpu) {
    static const Table cpu = load();
    return cpu;
  }
  static const Table gpu = load();
  return gpu;
}

}  // namespace kmlip::backend
