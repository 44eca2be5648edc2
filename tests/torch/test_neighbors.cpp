// The forms of the search in kmlip::ops, against all pairs.
#include <c10/core/InferenceMode.h>

#include "support.hpp"

namespace kmlip::ops::testing {
namespace {

PairSet only(PairSet pairs, const auto& is_kept) {
  std::erase_if(pairs, std::not_fn(is_kept));
  return pairs;
}

/// Collects torch's warnings while it lives.
struct Warnings : c10::WarningHandler {
  std::vector<std::string> messages;
  c10::WarningUtils::WarningHandlerGuard guard{this};

  void process(const c10::Warning& warning) override { messages.push_back(warning.msg()); }
};

}  // namespace

TEST_CASE("Each form of a list has the pairs that it should") {
  const Crystal crystal;
  const PairSet all = crystal.plain_pairs(3);
  const auto search = [&](const Periodicity& pbc, const ListOptions& list, const AtomOptions& atoms) {
    return neighbor_list(crystal.positions, 3, crystal.cell, pbc, {}, list, atoms);
  };
  REQUIRE(all.size() > 100);
  CHECK(pairs_in(search({}, {}, {})) == all);
  CHECK(pairs_in(search(std::nullopt, {.by_second = false}, {})) == all);
  CHECK(pairs_in(search({}, {.half = true}, {})) == only(all, [](auto& pair) { return pair[0] < pair[1]; }));
  CHECK(pairs_in(search({}, {}, {.n_centers = 5})) == only(all, [](auto& pair) { return pair[0] < 5; }));
  const PairSet of_a_slab = only(all, [](auto& pair) { return pair[3] == 0; });
  CHECK(pairs_in(search({true, false, true}, {}, {})) == of_a_slab);
  CHECK(pairs_in(search(at::tensor({1, 0, 1}).to(at::kBool), {}, {})) == of_a_slab);
  const PairSet of_odd_atoms = only(all, [](auto& pair) { return pair[0] % 2 == 1 && pair[1] % 2 == 1; });
  CHECK(pairs_in(search({}, {}, {.mask = crystal.species.eq(1)})) == of_odd_atoms);
  CHECK(pairs_in(search({}, {}, {.species = crystal.species - 1})) == of_odd_atoms);

  const Pairs open = search(false, {}, {});
  CHECK(!open.periodic());
  CHECK(is_close(pair_vectors(crystal.positions, open),
                 crystal.positions.index({open.second()}) - crystal.positions.index({open.first()})));
  CHECK_THROWS_WITH(pair_vectors(crystal.positions, search({}, {}, {})), StartsWith("cell must be given"));
  CHECK_THROWS_WITH(neighbor_list(crystal.positions, 3, {}, true), StartsWith("cell must be given where pbc is true"));
}

TEST_CASE("A list of a fixed capacity is padded, or reports its overflow") {
  const Crystal crystal;
  const PairSet all = crystal.plain_pairs(3);
  const Pairs padded = neighbor_list(crystal.positions, 3, crystal.cell, {}, {}, {.max_pairs = 900});
  padded.check();
  CHECK(pairs_in(padded) == all);
  CHECK(padded.count.item<std::int64_t>() == std::ssize(all));
  CHECK(pair_vectors(crystal.positions, padded, crystal.cell)[899].norm().item<double>() > 3);

  const Pairs overflowed = neighbor_list(crystal.positions, 3, crystal.cell, {}, {}, {.max_pairs = 9});
  CHECK(pair_vectors(crystal.positions, overflowed, crystal.cell).isnan().all().item<bool>());
  CHECK_THROWS_WITH(overflowed.check(), StartsWith("max_pairs must be at least " + std::to_string(all.size())));
}

TEST_CASE("Joined lists equal the list of a padded batch") {
  const Crystal one(9, 1);
  const Crystal other(9, 2);
  const Tensor positions = at::stack({one.positions, other.positions});
  const Tensor cells = at::stack({one.cell, other.cell});
  const Pairs batch = neighbor_list(positions, 3, cells);
  const Pairs joined =
      Pairs::cat({neighbor_list(one.positions, 3, one.cell), neighbor_list(other.positions, 3, other.cell)})
          .to(at::kCPU);
  CHECK(pairs_in(batch).size() == one.plain_pairs(3).size() + other.plain_pairs(3).size());
  CHECK(joined.n_systems() == 2);
  CHECK(joined.cutoff == 3.0);
  const Tensor vectors = pair_vectors(positions, batch, cells);
  CHECK(pair_vectors(positions, joined, cells).equal(vectors));
  CHECK(segment_sum(vectors, joined.by_second).equal(segment_sum(vectors, batch.by_second)));
}

TEST_CASE("Anyone's pairs take ghosts, shifts and padding, and keep a fault for later") {
  const Tensor first = at::tensor({1, 0, 7});
  const Tensor shifts = at::tensor({1, 0, 0, 0, 0, 0, 0, 0, 0}).view({3, 3});
  const Pairs pairs = group_pairs(first, at::tensor({2, 1, 7}), 3,
                                  {.shifts = shifts, .n_centers = 2, .count = at::scalar_tensor(2, at::kLong)});
  const Tensor vectors = pair_vectors(at::eye(3, at::kDouble), pairs, 10 * at::eye(3, at::kDouble));
  CHECK(segment_sum(vectors, pairs.by_first).flatten().equal(at::tensor({-1.0, 1.0, 0.0, 10.0, -1.0, 1.0})));
  const Pairs faulty = group_pairs(first, first, 3, {.check = false});
  CHECK_THROWS_WITH(faulty.check(), StartsWith("first must hold indices in [0, 3); got 7"));
  CHECK_THROWS_WITH(group_ids(first, 3, false).check(), StartsWith("ids must hold indices in [0, 3); got 7"));
  CHECK_THROWS_WITH(gather_rows(Tensor(), pairs.by_first), StartsWith("values must be a Tensor"));
}

TEST_CASE("The k nearest have the shortest distances and their gradient") {
  Crystal crystal;
  const Tensor positions = crystal.positions.requires_grad_();
  Warnings warnings;
  const NeighborTable table = nearest_neighbors(positions, 3, 4, crystal.cell, {}, {}, {.species = crystal.species});
  CHECK(warnings.messages.size() == 1);
  const Tensor squares = std::get<0>(crystal.all_vectors().square().sum(3).flatten(1).sort(1)).narrow(1, 1, 4);
  CHECK(is_close(table.vectors.square().sum(2), squares));
  CHECK(is_close(gradient_of(table.vectors.square(), positions), gradient_of(squares, positions)));
  CHECK(table.species.equal(table.indices.remainder(2)));
  CHECK(table.dropped.sum().item<std::int64_t>() == std::ssize(crystal.plain_pairs(3)) - 4 * 12);

  const Tensor broken = positions.detach() / 0;
  CHECK_THROWS_WITH(nearest_neighbors(broken, 3, 4), StartsWith("positions must be finite; got [inf"));
  CHECK_THROWS_WITH(nearest_neighbors(broken, 3, 4, {}, {}, {}, {}, false).check(),
                    StartsWith("positions must be finite"));
}

TEST_CASE("A Verlet list equals a fresh search, and searches only when it must") {
  for (const OptionalSize& max_pairs : {OptionalSize(), OptionalSize(900)}) {
    Crystal crystal;
    VerletList verlet(2.5, 0.5, {.max_pairs = max_pairs});
    {
      const c10::InferenceMode inference;
      verlet(crystal.positions, crystal.cell);
    }
    const Tensor start = crystal.positions.clone();
    int n_searches = 0;
    for (int step = 0; step < 20; ++step) {
      crystal.positions.add_(0.03 * at::randn_like(start));
      const Pairs pairs = verlet(crystal.positions, crystal.cell);
      const Tensor is_near = pair_vectors(crystal.positions, pairs, crystal.cell).norm(2, 1).lt(2.5);
      CHECK(pairs_in(pairs, is_near) == crystal.plain_pairs(2.5));
      n_searches += int{verlet.rebuilt().item<bool>()};
    }
    CHECK(n_searches > 0);
    CHECK(n_searches < 8);
    CHECK(verlet(start.narrow(0, 0, 5), crystal.cell).n_atoms == 5);
  }
  CHECK_THROWS_WITH(VerletList(2.5, -1), StartsWith("skin must be finite and not negative"));
}

TEST_CASE("A backward pass refuses a Verlet list that has been overwritten") {
  const Crystal crystal;
  const Tensor positions = crystal.positions.clone().requires_grad_();
  VerletList verlet(2.5, 0.5, {.max_pairs = 900});
  const Tensor energy = pair_vectors(positions, verlet(positions, crystal.cell), crystal.cell).square().sum();
  verlet(0.5 * positions, crystal.cell);
  CHECK_THROWS_WITH(energy.backward(), Catch::Matchers::ContainsSubstring("modified by an inplace operation"));
}

}  // namespace kmlip::ops::testing
