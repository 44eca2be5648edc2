// What the faults of a search mean, in the words of an error message.
#pragma once

#include <cstdint>
#include <kmlip/status.hpp>
#include <string>

namespace kmlip::detail {

/// The rule that the first of the faults in a status breaks. It is empty where the status has no fault of a search.
inline std::string rule_of_search(std::int32_t status, const std::string& n_systems = "n_systems") {
  if ((status & batch_malformed) != 0) return "batch must be ascending, with values in [0, " + n_systems + ")";
  if ((status & cell_not_finite) != 0) return "cell must be finite";
  if ((status & cell_singular) != 0) return "cell must have independent, non-zero vectors along its periodic axes";
  if ((status & position_not_finite) != 0) return "positions must be finite";
  if ((status & position_too_far) != 0)
    return "positions must lie within " + std::to_string(max_distance_in_cells) + " cutoffs and cells of the origin";
  if ((status & too_many_pairs) != 0)
    return "cutoff must give at most " + std::to_string(max_items) + " pairs and periodic images";
  return {};
}

}  // namespace kmlip::detail
