// A Graph is a pending computation as plain data: all that scheduling may depend on, and no
// reference to a node or buffer. A Snapshot ties one to the live nodes it was taken from.
#pragma once

#include <set>
#include <span>

#include "graph/node.h"
#include "graph/stream.h"

namespace vj {

// Smaller spaces are bound by latency, not by memory.
inline constexpr int64_t kLargeSpace = 1 << 18;
// A product of few rows is worth a kernel of its own if its right operand has so many elements.
inline constexpr int64_t kLeastSkinnyOperand = 1 << 20, kMaxSkinnyProductRows = 128;

// Of a call on a GPU with a result of that size: see runtime/product_fusion.h.
inline bool may_take_epilogue(const Op& op, const NodeSpec& right, int64_t size) {
  return op.is_product && (size >= kLargeSpace || right.size() >= kLeastSkinnyOperand) &&
         (op.needs_alignment || size_of(right.dtype) == 2);
}

struct Loop;
struct StepLoop;

struct GraphNode : NodeSpec {
  std::vector<int> inputs;  // for a Composite, only the one that gives its value
  bool is_input = false;    // already in memory, as the next two fields describe
  Dims strides;
  int alignment = 16;
  bool is_output = false;
  bool wanted_again = false;  // a Var holds it, and leaving it pending would repeat work
  bool has_fault = false;
  bool is_gradient = false;      // a gradient rule made it
  bool is_needed_later = false;  // a large Call that a later evaluation might have to repeat
  bool shares_part =
      false;  // something else, here or elsewhere, refers to what this Insert puts in
  // These two come from simplify/rules.h.
  bool is_removed = false;  // it is then a Constant that nothing uses
  int field = -1;           // of the tuple that a Scan runs over, if the node is only that field
  // These two come from schedule/stream/find.h.
  std::shared_ptr<const Stream> stream = {};  // that this Call is
  bool is_streamed = false;                   // only streams or loops compute it; no pass sees it
  // These two come from schedule/blocks/find.h.
  std::shared_ptr<const Loop> loop = {};       // that this Call is
  int kept_for = -1;                           // the node that needs all of this large one at once
  std::shared_ptr<const StepLoop> steps = {};  // that this Call is: see graph/step_loop.h

  Kind kind() const { return is_input ? Kind::Data : op->kind; }
  // Whether the evaluation must give this very node a value, or may do so for a later one.
  bool is_wanted() const { return is_output || wanted_again; }
  bool is_view() const { return kind() == Kind::View || kind() == Kind::Composite; }
};

inline GraphNode removed_node() {
  static constexpr Op kRemoved{"removed", Kind::Constant};
  GraphNode node{{&kRemoved, DType::Bool, {}}};
  node.is_removed = true;
  return node;
}

using Graph = std::vector<GraphNode>;  // inputs come before their users

// For each node of a graph that has been rewritten: its number before, or -1 if it is new. Empty if
// no node has moved.
using Provenance = std::vector<int>;

// Puts items that are by node into the new order.
template <class Items>
void renumber(Items& items, const Provenance& provenance,
              const std::decay_t<decltype(items[0])>& of_new = {}) {
  if (provenance.empty()) return;
  Items moved;
  for (const int n : provenance) moved.push_back(n < 0 ? of_new : std::move(items[n]));
  items = std::move(moved);
}

inline bool is_matrix_product(const GraphNode& node) {
  return node.kind() == Kind::Call && node.op->algebra == Algebra::MatrixProduct;
}

// The inputs of a call that it takes from memory, or by value.
inline std::span<const int> call_operands(const GraphNode& call) {
  return std::span(call.inputs).subspan(call.op->fuses ? 1 : 0);
}

// Whether it is a Scatter, or an Insert whose first input is all of it, which the others update.
inline bool has_base(const Graph& graph, const GraphNode& node) {
  return (node.kind() == Kind::Insert || node.kind() == Kind::Scatter) &&
         graph[node.inputs[0]].size() == node.size();
}

// Null unless it is a Result of a stream.
inline const Stream::Sink* sink_of(const Graph& graph, int n) {
  if (graph[n].kind() != Kind::Result) return nullptr;
  const auto& stream = graph[graph[n].inputs[0]].stream;
  return stream ? &stream->sinks[graph[n].attributes.as<ResultAttributes>().index] : nullptr;
}

// That of its op. A Result goes by the name of the op that it is an output of, or that it was.
inline std::string_view name_of(const Graph& graph, int n) {
  if (const Stream::Sink* sink = sink_of(graph, n)) return sink->op->name;
  return graph[graph[n].kind() == Kind::Result ? graph[n].inputs[0] : n].op->name;
}

// `roots` and the nodes that they are computed from, down to those that `is_array` accepts.
struct NodesBelow {
  std::set<int> inlined, arrays;
};

template <class F>
NodesBelow nodes_below(const Graph& graph, std::vector<int> roots, F is_array) {
  NodesBelow found{{roots.begin(), roots.end()}, {}};
  while (!roots.empty()) {
    const int n = roots.back();
    roots.pop_back();
    for (const int input : graph[n].inputs) {
      if (is_array(input)) {
        found.arrays.insert(input);
      } else if (found.inlined.insert(input).second) {
        roots.push_back(input);
      }
    }
  }
  return found;
}

// A graph of up to this many nodes is evaluated with no allocation for its bookkeeping.
inline constexpr size_t kUsualNodes = 48;

class Snapshot {
 public:
  using Key = SmallVector<int64_t, 8 * kUsualNodes>;

  // Takes what `roots` need, down to evaluated nodes, transfers and collectives.
  explicit Snapshot(std::span<const Expr> roots);

  // Equal keys mean equal graphs. Much cheaper than graph(). Both need the nodes to be as they
  // were.
  Key key() const;
  Graph graph() const;

  // Transfers and collectives, which must be evaluated first, and placeholders, which cannot be.
  const std::vector<Expr>& transfers() const { return transfers_; }

  // The nodes, in the graph's order.
  std::span<Expr> nodes() { return nodes_; }
  std::span<const Expr> nodes() const { return nodes_; }
  // After this, only those are of use, and some may be null.
  void renumber_nodes(const Provenance& provenance) { renumber(nodes_, provenance); }

 private:
  enum Role : uint8_t {
    kOutput = 1,
    kWantedAgain = 2,
    kGradient = 4,
    kRepeatsWork = 8,
    kRecurs = 16,
    kSharesPart = 32,
    kNeededLater = 64
  };

  void add(Node& node);
  void add_other_results(uint64_t visit);
  void cut_recurrences();
  void find_calls_needed_later(uint64_t visit);

  SmallVector<Expr, kUsualNodes> nodes_;
  SmallVector<uint8_t, kUsualNodes> roles_;
  SmallVector<int, 2 * kUsualNodes> inputs_;  // of all nodes, one after another
  std::vector<Expr> transfers_;
  size_t key_words_ = 1;
  bool has_results_ = false, has_large_calls_ = false;
};

}  // namespace vj
