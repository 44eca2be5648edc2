#include <catch2/generators/catch_generators.hpp>
#include <kmlip/env_mat.hpp>

#include "derivatives.hpp"
#include "shapes.hpp"
#include "structures.hpp"

namespace kmlip::testing {
namespace {

constexpr int n_frames = 2;
constexpr int n_types = 2;
constexpr double rcut = 3;
constexpr double rcut_smth = 0.7;

struct PlainTable {
  Indices nlist;
  std::vector<std::int32_t> shifts, dropped;
  Values rij;
};

/// Sheared periodic frames with some padding.
struct Frames : Structure {
  int size;
  Indices sel, types;
  Truncation truncation;
  /// The largest shift that a pair can have. Two atoms are at most 1.2 widths apart on any axis, and a shift of n
  /// sheared cells moves an atom by at least 0.8 n widths along some axis.
  int reach;

  Frames(int n_atoms, double width, Indices blocks, Truncation rule)
      : Structure{}, size(n_atoms), sel(std::move(blocks)), truncation(rule), reach(int((1.2 + rcut / width) / 0.8)) {
    std::mt19937 random(n_atoms);
    positions = random_values<double>(random, 3 * n_frames * size);
    for (double& value : positions) value *= 0.6 * width;
    cells = random_values<double>(random, 9 * n_frames);
    for (std::size_t k = 0; k < cells.size(); ++k) cells[k] = width * (k % 9 % 4 == 0 ? 1 : 0.1 * cells[k]);
    pbc.assign(3 * n_frames, 1);
    types = random_indices(random, n_frames * size, n_types);
    for (int atom = 0; atom < n_frames * size; ++atom) {
      if (atom % 7 == 3) types[atom] = -1;
      batch.push_back(atom / size);
      mask.push_back(types[atom] >= 0 ? 1 : 0);
    }
  }

  int n_slots() const { return int(std::accumulate(sel.begin(), sel.end(), std::int64_t{0})); }
  int n_entries() const { return n_frames * size * n_slots(); }

  /// These give flat arrays the leading axes (frames, atoms), (frames, atoms, slots) and (rows, slots).
  template <class Flat, class... Sizes>
  auto per_atom(const Flat& flat, Sizes... sizes) const {
    return shaped(flat, n_frames, size, sizes...);
  }
  template <class Flat, class... Sizes>
  auto per_slot(const Flat& flat, Sizes... sizes) const {
    return per_atom(flat, n_slots(), sizes...);
  }
  template <class Flat, class... Sizes>
  auto in_rows(const Flat& flat, Sizes... sizes) const {
    return shaped(flat, n_frames * size, n_slots(), sizes...);
  }

  PlainTable plain_table() const {
    const auto n = std::size_t(n_entries());
    PlainTable table{Indices(n, -1), std::vector<std::int32_t>(3 * n), std::vector<std::int32_t>(n_frames),
                     Values(3 * n)};
    std::vector<std::vector<Pair>> rows(types.size());
    for (const Pair& pair : by_brute_force({rcut, false, false}, reach)) rows[pair[0]].push_back(pair);
    for (auto& row : rows) {
      std::stable_sort(row.begin(), row.end(), [&](const Pair& a, const Pair& b) { return length(a) < length(b); });
      Indices used(sel.size());
      for (int rank = 0; rank < int(row.size()); ++rank) {
        const Pair& pair = row[rank];
        const std::int64_t block = sel.size() > 1 ? types[pair[1]] : 0;
        if (used[block] == sel[block] || (truncation == Truncation::nearest && rank >= n_slots())) {
          ++table.dropped[batch[pair[0]]];
          continue;
        }
        const auto entry = std::accumulate(sel.begin(), sel.begin() + block, pair[0] * n_slots() + used[block]++);
        table.nlist[entry] = pair[1] % size;
        for (int a = 0; a < 3; ++a) {
          table.shifts[3 * entry + a] = int(pair[2 + a]);
          table.rij[3 * entry + a] = component(pair, a);
        }
      }
    }
    return table;
  }
};

// The first has rows with spare slots. The last has so small a cell that its rows are too long to rank in scratch.
Frames frames_at(int index, Truncation rule = Truncation::per_type) {
  const std::array<Frames, 4> all{
      {{40, 7.0, {20, 23}, rule}, {40, 5.0, {9, 19}, rule}, {9, 2.8, {31}, rule}, {17, 1.3, {150, 3}, rule}}};
  return all.at(index);
}

struct UploadedTable {
  Array<std::int64_t*> nlist, types;
  Array<std::int32_t*> shifts, status = upload(std::vector<std::int32_t>{0});
  EnvTableOf<Space> table;

  UploadedTable(const Frames& frames, const PlainTable& plain)
      : nlist(upload(plain.nlist)),
        types(upload(frames.types)),
        shifts(upload(plain.shifts)),
        table{n_frames,
              frames.size,
              frames.size,
              frames.n_slots(),
              frames.per_slot(nlist.data()),
              frames.per_slot(shifts.data(), 3),
              shaped(status.data())} {}
};

TEMPLATE_TEST_CASE("The table of an environment matrix is that of a plain sort", "", Tuned, Portable) {
  const Frames frames = frames_at(GENERATE(0, 1, 2, 3), GENERATE(Truncation::per_type, Truncation::nearest));
  const auto positions = upload(frames.positions);
  const auto cells = upload(frames.cells);
  const auto types = upload(frames.types);
  const auto nlist = poisoned<std::int64_t>(frames.n_entries());
  const auto shifts = poisoned<std::int32_t>(3 * frames.n_entries());
  const auto rij = poisoned<double>(3 * frames.n_entries());
  const auto dropped = poisoned<std::int32_t>(n_frames);
  const auto status = poisoned<std::int32_t>(1);
  const auto outcome = poisoned<std::int32_t>(1);
  const EnvSearch<double, Space> search{n_frames,
                                        frames.size,
                                        frames.per_atom(positions.data(), 3),
                                        shaped(cells.data(), n_frames, 3, 3),
                                        {},
                                        {true, true, true},
                                        frames.per_atom(types.data()),
                                        n_types,
                                        rcut,
                                        HostArray<Space, const std::int64_t*>(frames.sel.data(), frames.sel.size()),
                                        std::int64_t(frames.sel.size()),
                                        frames.truncation,
                                        frames.per_slot(nlist.data()),
                                        frames.per_slot(shifts.data(), 3),
                                        frames.per_slot(rij.data(), 3),
                                        dropped,
                                        shaped(status.data()),
                                        shaped(outcome.data())};
  const auto workspace = poisoned<std::byte>(env_neighbors_workspace(search, TestType::schedule()));
  const Space space = TestType::space();
  checked_launch_count(space, [&] { env_neighbors(space, search, workspace, TestType::schedule()); });

  const PlainTable expected = frames.plain_table();
  CHECK(download(nlist) == expected.nlist);
  CHECK(download(shifts) == expected.shifts);
  CHECK(download(dropped) == expected.dropped);
  CHECK(download(status)[0] == 0);
  CHECK(download(outcome)[0] == (expected.dropped[0] + expected.dropped[1] > 0 ? table_truncated : table_complete));
  CHECK(Function::mismatches(download(rij), expected.rij) == 0);
}

TEMPLATE_TEST_CASE("The maps of a table equal plain loops", "", Tuned, Portable) {
  const Frames frames = frames_at(GENERATE(0, 3));
  const PlainTable plain = frames.plain_table();
  std::mt19937 random(1);
  const Values weights = random_values<double>(random, 3 * frames.n_entries());
  const Values matrices = random_values<double>(random, 9 * n_frames * frames.size);
  Expected grad_positions(3 * n_frames * frames.size);
  Expected grad_cells(9 * n_frames);
  Expected atom_sums(9 * n_frames * frames.size);
  Expected frame_sums(9 * n_frames);
  Expected spread(3 * frames.n_entries());
  for (int entry = 0; entry < frames.n_entries(); ++entry) {
    const int center = entry / frames.n_slots();
    const int frame = center / frames.size;
    const std::int64_t neighbor = frame * frames.size + plain.nlist[entry];
    for (int a = 0; a < 3 && plain.nlist[entry] >= 0; ++a) {
      grad_positions.add(3 * neighbor + a, weights[3 * entry + a]);
      grad_positions.add(3 * center + a, -weights[3 * entry + a]);
      for (int b = 0; b < 3; ++b) {
        grad_cells.add(9 * frame + 3 * a + b, plain.shifts[3 * entry + a] * weights[3 * entry + b]);
        atom_sums.add(9 * neighbor + 3 * a + b, weights[3 * entry + a] * plain.rij[3 * entry + b]);
        frame_sums.add(9 * frame + 3 * a + b, weights[3 * entry + a] * plain.rij[3 * entry + b]);
        spread.add(3 * entry + a, matrices[9 * neighbor + 3 * a + b] * weights[3 * entry + b]);
      }
    }
  }

  const Space space = TestType::space();
  const UploadedTable uploaded(frames, plain);
  const std::array given{upload(frames.positions), upload(frames.cells), upload(weights), upload(matrices)};
  const auto result_like = [](const Expected& expected) {
    return poisoned<double>(std::int64_t(expected.values.size()));
  };
  const std::array results{result_like(spread),    result_like(grad_positions), result_like(grad_cells),
                           result_like(atom_sums), result_like(frame_sums),     result_like(spread)};
  const std::array workspaces{poisoned<std::byte>(env_vectors_transpose_workspace<double>(uploaded.table)),
                              poisoned<std::byte>(env_outer_sums_workspace<double>(uploaded.table))};
  const auto rij = frames.per_slot(results[0].data(), 3);
  const auto grad_rij = frames.per_slot(given[2].data(), 3);
  checked_launch_count(space, [&] {
    env_vectors(space, uploaded.table, frames.per_atom(given[0].data(), 3), shaped(given[1].data(), n_frames, 3, 3),
                rij);
    env_vectors_transpose(space, uploaded.table, grad_rij, frames.per_atom(results[1].data(), 3),
                          shaped(results[2].data(), n_frames, 3, 3), workspaces[0], TestType::schedule());
    env_outer_sums(space, uploaded.table, grad_rij, rij, frames.per_atom(results[3].data(), 3, 3),
                   shaped(results[4].data(), n_frames, 3, 3), workspaces[1], TestType::schedule());
    env_spread(space, uploaded.table, frames.per_atom(given[3].data(), 3, 3), grad_rij,
               frames.per_slot(results[5].data(), 3));
  });
  CHECK(Function::mismatches(download(results[0]), plain.rij) == 0);
  CHECK(grad_positions.mismatches(download(results[1])) == 0);
  CHECK(grad_cells.mismatches(download(results[2])) == 0);
  CHECK(Function::mismatches(download(results[3]), atom_sums.values) == 0);
  CHECK(Function::mismatches(download(results[4]), frame_sums.values) == 0);
  CHECK(spread.mismatches(download(results[5])) == 0);
}

TEMPLATE_LIST_TEST_CASE("An atom that every slot names gets their whole sum, and one that none names 0", "",
                        Configurations) {
  using Scalar = typename TestType::Scalar;
  constexpr int n_centers = 5;
  const int n_slots = GENERATE(1, 7, 1000);
  const auto nlist = upload(Indices(std::size_t{n_centers} * n_slots, n_centers));
  const auto status = upload(std::vector<std::int32_t>{0});
  const EnvTableOf<Space> table{
      1, n_centers + 2, n_centers, n_slots, shaped(nlist.data(), 1, n_centers, n_slots), {}, shaped(status.data())};
  // The terms are added as integers. In float64 the first column overflows its sum upwards, the second downwards, and
  // the third in both directions by turns.
  std::vector<Scalar> terms;
  std::vector<Scalar> expected(3 * std::size_t{n_centers + 2});
  for (int center = 0; center < n_centers; ++center) {
    const std::array<Scalar, 3> term{1.875, -1.75, Scalar(center % 2 == 0 ? 1.5 : -1.5)};
    for (int slot = 0; slot < n_slots; ++slot) terms.insert(terms.end(), term.begin(), term.end());
    for (int a = 0; a < 3; ++a) {
      expected[3 * center + a] = -term[a] * Scalar(n_slots);
      expected[3 * n_centers + a] += term[a] * Scalar(n_slots);
    }
  }
  const auto grad_rij = upload(terms);
  const auto sums = poisoned<Scalar>(std::int64_t(expected.size()));
  const auto workspace = poisoned<std::byte>(env_vectors_transpose_workspace<Scalar>(table));
  const Space space = TestType::space();
  env_vectors_transpose(space, table, shaped(grad_rij.data(), 1, n_centers, n_slots, 3),
                        shaped(sums.data(), 1, n_centers + 2, 3), {}, workspace, TestType::schedule());
  space.fence();
  CHECK(download(sums) == expected);
}

TEMPLATE_TEST_CASE("The matrix of a given table has the gradient of its positions, unless an index is out of range", "",
                   Tuned, Portable) {
  const Frames frames = frames_at(0);
  PlainTable plain = frames.plain_table();
  const auto index = GENERATE(as<std::int64_t>{}, -1, -2, 40, std::int64_t{1} << 32);
  plain.nlist[5] = index;
  const UploadedTable uploaded(frames, plain);
  const auto rij = poisoned<double>(3 * frames.n_entries());
  const auto workspace = poisoned<std::byte>(env_gradient_workspace<double>(uploaded.table));
  const Function matrix({frames.positions, frames.cells}, {4 * frames.n_entries()}, [&](const Call& call) {
    const EnvRows<double, Space> rows{n_frames * frames.size,
                                      frames.n_slots(),
                                      n_types,
                                      rcut,
                                      rcut_smth,
                                      0,
                                      frames.in_rows(uploaded.nlist.data()),
                                      uploaded.types,
                                      {},
                                      {},
                                      {frames.in_rows(rij.data(), 3)},
                                      frames.in_rows(call.outputs[0], 4),
                                      {},
                                      {}};
    const Space space = TestType::space();
    checked_launch_count(space, [&] {
      env_rows_of_table(space, uploaded.table, frames.per_atom(call.inputs[0].value, 3),
                        shaped(call.inputs[1].value, n_frames, 3, 3), n_types, frames.per_slot(rij.data(), 3), rows,
                        TestType::schedule());
      if (call.derivative == Derivative::first)
        env_gradient(space, uploaded.table, rows, frames.per_atom(call.inputs[0].gradient, 3),
                     shaped(call.inputs[1].gradient, n_frames, 3, 3), workspace, TestType::schedule());
    });
  });
  const Lists gradients = matrix.at(0, Derivative::first).gradients;
  CHECK(download(uploaded.status)[0] == (index == -1 ? 0 : index_out_of_range));
  CHECK(std::isnan(gradients[0].back()) == (index != -1));
  if (index == -1) matrix.check_gradients();
}

TEMPLATE_TEST_CASE("The environment matrix follows its formulas", "[wide]", Tuned, Portable, Wide) {
  const double protection = GENERATE(0.0, 0.1);
  const Frames frames = std::is_same_v<TestType, Wide> ? Frames(5, 4.0, {4, 7}, Truncation::per_type) : frames_at(0);
  const PlainTable plain = frames.plain_table();
  std::mt19937 random(2);
  const Values means = random_values<double>(random, 4 * n_types * frames.n_slots());
  Values deviations = random_values<double>(random, 4 * n_types * frames.n_slots());
  for (double& value : deviations) value += 2;

  Values em(4 * std::size_t(frames.n_entries()));
  Values switches(frames.n_entries());
  for (int entry = 0; entry < frames.n_entries(); ++entry) {
    const std::int64_t type = frames.types[entry / frames.n_slots()];
    const double* vector = &plain.rij[3 * std::size_t(entry)];
    const double length = std::hypot(vector[0], vector[1], vector[2]);
    const double u = std::clamp((length - rcut_smth) / (rcut - rcut_smth), 0.0, 1.0);
    const bool is_filled = plain.nlist[entry] >= 0;
    if (is_filled) switches[entry] = u * u * u * (-6 * u * u + 15 * u - 10) + 1;
    for (int c = 0; c < 4 && type >= 0; ++c) {
      const double raw = is_filled ? switches[entry] * (c == 0 ? length + protection : vector[c - 1]) /
                                         std::pow(length + protection, 2)
                                   : 0;
      const std::int64_t place = 4 * (type * frames.n_slots() + entry % frames.n_slots()) + c;
      em[4 * entry + c] = (raw - means[place]) / deviations[place];
    }
  }

  const std::array indices{upload(plain.nlist), upload(frames.types)};
  const std::array statistics{upload(means), upload(deviations)};
  const auto em_deriv = poisoned<double>(12 * frames.n_entries());
  const Space space = TestType::space();
  const Function matrix({plain.rij}, {4 * frames.n_entries(), frames.n_entries()}, [&](const Call& call) {
    const EnvRows<double, Space> rows{n_frames * frames.size,
                                      frames.n_slots(),
                                      n_types,
                                      rcut,
                                      rcut_smth,
                                      protection,
                                      frames.in_rows(indices[0].data()),
                                      indices[1],
                                      shaped(statistics[0].data(), n_types, frames.n_slots(), 4),
                                      shaped(statistics[1].data(), n_types, frames.n_slots(), 4),
                                      frames.in_rows(call.inputs[0], 3),
                                      frames.in_rows(call.outputs[0], 4),
                                      frames.in_rows(call.outputs[1]),
                                      frames.in_rows(em_deriv.data(), 4, 3)};
    CHECK(checked_launch_count(space, [&] { env_rows(space, rows, call.derivative, TestType::schedule()); }) <= 2);
  });
  const Lists found = matrix.at(0, Derivative::none).outputs;
  CHECK(Function::mismatches(found[0], em) == 0);
  CHECK(Function::mismatches(found[1], switches) == 0);
  matrix.check_derivatives();

  const Values slopes = matrix.at(0, Derivative::second).outputs[0];
  const Values stored = download(em_deriv);
  Values applied(slopes.size());
  for (std::size_t k = 0; k < stored.size(); ++k)
    applied[k / 3] -= stored[k] * matrix.tangents()[0][k / 12 * 3 + k % 3];
  CHECK(Function::mismatches(applied, slopes) == 0);
}

static_assert(takes_rows_only<decltype(EnvSearch<double, Space>::positions)>);
static_assert(takes_rows_only<decltype(EnvTableOf<Space>::nlist)>);
static_assert(takes_rows_only<decltype(EnvRows<double, Space>::switches.value)>);
static_assert(std::is_same_v<decltype(EnvTable::nlist), const std::int64_t*>);

TEST_CASE("env_neighbors refuses each wrong or missing view by name") {
  const Indices sel{3, 4};
  Zeros zeros;
  EnvSearch<double, Space> search{2,
                                  5,
                                  zeros.array(2, 5, 3),
                                  zeros.array(2, 3, 3),
                                  zeros.array<bool>(2, 3),
                                  {true, true, true},
                                  zeros.array<std::int64_t>(2, 5),
                                  2,
                                  rcut,
                                  HostArray<Space, const std::int64_t*>(sel.data(), 2),
                                  2,
                                  Truncation::per_type,
                                  zeros.array<std::int64_t>(2, 5, 7),
                                  zeros.array<std::int32_t>(2, 5, 7, 3),
                                  zeros.array(2, 5, 7, 3),
                                  zeros.array<std::int32_t>(2),
                                  zeros.array<std::int32_t>(),
                                  zeros.array<std::int32_t>()};
  const auto workspace = zeros.workspace();
  const Refusals refusals([&] { env_neighbors(Space(), search, workspace); });
  refusals.required("positions", search.positions);
  refusals.optional("cells", search.cells);
  refusals.optional("pbc", search.pbc);
  refusals.required("types", search.types);
  refusals.required("sel", search.sel);
  refusals.required("nlist", search.nlist);
  refusals.optional("shifts", search.shifts);
  refusals.required("rij", search.rij);
  refusals.required("dropped", search.dropped);
  refusals.required("status", search.status);
  refusals.required("outcome", search.outcome);
}

TEST_CASE("The functions of a table refuse each wrong or missing view by name") {
  const Space space;
  Zeros zeros;
  // 2 frames of 6 atoms, of which 5 are centres with 7 slots.
  EnvTableOf<Space> table{2,
                          6,
                          5,
                          7,
                          zeros.array<std::int64_t>(2, 5, 7),
                          zeros.array<std::int32_t>(2, 5, 7, 3),
                          zeros.array<std::int32_t>()};
  EnvRows<double, Space> rows{10,
                              7,
                              2,
                              rcut,
                              rcut_smth,
                              0,
                              zeros.array<std::int64_t>(10, 7),
                              zeros.array<std::int64_t>(10),
                              zeros.array(2, 7, 4),
                              zeros.array(2, 7, 4),
                              zeros.input(10, 7, 3),
                              zeros.output(10, 7, 4),
                              zeros.output(10, 7),
                              zeros.array(10, 7, 4, 3)};
  auto atoms = zeros.array(2, 6, 3);
  auto cells = zeros.array(2, 3, 3);
  auto slots = zeros.array(2, 5, 7, 3);
  auto other_slots = zeros.array(2, 5, 7, 3);
  auto matrices = zeros.array(2, 6, 3, 3);
  const auto workspace = zeros.workspace();

  const Refusals matrix([&] { env_rows(space, rows, Derivative::second); });
  matrix.required("nlist", rows.nlist);
  matrix.required("types", rows.types);
  matrix.optional("davg", rows.davg);
  matrix.optional("dstd", rows.dstd);
  matrix.required("rij", rows.rij);
  matrix.optional("em", rows.em);
  matrix.optional("switches", rows.switches);
  matrix.optional("em_deriv", rows.em_deriv);

  const Refusals spread([&] { env_spread(space, table, matrices, slots, other_slots); });
  spread.required("nlist", table.nlist);
  spread.optional("shifts", table.shifts);
  spread.required("status", table.status);
  spread.required("matrices", matrices);
  spread.required("vectors", slots);
  spread.required("products", other_slots);

  const Refusals vectors([&] { env_vectors(space, table, atoms, cells, slots); });
  const Refusals of_table([&] { env_rows_of_table(space, table, atoms, cells, 2, slots, rows); });
  for (const Refusals& refusals : {vectors, of_table}) {
    refusals.required("positions", atoms);
    refusals.wrong_shapes("cells", cells);
    refusals.required("rij", slots);
    CHECK(refusals.message_with(cells, {}) == "kmlip: cells and shifts must be given together");
  }
  of_table.optional("rij.value", rows.rij.value);

  const Refusals transpose([&] { env_vectors_transpose(space, table, slots, atoms, cells, workspace); });
  const Refusals gradient([&] { env_gradient(space, table, rows, atoms, cells, workspace); });
  for (const Refusals& refusals : {transpose, gradient}) {
    refusals.required("grad_positions", atoms);
    refusals.optional("grad_cells", cells);
  }
  transpose.required("grad_rij", slots);
  gradient.required("rij.value", rows.rij.value);

  const Refusals outer([&] { env_outer_sums(space, table, slots, other_slots, matrices, cells, workspace); });
  outer.required("left", slots);
  outer.required("right", other_slots);
  outer.required("atom_sums", matrices);
  outer.required("frame_sums", cells);
}

}  // namespace
}  // namespace kmlip::testing
