// The sensitivities of an atom's pairs, as the CPU forms of the banded kernels take them: a few pairs at a time, so
// that they and their messages stay in the first-level cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/interaction/gaussians.hpp>
#include <kmlip/detail/interaction/strips_cpu.hpp>
#include <kmlip/detail/message_passing/sums_cpu.hpp>
#include <utility>

namespace kmlip::detail {

template <class Scalar, class Number>
struct BandPartsCpu : Gaussians<Scalar, Number> {
  static constexpr int pass_parts = 16, part_width = 2 * window_width;
  /// Of each two arrays below, the first has values and the second tangents. This is the one that results come from.
  static constexpr int result = Gaussians<Scalar, Number>::is_dual ? 1 : 0;

  static constexpr int window_lanes = smaller(window_width, simd_bytes / int{sizeof(Scalar)});
  using Window = Strip<Scalar, window_lanes, window_width / window_lanes>;

  /// A pair's band, or a part of a long one.
  struct Part {
    alignas(64) Scalar sensitivities[2][part_width];  // In whole windows.
    Scalar gradients[2][part_width];                  // Of the sensitivities.
    const Scalar* harmonics[2];                       // Null stands for zeros.
    int pair, receiver, sender, first, count;
  };

  /// For each receiver of the team's share: blanks its row of `results`, and calls add(parts, count) for each pass.
  template <bool WholeWindows, class Team, class Add>
  void sum_values(const Team& team, Scalar* results, std::int64_t row_size, const Add& add) const {
    const Slots mine = share_of(team, this->receivers);
    for (int receiver = mine.begin; receiver < mine.end; ++receiver) {
      blank_out(results, receiver, row_size);
      if (!this->is_blank()) for_each_pass<WholeWindows>(this->receivers, receiver, add);
    }
  }

  /// The same for the gradients, by the atoms of `groups`. What `add` leaves in the parts' gradients goes on to the
  /// lengths, mu and sigma.
  template <bool WholeWindows, class Team, class Add>
  void sum_gradients(const Team& team, const Groups& groups, const Output<Scalar>& output, Scalar* results,
                     std::int64_t row_size, const Add& add) const {
    const Slots mine = share_of(team, groups);
    for (int atom = mine.begin; atom < mine.end; ++atom) {
      blank_out(results, atom, row_size);
      blank_parameter_sums(atom);
      if (this->is_blank() || output.gradient == nullptr) continue;
      for_each_pass<WholeWindows>(groups, atom, [&](Part* parts, int count) {
        add(parts, count);
        for (int k = 0; k < count && wants_sensitivities(); ++k) pass_back(parts[k], atom);
      });
    }
  }

  bool wants_sensitivities() const { return this->wants_lengths() || this->sums.wanted(); }

  Scalar* harmonics_gradient(const Part& part) const {
    return offset_by(this->harmonics.gradient, part.pair * this->n_components);
  }

  /// An array that was left out stays null.
  template <class Element>
  static Element* offset_by(Element* array, std::int64_t offset) {
    return array != nullptr ? array + offset : nullptr;
  }

 private:
  static constexpr Scalar one = 1;

  /// Calls visit(parts, count) for each pass over the pairs that `atom` has in `groups`. With `WholeWindows`, each
  /// band is widened to whole windows, as far as the sensitivities reach.
  template <bool WholeWindows, class Visit>
  void for_each_pass(const Groups& groups, int atom, const Visit& visit) const {
    Part parts[pass_parts];
    int count = 0;
    const Slots slots = groups.slots(atom);
    for (int slot = slots.begin; slot < slots.end; ++slot) {
      const int pair = groups.item(slot);
      Slots band = this->stored.bands[pair];
      if constexpr (WholeWindows) {
        const int size = smaller(round_up(band.size(), window_width), int(this->n_sensitivities));
        band.begin = smaller(band.begin, int(this->n_sensitivities) - size);
        band.end = band.begin + size;
      }
      for (int first = band.begin; first < band.end; first += part_width) {
        if (count == pass_parts) visit(parts, std::exchange(count, 0));
        fill(parts[count++], pair, first, smaller(part_width, band.end - first));
      }
    }
    if (count > 0) visit(parts, count);
  }

  void blank_parameter_sums(int atom) const {
    for (int v = 0; v < this->sums.n_columns + window_width && this->sums.wanted(); ++v)
      this->sums.at(0, v, atom) = this->sums.at(1, v, atom) = this->blank();
  }

  /// Adds a part's gradients to that of its length, and to the sums of mu and sigma for `atom`.
  void pass_back(const Part& part, int atom) const {
    const auto radial = this->radial(part.pair);
    Scalar for_length[2][window_width] = {};
    for (int start = 0; start < part.count; start += window_width) {
      // The loops take whole windows, since a CPU cannot predict the length of a band. The gradients beyond it are 0.
      Scalar for_parameters[2][window_width];
      for_lanes<window_width>([&](int k) KMLIP_INLINE {
        const auto found = this->sensitivity(radial, part.first + start + k);
        const auto gradient = number_of<Number>(part.gradients[0][start + k], part.gradients[result][start + k]);
        const Number term = found.by_length * gradient;
        for_length[0][k] += value_of(term);
        for_length[1][k] += stored_part(term);
        for_parameters[0][k] = stored_part(found.by_mu * gradient);
        for_parameters[1][k] = stored_part(found.by_sigma * gradient);
      });
      if (!this->sums.wanted()) continue;
      for (int k = 0; k < window_width; ++k) {
        this->sums.at(0, part.first + start + k, atom) += for_parameters[0][k];
        this->sums.at(1, part.first + start + k, atom) += for_parameters[1][k];
      }
    }
    const auto grad_length = number_of<Number>(Window::load(for_length[0]).sum(), Window::load(for_length[1]).sum());
    this->store_length_gradient(part.pair, radial, grad_length, true);
  }

  void blank_out(Scalar* array, std::int64_t row, std::int64_t size) const {
    if (array != nullptr) std::fill_n(array + row * size, size, this->blank());
  }

  void fill(Part& part, int pair, int first, int count) const {
    const std::int64_t row = pair * this->n_components;
    part.harmonics[0] = this->harmonics.value != nullptr ? this->harmonics.value + row : &one;
    part.harmonics[1] = offset_by(this->harmonics.tangent, row);
    part.pair = pair;
    part.receiver = this->receivers.id(pair);
    part.sender = this->senders.id(pair);
    part.first = first;
    part.count = count;
    const auto radial = this->radial(pair);
    for (int start = 0; start < count; start += window_width) {
      for_lanes<window_width>([&](int k) KMLIP_INLINE {
        const Number value = this->sensitivity(radial, first + start + k).value;
        part.sensitivities[0][start + k] = value_of(value);
        part.sensitivities[result][start + k] = stored_part(value);
        for (int which = 0; which <= result; ++which) part.gradients[which][start + k] = 0;
      });
    }
  }
};

}  // namespace kmlip::detail
