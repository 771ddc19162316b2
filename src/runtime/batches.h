// Makes independent launches of one kernel a single launch, such as an optimiser's updates of small
// parameters, or the parts of a long concatenation.
#pragma once

#include "runtime/plan.h"

namespace vj {

// The step's launches from `first` on must be independent of each other.
void join_launches(Step& step, size_t first, const Target& target);

// A small step waits for others of its kernel until something needs its results.
void join_small_steps(Plan& plan, const Target& target);

}  // namespace vj
