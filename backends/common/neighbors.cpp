#include <kmlip/backend/neighbors.hpp>
#include <kmlip/neighbors.hpp>

#include "schedule.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

template <class Space, class Scalar>
Systems<Space, Scalar> systems_of(const SearchCall& call) {
  return {wrap<Space, const Scalar**>(call.positions, call.n_atoms, 3),
          wrap<Space, const Scalar***>(call.cells, call.n_cells, 3, 3),
          wrap<Space, const bool**>(call.pbc, call.n_pbc, 3),
          wrap<Space, const std::int64_t*>(call.batch, call.n_atoms), call.n_systems};
}

void count(const Launch& launch, const SearchCall& call, SearchSummary* summary) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    count_neighbors(space, systems_of<Space, decltype(zero)>(call), call.cutoff,
                    wrap<Space, std::int32_t*>(call.offsets, call.n_atoms + 1), View<Space, SearchSummary>(summary),
                    wrap<Space>(call.workspace), Schedule{});
  });
}

void write(const Launch& launch, const SearchCall& call, const SearchSummary& summary, const NeighborsData& data) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    const NeighborArrays<Space> output{wrap<Space, std::int64_t*>(data.first, summary.n_pairs),
                                       wrap<Space, std::int64_t*>(data.second, summary.n_pairs),
                                       wrap<Space, std::int32_t**>(data.shifts, summary.n_pairs, 3),
                                       wrap<Space, std::int32_t*>(data.second_order, summary.n_pairs),
                                       wrap<Space, std::int64_t*>(data.systems, call.n_atoms),
                                       wrap<Space, std::int32_t*>(data.system_offsets, summary.n_systems + 1)};
    write_neighbors(space, systems_of<Space, decltype(zero)>(call), call.cutoff,
                    wrap<Space, const std::int32_t*>(call.offsets, call.n_atoms + 1), summary, output,
                    wrap<Space>(call.workspace), wrap<Space>(data.reverse_workspace));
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
      pair_vectors_transpose(space, vectors, wrap<Space>(call.pairs), shifts, positions, atom_cells);
    } else {
      pair_vectors(space, positions, atom_cells, wrap<Space>(call.pairs), shifts, call.padding_length, vectors);
    }
  });
}

}  // namespace

KMLIP_EXPORT_TABLE NeighborsTable kmlip_neighbors() {
  return {search_workspace, count, reverse_pairs_workspace, write, vectors<false>, vectors<true>};
}

}  // namespace kmlip::backend
