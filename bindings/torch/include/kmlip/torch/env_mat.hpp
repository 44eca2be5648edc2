// DeePMD's environment matrix for se_e2_a, with its force and virial. It has two derivatives in positions and cell.
#pragma once

#include <kmlip/torch/neighbors.hpp>
#include <string>
#include <utility>
#include <vector>

namespace kmlip::ops {

struct EnvMatOptions {
  double rcut = required, rcut_smth = required;
  std::vector<std::int64_t> sel;  ///< The number of slots for each type of neighbour.
  bool mixed_types = false;       ///< `sel` holds one number, for a single block of all types.
  at::Tensor davg{}, dstd{};      ///< (types, slots, 4), by the type of the centre.
  bool deriv = false;             ///< Also stores em_deriv, for your own code. kmlip does not use it.
  Periodicity pbc{};
  /// "per_type" keeps the nearest of each type. "nearest" first keeps as many of the nearest of any type as a row has
  /// slots.
  std::string truncation = "per_type";
  double protection = 0;  ///< Added to each distance in a denominator.
  at::Tensor nlist{};     ///< A table of (frames, centers, slots) to use in place of the search.
  at::Tensor shifts{};    ///< With nlist and a cell, the (frames, centers, slots, 3) int32 shifts of its entries.
  /// After a search, reads from the device once, to throw any fault and to warn if neighbours were dropped.
  bool check = true;
};

/// What env_mat returns. It holds its own copies of the inputs that the forces need, so do not write to its tensors.
struct KMLIP_API EnvMat {
  at::Tensor em;        ///< (frames, centers, slots, 4)
  at::Tensor em_deriv;  ///< (frames, centers, slots, 4, 3), where it was asked for.
  at::Tensor rij;       ///< (frames, centers, slots, 3), from the centre to its neighbour; zeros in an empty slot.
  at::Tensor nlist;     ///< (frames, centers, slots) int64; -1 in an empty slot.
  at::Tensor dropped;   ///< (frames) int32: the neighbours within rcut that sel left out.
  at::Tensor status;    ///< An int32 scalar: 0, or a fault that has turned the results to NaN.
  at::Tensor types, dstd;
  c10::SymInt n_atoms;
  double rcut = required, rcut_smth = required, protection = 0;

  /// Reads `status`, and throws the fault that it holds.
  void check() const;
  EnvMat to(at::Device device) const;
};

/// `positions` is (frames, atoms, 3), `types` is (frames, atoms) and negative for padding, and `cell` is (3, 3) or
/// (frames, 3, 3).
KMLIP_API EnvMat env_mat(const at::Tensor& positions, const at::Tensor& types, const std::optional<at::Tensor>& cell,
                         const EnvMatOptions& options);

/// The (frames, atoms, 3) forces of an energy whose gradient for env.em is `net_deriv`.
KMLIP_API at::Tensor prod_force(const at::Tensor& net_deriv, const EnvMat& env);

/// The (frames, 3, 3) virial, which is minus the derivative of the energy for a strain, and the (frames, atoms, 3, 3)
/// virial per atom, in which each pair's term goes to the neighbour.
KMLIP_API std::pair<at::Tensor, at::Tensor> prod_virial(const at::Tensor& net_deriv, const EnvMat& env);

}  // namespace kmlip::ops
