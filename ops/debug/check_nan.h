// flags.check_nan: finds the first op in a pending graph that makes a NaN or an infinity.
//
// It evaluates a copy of the graph with a reduction on each node, so the graph itself keeps its
// history, its plan and its bits, and is still pending after an error.
//
// Only results of the user's ops are at fault, and of gradient rules. A step inside one may make a
// NaN that it then masks. An infinity that the user supplies, as in a mask, may be passed on.
#pragma once

#include "graph/graph.h"

namespace vj {

// Throws an error of kind Nan. For runtime/evaluate.h.
void check_for_nans(const Snapshot& snapshot);

}  // namespace vj
