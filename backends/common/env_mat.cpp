#include <kmlip/backend/env_mat.hpp>
#include <kmlip/env_mat.hpp>

#include "schedule.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

std::int64_t neighbors_workspace(Precision precision, const EnvSearch<void>& search) {
  return with_scalar(precision, [&](auto zero) {
    return env_neighbors_workspace<Kokkos::DefaultExecutionSpace>(typed<decltype(zero)>(search), Schedule{});
  });
}

void neighbors(const Launch& launch, Precision precision, const EnvSearch<void>& search, Bytes workspace) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    env_neighbors(space, typed<decltype(zero)>(search), wrap<decltype(space)>(workspace), Schedule{});
  });
}

void check(const Launch& launch, const EnvTable& table, const std::int64_t* types, std::int64_t n_types) {
  with_space(launch, [&](auto space) { check_env_table(space, table, types, n_types); });
}

std::int64_t map_workspace(const EnvMapCall& call) {
  return with_scalar(call.precision, [&](auto zero) -> std::int64_t {
    if (call.map == EnvMap::vectors_transpose) return env_vectors_transpose_workspace<decltype(zero)>(call.table);
    return call.map == EnvMap::outer_sums ? env_outer_sums_workspace<decltype(zero)>(call.table) : 0;
  });
}

void map(const Launch& launch, const EnvMapCall& call, Bytes workspace) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    const auto input = [&](int k) { return static_cast<const decltype(zero)*>(call.inputs[k]); };
    const auto output = [&](int k) { return static_cast<decltype(zero)*>(call.outputs[k]); };
    const auto bytes = wrap<decltype(space)>(workspace);
    switch (call.map) {
      case EnvMap::vectors:
        return env_vectors(space, call.table, input(0), input(1), output(0));
      case EnvMap::vectors_transpose:
        return env_vectors_transpose(space, call.table, input(0), output(0), output(1), bytes);
      case EnvMap::outer_sums:
        return env_outer_sums(space, call.table, input(0), input(1), output(0), output(1), bytes);
      case EnvMap::spread:
        return env_spread(space, call.table, input(0), input(1), output(0));
    }
  });
}

void rows(const Launch& launch, Precision precision, const EnvRows<void>& arrays, Derivative derivative) {
  dispatch(launch, precision,
           [&](auto space, auto zero) { env_rows(space, typed<decltype(zero)>(arrays), derivative, Schedule{}); });
}

}  // namespace

KMLIP_EXPORT_TABLE EnvMatTable kmlip_env_mat() {
  return {neighbors_workspace, neighbors, check, map_workspace, map, rows};
}

}  // namespace kmlip::backend
