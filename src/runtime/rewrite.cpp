#include "runtime/rewrite.h"

#include "graph/reorder.h"
#include "runtime/block_loops.h"
#include "schedule/blocks/find.h"
#include "schedule/loops/sinking.h"
#include "schedule/stream/find.h"

namespace vj {

Provenance avoid_temporaries(Graph& graph, const Target& target, PlanOptions options) {
  const PlanOptions cheapest{.fuse = options.fuse, .ranks = {}};
  const auto stored_bytes = [&](const Graph& whole) {
    std::vector<int64_t> bytes(whole.size());
    for (const Step& step : make_plan(whole, target, cheapest).steps) {
      for (const Step::Output& output : step.outputs) bytes[output.node] = output.bytes;
    }
    return bytes;
  };
  const auto scratch_bytes = [&](const Loop& loop, const Graph& arrays) {
    const auto operands = map_to_vector(arrays, [](const GraphNode& node) {
      return CallOperand{{}, node.dtype, node.shape, row_major_strides(node.shape), kVectorBytes};
    });
    std::map<int64_t, Argument> results;
    for (int i = 0; i < std::ssize(loop.is_total); ++i) results[i] = {Argument::Source::Buffer, i};
    return plan_loop(loop, operands, results, target, cheapest).scratch_bytes;
  };
  Provenance sunk =
      sink_into_loops(graph, most_stored_bytes(target, options),
                      options.fuse && target.is_cuda() && options.ranks.streams != false);
  Provenance streamed = chain(std::move(sunk), find_streams(graph, target, options));
  return chain(std::move(streamed),
               find_blocks(graph, target, options, {stored_bytes, scratch_bytes}));
}

}  // namespace vj
