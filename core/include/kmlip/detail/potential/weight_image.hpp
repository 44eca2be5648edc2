// Lays out weights in a block of host memory, which is then copied to the device whole. Needs no Kokkos.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <kmlip/detail/potential/packed_model.hpp>
#include <vector>

namespace kmlip::detail {

template <class Scalar>
struct WeightImage {
  std::vector<std::byte>& bytes;

  /// Appends value(0) to value(count - 1) as an array of `Element`, which starts on a cache line.
  template <class Element = Scalar, class Value>
  Stored store(std::int64_t count, const Value& value) {
    const auto offset = std::int64_t(bytes.size() + 63) / 64 * 64;
    bytes.resize(offset + count * sizeof(Element));
    for (std::int64_t k = 0; k < count; ++k) {
      const auto element = Element(value(k));
      std::memcpy(&bytes[offset + k * sizeof element], &element, sizeof element);
    }
    return {offset};
  }

  template <class Element = Scalar, class Number>
  Stored store_all(const std::vector<Number>& values) {
    return store<Element>(std::int64_t(values.size()), [&](std::int64_t k) { return values[k]; });
  }

  /// Stores value(row, column), with each row padded to whole panels.
  template <class Value>
  Stored padded_rows(std::int64_t n_rows, std::int64_t n_columns, const Value& value) {
    const std::int64_t width = in_whole_panels(n_columns);
    return store(n_rows * width,
                 [&](std::int64_t k) { return k % width < n_columns ? value(k / width, k % width) : 0; });
  }

  /// Stores value(member, row, column).
  template <class Value>
  Matrix matrix(int n_members, std::int64_t n_rows, std::int64_t n_columns, const Value& value) {
    Matrix packed{{}, int(n_rows), int(n_columns), n_members};
    packed.values = store(in_whole_panels(n_columns) / panel_width * packed.panel_step(), [](auto) { return 0; });
    for (int member = 0; member < n_members; ++member) {
      for (std::int64_t row = 0; row < n_rows; ++row) {
        for (std::int64_t column = 0; column < n_columns; ++column) {
          const std::int64_t place = column / panel_width * packed.panel_step() + member * packed.member_step() +
                                     row * panel_width + column % panel_width;
          const auto element = Scalar(value(member, row, column));
          std::memcpy(&bytes[packed.values.offset + place * sizeof element], &element, sizeof element);
        }
      }
    }
    return packed;
  }

  /// Stores weight(member, input, output) for both directions, and no bias.
  template <class Weight>
  Linear linear(int n_members, std::int64_t n_inputs, std::int64_t n_outputs, const Weight& weight) {
    const auto transposed = [&](int member, std::int64_t output, std::int64_t input) {
      return weight(member, input, output);
    };
    return {matrix(n_members, n_inputs, n_outputs, weight), matrix(n_members, n_outputs, n_inputs, transposed), {}};
  }
};

}  // namespace kmlip::detail
