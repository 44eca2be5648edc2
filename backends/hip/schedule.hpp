#pragma once

#include <kmlip/schedule.hpp>

namespace kmlip::backend {

/// The defaults assume 64 threads to a wavefront. They have not been tuned on an AMD card.
using Schedule = DefaultSchedule;

}  // namespace kmlip::backend
