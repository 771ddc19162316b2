// Orders the values that vary along a row into passes, and each pass into stages between scans.
//
// A value that a later stage needs is held if it is a load, a scan or costly, and is otherwise
// computed again. Only a persistent row can hold values from one pass to the next.
#pragma once

#include "schedule/schedule.h"

namespace vj {

// Sets the schedule's `passes`, and which of its values are `held`.
void choose_passes(Schedule& schedule, const Kernel& kernel);

}  // namespace vj
