// These are apart from test_neighbors.cpp because nvcc 13.0 does not finish compiling that file with shapes.hpp in it.
#include <kmlip/neighbors.hpp>

#include "shapes.hpp"

namespace kmlip::testing {
namespace {

TEST_CASE("A search and pair vectors refuse gaps, short arrays and missing flags") {
  const Space space;
  const SearchOptions options{1.0};
  Zeros zeros;
  Systems<Space, double> systems{zeros.array(4, 3), zeros.array(2, 3, 3), zeros.array<bool>(2, 3),
                                 zeros.array<std::int64_t>(4)};
  const auto summary = zeros.array<SearchSummary>();
  const auto word = [&] { return zeros.array<std::int32_t>(); };
  const auto ints = [&](int size) { return zeros.array<std::int32_t>(size); };
  const auto longs = [&](int size) { return zeros.array<std::int64_t>(size); };
  const std::array workspaces{zeros.workspace(), zeros.workspace()};
  NeighborArrays<Space> list{
      longs(12), longs(12), zeros.array<std::int32_t>(12, 3), ints(5), ints(5), ints(12), longs(4), ints(3),
      {},        word()};
  const Refusals write([&] {
    count_neighbors(space, systems, options, summary, workspaces[0]);
    write_neighbors(space, systems, options, summary, list, workspaces[0], workspaces[1]);
  });
  write.gaps("positions", systems.positions);
  write.gaps("pbc", systems.pbc);
  write.wrong_shapes("shifts", list.shifts);
  write.required("status", list.status);
  CHECK(write.message_with(list.system_offsets, ints(2)) == "kmlip: system_offsets must have shape (3); got (2)");

  auto stale = zeros.array<bool>();
  const Refusals skin([&] { check_skin(space, systems, systems, 1.0, 0.5, {}, stale); });
  skin.required("stale", stale);
  skin.gaps("positions", systems.positions);

  const Pairs<Space> pairs{{list.first, list.first_offsets, {}, list.status},
                           {list.second, list.second_offsets, list.second_order, list.status}};
  auto vectors = zeros.array(12, 3);
  const Refusals of_pairs([&] { pair_vectors(space, systems.positions, {}, pairs, {}, 2.0, vectors); });
  of_pairs.gaps("positions", systems.positions);
  of_pairs.wrong_shapes("vectors", vectors);
  CHECK(of_pairs.message_with(systems.positions, zeros.array(3, 3)) ==
        "kmlip: positions must have a row for each of the list's 4 atoms; got 3");
}

static_assert(std::is_same_v<ScheduleFor<Space>, backend::Schedule>);
static_assert(std::is_same_v<ScheduleFor<Kokkos::Serial>, DefaultSchedule>);

}  // namespace
}  // namespace kmlip::testing
