// Chooses which fusion roots share a kernel.
//
// Each root starts as a group of its own. Two groups merge if schedule/fusion.h allows it and the
// order of kernels stays acyclic. Producers merge with consumers first, and then groups that read
// the same array.
#pragma once

#include "base/flags.h"
#include "schedule/fusion.h"

namespace vj {

struct PlanOptions {
  bool fuse = flags.fuse;
  Ranks ranks = flags.ranks;
  bool explains = false;  // the plan also gets what vj.explain shows
  // Smaller kernels are not worth regrouping, unless a loop runs them again and again.
  int64_t least_regrouped = kLargeSpace;
};

// The groups in an order that they can run in. Marks as stored each root that another group uses.
std::vector<Group> partition(const Graph& graph, Roles& roles, const Target& target,
                             PlanOptions options);

}  // namespace vj
