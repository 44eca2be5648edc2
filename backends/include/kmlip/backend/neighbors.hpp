// The table of <kmlip/neighbors.hpp>.
#pragma once

#include <kmlip/backend/runtime.hpp>
#include <kmlip/status.hpp>

namespace kmlip::backend {

struct SearchCall {
  Precision precision;
  const void* positions;
  const void* cells;
  const bool* pbc;
  const std::int64_t* batch;
  std::int64_t n_atoms;
  std::int64_t n_cells;
  std::int64_t n_pbc;
  std::int64_t n_systems;
  double cutoff;
  std::int32_t* offsets;
  Bytes workspace;
};

struct NeighborsData {
  std::int64_t* first;
  std::int64_t* second;
  std::int32_t* shifts;
  std::int32_t* second_order;
  std::int64_t* systems;
  std::int32_t* system_offsets;
  Bytes reverse_workspace;
};

struct VectorsCall {
  Precision precision;
  void* positions;
  void* atom_cells;
  void* vectors;
  PairsData pairs;
  const std::int32_t* shifts;
  double padding_length;
};

struct NeighborsTable {
  static constexpr const char* symbol = "kmlip_neighbors";

  std::int64_t (*search_workspace)(std::int64_t n_atoms, std::int64_t n_cells);
  void (*count)(const Launch&, const SearchCall&, SearchSummary* on_device);
  std::int64_t (*reverse_workspace)(std::int64_t n_pairs);
  void (*write)(const Launch&, const SearchCall&, const SearchSummary&, const NeighborsData&);
  void (*pair_vectors)(const Launch&, const VectorsCall&);
  void (*pair_vectors_transpose)(const Launch&, const VectorsCall&);
};

}  // namespace kmlip::backend
