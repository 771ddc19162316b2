// Orders a kernel's loops to follow memory, so that a permuted view is as fast as a dense array.
#pragma once

#include "ir/kernel.h"
#include "schedule/roots.h"

namespace vj {

// Sorts the axes by stride, lays the outputs out in that order where they are free, and merges the
// axes that every address steps through as one. The last axis is then the one to vectorise. A
// kernel with no reduction or scan becomes one long row. A kernel whose rows must be held on chip
// keeps its axes. Sets `strides` for each stored node.
void order_loops(Kernel& kernel, const Graph& graph, const Roles& roles,
                 std::vector<Dims>& strides);

}  // namespace vj
