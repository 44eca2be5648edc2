// A model as the evaluator runs it: its sizes on the host, and the places of its arrays in one block of device memory.
// Needs no Kokkos.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <kmlip/aev_arrays.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace kmlip::detail {

/// The widths of all layers are padded with zero weights to a multiple of this, so that kernels take whole vectors.
inline constexpr int panel_width = 16;

constexpr std::int64_t in_whole_panels(std::int64_t width) {
  return (width + panel_width - 1) / panel_width * panel_width;
}

/// Where an array lies in the block of weights.
struct Stored {
  std::int64_t offset = -1;  // Negative if the model has no such array.

  template <class Element>
  const Element* in(const std::byte* weights) const {
    return offset < 0 ? nullptr : reinterpret_cast<const Element*>(weights + offset);
  }
};

/// The right-hand factor of a product, for each member of a group. Its layout is (panels, members, rows, panel_width),
/// where a panel is a run of columns. A kernel then reads a panel from consecutive addresses, and the members' matrices
/// also form one tall matrix. The rows are padded to whole panels too.
struct Matrix {
  Stored values;
  int n_rows = 0, n_columns = 0, n_members = 1;

  std::int64_t member_step() const { return in_whole_panels(n_rows) * panel_width; }
  std::int64_t panel_step() const { return n_members * member_step(); }
};

/// y = x W + b.
struct Linear {
  Matrix forward, transposed;
  Stored bias;  // (members, padded columns)
};

/// A layer with one output. `slopes` holds its weights as a (members, padded rows) array, which is its gradient.
struct Head {
  Matrix forward;
  Stored bias, slopes;
};

struct Activation {
  enum Kind : std::uint8_t { none, softplus, silu, celu, gelu, tanh } kind = none;
  double alpha = 1;  // Only celu has it.
};

/// outer(activation(inner(x) + messages)) + skip(x). Only the first such layer of a block has messages.
struct Residual {
  Linear inner, outer;
  std::optional<Linear> skip;  // It has no bias. Without it, x itself is added.
};

/// The distances up to the cutoff are divided into this many equal bins, and each has the band of the sensitivities
/// that are not negligible somewhere in it.
inline constexpr int n_band_bins = 256;

/// The most sensitivities of a pair that a kernel takes at a time. A wider band takes several rounds.
inline constexpr int round_width = 16;

/// The first block takes sums by element if its elements times its sensitivities are at most this many.
inline constexpr int most_element_sums = 128;

struct HipnnBlock {
  Stored inverse_mu, sigma;  // Sorted by inverse_mu, and followed by round_width zeros.
  Stored bands;              // (n_band_bins, 2) int32: where each band begins and ends.
  int n_rounds = 1;
  /// From features to (sensitivities, width). In the first block it goes from (elements, sensitivities) to the width,
  /// or is left out for `by_element`, which holds the weighted features of each element.
  Linear weighting;
  Stored by_element;
  Stored vector_scales, quad_scales;
  double smoothing = 0;
  std::vector<Residual> layers;
  Head head;
};

struct Hipnn {
  int width = 0, n_sensitivities = 0, order = 0;  // The width is padded.
  std::vector<HipnnBlock> blocks;

  /// The length of a row of the first block's sums by element, or 0 if it takes none.
  int n_element_sums() const { return int(in_whole_panels(blocks[0].weighting.forward.n_rows)); }
  int n_components() const { return (order + 1) * (order + 1); }
};

struct ElementNetwork {
  std::vector<Linear> hidden;
  Head head;
};

struct Ani {
  AevForm form{};
  Stored radial_eta, radial_shifts, angular_eta, zeta, angular_shifts, sections;
  std::vector<ElementNetwork> networks;
};

/// Consecutive members that differ only in their networks' weights and their reference energies, and so share one AEV
/// and each launch. A HIP-NN is always a group of one.
struct MemberGroup {
  int first_member = 0, n_members = 1;
  double cutoff = 0;
  Activation activation;
  Stored reference_energies;  // (members, elements) float64
  Stored core_shortest;       // (elements, elements) float64
  std::variant<Hipnn, Ani> network;
};

struct PackedModel {
  std::vector<std::int64_t> elements;
  Stored stored_elements;  // The same numbers, for kernels.
  std::string energy_unit, length_unit;
  double energy_in_ev = 1, length_in_angstrom = 1;
  double cutoff = 0;
  int n_members = 0;
  std::vector<MemberGroup> groups;

  int exchange_width() const {
    int width = 0;
    for (const MemberGroup& group : groups) {
      const auto* const hipnn = std::get_if<Hipnn>(&group.network);
      if (hipnn != nullptr && hipnn->blocks.size() > 1) width = std::max(width, hipnn->width);
    }
    return width;
  }
};

/// Gives workspace 0 or 1, aligned to 64 bytes and of at least this size. Its contents need not be kept. An evaluation
/// asks for the first before it counts the pairs, and for the second after.
using Memory = std::function<std::byte*(int which, std::int64_t bytes)>;

/// The size to allocate for a workspace, so that it need not grow when the number of pairs drifts during dynamics.
constexpr std::int64_t with_headroom(std::int64_t bytes) { return bytes + bytes / 32 + (1 << 16); }

}  // namespace kmlip::detail
