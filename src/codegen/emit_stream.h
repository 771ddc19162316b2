// Prints a scheduled stream as source, as codegen/emit.h does other kernels.
#pragma once

#include "schedule/stream/schedule.h"

namespace vj {

// A masked one first has a launch that sorts its tiles. `operands` are those of its call.
Launches emit_stream(const Kernel& kernel, const Stream& stream, const StreamSchedule& schedule,
                     std::span<const CallOperand> operands);

// Of one of those launches that is not the stream itself, by its template.
std::string_view purpose_of(std::string_view header);

}  // namespace vj
