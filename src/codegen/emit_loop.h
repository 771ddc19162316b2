// The kernels of a loop of steps.
#pragma once

#include "schedule/loops/block_loop.h"
#include "schedule/loops/thread_loop.h"

namespace vj {

// Their arguments name the nodes of the loop's body.
Launch emit_fused_loop(const ThreadLoop& loop, const Target& target);
Launch emit_fused_loop(const BlockLoop& loop, const Target& target);
// What those two share.
Launch fused_loop_launch(const FusedLoop& loop, const std::vector<const Op*>& ops,
                         std::string_view header, std::string_view instance,
                         const std::string& definitions, int64_t work_of_step,
                         const Target& target);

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
