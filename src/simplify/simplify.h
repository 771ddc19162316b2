// The first pass: rewrites a graph into an equal one that is less work, by the rules of rules.h.
//
// Nodes keep their numbers, by which a plan names the live nodes. One that is no longer needed is
// marked as removed. The pass cannot see the values of constants, which are no part of a plan.
#pragma once

#include "graph/graph.h"

namespace vj {

Graph simplify(Graph graph);

}  // namespace vj
