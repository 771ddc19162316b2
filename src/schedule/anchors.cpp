#include "schedule/anchors.h"

#include <algorithm>

#include "schedule/address.h"

namespace vj {
namespace {

constexpr int kMaxInlinedNodes = 128;  // bounds compile time, and the tracer's recursion
constexpr int kMaxSharedCost = 24;     // instructions worth repeating in each of several users
constexpr int kMaxBroadcastCost = 12;  // and for each element that a value is broadcast to

// The expression that a node would inline.
struct Tree {
  static constexpr int kNone = -1, kMany = -2;
  int size = 0;
  int cost = 0;
  int64_t widest = 0;  // the elements of its largest source in memory
  int source = kNone;  // which that is

  void include(const Tree& other) {
    size += other.size;
    cost += other.cost;
    if (other.widest > widest) {
      widest = other.widest;
      source = other.source;
    } else if (other.widest == widest && other.source != source) {
      source = kMany;
    }
  }
};

struct Demand {
  int uses = 0;           // counted through views
  bool repeated = false;  // some user reads each element many times
  bool again = false;     // a later evaluation will want it, or a view of all of it
};

std::vector<Demand> count_demand(const Graph& graph, const Roles& roles) {
  std::vector<Demand> demand(graph.size());
  for (size_t n = graph.size(); n-- > 0;) {
    const GraphNode& node = graph[n];
    const bool passes_on = node.is_view() && !roles[n].anchor;
    demand[n].again |= node.wanted_again;
    for (const int input : node.inputs) {
      Demand& wanted = demand[input];
      const bool updates = node.kind() == Kind::Scatter && input != node.inputs[0];
      int64_t walked = updates ? graph[node.inputs[1]].size() : node.size();
      if (is_fusing_call(node) || (node.op->inlines && input == node.inputs[0]))
        walked = graph[input].size();
      wanted.again |= passes_on && demand[n].again && graph[input].size() <= node.size();
      wanted.uses = std::min(2, wanted.uses + (passes_on ? demand[n].uses : 1));
      wanted.repeated |= walked > graph[input].size() || (passes_on && demand[n].repeated);
    }
  }
  return demand;
}

// Follows views down from `view` to a node that is, or is not a view and so could be, in memory.
std::optional<Alias> find_alias(const Graph& graph, int view) {
  const Shape& shape = graph[view].shape;
  std::optional<Layout> layout = Layout{0, row_major_strides(shape)};
  int base = view;
  for (int steps = 0; graph[base].is_view(); ++steps) {
    layout = compose(shape, *layout, graph[base].shape, view_map(graph[base]));
    if (!layout || steps == kMaxInlinedNodes) return std::nullopt;
    base = graph[base].inputs[0];
  }
  if (graph[base].is_input) {
    layout = compose(shape, *layout, graph[base].shape, {0, graph[base].strides});
  }
  if (!layout) return std::nullopt;
  return Alias{base, std::move(*layout)};
}

void store(Role& role, bool row_major) {
  role.anchor = role.stored = true;
  role.row_major |= row_major;
}

void set_alias(Roles& roles, int view, Alias alias) {
  store(roles[alias.base], true);
  roles[view].alias = std::move(alias);
}

void place_operand(const Graph& graph, const GraphNode& call, int operand, Roles& roles) {
  const GraphNode& node = graph[operand];
  if (is_scalar_constant(node)) return;
  if (node.is_input) return ensure(call.op->accepts(node.shape, node.strides), "a usable operand");
  ensure(node.is_view(), "each operand of a call to be a view of its own");
  std::optional<Alias> alias = find_alias(graph, operand);
  if (alias && call.op->accepts(node.shape, alias->layout.strides) &&
      (arrives_in_memory(graph[alias->base]) || graph[alias->base].size() <= node.size())) {
    set_alias(roles, operand, std::move(*alias));
  } else {
    store(roles[operand], true);
  }
}

void place_output(const Graph& graph, int output, Roles& roles) {
  std::optional<Alias> alias = graph[output].is_view() ? find_alias(graph, output) : std::nullopt;
  if (alias &&
      (graph[alias->base].is_input || roles[alias->base].stored ||
       ((graph[alias->base].kind() == Kind::Reduce || is_fusing_call(graph[alias->base])) &&
        graph[alias->base].size() == graph[output].size()))) {
    set_alias(roles, output, std::move(*alias));
  } else {
    store(roles[output], false);
  }
}

// The anchors that no cost model could do without.
Roles required_anchors(const Graph& graph) {
  Roles roles(graph.size());
  for (int n = 0; n < std::ssize(graph); ++n) {
    const GraphNode& node = graph[n];
    roles[n].anchor = node.is_input || is_collective(node);
    if (node.kind() == Kind::Scatter || node.kind() == Kind::Result) store(roles[n], true);
    if (node.kind() != Kind::Call) continue;
    roles[n].anchor = roles[n].row_major = true;
    roles[n].stored |= !node.op->fuses;
    for (const int operand : call_operands(node)) place_operand(graph, node, operand, roles);
  }
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (graph[n].is_output) place_output(graph, n, roles);
  }
  return roles;
}

bool worth_sharing(const GraphNode& node, const Tree& tree, const Demand& demand) {
  if (demand.repeated && node.size() > 1 && tree.cost > kMaxBroadcastCost) return true;
  const bool expands = node.size() > tree.widest;
  return demand.uses > 1 && !expands && (tree.source == Tree::kMany || tree.cost > kMaxSharedCost);
}

bool worth_keeping(const GraphNode& node, const Tree& tree, const Demand& demand) {
  const bool expands = node.size() > tree.widest;
  const bool trivial = node.is_view() || tree.cost == 0;
  return demand.again && !trivial && (!expands || tree.cost > kMaxBroadcastCost);
}

// Giving such a view its value costs nothing, and lets go of its history.
void alias_kept_views(const Graph& graph, Roles& roles) {
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (!graph[n].wanted_again || !graph[n].is_view() || roles[n].anchor || roles[n].alias)
      continue;
    std::optional<Alias> alias = find_alias(graph, n);
    if (alias && (graph[alias->base].is_input ||
                  (roles[alias->base].stored && roles[alias->base].row_major))) {
      roles[n].alias = std::move(alias);
    }
  }
}

}  // namespace

Layout view_map(const GraphNode& view) {
  if (view.kind() == Kind::Composite || view.params.empty()) {
    return {0, row_major_strides(view.shape)};
  }
  const auto strides = view.params.begin() + 1;
  return {view.params[0], Dims(strides, strides + std::ssize(view.shape))};
}

Roles choose_anchors(const Graph& graph, bool fuse) {
  Roles roles = required_anchors(graph);
  const std::vector<Demand> demand = count_demand(graph, roles);
  std::vector<Tree> trees(graph.size());
  for (int n = 0; n < std::ssize(graph); ++n) {
    const GraphNode& node = graph[n];
    Role& role = roles[n];
    Tree tree{1, node.is_view() || node.inputs.empty() ? 0 : node.op->cost};
    for (const int input : node.inputs) {
      tree.include(trees[input]);
      if (graph[input].size() == node.size())
        role.follows = std::max(role.follows, roles[input].follows);
    }
    if (node.kind() == Kind::Reduce) role.follows = n;
    role.size = tree.size;
    if (is_fusing_call(node)) role.follows = -1;

    const bool computes = !node.is_view() && !node.inputs.empty();
    if (!node.is_input && !role.alias && worth_keeping(node, tree, demand[n]))
      store(role, !node.wanted_again);
    role.anchor |= computes && (!fuse || worth_sharing(node, tree, demand[n]));
    if (tree.size > kMaxInlinedNodes && !role.alias) {
      role.anchor = true;
      role.row_major |= node.is_view();  // it may be the operand of a call that runs later
    }
    trees[n] = role.anchor ? Tree{1, 0, node.size(), n} : tree;
  }
  alias_kept_views(graph, roles);
  return roles;
}

}  // namespace vj
