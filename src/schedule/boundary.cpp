#include "schedule/boundary.h"

namespace vj {
namespace {

struct Wording {
  std::string_view name;
  std::string_view text;  // {0} and {1} are the earlier and the later op
};

constexpr std::array<Wording, 12> kWordings{{
    {"unfused", "fusion is off"},
    {"call", "{0} has kernels of its own, which leave its result in memory"},
    {"call", "{1} has kernels of its own, which take this input from memory"},
    {"axes", "{0} and {1} do not run along the same axes"},
    {"size", "{0} and {1} cover different numbers of elements"},
    {"positions",
     "{1} needs {0} at other positions than its own, as after a transpose, slice, gather or "
     "broadcast"},
    {"directions", "{0} and {1} scan in opposite directions, over more than stays on chip"},
    {"long", "{0} and {1} need two passes, over too few and too long stretches to fill the device"},
    {"limit", "one kernel would pass the limit on its ops, arrays or successive reductions"},
    {"detour", "another kernel must run between {0} and {1}"},
    {"missed", "they could share a kernel, but the search for such pairs is not exhaustive"},
    {"library", "{0} by cuBLASLt and then {1} should be quicker than one generated kernel"},
}};

std::string axes_phrase(const GraphNode& node) {
  const Dims axes = axes_of(node);
  return axes.size() == 1 ? strf("axis {}", axes[0]) : "axes " + to_string(axes);
}

std::string op_phrase(const Graph& graph, int n, BoundaryReason reason) {
  const GraphNode& node = graph[n];
  const std::string_view name = node.kind() == Kind::View ? "a copy" : node.op->name;
  const bool names_axes = reason == BoundaryReason::Axes || reason == BoundaryReason::LongRow ||
                          reason == BoundaryReason::Size;
  if (names_axes && (node.kind() == Kind::Reduce || node.kind() == Kind::Scan))
    return strf("{} along {} of {}", name, axes_phrase(node),
                to_string(graph[node.inputs[0]].shape));
  return names_axes ? strf("{} of {}", name, to_string(node.shape)) : std::string(name);
}

}  // namespace

std::string_view name_of(BoundaryReason reason) {
  return kWordings[static_cast<size_t>(reason)].name;
}

std::string describe(const Boundary& boundary, const Graph& graph) {
  const BoundaryReason reason = boundary.reason;
  return substitute(
      kWordings[static_cast<size_t>(reason)].text,
      {op_phrase(graph, boundary.earlier, reason), op_phrase(graph, boundary.later, reason)});
}

}  // namespace vj
