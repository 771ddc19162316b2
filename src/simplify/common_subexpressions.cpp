// Value numbering. Every node gets the number of the first with the same definition, but only a
// costly one is replaced. Sharing a cheap one gains nothing within a kernel, where lowering merges
// equal values anyway, and between kernels it could make the scheduler store what it had better
// compute twice. But the input of several matrix products would be stored for each, so that is
// shared too.
#include <numeric>
#include <unordered_map>

#include "base/hash.h"
#include "simplify/rules.h"

namespace vj {
namespace {

constexpr int kLeastSharedCost = 8;  // in instructions: a division, or a transcendental function
constexpr int kNearby = 256;  // nodes, about a layer's; a shared input stays in memory for so long

// Constants differ by their values, and checks by their messages. A user's kernel may do anything.
bool depends_on_inputs_alone(const GraphNode& node) {
  return node.kind() != Kind::Constant && !node.has_fault && node.op->faults != Faults::Tests &&
         (!node.op->multi_output || node.field >= 0);
}

bool is_costly(const GraphNode& node) {
  const Kind kind = node.kind();
  return kind == Kind::Reduce || kind == Kind::Scan || kind == Kind::Scatter ||
         kind == Kind::Call || node.op->cost >= kLeastSharedCost;
}

// Where a gradient rule computes a forward value again, it does so on purpose.
Dims definition_of(const GraphNode& node, const std::vector<int>& numbers) {
  Dims words{reinterpret_cast<intptr_t>(node.op), static_cast<int64_t>(node.dtype), node.field,
             node.is_gradient ? 1 : 0};
  for (const Dims* part : {&node.shape, &node.attributes.words()}) {
    words.push_back(std::ssize(*part));
    words.append(part->begin(), part->end());
  }
  for (const int input : node.inputs) words.push_back(numbers[input]);
  return words;
}

}  // namespace

Rule merge_common_subexpressions(size_t nodes) {
  std::unordered_map<Dims, int, DimsHash> firsts;  // the first node with each definition
  std::vector<int> numbers(nodes);                 // by node; those of the same value share one
  std::iota(numbers.begin(), numbers.end(), 0);
  return [firsts, numbers](Rewriter& graph, int n) mutable {
    if (!depends_on_inputs_alone(graph[n])) return;
    int& first = firsts.try_emplace(definition_of(graph[n], numbers), n).first->second;
    if (graph[first].is_removed) first = n;
    // A wanted node must stay in use, so what is computed from it is not found equal either.
    if (first == n || graph[n].is_wanted()) return;
    numbers[n] = numbers[first];
    const bool is_shared_input =
        graph.is_left_factor(n) && graph.is_left_factor(first) && n - first <= kNearby;
    if (is_costly(graph[n]) || is_shared_input) graph.replace(n, first);
  };
}

}  // namespace vj
