#include "graph/print.h"

#include <sstream>

#include "graph/loop.h"
#include "graph/step_loop.h"

namespace vj {
namespace {

std::string details_of(const GraphNode& node) {
  if (node.is_input)
    return is_row_major(node.shape, node.strides)
               ? ""
               : strf("strides=[{}]", list_numbers(node.strides));
  if (node.steps) return "";
  return node.attributes.text() + (node.field < 0 ? "" : strf(", field={}", node.field));
}

std::string print_nodes(const Graph& graph);

std::string indented(const std::string& given) {
  std::string text;
  std::istringstream lines(given);
  for (std::string line; std::getline(lines, line);) text += strf("    {}\n", line);
  return text;
}

std::string print_bodies(const Loop& loop) {
  std::string text;
  for (const Loop::Body& body : loop.bodies) {
    const int64_t first = body.first_block * loop.block;
    text += strf("  for {} to {} by {}:\n", first,
                 std::min(first + body.rounds * loop.block, loop.length), loop.block);
    text += indented(print(body.graph));
  }
  return text;
}

std::string print_body(const StepLoop& loop) {
  std::string text = loop.condition ? strf("  while carry {} holds", loop.condition->goes_on)
                                    : strf("  for {} steps", loop.length);
  text += (loop.reverse ? ", in reverse:\n" : ":\n") + indented(print_nodes(loop.body));
  for (size_t c = 0; c < loop.carries.size(); ++c) {
    const auto [before, after] = loop.carries[c];
    if (after >= 0)
      text += strf("    carry {}{} = %{}\n", c, before < 0 ? "" : strf(" (%{})", before), after);
  }
  for (const int row : loop.rows) text += row < 0 ? "" : strf("    yield %{}\n", row);
  return text;
}

std::string print_nodes(const Graph& graph) {
  std::string text;
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (!graph[n].is_removed) text += print_node(graph, n) + '\n';
    if (graph[n].loop) text += print_bodies(*graph[n].loop);
    if (graph[n].steps) text += print_body(*graph[n].steps);
  }
  return text;
}

}  // namespace

std::string print_node(const Graph& graph, int n) {
  const GraphNode& node = graph[n];
  std::string text = strf("%{} = {}", n, node.is_input ? "input" : node.op->name);
  if (!node.inputs.empty()) text += strf("({})", list_numbers(node.inputs, "%"));
  if (const std::string details = details_of(node); !details.empty()) text += " {" + details + "}";
  const bool has_value = node.is_input || !node.op->multi_output || node.field >= 0;
  return has_value ? strf("{} : {}[{}]", text, name_of(node.dtype), list_numbers(node.shape))
                   : text;
}

std::string print(const Graph& graph) {
  std::vector<int> outputs;
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (graph[n].is_output) outputs.push_back(n);
  }
  return print_nodes(graph) + strf("return {}\n", list_numbers(outputs, "%"));
}

}  // namespace vj
