// Prints a scheduled kernel as source: a functor, and the instance of a template that runs it.
//
// It decides nothing. Sizes, strides and scalars become arguments, so equal text means that a
// compiled kernel can be reused. Each kernel is verified first.
#pragma once

#include <span>

#include "schedule/schedule.h"

namespace vj {

Launches emit(const Kernel& kernel, const Schedule& schedule, const Target& target);

// For a schedule that has a product. `arrays` are the arguments of its Gemm, with any second right
// operand in the place of the result.
Launches emit_product(const Kernel& epilogue, const Schedule& schedule, const Target& target,
                      std::span<const Argument> arrays);

// How many launches of this kernel can be one, and that launch. Their scratch must lie apart.
size_t batch_capacity(const Launch& launch);
Launch emit_batch(std::span<const Launch> launches, const Target& target);

// The functor of a call that fuses, against the interface in
// codegen_templates/common/sparse/lines.h. The prologue computes the call's first input, and the
// epilogue all that is stored.
CallFunctor emit_call_functor(const Kernel& prologue, const Kernel& epilogue,
                              const CallSchedule& schedule);

// The names of the ops that a reader would look for: views and constants are left out.
std::vector<std::string> op_names(std::span<const Op* const> ops);

}  // namespace vj
