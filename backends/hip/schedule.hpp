#pragma once

#include <kmlip/schedule.hpp>

namespace kmlip::backend {

/// The defaults assume 64 threads to a wavefront. They have not been tuned on an AMD card.
struct Schedule : DefaultSchedule {
  /// Two teams would be three wavefronts to an execution unit, and the search would spill registers.
  static constexpr int search_resident = 1;
};

}  // namespace kmlip::backend
