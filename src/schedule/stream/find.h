// Rewrites a graph so that what a shallow matrix product or a broadcast leads to is streamed: see
// graph/stream.h.
//
// The sinks become the Results of new calls. The nodes of the pairs stay, for those calls to lower,
// but no other pass sees them. That is done for all the sinks of some pairs or for none, and only
// if it should be quicker than storing them, or they are very large.
#pragma once

#include "schedule/partition.h"

namespace vj {

// The graph must be simplified. If it `is_body` of a loop, its sums over points stay as they are
// written, since later loops may compare them with an extreme.
Provenance find_streams(Graph& graph, const Target& target, PlanOptions options,
                        bool is_body = false);

// With the streamed nodes removed. Unset if it has none.
std::optional<Graph> without_streamed(const Graph& graph);

}  // namespace vj
