// Gradient checkpointing: a function's intermediate values are computed again in the backward pass.
//
// The function is called as usual. Its nodes are then copied as a Subgraph, and lose their history.
// The gradient rule makes that subgraph again, and differentiates it. A random number is a function
// of constants in the graph, so it comes out the same.
#pragma once

#include "graph/var.h"

namespace vj {

// `results` hold what a function has returned, whose nodes are those above `last_older_id`. They
// keep their values, and their gradients then need only the arrays that the function started from.
// A node of its own that has a value by now, or that another Var holds, counts as one of those.
void checkpoint(std::span<Var* const> results, uint64_t last_older_id);

}  // namespace vj
