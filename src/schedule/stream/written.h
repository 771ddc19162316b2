// Undoes what ops do to a matrix product that suits only stored operands.
#pragma once

#include "schedule/stream/pairs.h"

namespace vj {

// Makes a call of each Algebra::WrittenProduct that is still whole. No step can run such a call, so
// it must be streamed or put back. Returns them as they were.
std::map<int, GraphNode> restore_products(Graph& graph);

// Writes as a sum a piece of such a call, if it is one.
void write_out_piece(GraphEditor& editor, int n);

// An Algebra::RangeScale needs all of the pairs, where a stream finds a scale for each row as it
// goes. So each product that takes one gives way to a *scaled mix*, which only a stream can run.
void replace_range_scales(GraphEditor& editor, const Pairs& pairs);

bool is_scaled_mix(const GraphNode& node);

}  // namespace vj
