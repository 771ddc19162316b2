// Makes one Step of a loop over blocks: see graph/loop.h and runtime/loop_body.h.
#pragma once

#include "graph/loop.h"
#include "runtime/plan.h"

namespace vj {

// `results` are where they go, by index. The step's outputs are left with no bytes or strides.
Step plan_loop(const Loop& loop, std::span<const CallOperand> operands,
               const std::map<int64_t, Argument>& results, const Target& target,
               PlanOptions options);

}  // namespace vj
