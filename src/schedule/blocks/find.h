// Rewrites a graph so that a huge temporary, which comes from small arrays and is reduced again, is
// computed a block at a time: see graph/loop.h.
//
// The sinks of its region become views of the Results of new calls. The region's nodes stay, as
// streamed ones, for their constants and faults. That is done for all of a region or for none.
#pragma once

#include <functional>

#include "graph/loop.h"
#include "schedule/partition.h"

namespace vj {

// What only a plan can tell.
struct BlockPlanner {
  // By node: the bytes that the plan of a graph stores for it.
  std::function<std::vector<int64_t>(const Graph&)> stored_bytes;
  // Of a loop with these operands.
  std::function<int64_t(const Loop&, const Graph& operands)> scratch_bytes;
};

// A larger temporary is worth computing in blocks.
int64_t most_stored_bytes(const Target& target, PlanOptions options);

// The graph's streams must have been found. With `options.explains`, this also sets `kept_for`.
Provenance find_blocks(Graph& graph, const Target& target, PlanOptions options,
                       const BlockPlanner& planner);

}  // namespace vj
