// The private interface between the torch operators and a backend library. A library exports one table of
// functions per family, under the table's `symbol`. Arrays are contiguous, and errors are C++ exceptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <kmlip/arrays.hpp>

namespace kmlip::backend {

inline constexpr const char* rebuild_command =
    "pip install --no-build-isolation --no-deps --force-reinstall --no-cache-dir <kmlip's source>";

/// Where a call runs: on a stream of a device, or on a number of threads.
struct Launch {
  void* stream;
  int device;
  int n_threads;
};

enum class Precision : std::uint8_t { float32, float64 };

struct Bytes {
  std::byte* data;
  std::int64_t size;
};

/// `offsets` and `order` may be null.
struct SizedSegments {
  Segments<Pointers> arrays;
  std::int64_t n_items;
  std::int64_t n_segments;
};

struct SizedPairs {
  SizedSegments by_first;
  SizedSegments by_second;
};

struct Runtime {
  static constexpr const char* symbol = "kmlip_runtime";

  const char* backend;
  const char* architecture;
  const char* kokkos_version;
  bool (*is_capturing)(const Launch&);
  std::int64_t (*launch_count)();
  int* (*tile_size)(const char* name);
};

}  // namespace kmlip::backend

#define KMLIP_EXPORT_TABLE extern "C" __attribute__((visibility("default")))
