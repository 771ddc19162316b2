// Orders a kernel's loops to follow memory, so that a permuted view is as fast as a dense array.
#pragma once

#include "schedule/anchors.h"
#include "schedule/kernel.h"

namespace vj {

// Sorts the axes by stride, lays the outputs out in that order where they are free, and merges the
// axes that every address walks as one. The last axis is then the one to vectorise. Axes of a
// kernel with no reduction or scan all become tile axes. A kernel whose form is not free keeps its
// axes. Sets `strides` for each stored node.
void arrange(Kernel& kernel, const Graph& graph, const Roles& roles, std::vector<Dims>& strides);

}  // namespace vj
