// The evaluator of <kmlip/potential.hpp>, on torch's memory and stream.
#pragma once

#include <kmlip/torch/neighbors.hpp>
#include <map>
#include <memory>
#include <string>

namespace kmlip::ops {

struct PotentialOptions {
  bool stress = false;
  bool spread = false;          ///< Also computes the standard deviations over an ensemble's members.
  std::int64_t chunk_size = 0;  ///< The atoms that go through the dense layers at a time, or 0 for the default.
};

/// No result has a graph. Energies are float64, and the rest have the dtype of the positions.
struct PotentialPrediction {
  at::Tensor energy;         ///< (systems)
  at::Tensor atom_energies;  ///< (atoms)
  at::Tensor forces;         ///< (atoms, 3)
  at::Tensor stress;         ///< (systems, 3, 3), if it was asked for.
  at::Tensor status;         ///< An int32 scalar: 0, or the fault that two atoms are in the same place.
  at::Tensor energy_spread, forces_spread;
};

/// A trained model, from the metadata and the arrays of its file. Calls from several threads take turns, because they
/// share one workspace.
class KMLIP_API Potential {
 public:
  /// `options` gives the device and the dtype in which it runs. `name` is what messages call the model.
  Potential(const std::map<std::string, std::string>& metadata, const std::map<std::string, at::Tensor>& arrays,
            at::TensorOptions options, const std::string& name = "the model");

  /// Takes atomic numbers, with a negative one for padding, and the rest as neighbor_list does. It reads from the
  /// device once, and once more if only `batch` gives the number of systems.
  PotentialPrediction operator()(const at::Tensor& numbers, const at::Tensor& positions,
                                 const std::optional<at::Tensor>& cell = {}, const Periodicity& pbc = {},
                                 const std::optional<at::Tensor>& batch = {},
                                 const PotentialOptions& options = {}) const;

  double cutoff() const;
  std::int64_t workspace_bytes() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace kmlip::ops
