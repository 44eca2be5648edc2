// What a model file holds. docs/model-file.md lists the names and shapes. Needs no Kokkos.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kmlip {

struct ModelArray {
  std::vector<std::int64_t> shape;
  std::vector<double> values;  ///< In row-major order.
};

struct ModelContents {
  static constexpr const char* format = "kmlip.Potential";
  static constexpr int version = 1;

  std::map<std::string, std::string> metadata;
  std::map<std::string, ModelArray> arrays;
  bool has_float64_weights = false;  ///< Whether the file stores any layer in float64.
};

}  // namespace kmlip
