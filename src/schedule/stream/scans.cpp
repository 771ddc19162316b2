#include "schedule/stream/scans.h"

#include "schedule/stream/ops.h"

namespace vj {

void add_prefixes(GraphEditor& editor, Pairs& pairs) {
  static constexpr Op kPrefixes = added_op("prefixes", "Sum", Algebra::RunningSum, Kind::Reduce);
  Graph& graph = editor.graph;
  for (const int n : pairs.values) {
    if (graph[n].kind() != Kind::Scan) continue;
    const int64_t length = graph[n].shape[graph[n].attributes.as<ScanAttributes>().axis];
    const int64_t batch = graph[*pairs.sources.begin()].shape[0];
    const int64_t lines = ceil_div(pairs.size, batch * length);
    const int prefixes =
        add_node(graph, kPrefixes, DType::Float32,
                 {batch, ceil_div(length, kScanGroup), prefix_pitch(lines)}, {graph[n].inputs[0]});
    editor.change(n).inputs.push_back(prefixes);
    pairs.sinks.insert(prefixes), pairs.scans[prefixes] = n;
  }
}

int64_t choose_stored_prefixes(Graph& graph, const Pairs& pairs,
                               std::vector<TimedStream>& streams) {
  std::set<int> loaded;
  for (const TimedStream& each : streams)
    loaded.insert(each.stream.loaded.begin(), each.stream.loaded.end());
  int64_t bytes = 0;
  for (TimedStream& each : streams) {
    for (Stream::Sink& sink : each.stream.sinks) {
      if (!pairs.scans.contains(sink.node)) continue;
      sink.is_stored = loaded.contains(sink.node);
      if (!sink.is_stored) graph[sink.node].shape = {1};
      bytes += graph[sink.node].bytes();
    }
  }
  return bytes;
}

}  // namespace vj
