// A backend's entry points for <kmlip/env_mat.hpp>.
#pragma once

#include <kmlip/backend/runtime.hpp>
#include <kmlip/env_mat_arrays.hpp>

namespace kmlip::backend {

enum class EnvMap : std::uint8_t { vectors, vectors_transpose, outer_sums, spread };

/// A call of the env_* function that `map` names. The arrays are in the order of that function's arguments.
struct EnvMapCall {
  EnvMap map;
  Precision precision;
  EnvTable table;
  std::array<const void*, 2> inputs;
  std::array<void*, 2> outputs;
};

struct ArrayCopy {
  const void* source;
  void* target;
  std::int64_t size;
};

/// The inputs that an environment matrix copies, to compute forces later. `types` and `nlist` hold 64-bit integers.
struct EnvCopies {
  ArrayCopy types, nlist, dstd;
};

struct EnvMatTable {
  static constexpr const char* symbol = "kmlip_env_mat";

  std::int64_t (*neighbors_workspace)(Precision, const EnvSearch<void>&);
  void (*neighbors)(const Launch&, Precision, const EnvSearch<void>&, Bytes);
  std::int64_t (*map_workspace)(const EnvMapCall&);
  void (*map)(const Launch&, const EnvMapCall&, Bytes);
  void (*rows)(const Launch&, Precision, const EnvRows<void>&, Derivative);
  void (*rows_of_table)(const Launch&, Precision, const EnvTable&, const void* positions, const void* cells,
                        std::int64_t n_types, void* rij, const EnvRows<void>&);
  std::int64_t (*gradient_workspace)(Precision, const EnvTable&);
  void (*gradient)(const Launch&, Precision, const EnvTable&, const EnvRows<void>&, void* grad_positions,
                   void* grad_cells, Bytes);
  void (*copy)(const Launch&, Precision, const EnvCopies&);
};

}  // namespace kmlip::backend
