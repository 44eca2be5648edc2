// Checks that an array has a row for every sender of a list.
#pragma once

#include <cstdint>
#include <kmlip/arrays.hpp>
#include <stdexcept>
#include <string>

namespace kmlip::detail {

/// Kernels clamp a sender to the rows that they are given, so too few rows would give wrong results and no fault. Only
/// a list that is grouped by second says how many senders it has.
template <class Space>
void expect_row_per_sender(const char* name, std::int64_t n_rows, const Pairs<Space>& pairs) {
  if (n_rows < pairs.by_second.n_segments()) {
    throw std::invalid_argument(std::string("kmlip: ") + name + " must have a row for each of the list's " +
                                std::to_string(pairs.by_second.n_segments()) + " atoms; got " + std::to_string(n_rows));
  }
}

}  // namespace kmlip::detail
