// About how long a scheduled kernel takes, from its tally and how its work is divided.
//
// The figures are an H100's for each multiprocessor, or one core's. They only rank ways of doing
// the same work, and never come from a timing at run time, so a program always gets the same
// kernels. benchmarks/regret.py times candidates, to show how far the cheapest is from the best.
#pragma once

#include "schedule/tally.h"

namespace vj {

inline constexpr double kMemoryRate = 22.7;  // bytes for each multiprocessor and nanosecond

Cost estimate(const Kernel& kernel, const Schedule& schedule, const Tally& tally,
              const Target& target);

}  // namespace vj
