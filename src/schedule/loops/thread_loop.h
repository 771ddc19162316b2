// A fused loop whose items each take a thread, and lie in its registers.
#pragma once

#include "schedule/loops/fused_loop.h"

namespace vj {

struct ThreadLoop : FusedLoop {
  // Its first axis is the position, and the others number the items. A carry is stored at each
  // step, where the next step loads it.
  Kernel kernel = {};
  std::map<int, int> carried = {};  // by each load of a carry: its store
  std::set<int> final_stores = {};  // of the carries that are wanted
  int goes_on = -1, position = -1;  // the loads of those carries, if it has a condition
  int steps_at_once = 1;            // whose slices are loaded ahead together

  int64_t items() const { return row_count(kernel.axes); }
};

// Unset if threads would need each other's values, or would hold or compute too much.
std::optional<ThreadLoop> find_thread_loop(FusedBody body, const Target& target);

std::vector<Decision> describe(const ThreadLoop& loop);

}  // namespace vj
