// The tile sizes that this library runs with: those of its build, unless perf/tune.py is trying others.
#pragma once

#include <stdexcept>
#include <string>

#include "tile_table.hpp"

namespace kmlip::backend {

inline Schedule& schedule() {
  static Schedule current = built_schedule();
  return current;
}

inline int* tile_size(const char* name) {
  int* size = tile_size_in(schedule(), name);
  if (size == nullptr) throw std::invalid_argument(std::string("kmlip: this backend has no tile size ") + name);
  return size;
}

}  // namespace kmlip::backend
