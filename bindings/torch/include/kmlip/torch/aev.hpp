// ANI's atomic environment vectors, in TorchANI's layout and conventions. They have two derivatives.
#pragma once

#include <kmlip/torch/neighbors.hpp>
#include <string>
#include <vector>

namespace kmlip::ops {

/// docs/descriptors.md has the formulas that use these constants.
struct AevConstants {
  double radial_cutoff = required, radial_eta = required;
  std::vector<double> radial_shifts;
  double angular_cutoff = required, angular_eta = required, zeta = required;
  std::vector<double> angular_shifts, sections;
};

/// The constants as the operators take them.
struct AevTerms {
  at::Tensor radial_eta, radial_shifts, angular_eta, zeta, angular_shifts, sections;
  std::int64_t n_species = 0;
  double radial_cutoff = required, angular_cutoff = required;
  bool smooth = false;
};

struct AevOptions {
  at::Tensor batch{};        ///< The system of each atom, for species of shape (atoms).
  OptionalSize max_pairs{};  ///< A fixed list length. Nothing is then read from the device; call check().
  OptionalSize n_systems{};
};

class KMLIP_API AEV {
 public:
  /// The constants are rounded to the dtype of `options`. `cutoff_function` is "cosine" or "smooth".
  AEV(std::int64_t n_species, const AevConstants& constants, const std::string& cutoff_function = "cosine",
      at::TensorOptions options = {});
  /// ANI-1x's constants. Its species are H, C, N and O.
  static AEV ani1x(std::int64_t n_species = 4, const std::string& cutoff_function = "cosine");
  /// ANI-2x's constants. Its species are H, C, N, O, S, F and Cl.
  static AEV ani2x(std::int64_t n_species = 7, const std::string& cutoff_function = "cosine");

  /// The same AEV on another device or in another dtype.
  AEV to(at::TensorOptions options) const;
  std::int64_t n_features() const;
  /// The least cutoff that a list for from_pairs must have.
  double cutoff() const;

  /// Takes (molecules, atoms) or (atoms) species from 0 on, with -1 for padding, and the rest as neighbor_list does. It
  /// returns a row of features for each atom.
  at::Tensor operator()(const at::Tensor& species, const at::Tensor& positions,
                        const std::optional<at::Tensor>& cell = {}, const Periodicity& pbc = {},
                        const AevOptions& options = {});
  /// Returns a row for each centre of a full or half list. It reads nothing from the device, so only check() throws for
  /// a bad species or an overflow.
  at::Tensor from_pairs(const at::Tensor& species, const at::Tensor& vectors, const Pairs& pairs);
  /// Reads the status of the last call, or of its last replay in a graph, and throws the fault that it holds. Since
  /// each call stores its status here, give each thread a copy of the AEV.
  void check() const;

 private:
  AevTerms terms_;
  // These come from the last call. With a padded list's indices and count, check() can say what caused a fault.
  at::Tensor status_, first_, count_;
  std::int64_t n_centers_ = 0;
};

}  // namespace kmlip::ops
