// A loop of steps as one kernel. Its state falls into *items* that never meet, such as the systems
// of a batch of differential equations. A thread takes one, and keeps it in registers.
#pragma once

#include "graph/step_loop.h"
#include "schedule/describe.h"

namespace vj {

struct ThreadLoop {
  // Its first axis is the position, and the others number the items. A carry is stored at each
  // step, where the next step loads it.
  Kernel kernel;
  int64_t length;
  bool reverse;
  std::map<int, size_t> results = {};       // by the node of a store, its index
  std::map<int, size_t> first_values = {};  // by the node of a load, the carry that it is
  std::map<int, int> carried = {};          // by each load of a carry: its store
  std::set<int> final_stores = {};          // of the carries that are wanted
  int goes_on = -1, position = -1;          // the loads of those carries, if it has a condition
  bool tests_items = false;                 // each goes on by a flag of its own
  int steps_at_once = 1;                    // whose slices are loaded ahead together

  int64_t items() const { return row_count(kernel.axes); }
};

// Unset if threads would need each other's values, or would hold or compute too much.
std::optional<ThreadLoop> find_thread_loop(const StepLoop& loop, const std::vector<bool>& wanted,
                                           std::span<const CallOperand> operands,
                                           const Target& target);

std::vector<Decision> describe(const ThreadLoop& loop);

}  // namespace vj
