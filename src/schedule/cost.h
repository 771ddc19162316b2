// About how long a scheduled kernel takes, from its tally and how its work is divided.
//
// The figures are an H100's for each multiprocessor, or one core's. They only rank ways of doing
// the same work, and never come from a timing at run time, so a program always gets the same
// kernels. benchmarks/regret.py times every candidate, to show how far the cheapest is from the
// best.
#pragma once

#include "schedule/tally.h"

namespace vj {

// By a GPU thread that has all its loads in flight, and spills nothing.
int registers_needed(const Kernel& kernel, const Schedule& schedule, const Tally& tally);

// That the schedule leaves each thread.
int most_registers(const Schedule& schedule);

// The blocks that fit a multiprocessor, given the registers of each thread.
int blocks_that_fit(int threads, int registers);

Cost estimate(const Kernel& kernel, const Schedule& schedule, const Tally& tally,
              const Target& target);

}  // namespace vj
