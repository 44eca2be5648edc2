#include <algorithm>
#include <kmlip/backend/env_mat.hpp>
#include <kmlip/env_mat.hpp>

#include "tiles.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

std::int64_t neighbors_workspace(Precision precision, const EnvSearch<void>& search) {
  return with_scalar(precision, [&](auto zero) {
    return env_neighbors_workspace<Kokkos::DefaultExecutionSpace>(typed<decltype(zero)>(search), schedule());
  });
}

void neighbors(const Launch& launch, Precision precision, const EnvSearch<void>& search, Bytes workspace) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    env_neighbors(space, typed<decltype(zero)>(search), wrap<decltype(space)>(workspace), schedule());
  });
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
        return env_vectors_transpose(space, call.table, input(0), output(0), output(1), bytes, schedule());
      case EnvMap::outer_sums:
        return env_outer_sums(space, call.table, input(0), input(1), output(0), output(1), bytes, schedule());
      case EnvMap::spread:
        return env_spread(space, call.table, input(0), input(1), output(0));
    }
  });
}

void rows(const Launch& launch, Precision precision, const EnvRows<void>& arrays, Derivative derivative) {
  dispatch(launch, precision,
           [&](auto space, auto zero) { env_rows(space, typed<decltype(zero)>(arrays), derivative, schedule()); });
}

void rows_of_table(const Launch& launch, Precision precision, const EnvTable& table, const void* positions,
                   const void* cells, std::int64_t n_types, void* rij, const EnvRows<void>& arrays) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    using Scalar = decltype(zero);
    env_rows_of_table(space, table, static_cast<const Scalar*>(positions), static_cast<const Scalar*>(cells), n_types,
                      static_cast<Scalar*>(rij), typed<Scalar>(arrays), schedule());
  });
}

std::int64_t gradient_workspace(Precision precision, const EnvTable& table) {
  return with_scalar(precision, [&](auto zero) { return env_gradient_workspace<decltype(zero)>(table); });
}

void gradient(const Launch& launch, Precision precision, const EnvTable& table, const EnvRows<void>& arrays,
              void* grad_positions, void* grad_cells, Bytes workspace) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    using Scalar = decltype(zero);
    env_gradient(space, table, typed<Scalar>(arrays), static_cast<Scalar*>(grad_positions),
                 static_cast<Scalar*>(grad_cells), wrap<decltype(space)>(workspace), schedule());
  });
}

/// Copies one array. Several copies share one launch, which is as long as the longest of them.
template <class Type>
struct Copy : ArrayCopy {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(std::int64_t k) const {
    if (k < size) static_cast<Type*>(target)[k] = static_cast<const Type*>(source)[k];
  }
};

void copy(const Launch& launch, Precision precision, const EnvCopies& arrays) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    const detail::Both indices{Copy<std::int64_t>{arrays.types}, Copy<std::int64_t>{arrays.nlist}};
    detail::launch_range("kmlip::env_mat::copy", space,
                         std::max({arrays.types.size, arrays.nlist.size, arrays.dstd.size}),
                         detail::Both{indices, Copy<decltype(zero)>{arrays.dstd}});
  });
}

}  // namespace

KMLIP_EXPORT_TABLE EnvMatTable kmlip_env_mat() {
  return {neighbors_workspace, neighbors, map_workspace, map, rows, rows_of_table, gradient_workspace, gradient, copy};
}

}  // namespace kmlip::backend
