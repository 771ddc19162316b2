// Undoes what ops do to a matrix product that suits only stored operands.
#pragma once

#include "schedule/stream/pairs.h"

namespace vj {

// Makes a call of each Algebra::WrittenProduct that is still whole. No step can run such a call, so
// it must be streamed or put back. Returns them as they were.
std::map<int, GraphNode> restore_products(Graph& graph);

// Takes each Algebra::RangeScale out of the pairs, since it needs all of them. A stream finds a
// scale for each row as it goes. Returns the mixes that then need one, or nothing if that would not
// be enough.
std::optional<std::set<int>> drop_range_scales(GraphEditor& editor, const Pairs& pairs);

}  // namespace vj
