// Runs HIP-NN forward and backward.
//
// An interaction first applies its weights to every atom's features, ghosts included, and then sums over the pairs. The
// backward pass needs only the features, the tensors and the activations' slopes. Everything else lasts for one chunk.
#pragma once

#include <cstdint>
#include <kmlip/detail/potential/hipnn/element_sums_cpu.hpp>
#include <kmlip/detail/potential/hipnn/element_sums_gpu.hpp>
#include <kmlip/detail/potential/hipnn/messages_cpu.hpp>
#include <kmlip/detail/potential/hipnn/messages_gpu.hpp>
#include <kmlip/detail/potential/hipnn/reach_cpu.hpp>
#include <kmlip/detail/potential/network_call.hpp>
#include <kmlip/interaction.hpp>
#include <kmlip/potential/arrays.hpp>
#include <type_traits>

namespace kmlip::detail {

template <class Scalar>
struct HipnnLayout {
  std::int64_t n_blocks, n_layers, center_scalars, atom_scalars, weighted_width;

  Scalar* one_hot;   // (centers, elements)
  Scalar* features;  // (blocks, atoms, width): each block's output. The last becomes the features' gradient.
  Scalar* slopes;    // (blocks, layers, centers, width)
  Scalar* tensors;   // (blocks, centers, components, width). With order 0 the blocks share one, since it is not kept.
  Scalar* weighted;  // (atoms, sensitivities, width), of the latest block.
  Scalar *hidden, *skipped, *grad_weighted;      // For one chunk. The sums by element also take the last.
  std::int32_t *nearest_bins, *order, *reaches;  // Only a CPU uses these. The last two are for one chunk.

  HipnnLayout(Arena& arena, const Hipnn& network, NetworkSizes sizes)
      : n_blocks(std::int64_t(network.blocks.size())),
        n_layers(std::int64_t(network.blocks[0].layers.size())),
        center_scalars(wide_product(sizes.n_centers, network.width)),
        atom_scalars(wide_product(sizes.n_atoms, network.width)),
        weighted_width(n_blocks > 1 ? wide_product(network.n_sensitivities, network.width) : 0),
        one_hot(take_lines<Scalar>(arena, wide_product(sizes.n_centers, sizes.n_elements))),
        features(take_lines<Scalar>(arena, n_blocks * atom_scalars)),
        slopes(take_lines<Scalar>(arena, n_blocks * n_layers * center_scalars)),
        tensors(
            take_lines<Scalar>(arena, (network.order > 0 ? n_blocks : 1) * network.n_components() * center_scalars)),
        weighted(take_lines<Scalar>(arena, sizes.n_atoms * weighted_width)),
        hidden(take_lines<Scalar>(arena, wide_product(sizes.chunk, network.width))),
        skipped(take_lines<Scalar>(arena, wide_product(sizes.chunk, network.width))),
        grad_weighted(take_lines<Scalar>(
            arena,
            sizes.chunk * larger(weighted_width, wide_product(network.n_components(), network.n_element_sums())))),
        nearest_bins(take_lines<std::int32_t>(arena, sizes.n_atoms)),
        order(take_lines<std::int32_t>(arena, sizes.chunk)),
        reaches(take_lines<std::int32_t>(arena, sizes.chunk)) {}
};

template <class Scalar>
struct WriteOneHot {
  const std::int64_t* species;
  int n_elements;
  Scalar* one_hot;

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    for (int k = 0; k < n_elements; ++k) one_hot[atom * n_elements + k] = species[atom] == k ? 1 : 0;
  }
};

template <class Space, class Scalar, class Schedule>
struct HipnnPasses {
  using Call = NetworkCall<Space, Scalar, Schedule>;

  const Call& call;
  const Hipnn& network;
  const Ghosts<Space, Scalar>& ghosts;
  HipnnLayout<Scalar> work;

  void run() const {
    const int n_blocks = int(work.n_blocks);
    launch_range("kmlip::potential::one_hot", call.space, call.n_centers,
                 WriteOneHot<Scalar>{call.species, call.n_elements, work.one_hot});
    if constexpr (!Call::gpu_form) {
      launch_range("kmlip::potential::nearest_bins", call.space, n_blocks > 1 ? call.n_atoms : 0,
                   FindNearestBins<Scalar>{messages(0, 0), work.nearest_bins});
    }
    for (int block = 0; block < n_blocks; ++block) {
      if (block > 0) {
        exchange(ghosts.copy_to_ghosts, features(block - 1, 0));
        const int size = Call::gpu_form ? call.n_atoms : call.chunk;
        call.for_each_chunk(0, call.n_atoms, size, [&](int first, int count) { weight(block, first, count); });
      }
      for_each_chunk(0, call.n_centers, [&](int first, int count) { forward(block, first, count); });
    }
    for (int block = n_blocks - 1; block >= 0 && call.with_gradient; --block) {
      for_each_chunk(0, call.n_centers, [&](int first, int count) { backward_to_tensors(block, first, count); });
      if (block == 0) break;
      const auto backward = [&](int first, int count) { backward_to_senders(block, first, count); };
      for_each_chunk(0, call.n_centers, backward);
      for_each_chunk(call.n_centers, call.n_atoms, backward);
      exchange(ghosts.add_to_owners, gradient(0));
    }
  }

  /// The chunks are of one size, since a short last one would leave a GPU idle.
  template <class Visit>
  void for_each_chunk(int begin, int end, const Visit& visit) const {
    call.for_each_chunk(begin, end, even_block(end - begin, call.chunk), visit);
  }

  // Each of these gives an array from the row `first` on.
  Scalar* features(int block, int first) const {
    return work.features + block * work.atom_scalars + wide_product(first, network.width);
  }
  Scalar* gradient(int first) const { return features(int(work.n_blocks) - 1, first); }
  Scalar* slopes(int block, int layer, int first) const {
    return work.slopes + (block * work.n_layers + layer) * work.center_scalars + wide_product(first, network.width);
  }
  Scalar* tensors(int block, int first) const {
    const std::int64_t start = network.order > 0 ? block * work.center_scalars : 0;
    return work.tensors + (start + wide_product(first, network.width)) * network.n_components();
  }

  void exchange(const typename Ghosts<Space, Scalar>::Exchange& function, Scalar* rows) const {
    if (ghosts.n_local >= 0) function(View<Space, Scalar**>(rows, call.n_atoms, network.width));
  }

  /// A product of `count` rows that gives rows of features.
  Dense<Scalar> product(const Scalar* input, std::int64_t input_width, const Matrix& matrix, Scalar* output,
                        int count) const {
    return Dense<Scalar>({input, input_width}, {output, network.width}, count, network.width)
        .times(matrix, call.weights);
  }

  void weight(int block, int first, int count) const {
    const MemberRows<Scalar> output{work.weighted + first * work.weighted_width, work.weighted_width};
    run_weighting<false>(
        block, first,
        Dense<Scalar>({features(block - 1, first), network.width}, output, count, int(work.weighted_width))
            .times(network.blocks[block].weighting.forward, call.weights));
  }

  /// Runs the product that gives the weighted rows, or takes their gradient, for the senders from `first` on.
  template <bool Backward>
  void run_weighting([[maybe_unused]] int block, [[maybe_unused]] int first, const Dense<Scalar>& dense) const {
    if constexpr (Call::gpu_form) {
      call.run(dense);
    } else {
      launch_range("kmlip::potential::reaches", call.space, 1,
                   SortByReach{work.nearest_bins + first, messages(block, first).bands, dense.n_rows, network.width,
                               work.order, work.reaches});
      DenseCpu<Scalar> kernel{dense};
      kernel.input.order = kernel.output.order = work.order;
      (Backward ? kernel.depth_limits : kernel.column_limits) = work.reaches;
      launch_solo_teams("kmlip::potential::dense", call.space, kernel.size(), kernel);
    }
  }

  void forward(int block, int first, int count) const {
    const int width = network.width;
    const HipnnBlock& own = network.blocks[block];
    sum_pairs<false>(block, first, count);
    if (network.order > 0) norms(block, first, count, Derivative::none);
    const Scalar* addend = network.order > 0 ? work.hidden : tensors(block, first);
    const Scalar* input = block > 0 ? features(block - 1, first) : work.one_hot + wide_product(first, call.n_elements);
    int input_width = block > 0 ? width : call.n_elements;
    Scalar* const output = features(block, first);
    for (int layer = 0; layer < work.n_layers; ++layer) {
      const Residual& parts = own.layers[layer];
      call.run(product(input, input_width, parts.inner.forward, work.hidden, count)
                   .with_bias(parts.inner.bias, call.weights)
                   .plus(addend)
                   .activated_by(call.group.activation, slopes(block, layer, first)));
      if (parts.skip) call.run(product(input, input_width, parts.skip->forward, work.skipped, count));
      call.run(product(work.hidden, width, parts.outer.forward, output, count)
                   .with_bias(parts.outer.bias, call.weights)
                   .plus(parts.skip ? work.skipped : input));
      input = output;
      input_width = width;
      addend = nullptr;
    }
    call.run(Dense<Scalar>({output, width}, {call.learned + first, 1}, count, 1)
                 .times(own.head.forward, call.weights)
                 .with_bias(own.head.bias, call.weights)
                 .plus(block > 0 ? call.learned + first : nullptr));
  }

  /// Takes the gradient from a block's output to its tensors, and to its input except through the messages.
  void backward_to_tensors(int block, int first, int count) const {
    const int width = network.width;
    const HipnnBlock& own = network.blocks[block];
    Scalar* const grad = gradient(first);
    call.run(Dense<Scalar>({}, {grad, width}, count, width)
                 .with_bias(own.head.slopes, call.weights)
                 .plus(block + 1 < work.n_blocks ? grad : nullptr));
    for (int layer = int(work.n_layers) - 1; layer >= 0; --layer) {
      const Residual& parts = own.layers[layer];
      Scalar* const inner = layer == 0 && network.order == 0 ? tensors(block, first) : work.hidden;
      call.run(product(grad, width, parts.outer.transposed, inner, count).scaled_by(slopes(block, layer, first)));
      if (layer == 0 && block == 0) break;  // The one-hot features need no gradient.
      if (parts.skip) call.run(product(grad, width, parts.skip->transposed, work.skipped, count));
      call.run(product(inner, width, parts.inner.transposed, grad, count).plus(parts.skip ? work.skipped : grad));
    }
    if (network.order > 0) norms(block, first, count, Derivative::first);
    if (block == 0) sum_pairs<true>(block, first, count);
  }

  void backward_to_senders(int block, int first, int count) const {
    if (block + 1 < work.n_blocks) weight(block, first, count);  // A later block has overwritten them.
    Messages<Scalar> problem = messages(block, first);
    problem.grad_weighted = work.grad_weighted;
    launch_messages<true>(problem, count);
    run_weighting<true>(block, first,
                        product(work.grad_weighted, work.weighted_width, network.blocks[block].weighting.transposed,
                                gradient(first), count)
                            .plus(first < call.n_centers ? gradient(first) : nullptr));
  }

  /// Writes the tensors, or takes their gradient to the pairs' vectors.
  template <bool Backward>
  void sum_pairs(int block, int first, int count) const {
    Messages<Scalar> problem = messages(block, first);
    const int n_sums = network.n_element_sums();
    if (block > 0 || n_sums == 0) return launch_messages<Backward>(problem, count);
    problem.element_sums = work.grad_weighted;
    problem.width = n_sums;
    const Linear& weights = network.blocks[0].weighting;
    const int n_rows = count * network.n_components();
    if (Backward) {
      call.run(Dense<Scalar>({tensors(0, first), network.width}, {problem.element_sums, n_sums}, n_rows, n_sums)
                   .times(weights.transposed, call.weights));
    }
    launch_messages<Backward>(problem, count);
    if (!Backward) call.run(product(problem.element_sums, n_sums, weights.forward, tensors(0, first), n_rows));
  }

  /// The norms and their gradient are in `hidden`. The tensors' gradient replaces the tensors.
  void norms(int block, int first, int count, Derivative derivative) const {
    const HipnnBlock& own = network.blocks[block];
    const TensorNorms<Scalar> arrays{{tensors(block, first), nullptr, tensors(block, first)},
                                     {call.stored(own.vector_scales)},
                                     {call.stored(own.quad_scales)},
                                     {work.hidden, derivative == Derivative::first ? work.hidden : nullptr},
                                     count,
                                     network.width,
                                     own.smoothing,
                                     network.order};
    tensor_norms(call.space, arrays, derivative, {}, call.schedule);
  }

  Messages<Scalar> messages(int block, int first) const {
    const HipnnBlock& own = network.blocks[block];
    return {call.pairs,
            call.vectors,
            call.stored(own.inverse_mu),
            call.stored(own.sigma),
            call.template stored<std::int32_t>(own.bands),
            own.n_rounds,
            network.n_sensitivities,
            network.width,
            Scalar(call.group.cutoff),
            block > 0 ? work.weighted : call.stored(own.by_element),
            block > 0 ? nullptr : call.species,
            tensors(block, 0),
            first,
            call.grad_vectors};
  }

  template <bool Backward, int Order = 0>
  void launch_messages(const Messages<Scalar>& problem, int count) const {
    if constexpr (Order < 2) {
      if (network.order > Order) return launch_messages<Backward, Order + 1>(problem, count);
    }
    const char* const label = Backward ? "kmlip::potential::message_gradients" : "kmlip::potential::messages";
    if constexpr (Call::gpu_form) {
      if (problem.element_sums != nullptr && Backward)
        return launch_range<SmallBlocks>(label, call.space, wide_product(count, warp_size),
                                         ElementSumGradientsGpu<Scalar, Order>{{problem}});
      if (problem.element_sums != nullptr)
        return launch_warps(label, call.space, count, ElementSumsGpu<Scalar, Order>{{problem}},
                            call.schedule.band_threads, call.schedule);
      with_band_lanes<Scalar>(network.width, [&](auto lanes) {
        const auto run = [&](auto pass) {
          using Kernel = MessagesGpu<Scalar, Order, decltype(lanes)::value, decltype(pass)::value>;
          launch_warps(label, call.space, count, Kernel{{problem}}, call.schedule.band_threads, call.schedule);
        };
        if (!Backward) return run(std::integral_constant<MessagePass, MessagePass::forward>{});
        if (problem.by_sender()) return run(std::integral_constant<MessagePass, MessagePass::backward_by_sender>{});
        run(std::integral_constant<MessagePass, MessagePass::backward_by_receiver>{});
      });
    } else if (problem.element_sums != nullptr) {
      launch_solo_teams(label, call.space, count, ElementSumsCpu<Scalar, Order, Backward>{problem});
    } else {
      launch_solo_teams(label, call.space, count, MessagesCpu<Scalar, Order, Backward>{problem});
    }
  }
};

}  // namespace kmlip::detail
