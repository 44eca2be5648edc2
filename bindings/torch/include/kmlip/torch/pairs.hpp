// The pair list that the searches return and the other operators take.
#pragma once

#include <kmlip/torch/segments.hpp>
#include <vector>

namespace kmlip::ops {

/// Pair p has the receiver first()[p] and the sender second()[p]. Get one from a search or from group_pairs. Its
/// tensors belong together, so do not write to them.
struct KMLIP_API Pairs {
  Segments by_first;
  Segments by_second;  ///< It has only ids and status after a search with by_second = false.
  c10::SymInt n_atoms;
  at::Tensor shifts;   ///< (pairs, 3) int32. Defined where the list was made with a cell or with shifts.
  Segments by_system;  ///< The atoms of each system. Its ids are defined where the list was searched or has a batch.
  at::Tensor count{};  ///< An int64 scalar, defined if the list may have padding. Entries from `count` on are padding.
  bool half = false;   ///< Whether the list has only one of each pair and its reverse.
  std::optional<double> cutoff{};  ///< The distance within which the list is complete, where known.
  bool uses_shifts = true;         ///< False after a search with a cell whose axes were all open.

  const at::Tensor& first() const { return by_first.ids; }
  const at::Tensor& second() const { return by_second.ids; }
  const at::Tensor& batch() const { return by_system.ids; }
  const at::Tensor& status() const { return by_first.status; }
  /// Only the first n_centers() atoms receive. The others are ghosts.
  c10::SymInt n_centers() const { return by_first.n(); }
  c10::SymInt n_systems() const { return batch().defined() ? by_system.n() : 1; }
  /// Whether the vectors of these pairs need a cell.
  bool periodic() const { return shifts.defined() && uses_shifts; }

  /// Reads the status, and throws the fault that it holds.
  void check() const;
  Pairs to(at::Device device) const;
  /// Joins the lists of consecutive systems into that of their batch, with no sort and no read.
  static Pairs cat(const std::vector<Pairs>& lists);
};

/// Each option but `check` sets what Pairs has under the same name.
struct PairsOptions {
  bool check = true;  ///< With false nothing is read from the device, and an index out of range sets the status.
  at::Tensor shifts{};
  OptionalSize n_centers{};
  at::Tensor batch{};  ///< The system of each atom. Give it together with n_systems.
  OptionalSize n_systems{};
  at::Tensor count{};
  bool half = false;
  std::optional<double> cutoff{};
};

/// Groups your own int32 or int64 pair list, as Python's Pairs(...) does. The indices are copied and keep their order.
KMLIP_API Pairs group_pairs(const at::Tensor& first, const at::Tensor& second, std::int64_t n_atoms,
                            const PairsOptions& options = {});

}  // namespace kmlip::ops
