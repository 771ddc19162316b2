// The passes that add nodes to a graph, between `simplify` and `make_plan`.
#pragma once

#include "schedule/partition.h"

namespace vj {

// Finds the streams of a simplified graph, and then the loops over blocks of what is still stored.
Provenance avoid_temporaries(Graph& graph, const Target& target, PlanOptions options);

}  // namespace vj
