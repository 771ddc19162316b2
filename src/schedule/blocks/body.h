// Writes a sweep as a loop, and puts that in the place of its sinks.
#pragma once

#include "schedule/blocks/sweep.h"

namespace vj {

struct WrittenLoop {
  Loop loop;
  std::vector<int> operands;  // of the outer graph
};

// The sums that are `written_out` add their terms in one order, whatever kernel they are in.
WrittenLoop write_loop(const Graph& graph, const Sweep& sweep, int64_t block,
                       const std::set<int>& written_out);

// Adds nodes at the end of the graph, and makes each sink a view of one.
void add_loop(Graph& graph, const Sweep& sweep, WrittenLoop written);

}  // namespace vj
