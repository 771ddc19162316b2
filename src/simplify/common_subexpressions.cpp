#include "simplify/rules.h"

namespace vj {
namespace {

// Constants differ by their values, and checks by their messages. A user's kernel may do anything.
bool depends_on_inputs_alone(const GraphNode& node) {
  return node.kind() != Kind::Constant && !node.has_fault && node.op->faults != Faults::Tests &&
         (!node.op->multi_output || node.field >= 0);
}

// Each call has views of its own, so those count by what they are and not by their numbers.
void add_definition(const Rewriter& graph, int n, Dims& words) {
  const GraphNode& node = graph[n];
  words.insert(words.end(), {reinterpret_cast<intptr_t>(node.op), static_cast<int64_t>(node.dtype),
                             node.field, std::ssize(node.inputs)});
  for (const Dims* part : {&node.shape, &node.attributes.words()}) {
    words.push_back(std::ssize(*part));
    words.append(part->begin(), part->end());
  }
  for (const int input : node.inputs) {
    const bool is_own = node.kind() == Kind::Call && graph.is_operand(input);
    is_own ? add_definition(graph, input, words) : words.push_back(~int64_t{input});
  }
}

}  // namespace

void merge_common_subexpression(Rewriter& graph, int n) {
  if (graph.is_operand(n) || !depends_on_inputs_alone(graph[n])) return;
  Dims words;
  add_definition(graph, n, words);
  const auto [entry, is_new] = graph.definitions.try_emplace(std::move(words), n);
  if (is_new) return;
  if (graph[entry->second].is_removed) {
    entry->second = n;
  } else if (!graph.is_wanted(n)) {
    graph.replace(n, entry->second);
  }
}

}  // namespace vj
