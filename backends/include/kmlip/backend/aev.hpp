// The table of <kmlip/aev.hpp>.
#pragma once

#include <kmlip/aev_arrays.hpp>
#include <kmlip/backend/runtime.hpp>
#include <optional>

namespace kmlip::backend {

struct AevCall {
  Derivative derivative;
  Precision precision;
  Aev<void> arrays;
  std::optional<PairsData> pairs;  // Empty for molecules.
  bool half;
  std::int64_t molecule_size;
  Bytes workspace;
};

struct AevTable {
  static constexpr const char* symbol = "kmlip_aev";

  std::int64_t (*workspace)(const AevCall&);
  void (*run)(const Launch&, const AevCall&);
};

}  // namespace kmlip::backend
