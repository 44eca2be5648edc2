// The forms of the neighbour search, and the vectors of pairs.
#pragma once

#include <array>
#include <kmlip/torch/pairs.hpp>
#include <memory>
#include <type_traits>

namespace kmlip::ops {

/// Which axes are periodic: one bool, three, or a bool tensor of shape (3) or (systems, 3). By default all axes are
/// periodic where a cell is given.
struct Periodicity {
  at::Tensor flags;
  std::optional<std::array<bool, 3>> axes;

  Periodicity() = default;
  Periodicity(std::nullopt_t /*none*/) {}
  template <class Bool, class = std::enable_if_t<std::is_same_v<Bool, bool>>>  // No pointer or number converts.
  Periodicity(Bool all) : Periodicity(all, all, all) {}
  Periodicity(bool x, bool y, bool z) : axes({x, y, z}) {}
  Periodicity(at::Tensor tensor) : flags(std::move(tensor)) {}
  Periodicity(const std::optional<at::Tensor>& tensor) : flags(tensor.value_or(at::Tensor())) {}
};

/// Which atoms a search takes.
struct AtomOptions {
  /// Needed with a batch if the last systems are empty or max_pairs is given, unless cell or pbc is per system.
  OptionalSize n_systems{};
  OptionalSize n_centers{};  ///< Only the first n_centers atoms are ever `first`. The others are ghosts.
  at::Tensor mask{};         ///< An atom is padding where this is false.
  at::Tensor species{};      ///< An atom is padding where this is negative.
};

/// The form of a list.
struct ListOptions {
  /// Lists a pair only where first < second, or where they are equal and the first non-zero shift is positive.
  bool half = false;
  bool by_second = true;  ///< featsum, tensor_interaction, the AEV of a half list and most gradients need this.
  /// A fixed length, filled up with padding. Nothing is then read from the device, and a fault sets the status.
  OptionalSize max_pairs{};
};

/// Every pair closer than the cutoff, sorted by `first`. `positions` is (atoms, 3) or (systems, atoms, 3), `cell` is
/// (3, 3) or (systems, 3, 3), and `batch` gives the system of each atom in ascending order.
KMLIP_API Pairs neighbor_list(const at::Tensor& positions, double cutoff, const std::optional<at::Tensor>& cell = {},
                              const Periodicity& pbc = {}, const std::optional<at::Tensor>& batch = {},
                              const ListOptions& list = {}, const AtomOptions& atoms = {});

/// positions[second] - positions[first] + shifts cell. Padding gets a constant vector beyond the cutoff.
KMLIP_API at::Tensor pair_vectors(const at::Tensor& positions, const Pairs& pairs,
                                  const std::optional<at::Tensor>& cell = {});

/// Row a holds the neighbours of atom a by distance, then index, then shift. The empty entries come last.
struct KMLIP_API NeighborTable {
  at::Tensor indices;  ///< (centers, k) int64; -1 where empty.
  at::Tensor shifts;   ///< (centers, k, 3) int32; zeros where empty.
  at::Tensor vectors;  ///< (centers, k, 3), differentiable in positions and cell; zeros where empty.
  at::Tensor species;  ///< (centers, k) int64, defined where they were given; -1 where empty.
  at::Tensor dropped;  ///< (centers) int32: the neighbours within the cutoff that did not fit.
  at::Tensor status;   ///< An int32 scalar: 0, or a fault that has turned the vectors to NaN.

  /// Reads `status`, and throws the fault that it holds.
  void check() const;
};

/// The k nearest neighbours within the cutoff. It reads from the device once, to throw any fault and to warn if
/// neighbours were dropped. With check = false it reads nothing.
KMLIP_API NeighborTable nearest_neighbors(const at::Tensor& positions, double cutoff, std::int64_t k,
                                          const std::optional<at::Tensor>& cell = {}, const Periodicity& pbc = {},
                                          const std::optional<at::Tensor>& batch = {}, const AtomOptions& atoms = {},
                                          bool check = true);

/// Searches at cutoff + skin, and again only when a pair might otherwise be missed. Call it at every step. Its pairs
/// within the cutoff equal a fresh search; give the others no weight.
///
/// Without max_pairs a call reads one flag from the device. With it nothing is read and one list is overwritten in
/// place, so every Pairs that was returned shows the newest list, and a backward pass that needs an older one throws.
class KMLIP_API VerletList {
 public:
  VerletList(double cutoff, double skin, ListOptions list = {});
  VerletList(VerletList&&) noexcept;
  VerletList& operator=(VerletList&&) noexcept;
  ~VerletList();

  Pairs operator()(const at::Tensor& positions, const std::optional<at::Tensor>& cell = {}, const Periodicity& pbc = {},
                   const std::optional<at::Tensor>& batch = {}, const AtomOptions& atoms = {});

  /// A bool scalar on the device: whether the last call searched. It is undefined before the first call.
  const at::Tensor& rebuilt() const { return rebuilt_; }

 private:
  struct Built;

  double cutoff_, skin_;
  ListOptions list_;
  std::unique_ptr<Built> built_;
  at::Tensor rebuilt_;
};

}  // namespace kmlip::ops
