// The schedule for AMD GPUs.
#pragma once

#include <kmlip/schedules/default.hpp>

namespace kmlip {

/// DefaultSchedule already suits wavefronts of 64 threads. The sizes have not been tuned on an AMD card.
struct HipSchedule : DefaultSchedule {
  /// Two resident teams would put three wavefronts on an execution unit, and the search would then spill registers.
  static constexpr int search_resident = 1;
  /// Whole packs of degree 1 would spill registers.
  static constexpr int whole_dual_degree = 0;
  /// Eight rows would spill registers.
  static constexpr int dense_thread_rows = 4;
};

}  // namespace kmlip
