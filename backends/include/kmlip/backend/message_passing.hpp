// A backend's entry points for <kmlip/message_passing.hpp> and <kmlip/segment_products.hpp>.
#pragma once

#include <kmlip/backend/runtime.hpp>

namespace kmlip::backend {

/// The array that a sum computes.
enum class Sum : std::uint8_t { env, sense, features };

struct SumCall {
  Sum sum;
  Precision precision;
  void* env;
  void* sense;
  void* features;
  SizedPairs pairs;
  std::int64_t n_sensitivities;
  std::int64_t n_features;
  Bytes workspace;
};

struct MessagePassingTable {
  static constexpr const char* symbol = "kmlip_message_passing";

  std::int64_t (*workspace)(const SumCall&);
  void (*sum)(const Launch&, const SumCall&);
  /// Runs a segment product, where `features` has a row per pair. It uses only `by_first`, and needs no workspace.
  void (*segment_product)(const Launch&, const SumCall&);
};

}  // namespace kmlip::backend
