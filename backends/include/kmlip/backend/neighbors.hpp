// The table of <kmlip/neighbors.hpp>.
#pragma once

#include <array>
#include <kmlip/backend/runtime.hpp>
#include <kmlip/search_options.hpp>
#include <kmlip/status.hpp>

namespace kmlip::backend {

struct SystemsData {
  Precision precision;
  const void* positions;
  const void* cells;
  const bool* pbc;
  const std::int64_t* batch;
  const bool* mask;
  std::int64_t n_atoms;
  std::int64_t n_cells;
  std::int64_t n_pbc;
  std::int64_t n_systems;
  std::array<bool, 3> axes;
};

struct SearchCall {
  SystemsData systems;
  SearchOptions options;  // With n_centers given.
  SearchSummary* summary;
  Bytes workspace;
};

struct NeighborsData {
  std::int64_t* first;
  std::int64_t* second;
  std::int32_t* shifts;
  std::int32_t* first_offsets;
  std::int32_t* second_offsets;
  std::int32_t* second_order;
  std::int64_t* systems;
  std::int32_t* system_offsets;
  std::int64_t* count;
  std::int32_t* status;
  std::int64_t capacity;
  std::int64_t n_systems;
  Bytes workspace;
};

struct NearestData {
  const std::int64_t* atom_species;
  std::int64_t* indices;
  std::int32_t* shifts;
  void* vectors;
  std::int64_t* species;
  std::int32_t* dropped;
  std::int32_t* status;
  std::int32_t* outcome;
  std::int64_t k;
  Bytes workspace;
};

struct SkinCall {
  SystemsData now;
  SystemsData then;
  double cutoff;
  double skin;
  const std::int32_t* status;
  bool* stale;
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

  std::int64_t (*search_workspace)(const SystemsData&, const SearchOptions&);
  void (*count)(const Launch&, const SearchCall&);
  std::int64_t (*write_workspace)(std::int64_t capacity, const SearchOptions&);
  void (*write)(const Launch&, const SearchCall&, const NeighborsData&);
  std::int64_t (*nearest_workspace)(std::int64_t n_centers, std::int64_t k);
  void (*write_nearest)(const Launch&, const SearchCall&, const NearestData&);
  void (*check_skin)(const Launch&, const SkinCall&);
  void (*pair_vectors)(const Launch&, const VectorsCall&);
  void (*pair_vectors_transpose)(const Launch&, const VectorsCall&);
};

}  // namespace kmlip::backend
