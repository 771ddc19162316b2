// Decides which views need no kernel, since they are other strides over an array in memory.
#pragma once

#include "schedule/roots.h"

namespace vj {

// Gives an operand a layout that its call accepts, and an output any.
void place_operand(const Graph& graph, const GraphNode& call, int operand, Roles& roles);
void place_output(const Graph& graph, int output, Roles& roles);

// Once the roots are chosen.
void alias_kept_views(const Graph& graph, Roles& roles);

}  // namespace vj
