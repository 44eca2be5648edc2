#include <kmlip/backend/neighbors.hpp>
#include <kmlip/neighbors.hpp>

#include "tiles.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

std::int64_t workspace_for(const SizedSystems& data, const SearchOptions& options) {
  return with_scalar(data.precision, [&](auto zero) {
    return search_workspace(systems_of<Kokkos::DefaultExecutionSpace, decltype(zero)>(data), options, schedule());
  });
}

void count(const Launch& launch, const SearchCall& call) {
  dispatch(launch, call.systems.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    count_neighbors(space, systems_of<Space, decltype(zero)>(call.systems), call.options,
                    View<Space, SearchSummary>(call.summary), wrap<Space>(call.workspace), schedule());
  });
}

void write(const Launch& launch, const SearchCall& call, const WriteCall& data) {
  dispatch(launch, call.systems.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    const NeighborArrays<Space> output{
        wrap<Space, std::int64_t*>(data.arrays.first, data.capacity),
        wrap<Space, std::int64_t*>(data.arrays.second, data.capacity),
        wrap<Space, std::int32_t**>(data.arrays.shifts, data.capacity, 3),
        wrap<Space, std::int32_t*>(data.arrays.first_offsets, call.options.n_centers + 1),
        wrap<Space, std::int32_t*>(data.arrays.second_offsets, call.systems.n_atoms + 1),
        wrap<Space, std::int32_t*>(data.arrays.second_order, data.capacity),
        wrap<Space, std::int64_t*>(data.arrays.systems, call.systems.n_atoms),
        wrap<Space, std::int32_t*>(data.arrays.system_offsets, data.n_systems + 1),
        View<Space, std::int64_t>(data.arrays.count),
        View<Space, std::int32_t>(data.arrays.status)};
    write_neighbors(space, systems_of<Space, decltype(zero)>(call.systems), call.options,
                    View<Space, SearchSummary>(call.summary), output, wrap<Space>(call.workspace),
                    wrap<Space>(data.workspace), schedule());
  });
}

void nearest(const Launch& launch, const SearchCall& call, const NearestCall& data) {
  dispatch(launch, call.systems.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    using Scalar = decltype(zero);
    const std::int64_t n_rows = call.options.n_centers;
    const NearestArrays<Space, Scalar> output{wrap<Space, std::int64_t**>(data.arrays.indices, n_rows, data.k),
                                              wrap<Space, std::int32_t***>(data.arrays.shifts, n_rows, data.k, 3),
                                              wrap<Space, Scalar***>(data.arrays.vectors, n_rows, data.k, 3),
                                              wrap<Space, std::int64_t**>(data.arrays.species, n_rows, data.k),
                                              wrap<Space, std::int32_t*>(data.arrays.dropped, n_rows),
                                              View<Space, std::int32_t>(data.arrays.status),
                                              View<Space, std::int32_t>(data.arrays.outcome)};
    write_nearest(space, systems_of<Space, Scalar>(call.systems), call.options,
                  View<Space, SearchSummary>(call.summary),
                  wrap<Space, const std::int64_t*>(data.atom_species, call.systems.n_atoms), output,
                  wrap<Space>(call.workspace), wrap<Space>(data.workspace), schedule());
  });
}

void skin(const Launch& launch, const SkinCall& call) {
  dispatch(launch, call.now.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    using Scalar = decltype(zero);
    check_skin(space, systems_of<Space, Scalar>(call.now), systems_of<Space, Scalar>(call.then), call.cutoff, call.skin,
               View<Space, const std::int32_t>(call.status), View<Space, bool>(call.stale));
  });
}

template <bool Transposed>
void vectors(const Launch& launch, const VectorsCall& call) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    using Scalar = decltype(zero);
    const std::int64_t n_atoms = call.pairs.by_second.n_segments;
    const std::int64_t n_pairs = call.pairs.by_first.n_items;
    const auto positions = wrap<Space, Scalar**>(call.positions, n_atoms, 3);
    const auto atom_cells = wrap<Space, Scalar***>(call.atom_cells, n_atoms, 3, 3);
    const auto vectors = wrap<Space, Scalar**>(call.vectors, n_pairs, 3);
    const auto shifts = wrap<Space, const std::int32_t**>(call.shifts, n_pairs, 3);
    if (Transposed) {
      pair_vectors_transpose(space, vectors, wrap<Space>(call.pairs), shifts, positions, atom_cells, schedule());
    } else {
      pair_vectors(space, positions, atom_cells, wrap<Space>(call.pairs), shifts, call.padding_length, vectors);
    }
  });
}

}  // namespace

KMLIP_EXPORT_TABLE NeighborsTable kmlip_neighbors() {
  return {workspace_for,  count,        write_neighbors_workspace, write, write_nearest_workspace, nearest, skin,
          vectors<false>, vectors<true>};
}

}  // namespace kmlip::backend
