// Pairs that are used many times, such as the costs in each round of Sinkhorn's iteration, have a
// gradient that is a long sum. No one stream could hold its terms, so each gets a sink of its own.
#pragma once

#include "schedule/stream/pairs.h"

namespace vj {

// Makes a sink that is linear in such a sum the sum of sinks. False if it is no such sink.
bool distribute_sink(GraphEditor& editor, const Pairs& pairs, int sink);

}  // namespace vj
