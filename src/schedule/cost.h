// About how long a scheduled kernel takes, from what it moves and the instructions that it runs.
//
// The figures are an H100's for each multiprocessor, or one core's. They only rank ways of doing
// the same work, and never come from a timing, so a program always gets the same kernels.
#pragma once

#include "graph/graph.h"
#include "schedule/schedule.h"

namespace vj {

struct Cost {
  double floor;  // in nanoseconds, if it only had to start and move its arrays once
  double time;   // infinite if it would not fit the device
};

Cost estimate(const Kernel& kernel, const Schedule& schedule, const Graph& graph,
              const Target& target);

}  // namespace vj
