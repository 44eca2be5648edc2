// The arguments and the first half of a neighbour search, which all its forms share.
#pragma once

#include <array>
#include <kmlip/backend/neighbors.hpp>

#include "dispatch/checks.hpp"
#include "dispatch/loader.hpp"

// A search as the first arguments of an operator: in its schema, in its function, and back as a Search.
#define KMLIP_SEARCH_SCHEMA                                                                                     \
  "Tensor positions, float cutoff, Tensor? cell, Tensor? pbc, bool[3] axes, Tensor? batch, SymInt? n_systems, " \
  "Tensor? mask, SymInt? n_centers"
#define KMLIP_SEARCH_PARAMETERS                                                                                  \
  const at::Tensor &positions, double cutoff, const OptionalTensor &cell, const OptionalTensor &pbc,             \
      std::array<bool, 3> axes, const OptionalTensor &batch, OptionalSize n_systems, const OptionalTensor &mask, \
      OptionalSize n_centers
#define KMLIP_SEARCH_FROM_PARAMETERS \
  Search { positions, cutoff, cell, pbc, axes, batch, std::move(n_systems), mask, std::move(n_centers) }

namespace kmlip::ops {

using OptionalSize = std::optional<c10::SymInt>;

/// Checked and contiguous. Its tensors may be fake until `data` is called.
struct Search {
  at::Tensor positions, cell, pbc, batch, mask;
  double cutoff;
  std::array<bool, 3> axes;
  OptionalSize n_systems;  // Empty where only the values of the batch tell.
  c10::SymInt n_centers;

  Search(const at::Tensor& given_positions, double given_cutoff, const OptionalTensor& given_cell,
         const OptionalTensor& given_pbc, std::array<bool, 3> given_axes, const OptionalTensor& given_batch,
         OptionalSize given_systems, const OptionalTensor& given_mask, OptionalSize given_centers);

  c10::SymInt n_atoms() const { return positions.sym_size(0); }
  backend::SystemsData data() const;
  /// Raises the fault of a summary that has been read, and names its culprit.
  [[noreturn]] void raise(const SearchSummary& summary) const;

 private:
  void expect_per_system(const Named& argument, c10::SymDimVector shape, const char* meaning);
};

/// A search whose count has been enqueued.
class Counted {
 public:
  Counted(const Target& target, const Search& search, bool half, bool by_second, const bool* only_if = nullptr);

  const backend::SearchCall& call() const { return call_; }
  SearchSummary read_summary() const;

 private:
  backend::SearchCall call_;
  at::Tensor summary_;
  Workspace workspace_;
};

}  // namespace kmlip::ops
