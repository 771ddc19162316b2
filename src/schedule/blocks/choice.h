// Decides whether a region is worth its loops, and how long their blocks are.
#pragma once

#include "schedule/blocks/body.h"
#include "schedule/blocks/divide.h"
#include "schedule/blocks/find.h"

namespace vj {

struct RegionLoops {
  std::vector<Sweep> sweeps;
  std::vector<WrittenLoop> loops = {};  // one for each
  std::vector<bool> is_needed = {};     // by node: outside the loops
  int64_t bytes = 0;                    // the most that one of them takes
};

// Unset if the region is better stored, or must be. `stored` has the bytes of each node if it is.
std::optional<RegionLoops> loops_for(const Graph& graph, const Users& users,
                                     const LargeRegion& region, std::span<const int64_t> stored,
                                     const BlockLimits& limits, const BlockPlanner& planner);

}  // namespace vj
