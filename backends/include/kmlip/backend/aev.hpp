// A backend's entry points for <kmlip/aev.hpp>.
#pragma once

#include <kmlip/aev_arrays.hpp>
#include <kmlip/backend/runtime.hpp>
#include <optional>

namespace kmlip::backend {

struct AevCall {
  Derivative derivative;
  Precision precision;
  Aev<void> arrays;
  std::optional<SizedPairs> pairs;  // Selects aev_of_pairs if it is set, and aev_of_molecules if not.
  bool half;
  std::int64_t molecule_size;
  Bytes workspace;
};

struct AevTable {
  static constexpr const char* symbol = "kmlip_aev";

  std::int64_t (*workspace)(const AevCall&);
  void (*run)(const Launch&, const AevCall&);
  void (*screen)(const Launch&, Precision, std::int64_t n_atoms, const std::int64_t* species, std::int64_t n_species,
                 const void* positions, bool* is_real, void* screened);
};

}  // namespace kmlip::backend
