// Shares out the sinks of some pairs among streams, as few as their registers and rules allow.
// Each computes again all that it needs of the pairs.
#pragma once

#include "schedule/stream/pairs.h"
#include "schedule/stream/panels.h"
#include "schedule/stream/schedule.h"

namespace vj {

struct TimedStream {
  Stream stream;
  double time;
  bool is_masked;
};

inline double total_time(const std::vector<TimedStream>& streams) {
  double time = 0;
  for (const TimedStream& each : streams) time += each.time;
  return time;
}

// Or else the first sink that cannot be streamed. `panels` adds its nodes to the graph.
std::variant<std::vector<TimedStream>, int> divide_among_streams(const Pairs& pairs,
                                                                 GraphEditor& editor,
                                                                 Panels& panels,
                                                                 const Target& target);

// By node: whether the stream takes it as it is, and does not compute it from its inputs.
std::vector<bool> array_flags(const Graph& graph, const Stream& stream);

}  // namespace vj
