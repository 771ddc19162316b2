// Makes one Step of a loop: see graph/loop.h.
//
// Each body is planned once, with the ordinary passes. Its launches then name the outer arrays, a
// block further on in each round, and the step's scratch in the place of its temporaries.
#pragma once

#include "graph/loop.h"
#include "runtime/plan.h"

namespace vj {

// `results` are the outer nodes, by index. The step's outputs are left with no bytes or strides.
Step plan_loop(const Loop& loop, std::span<const CallOperand> operands,
               std::span<const int> results, const Target& target, PlanOptions options);

}  // namespace vj
