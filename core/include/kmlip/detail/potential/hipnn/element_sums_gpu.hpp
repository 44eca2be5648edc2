// GPU form of the first interaction's sums by element, which pair_terms.hpp describes. A warp takes one receiver.
#pragma once

#include <cstdint>
#include <kmlip/detail/potential/hipnn/messages_gpu.hpp>

namespace kmlip::detail {

/// A thread always adds to the same columns of the sums, which are in scratch. The warp's quarters take different
/// components, or with only one component different pairs.
template <class Scalar, int Order>
struct ElementSumsGpu : PairSource<BandShape<Scalar, Scalar, (Order + 1) * (Order + 1), 1>, Order, false> {
  static constexpr int n_components = (Order + 1) * (Order + 1), n_quarters = warp_size / window_width;
  static constexpr int n_rows = larger(n_components, n_quarters), resident = 24;
  using Shape = BandShape<Scalar, Scalar, n_components, 1>;

  struct Scratch {
    typename Shape::Terms staged[Shape::pass_pairs];
    Scalar sums[n_rows][most_element_sums + window_width];  // The spare columns take the zeros after the last band.
  };

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Warp& warp, Scratch& scratch, std::int64_t index) const {
    const int width = this->width;
    warp.each([&](int thread) KMLIP_INLINE {
      for (int column = thread; column < width + window_width; column += warp_size) {
        for (auto& row : scratch.sums) row[column] = 0;
      }
    });
    const auto add_pass = [&](const auto& pass) KMLIP_INLINE {
      warp.each([&](int thread) KMLIP_INLINE {
        const int quarter = thread / window_width;
        for (int k = Order == 0 ? quarter : 0; k < pass.count; k += Order == 0 ? n_quarters : 1) {
          const auto& pair = scratch.staged[k];
          const int v = (thread - int(pair.rows)) & (window_width - 1);
          const Scalar value = pair.values[v];
          const int column = int(pair.rows) + v;
          KMLIP_UNROLL
          for (int first = 0; first < n_rows; first += n_quarters) {
            const int row = first + quarter;
            if (row < n_rows) scratch.sums[row][column] += Order == 0 ? value : pair.harmonics[row] * value;
          }
        }
      });
    };
    sweep_bands<Shape>(warp, *this, scratch.staged, this->slots_of(this->first_atom + int(index)), add_pass);
    warp.wait();
    warp.each([&](int thread) KMLIP_INLINE {
      for (int column = thread; column < width; column += warp_size) {
        for (int row = 1; row < n_rows && Order == 0; ++row) scratch.sums[0][column] += scratch.sums[row][column];
        for (int t = 0; t < n_components; ++t)
          this->element_sums[(index * n_components + t) * width + column] = scratch.sums[t][column];
      }
    });
  }
};

/// No sum runs over the pairs, so each thread takes whole pairs.
template <class Scalar, int Order>
struct ElementSumGradientsGpu : PairSource<BandShape<Scalar, Scalar, (Order + 1) * (Order + 1), 1>, Order, false> {
  static constexpr int n_components = (Order + 1) * (Order + 1);

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const Scalar* const gradient = this->element_sums + item / warp_size * n_components * this->width;
    const Slots slots = this->slots_of(this->first_atom + int(item / warp_size));
    for (std::int64_t slot = slots.begin + item % warp_size; slot < slots.end; slot += warp_size) {
      auto pair = this->locate(int(slot));
      Scalar gradients[9] = {};
      for (int v = pair.band.begin; v < pair.band.end; ++v) {
        pair.terms.template sense<true>(0, 0, this->inverse_mu[v], this->sigma[v]);
        Scalar by_length = 0;
        KMLIP_UNROLL
        for (int t = 0; t < n_components; ++t) {
          const Scalar entry = gradient[t * this->width + pair.other * this->n_sensitivities + v];
          by_length += pair.terms.harmonics[t][0] * entry;
          if (t > 0) gradients[t] += pair.terms.values[0][0] * entry;
        }
        gradients[0] += pair.terms.slopes[0][0] * by_length;
      }
      if (pair.band.size() > 0) pair.terms.add_gradient(*this, 0, gradients);
    }
  }
};

}  // namespace kmlip::detail
