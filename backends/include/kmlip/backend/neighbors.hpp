// A backend's entry points for <kmlip/neighbors.hpp>.
#pragma once

#include <kmlip/backend/runtime.hpp>
#include <kmlip/neighbors/arrays.hpp>
#include <kmlip/search_options.hpp>
#include <kmlip/status.hpp>
#include <kmlip/systems.hpp>

namespace kmlip::backend {

struct SizedSystems {
  Precision precision;
  Systems<Pointers, void> arrays;
  std::int64_t n_atoms;
  std::int64_t n_cells;
  std::int64_t n_pbc;
};

struct SearchCall {
  SizedSystems systems;
  SearchOptions options;  // Its n_centers must not be negative.
  SearchSummary* summary;
  Bytes workspace;
};

struct WriteCall {
  NeighborArrays<Pointers> arrays;
  std::int64_t capacity;
  std::int64_t n_systems;
  Bytes workspace;
};

struct NearestCall {
  const std::int64_t* atom_species;
  NearestArrays<Pointers, void> arrays;
  std::int64_t k;
  Bytes workspace;
};

struct SkinCall {
  SizedSystems now;
  SizedSystems then;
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
  SizedPairs pairs;
  const std::int32_t* shifts;
  double padding_length;
};

struct NeighborsTable {
  static constexpr const char* symbol = "kmlip_neighbors";

  std::int64_t (*search_workspace)(const SizedSystems&, const SearchOptions&);
  void (*count)(const Launch&, const SearchCall&);
  std::int64_t (*write_workspace)(std::int64_t capacity, const SearchOptions&);
  void (*write)(const Launch&, const SearchCall&, const WriteCall&);
  std::int64_t (*nearest_workspace)(std::int64_t n_centers, std::int64_t k);
  void (*write_nearest)(const Launch&, const SearchCall&, const NearestCall&);
  void (*check_skin)(const Launch&, const SkinCall&);
  void (*pair_vectors)(const Launch&, const VectorsCall&);
  void (*pair_vectors_transpose)(const Launch&, const VectorsCall&);
};

}  // namespace kmlip::backend
