// Makes one Step of a loop of steps: see graph/step_loop.h.
//
// If each thread or block can keep its own part of the carries, the loop is one kernel (see
// schedule/loops/fused_loop.h). Otherwise its body is planned as any graph is (see
// runtime/loop_body.h).
#pragma once

#include "graph/step_loop.h"
#include "runtime/plan.h"

namespace vj {

// `results` are where the wanted ones go, by index. The step's outputs are left with no bytes or
// strides.
Step plan_loop(const StepLoop& loop, std::span<const CallOperand> operands,
               const std::map<int64_t, Argument>& results, const Target& target,
               PlanOptions options);

}  // namespace vj
