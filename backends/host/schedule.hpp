#pragma once

#include <kmlip/schedule.hpp>

namespace kmlip::backend {

using Schedule = DefaultSchedule;

}  // namespace kmlip::backend
