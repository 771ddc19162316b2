// The passes that add nodes to a graph, between `simplify` and `make_plan`.
#pragma once

#include "schedule/partition.h"

namespace vj {

// Sinks huge operands into their loops. Then finds the streams of a simplified graph, and the loops
// over blocks of what is still stored.
Provenance avoid_temporaries(Graph& graph, const Target& target, PlanOptions options);

}  // namespace vj
