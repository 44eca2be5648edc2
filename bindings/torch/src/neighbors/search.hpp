// The arguments and the first half of a neighbour search, which all its forms share.
#pragma once

#include <kmlip/backend/neighbors.hpp>

#include "segments/groups.hpp"

namespace kmlip::ops {

struct Search {
  Tensor positions;
  double cutoff;
  Tensor cell, pbc;
  std::array<bool, 3> axes;  ///< False opens an axis in every system, with no tensor on the device.
  Tensor batch;
  OptionalSize n_systems;
  Tensor mask;
  OptionalSize n_centers;

  c10::SymInt n_atoms() const { return positions.sym_size(0); }
  c10::SymInt n_rows() const { return n_centers.value_or(n_atoms()); }
  /// Turns padded (systems, atoms, 3) positions and their mask into a ragged batch. It uses `known_batch` if given.
  void flatten(const Tensor& known_batch = {});
  /// Flattens and checks the arguments. It fills in n_systems, unless that would need a read of `batch`.
  backend::SizedSystems systems(Call& call);
  /// Raises the fault of a summary that has been read, and names its culprit.
  [[noreturn]] void raise(const SearchSummary& summary) const;
};

void fields(Search& search, auto&& field) {
  field("Tensor positions", search.positions);
  field("float cutoff", search.cutoff);
  field("Tensor? cell", search.cell);
  field("Tensor? pbc", search.pbc);
  field("bool[3] axes", search.axes);
  field("Tensor? batch", search.batch);
  field("SymInt? n_systems", search.n_systems);
  field("Tensor? mask", search.mask);
  field("SymInt? n_centers", search.n_centers);
}

/// Converts `pbc` to the form that the operators take. The result has `axes` unless `pbc` was left out. A CPU tensor of
/// three flags becomes `axes` alone, so that nothing is copied to the device.
Periodicity resolved(const Periodicity& pbc, const Tensor& cell, const Tensor& positions);
Search search_of(const Tensor& positions, double cutoff, const std::optional<Tensor>& cell, const Periodicity& pbc,
                 const std::optional<Tensor>& batch, const AtomOptions& atoms);

/// A call that has checked a search and enqueued the count of its pairs.
struct Counted : Call {
  Tensor summary;  ///< The bytes of a SearchSummary.
  backend::SearchCall work;

  /// Nothing is searched where the bool scalar `only_if` is given and false.
  Counted(Search& search, bool half, bool by_second, const Tensor& only_if = {});
};

/// The arrays of a list, in the order of the operators' results. Only a list of a fixed capacity has the count.
enum ListArray : std::uint8_t {
  first_array,
  second_array,
  shifts_array,
  first_offsets_array,
  second_offsets_array,
  second_order_array,
  batch_array,
  batch_offsets_array,
  status_array,
  count_array,
  n_list_arrays
};

Tensors search_list(const Search& search, const ListOptions& options);
/// Searches again into the arrays of a list of a fixed capacity, if the bool scalar `stale` is true.
void refresh_list(const Search& search, bool half, bool by_second, const Tensor& stale, const Tensors& arrays);
Pairs pairs_of(const Search& search, const Tensors& arrays, const ListOptions& options);

}  // namespace kmlip::ops
