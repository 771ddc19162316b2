// The functors of a stream, against the interfaces in codegen_templates/cuda/stream/stream.h,
// diagonals.h and summary.h. Each declares in `arguments` what it reads.
#pragma once

#include "codegen/arguments.h"
#include "schedule/stream/schedule.h"

namespace vj {

// What comes before Args, and after it.
struct StreamFunctor {
  std::string types, members;
};

// `table` has the words of any DiagonalTable.
StreamFunctor stream_functor(const Kernel& kernel, const Stream& stream,
                             const StreamSchedule& schedule, ArgumentList& arguments,
                             const std::vector<Argument>& table);

// These are for a schedule that has diagonals, and one that has a mask.
StreamFunctor diagonal_functor(const Kernel& kernel, const StreamSchedule& schedule,
                               ArgumentList& arguments);
StreamFunctor summary_functor(const Kernel& kernel, const StreamSchedule& schedule,
                              ArgumentList& arguments);

}  // namespace vj
