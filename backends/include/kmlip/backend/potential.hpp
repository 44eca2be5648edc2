// A backend's entry points for the evaluator of <kmlip/potential.hpp>, and for its dense kernels.
#pragma once

#include <kmlip/backend/neighbors.hpp>
#include <kmlip/detail/potential/dense_layer_arrays.hpp>
#include <kmlip/detail/potential/packed_model.hpp>
#include <kmlip/potential/arrays.hpp>

namespace kmlip::backend {

struct PotentialCall {
  Precision precision;  // The model's. Positions and cells are float64.
  const detail::PackedModel& model;
  const std::byte* weights;
  SizedSystems systems;
  const std::int64_t* numbers;
  PotentialResults<Pointers> results;
  std::int64_t chunk_size;
  detail::Memory memory;
};

struct PotentialTable {
  static constexpr const char* symbol = "kmlip_potential";

  void (*evaluate)(const Launch&, const PotentialCall&);
  // Each of these is null where it is not known to be faster than torch's products.
  void (*dense_layer)(const Launch&, const detail::DenseLayer<float>&);
  void (*transposed_product)(const Launch&, const detail::TransposedProduct<float>&);
};

}  // namespace kmlip::backend
