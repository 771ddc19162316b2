#include "schedule/tiling.h"

namespace vj {

Tiling choose_tiling(Kernel& kernel, const Graph& graph, const Target& target) {
  using Code = Value::Code;
  using Template = Tiling::Template;
  Tiling tiling;
  tiling.span = tile_length(kernel.axes);
  if (kernel.form == Form::Cell) {
    tiling.layout = Template::Cell;
  } else if (kernel.count(Code::Side) > 0) {
    tiling.layout = Template::Rows;
  } else if (kernel.count(Code::Scan) + kernel.count(Code::Reduce) > 0) {
    tiling.layout = kernel.axes.back().tile ? Template::Row : Template::Column;
  }
  for (const Value& value : kernel.values) {
    if (value.code == Code::Scan)
      tiling.reverse = graph[value.node].attributes.as<ScanAttributes>().reverse;
  }

  if (target.is_cuda()) {
    tile_for_cuda(tiling, kernel, graph, target);
  } else if (tiling.layout == Template::Cell) {
    tiling.teams = tiling.span = outer_count(kernel.axes);
  } else {
    tile_for_cpu(tiling, kernel, graph);
  }
  return tiling;
}

}  // namespace vj
