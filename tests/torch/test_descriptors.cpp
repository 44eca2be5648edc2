// The AEV, the environment matrix and the interaction in kmlip::ops, against their formulas.
#include <torch/version.h>

#include "support.hpp"

namespace kmlip::ops::testing {
namespace {

Tensor cosine_envelope(const Tensor& lengths, double cutoff) { return at::cos(M_PI / cutoff * lengths) / 2 + 0.5; }

/// The AEV of atom 0 among atoms 1 and 2, all of one species.
Tensor plain_aev(const Tensor& positions, const AevConstants& terms) {
  const Tensor vectors = positions.narrow(0, 1, 2) - positions[0];
  const Tensor lengths = vectors.norm(2, 1, true);
  const Tensor radial = at::exp(-terms.radial_eta * (lengths - at::tensor(terms.radial_shifts)).square());
  const Tensor angle = at::acos(0.95 * vectors[0].dot(vectors[1]) / lengths.prod());
  const Tensor by_angle = 2 * ((1 + at::cos(angle - at::tensor(terms.sections))) / 2).pow(terms.zeta);
  const Tensor by_length = at::exp(-terms.angular_eta * (lengths.mean() - at::tensor(terms.angular_shifts)).square());
  return at::cat({(radial * cosine_envelope(lengths, terms.radial_cutoff)).sum(0) / 4,
                  at::outer(by_length, by_angle).flatten() * cosine_envelope(lengths, terms.angular_cutoff).prod()});
}

std::vector<double> evenly(double first, double step, int count) {
  std::vector<double> values(count);
  for (int k = 0; k < count; ++k) values[k] = first + k * step;
  return values;
}

}  // namespace

TEST_CASE("The presets of the AEV have the published constants") {
  const Tensor positions = at::tensor({0.0, 0.0, 0.0, 1.1, 0.2, 0.0, -0.4, 1.3, 0.3}).view({1, 3, 3});
  const Tensor species = at::zeros({1, 3}, at::kLong);
  const AevConstants ani1x{5.2, 16, evenly(0.9, 0.26875, 16), 3.5,
                           8,   32, evenly(0.9, 0.65, 4),     evenly(M_PI / 16, M_PI / 8, 8)};
  const AevConstants ani2x{5.1,  19.7, evenly(0.8, 0.26875, 16), 3.5,
                           12.5, 14.1, evenly(0.8, 0.3375, 8),   evenly(M_PI / 8, M_PI / 4, 4)};
  CHECK(is_close(AEV(1, ani2x, "cosine", at::kDouble)(species, positions)[0][0], plain_aev(positions[0], ani2x)));
  CHECK(is_close(AEV::ani1x(1).to(at::kDouble)(species, positions)[0][0], plain_aev(positions[0], ani1x), 1e-5));
  CHECK(is_close(AEV::ani2x(1).to(at::kDouble)(species, positions)[0][0], plain_aev(positions[0], ani2x), 1e-5));
  CHECK(AEV::ani1x().n_features() == 384);
  CHECK(AEV::ani2x().n_features() == 1008);
  CHECK_THROWS_WITH(AEV::ani2x(7, "linear"), StartsWith("cutoff_function must be 'cosine' or 'smooth'"));
}

TEST_CASE("Every route to the AEV gives the same features, and names a fault") {
  const Crystal crystal;
  const auto& [cell, positions, species] = crystal;
  AEV aev = AEV::ani2x(2, "smooth").to(at::kDouble);
  const Tensor expected = aev(species, positions, cell);
  CHECK(is_close(aev(species, positions, cell, {}, {.max_pairs = 3000}), expected));
  aev.check();
  const Pairs half = neighbor_list(positions, aev.cutoff(), cell, {}, {}, {.half = true});
  CHECK(is_close(aev.from_pairs(species, pair_vectors(positions, half, cell), half), expected));
  CHECK(is_close(aev(species, positions, {}, {}, {.batch = at::zeros_like(species)}),
                 aev(species.unsqueeze(0), positions.unsqueeze(0))[0]));

  const Pairs too_short = neighbor_list(positions, 3, cell);
  CHECK_THROWS_WITH(aev.from_pairs(species, pair_vectors(positions, too_short, cell), too_short),
                    StartsWith("pairs must reach the AEV's cutoff, 5.1; got a list for 3.0"));
  CHECK_THROWS_WITH(aev(2 * species, positions, cell),
                    StartsWith("species must be from 0 to 1, or -1 for padding; got 2 at [1]"));
  CHECK(aev(species, positions, cell, {}, {.max_pairs = 10}).isnan().all().item<bool>());
  CHECK_THROWS_WITH(aev.check(), StartsWith("max_pairs must be at least"));
}

TEST_CASE("The environment matrix follows its formula, and its force and virial are those of autograd") {
  Crystal crystal;
  const Tensor strain = at::zeros({3, 3}, at::kDouble).requires_grad_();
  const Tensor positions = crystal.positions.requires_grad_();
  const Tensor types = crystal.species.unsqueeze(0);
  crystal.positions = positions + positions.mm(strain);
  crystal.cell = crystal.cell + crystal.cell.mm(strain);
  EnvMatOptions options{.rcut = 3, .rcut_smth = 1, .sel = {30, 30}};
  const EnvMat env = env_mat(crystal.positions.unsqueeze(0), types, crystal.cell, options);
  env.check();
  CHECK(env.dropped.item<int>() == 0);

  // A row's sum of outer products does not depend on the order of its slots.
  const Tensor vectors = crystal.all_vectors().flatten(1, 2);
  const Tensor squares = vectors.square().sum(2, true);
  const Tensor lengths = squares.where(squares.gt(0), 100).sqrt();
  const Tensor v = ((3 - lengths) / 2).clamp(0, 1);
  const Tensor plain = v.pow(3) * (10 - 15 * v + 6 * v * v) * at::cat({1 / lengths, vectors / lengths.square()}, 2);
  CHECK(is_close(env.em[0].mT().bmm(env.em[0]), plain.mT().bmm(plain)));
  const Tensor energy = plain.pow(3).sum();
  const Tensor net_deriv = 3 * env.em.square();
  CHECK(is_close(gradient_of(env.em.pow(3), positions), gradient_of(energy, positions)));
  CHECK(is_close(prod_force(net_deriv, env.to(at::kCPU))[0], -gradient_of(energy, positions)));
  const auto [virial, shares] = prod_virial(net_deriv, env);
  CHECK(is_close(virial[0], -gradient_of(energy, strain).t()));
  CHECK(is_close(shares.sum(1), virial));

  const EnvMat searched = env_mat(positions.unsqueeze(0), types, {}, options);
  CHECK_THROWS_WITH(env_mat(positions.unsqueeze(0), 2 * types, {}, options),
                    StartsWith("types must be below 2; got 2 at [0, 1]"));
  options.nlist = searched.nlist;
  CHECK(is_close(env_mat(positions.unsqueeze(0), types, {}, options).em, searched.em));
  options.nlist = searched.nlist + 12;
  CHECK_THROWS_WITH(env_mat(positions.unsqueeze(0), types, {}, options).check(),
                    StartsWith("nlist must be at least -1 and below 12"));
}

TEST_CASE("The interaction layer of order 1 follows its formula, with ghosts and on either side of the weights") {
  const Crystal crystal;
  const Pairs pairs = neighbor_list(crystal.positions, 3, crystal.cell, {}, {}, {}, {.n_centers = 7});
  const Tensor vectors = pair_vectors(crystal.positions, pairs, crystal.cell).requires_grad_();
  const auto random = [](at::IntArrayRef shape) { return at::randn(shape, at::kDouble); };
  for (const std::int64_t n_in : {1, 6}) {
    const HipnnInteraction layer{3,
                                 at::tensor({1.0, 2.0}).unsqueeze(0),
                                 at::full({1, 2}, 3, at::kDouble),
                                 random({2, 5, n_in}),
                                 random({5, n_in}),
                                 random({5}),
                                 {random({5})},
                                 0.1};
    const Tensor features = random({12, n_in});
    const Tensor lengths = vectors.norm(2, 1, true);
    const Tensor sense =
        at::exp(-(layer.sigma * (1 / lengths - 1 / layer.mu)).square() / 2) * cosine_envelope(lengths, 3);
    const Tensor messages = at::einsum("pv,voi,pi->po", {sense, layer.int_weights, features.index({pairs.second()})});
    const Tensor harmonics = at::cat({at::ones_like(lengths), vectors / lengths}, 1);
    const Tensor sums =
        at::zeros({7, 4, 5}, at::kDouble).index_add(0, pairs.first(), harmonics.unsqueeze(2) * messages.unsqueeze(1));
    const Tensor expected = sums.select(1, 0) + layer.scales[0] * (sums.narrow(1, 1, 3).square().sum(1) + 0.1).sqrt() +
                            at::linear(features.narrow(0, 0, 7), layer.selfint_weight, layer.selfint_bias);
    const Tensor actual = layer(features, vectors, pairs);
    CHECK(is_close(actual, expected));
    CHECK(is_close(gradient_of(actual, vectors), gradient_of(expected, vectors)));
    CHECK(is_close(tensor_invariants(sums, 2).select(1, 1), sums.narrow(1, 1, 3).square().sum(1)));

    const Pairs half = neighbor_list(crystal.positions, 3, crystal.cell, {}, {}, {.half = true});
    CHECK_THROWS_WITH(layer(features, vectors, half), StartsWith("pairs must be a full list"));
  }
}

TEST_CASE("A number that has no default must be set") {
  const Crystal crystal;
  EnvMatOptions options;
  options.rcut = 3;
  options.sel = {30, 30};
  CHECK_THROWS_WITH(env_mat(crystal.positions.unsqueeze(0), crystal.species.unsqueeze(0), {}, options),
                    StartsWith("rcut_smth must be finite"));
  const AevConstants constants{.radial_cutoff = 5,
                               .radial_eta = 1,
                               .radial_shifts = {1},
                               .angular_cutoff = 3,
                               .angular_eta = 1,
                               .angular_shifts = {1},
                               .sections = {1}};
  CHECK_THROWS_WITH(AEV(2, constants), StartsWith("zeta must be one finite number"));
  const Pairs pairs = neighbor_list(crystal.positions, 3);
  const Tensor vectors = pair_vectors(crystal.positions, pairs).to(at::kFloat);
  const HipnnInteraction layer{
      3, at::ones({1, 2}), at::ones({1, 2}), at::ones({2, 5, 1}), at::ones({5, 1}), at::ones({5}), {at::ones({5})}};
  CHECK_THROWS_WITH(layer(at::ones({12, 1}), vectors, pairs), StartsWith("smoothing must be positive"));
  const Geometry geometry = pair_geometry({}, vectors, layer.mu, layer.sigma, 3, 1);
  CHECK_THROWS_WITH(tensor_messages(at::ones({12, 2}), at::ones({1, 9, 2}), geometry, pairs),
                    StartsWith("sensitivities must have shape"));
}

TEST_CASE("The build reports the torch that runs it") {
  CHECK(build_info().torch == TORCH_VERSION);
  CHECK(build_info().device_backend.has_value() == build_info().device_architecture.has_value());
}

}  // namespace kmlip::ops::testing
