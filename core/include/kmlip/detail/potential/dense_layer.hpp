// Runs a dense layer of training on the evaluator's kernel. Its weights change at every step, so each call packs them.
#pragma once

#include <cstdint>
#include <kmlip/detail/potential/dense_gpu.hpp>
#include <kmlip/detail/potential/dense_layer_arrays.hpp>
#include <kmlip/detail/potential/dense_layer_cpu.hpp>

namespace kmlip::detail {

/// Writes one pack of the weights in the layout of a Matrix.
template <class Scalar>
struct PackWeights : DenseLayer<Scalar> {
  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    const std::int64_t padded_depth = round_up(this->depth, std::int64_t{panel_width});
    const std::int64_t k = index / row_packs % padded_depth;
    const std::int64_t column = index / row_packs / padded_depth * panel_width + index % row_packs * pack_lanes<Scalar>;
    Pack<Scalar> pack{};
    for (int c = 0; c < pack_lanes<Scalar> && k < this->depth; ++c)
      pack.lane[c] = this->weights[k * this->depth_step + (column + c) * this->column_step];
    pack_at(this->packed + index * pack_lanes<Scalar>) = pack;
  }

  static constexpr int row_packs = panel_width / pack_lanes<Scalar>;
};

template <class Schedule, class Space, class Scalar>
void dense_layer(const Space& space, const DenseLayer<Scalar>& layer) {
  const Matrix matrix{{0}, int(layer.depth), int(layer.n_columns)};
  Dense<Scalar> dense({layer.input, layer.depth}, {layer.output, layer.n_columns}, int(layer.n_rows), matrix.n_columns);
  dense.times(matrix, reinterpret_cast<const std::byte*>(layer.packed)).plus(layer.addend);
  dense.bias = layer.bias;
  dense.slopes_at = layer.slopes_at;
  if (layer.activated != nullptr) {
    dense.activated_by({Activation::softplus}, layer.output).output.data = layer.activated;
    dense.keeps_inputs = true;
  }
  if constexpr (uses_gpu_form<Space, Schedule>) {
    launch_range("kmlip::dense_layer::pack", space, layer.n_packed() / pack_lanes<Scalar>, PackWeights<Scalar>{layer});
    dense_gpu<Schedule>(space, dense);
  } else {
    launch_range("kmlip::dense_layer::pack", space, layer.n_packed() / (panel_width * panel_width),
                 PackWeightsCpu<Scalar>{layer});
    const DenseCpu<Scalar> kernel{dense};
    launch_solo_teams("kmlip::dense_layer", space, kernel.size(), kernel);
  }
}

}  // namespace kmlip::detail
