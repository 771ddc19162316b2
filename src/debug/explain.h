// What an evaluation would run, with all that a person may ask about it.
#pragma once

#include "graph/origin.h"
#include "runtime/plan.h"

namespace vj {

// A pending graph as it was at one moment. It refers to no node, so it pins no memory.
struct Explanation {
  Explanation(const Snapshot& snapshot, Target chosen);

  Plan plan() const { return make_plan(graph, target, {.fuse = fuse, .explains = true}); }

  Target target;
  bool fuse = flags.fuse;
  Graph graph;
  std::vector<const Origin*> origins;  // by node; null where none was recorded
};

// Of evaluating `roots`, which must be on one device.
Explanation explain(std::span<const Expr> roots, const Target& target);

}  // namespace vj
