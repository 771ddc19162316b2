// A fused loop whose items each take a block, and lie in its shared memory. A step is a list of
// *phases*. Each computes one array of the item, whose elements the threads share out.
#pragma once

#include "schedule/loops/fused_loop.h"

namespace vj {

struct BlockLoop : FusedLoop {
  // An item's part of it, in shared memory.
  struct Array {
    DType dtype;
    int64_t size;
    bool is_common;  // the items have all of it alike, as they have a count of the steps
  };

  struct Phase {
    // Its first two axes are the position and the item, and its last value is the result. Arrays in
    // shared memory do not move with either.
    Kernel kernel;
    int node;                    // that it stores
    const Op* monoid = nullptr;  // with which it reduces its rows
    int threads_per_row = 1;
    bool waits = false;  // for the phases before it

    int64_t points() const {
      return row_count(kernel.axes) / kernel.axes[0].size / kernel.axes[1].size;
    }
  };

  int64_t items = 0;
  int threads = 0;
  std::vector<Phase> phases = {};
  std::map<int, Array> arrays = {};      // by node. Those that are rows are only in memory
  std::map<int, int> next_carries = {};  // by the node that is stored: the one that it becomes
  std::map<int, int64_t> rows = {};      // likewise: how far apart they are
  std::set<int> final_carries = {};      // the stored nodes of those that are wanted
  int goes_on = -1, position = -1;       // the nodes of those carries
  int64_t work = 0;                      // of an item's step
};

// Unset if blocks would need each other's values, or launches for each step would be quicker.
std::optional<BlockLoop> find_block_loop(FusedBody body, const Target& target);

std::string print(const BlockLoop& loop);
std::vector<Decision> describe(const BlockLoop& loop);

}  // namespace vj
