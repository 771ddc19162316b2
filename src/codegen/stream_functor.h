// The functors of a stream, against the interfaces in codegen_templates/cuda/stream/stream.h and
// summary.h. Each gives the members after Args, and declares in `arguments` what they read.
#pragma once

#include "codegen/arguments.h"
#include "schedule/stream/schedule.h"

namespace vj {

std::string stream_members(const Kernel& kernel, const Stream& stream,
                           const StreamSchedule& schedule, ArgumentList& arguments);

// For a schedule that has a mask.
std::string summary_members(const Kernel& kernel, const StreamSchedule& schedule,
                            ArgumentList& arguments);

}  // namespace vj
