// The second pass: which anchors share a kernel.
//
// A kernel is an outer space times a tile. Two groups merge when they fit one such space, each
// value that passes between them is used at the point (or in the tile) where it is computed, and
// the order of kernels stays acyclic. Producers merge with consumers first, then groups that read
// the same array.
#pragma once

#include "schedule/anchors.h"
#include "schedule/boundary.h"
#include "schedule/kernel.h"

namespace vj {

struct Group {
  std::vector<int> members;  // in the graph's order; a Call is alone unless it fuses
  Axes space;
  Form form = Form::Free;
  std::vector<Boundary> boundaries = {};  // with earlier groups, if asked for
};

struct PlanOptions {
  bool fuse = true;
  bool explains = false;
};

// The groups in an order that they can run in. Marks as stored each anchor that another group uses.
std::vector<Group> partition(const Graph& graph, Roles& roles, const Target& target,
                             PlanOptions options);

}  // namespace vj
