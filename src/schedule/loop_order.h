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

// Makes the kernel's rows the columns of a row-major matrix that it goes through at `address`, one
// of its own, and orders the loops as that lies. False if it does not go through all of one, or
// reduces along other axes. The kernel is then of no more use.
bool follow_matrix(Kernel& kernel, const Address& address, int64_t columns);

}  // namespace vj
