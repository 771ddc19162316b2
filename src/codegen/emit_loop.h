// The kernels of a loop of steps.
#pragma once

#include "schedule/thread_loop.h"

namespace vj {

// Its arguments name the nodes of the loop's kernel.
Launch emit_thread_loop(const ThreadLoop& loop, const Target& target);

// See common/loop_copies.h of the templates for these two.
struct LoopCopy {
  Argument to, from;
  int64_t bytes;
  int64_t to_step = 0, from_step = 0;
};

struct LoopPosition {
  Argument position, goes_on;
  bool reverse;
  LoopEdge edge;
};

// The `work` of each is the bytes that it copies.
std::vector<Launch> emit_loop_copies(std::span<const LoopCopy> copies,
                                     const std::optional<LoopPosition>& position,
                                     const Target& target);

}  // namespace vj
