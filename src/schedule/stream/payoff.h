// Whether some pairs are better streamed than stored.
#pragma once

#include "schedule/stream/divide.h"

namespace vj {

// The pairs are as they were before their totals were derived.
bool streams_pay(const Graph& graph, const Pairs& pairs, const std::vector<TimedStream>& streams,
                 const Target& target);

}  // namespace vj
