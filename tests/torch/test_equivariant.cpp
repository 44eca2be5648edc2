// The equivariant functions of kmlip::ops, against their formulas.
#include "support.hpp"

namespace kmlip::ops::testing {

TEST_CASE("A layer of equivariant functions gives its formula and its forces") {
  Crystal crystal;
  const Tensor positions = crystal.positions.requires_grad_();
  const Pairs pairs = neighbor_list(positions, 3.0, crystal.cell);
  const Tensor vectors = pair_vectors(positions, pairs, crystal.cell);
  const Tensor lengths = vectors.norm(2, 1, true);
  const Tensor features = at::randn({12, 2}, at::kDouble);

  const ConvolutionLayout layout({{2, 0}}, {{0, 1, 1, -2}});
  const Tensor sums = equivariant_convolution(features, spherical_harmonics(vectors, 1),
                                              bessel_basis(lengths.flatten(), 2, 3.0, 1), layout, pairs);
  const Tensor squares = at::tensor({0, 0, 0, -1, 0, 1, 1, -1, 0, 2, 2, -1}).view({3, 4});
  const Tensor scales = at::randn({2, 1, 2}, at::kDouble);
  const Tensor ours =
      symmetric_contraction(sums.view({12, 3, 2}), scales.expand({2, 3, 2}), squares, 1, group_ids(crystal.species, 2));

  const Tensor basis =
      std::sqrt(2 / 3.0) * at::sin(lengths * at::tensor({M_PI / 3, 2 * M_PI / 3})) / lengths * (1 - lengths / 3).pow(3);
  const Tensor messages =
      (-2 * std::sqrt(3) * vectors / lengths).unsqueeze(2) * (basis * features.index({pairs.second()})).unsqueeze(1);
  const Tensor plain = at::zeros({12, 3, 2}, at::kDouble).index_add(0, pairs.first(), messages).square().sum(1, true) *
                       scales.index({crystal.species});
  CHECK(is_close(ours, plain));
  CHECK(is_close(gradient_of(ours, positions), gradient_of(plain, positions)));
}

}  // namespace kmlip::ops::testing
