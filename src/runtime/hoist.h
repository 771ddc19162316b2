// Reorders a plan's steps so that less memory is in use at once.
//
// A plan follows one result to its end before it starts the next, so a network's weight gradients
// would come last and pin every layer's arrays until then. This runs a step as soon as it can if it
// frees at least as much as it allocates. The other steps keep the order in which they were
// written, unless going depth first would save a quarter of the memory.
#pragma once

#include "runtime/plan.h"

namespace vj {

void hoist_freeing_steps(Plan& plan, const Graph& graph);

}  // namespace vj
