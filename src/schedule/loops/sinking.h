// A loop of steps reads its operands from memory. One that is huge and comes from small arrays, as
// the costs between two clouds of points do, is computed in each step instead. There it can be
// streamed, or taken in blocks.
#pragma once

#include "graph/graph.h"

namespace vj {

// Of operands that have more than `most_bytes`, and if it `streams_points`, of quick smaller ones.
Provenance sink_into_loops(Graph& graph, int64_t most_bytes, bool streams_points);

}  // namespace vj
