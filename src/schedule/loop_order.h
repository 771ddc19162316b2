// Orders a kernel's loops to follow memory, so that a permuted view is as fast as a dense array.
#pragma once

#include "ir/kernel.h"
#include "schedule/roots.h"

namespace vj {

// Sorts the axes by stride, lays the outputs out in that order unless a call prefers another, and
// merges the axes that every address steps through as one. The last axis is then the one to
// vectorise. A kernel with no reduction or scan becomes one long row. A kernel whose rows must be
// held on chip keeps its axes. Sets `strides` for each stored node.
void order_loops(Kernel& kernel, const Graph& graph, const Roles& roles,
                 std::vector<Dims>& strides);

// Orders the loops as a row-major matrix lies, which the kernel goes through at `address`, one of
// its own. The kernel's rows are then the matrix's columns. If it reduces the matrix's rows, the
// loops follow the transpose instead, and if it reduces all of it, it `joins_rows`. False if it
// does not go through all of the matrix, or reduces in another way: the kernel is then of no more
// use.
bool follow_matrix(Kernel& kernel, const Address& address, int64_t columns);

}  // namespace vj
