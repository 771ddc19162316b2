#include "schedule/roots.h"

#include <algorithm>

#include "schedule/aliases.h"
#include "schedule/parts.h"
#include "schedule/space.h"

namespace vj {
namespace {

constexpr int kMaxInlinedNodes = 128;  // bounds compile time, and the recursion of lowering
constexpr int kMaxSharedCost = 24;     // instructions worth repeating in each of several users
constexpr int kMaxBroadcastCost = 12;  // likewise for each element of a broadcast
constexpr int kCostOfByte = 10;        // instructions that a GPU runs while memory moves one
constexpr int kMaxBytesSaved = 6;      // that are counted, since doubles are slow on most GPUs
constexpr int64_t kMaxUnrolled = 8;    // terms of an unrolled reduction
constexpr int64_t kMinUnrolledWidth = 2 * kMaxCell;  // elements from one term to the next

constexpr int kMaxOverlappedCost = 3;  // of what overlapping slices each compute again
constexpr int kMaxRechecks = 4;        // users that each repeat a check, with a fault record

// Large elementwise roots that one expression may read, as the sum of a series would. If a long
// program takes several kernels, those that are not yet read go through memory.
constexpr size_t kMaxGathered = 6;

// Results of calls that one expression may wait for, as a sum of chunks' gradients does.
constexpr int kMaxAwaited = 4;
constexpr int64_t kLeastAwaitedBytes = 256 << 10;

void add_once(auto& nodes, int n, size_t most) {
  if (nodes.size() < most && std::ranges::count(nodes, n) == 0) nodes.push_back(n);
}

// The expression that a node would inline.
struct Tree {
  static constexpr size_t kMany = 4;
  int size = 0;
  int cost = 0;
  int parts = 0;                         // of Inserts, beside their bases
  int64_t widest = 0;                    // the elements of its largest sources in memory
  SmallVector<int, kMany> sources = {};  // which those are, up to kMany
  bool has_smaller = false;              // it reads smaller arrays too
  bool has_totals = false;               // it reads the result of a reduction or scan
  bool is_unrolled = false;              // it reads several elements of a source
  bool has_check = false;
  SmallVector<int, kMaxGathered> gathered = {};  // see kMaxGathered
  int awaited = 0;    // large arrays that it alone reads, and that must all be made first
  int in_parts = -1;  // the node that is to be written in the parts of an Insert that it inlines

  void include(const Tree& other) {
    size += other.size;
    cost += other.cost;
    awaited += other.awaited;
    parts = std::max(parts, other.parts);
    in_parts = std::max(in_parts, other.in_parts);
    has_smaller |=
        other.has_smaller || (widest != other.widest && std::min(widest, other.widest) > 1);
    has_totals |= other.has_totals;
    is_unrolled |= other.is_unrolled;
    has_check |= other.has_check;
    for (const int root : other.gathered) add_once(gathered, root, kMaxGathered);
    if (other.widest > widest) {
      widest = other.widest;
      sources = other.sources;
    } else if (other.widest == widest) {
      for (const int source : other.sources) add_once(sources, source, kMany);
    }
  }
};

// That of a root, to its users.
Tree leaf(const Graph& graph, int n) {
  Tree tree{.size = 1, .widest = graph[n].size(), .sources = {n}};
  if (graph[n].kind() == Kind::Elementwise && graph[n].size() >= kLargeSpace) tree.gathered = {n};
  return tree;
}

struct Demand {
  int uses = 0;           // counted through views
  int64_t sliced = 0;     // elements that are read through views which move them
  bool repeated = false;  // some user reads each element many times
  bool again = false;     // a later evaluation will want it, or a view of all of it
};

// Such as a cast from bfloat16. It is its input that may be worth storing.
bool only_widens(const Graph& graph, const GraphNode& node) {
  return node.kind() == Kind::Elementwise && node.inputs.size() == 1 && node.op->cost <= 1 &&
         size_of(node.dtype) > size_of(graph[node.inputs[0]].dtype);
}

std::vector<Demand> count_demand(const Graph& graph, const Roles& roles) {
  std::vector<Demand> demand(graph.size());
  for (size_t n = graph.size(); n-- > 0;) {
    const GraphNode& node = graph[n];
    const bool passes_on = node.is_view() && !roles[n].is_root;
    const bool stands_for = passes_on || (only_widens(graph, node) && !roles[n].is_root);
    demand[n].again |= node.wanted_again;
    for (const int input : node.inputs) {
      Demand& wanted = demand[input];
      const bool updates = node.kind() == Kind::Scatter && input != node.inputs[0];
      int64_t visited = updates ? graph[node.inputs[1]].size() : node.size();
      if (is_fusing_call(node) || node.kind() == Kind::Insert ||
          (node.op->inlines && input == node.inputs[0]))
        visited = graph[input].size();
      wanted.again |= passes_on && demand[n].again && graph[input].size() <= node.size();
      wanted.uses = std::min(kMaxRechecks + 1, wanted.uses + (stands_for ? demand[n].uses : 1));
      const bool slices = node.kind() == Kind::View && node.size() < graph[input].size();
      wanted.sliced += slices                                ? node.size()
                       : passes_on && node.keeps_positions() ? demand[n].sliced
                                                             : 0;
      wanted.repeated |= visited > graph[input].size() || (stands_for && demand[n].repeated);
    }
  }
  return demand;
}

// The roots that no cost model could do without.
Roles required_roots(const Graph& graph) {
  Roles roles(graph.size());
  for (int n = 0; n < std::ssize(graph); ++n) {
    const GraphNode& node = graph[n];
    roles[n].is_root = node.is_input;
    if (node.kind() == Kind::Scatter || node.kind() == Kind::Result) store(roles[n], true);
    if (node.kind() == Kind::Insert && updates_in_place(graph, roles, n))
      write_in_parts(roles, n, n);
    if (node.kind() != Kind::Call) continue;
    roles[n].is_root = roles[n].row_major = true;
    roles[n].stored |= !node.op->fuses;
    const std::span<const int> operands = call_operands(node);
    const size_t placed = node.stream ? node.stream->panels().size() : operands.size();
    for (const int operand : operands.first(placed)) place_operand(graph, node, operand, roles);
    for (const int loaded : operands.subspan(placed)) {
      if (!graph[loaded].is_input) store(roles[loaded], graph[loaded].is_view());
    }
  }
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (graph[n].is_output) place_output(graph, n, roles);
  }
  return roles;
}

bool worth_sharing(const Graph& graph, const GraphNode& node, const Tree& tree,
                   const Demand& demand) {
  if (only_widens(graph, node)) return false;
  if (demand.repeated && node.size() > 1 && tree.cost > kMaxBroadcastCost) return true;
  if (demand.sliced > 2 * node.size() && tree.cost > kMaxOverlappedCost) return true;
  if (tree.has_check && demand.uses > kMaxRechecks && node.size() < kLargeSpace) return true;
  const bool expands = node.size() >= 2 * tree.widest;  // as a broadcast does, unlike a padding
  if (demand.uses < 2 || expands) return false;
  int read = 0;
  for (const int source : tree.sources) read += size_of(graph[source].dtype);
  const int own = size_of(node.dtype);
  if (tree.is_unrolled || tree.sources.size() == Tree::kMany ||
      (tree.sources.size() > 1 && read > own))
    return true;
  // Users of a total mostly share its kernel, where a root costs no memory. Others, such as an
  // activation and its gradient, would write it and read it back.
  const int saved = tree.has_totals ? 0 : std::clamp(2 * own - read, 0, kMaxBytesSaved);
  return tree.cost > kMaxSharedCost + kCostOfByte * saved;
}

// A few terms that lie far apart, such as a mix of residual streams. Unrolled, the sum fuses with
// work along its other axes, but no longer with work along its own.
bool worth_unrolling(const Graph& graph, const Roles& roles, const GraphNode& node,
                     const Tree& terms, const Demand& demand) {
  const GraphNode& input = graph[node.inputs[0]];
  const int64_t count = input.size() / node.size();
  const auto is_computed = [&](int n) { return !arrives_in_memory(graph[n], roles[n]); };
  return count <= kMaxUnrolled && count * terms.size < kMaxInlinedNodes && !demand.repeated &&
         row_major_strides(input.shape)[axes_of(node).back()] >= kMinUnrolledWidth &&
         (terms.has_smaller || std::ranges::none_of(terms.sources, is_computed));
}

bool worth_keeping(const GraphNode& node, const Tree& tree, const Demand& demand) {
  const bool expands = node.size() > tree.widest;
  const bool trivial = node.is_view() || tree.cost == 0;
  return demand.again && !trivial && (!expands || tree.cost > kMaxBroadcastCost);
}

// Stores the input of `n` that waits for most, if `n` would wait for too many.
void limit_awaited(const Graph& graph, int n, Roles& roles, std::vector<Tree>& trees) {
  const auto awaited = [&](int input) { return trees[input].awaited; };
  int total = 0;
  for (const int input : graph[n].inputs) total += awaited(input);
  if (total <= kMaxAwaited) return;
  const int input = std::ranges::max(graph[n].inputs, {}, awaited);
  if (awaited(input) < 2 || graph[input].is_view() || trees[input].in_parts >= 0) return;
  store(roles[input], false);
  roles[input].ends_kernel = true;
  trees[input] = leaf(graph, input);
  trees[input].awaited = 1;
}

// The tree of an Insert, once its costly inputs are roots.
Tree with_parts_as_roots(const Graph& graph, int n, Roles& roles, std::vector<Tree>& trees) {
  Tree tree{.size = 1, .cost = graph[n].op->cost};
  for (const int input : graph[n].inputs) {
    Tree& part = trees[input];
    int below = input;
    while (graph[below].is_view() && graph[below].keeps_positions()) below = graph[below].inputs[0];
    if (part.cost > kMaxBroadcastCost && !graph[below].is_view() && part.in_parts < 0) {
      roles[below].is_root = true;
      part = trees[below] = leaf(graph, below);
    }
    tree.include(part);
  }
  tree.parts += static_cast<int>(graph[n].inputs.size());
  return tree;
}

}  // namespace

Roles choose_fusion_roots(const Graph& graph, const Target& target, Inlining inlining) {
  const bool fuse = inlining != Inlining::Nothing;
  Roles roles = required_roots(graph);
  const std::vector<Demand> demand = count_demand(graph, roles);
  const std::vector<int> sole_users = find_sole_users(graph);
  std::vector<Tree> trees(graph.size());
  for (int n = 0; n < std::ssize(graph); ++n) {
    const GraphNode& node = graph[n];
    Role& role = roles[n];
    if (fuse && node.kind() == Kind::Elementwise) limit_awaited(graph, n, roles, trees);
    Tree tree{1, node.is_view() || node.inputs.empty() ? 0 : node.op->cost};
    tree.has_check = node.kind() == Kind::Check;
    for (const int input : node.inputs) {
      tree.include(trees[input]);
      if (graph[input].size() == node.size())
        role.follows = std::max(role.follows, roles[input].follows);
    }
    const bool is_in_place = updates_in_place(graph, roles, n);
    if (is_in_place) prepare_donation(graph, roles, n, target);
    if (node.kind() == Kind::Insert) {
      tree.parts += static_cast<int>(node.inputs.size()) - (has_base(graph, node) ? 1 : 0);
      if (is_in_place || has_too_many_parts(graph, node, tree.parts, tree.cost, inlining)) {
        const int last =
            fuse && !has_base(graph, node) ? last_elementwise_user(graph, roles, sole_users, n) : n;
        write_in_parts(roles, last, n);
        if (last != n) tree = {.size = 1, .widest = node.size(), .in_parts = last};
      } else if (has_costly_parts(graph, node, tree.cost, inlining)) {
        tree = with_parts_as_roots(graph, n, roles, trees);
      }
    }
    if (node.kind() == Kind::Reduce) {
      role.unrolled =
          fuse && node.size() > 0 && worth_unrolling(graph, roles, node, tree, demand[n]);
      role.follows = role.unrolled ? -1 : n;
    }
    if (role.unrolled) {
      const auto count = static_cast<int>(graph[node.inputs[0]].size() / node.size());
      tree.size *= count;
      tree.cost *= count;
      tree.is_unrolled = true;
    }
    tree.widest = std::min(tree.widest, node.size());  // all that a slice or gather reads
    role.is_root |= runs_along_rows(node, role);
    role.size = tree.size;
    if (is_fusing_call(node)) role.follows = -1;

    const bool computes = !node.is_view() && !node.inputs.empty();
    if (!node.is_input && !role.alias && worth_keeping(node, tree, demand[n]))
      store(role, !node.wanted_again && role.preferred.empty());
    role.is_root |= computes && (!fuse || worth_sharing(graph, node, tree, demand[n]));
    if (tree.size > kMaxInlinedNodes && !role.alias) {
      role.is_root = true;
      role.row_major |= node.is_view();  // it may be the operand of a call that runs later
    }
    role.runs_early = tree.gathered.size() == kMaxGathered && node.kind() == Kind::Elementwise &&
                      node.size() <= tree.widest && tree.in_parts < 0 && !tree.has_totals;
    role.is_root |= role.runs_early;
    if (role.is_root && tree.in_parts > n)  // the parts then go no further
      write_in_parts(roles, n, std::exchange(roles[tree.in_parts].insert, -1));
    trees[n] = role.is_root ? leaf(graph, n) : tree;
    trees[n].has_totals |= runs_along_rows(node, role);
    if (node.kind() == Kind::Call && !node.op->fuses && node.bytes() >= kLeastAwaitedBytes)
      trees[n].awaited = 1;
    if (demand[n].uses > 1) trees[n].awaited = 0;
  }
  alias_kept_views(graph, roles);
  return roles;
}

std::vector<bool> array_flags(const Graph& graph, const Roles& roles) {
  std::vector<bool> has_array(graph.size());
  for (size_t n = 0; n < graph.size(); ++n) has_array[n] = graph[n].is_input || roles[n].stored;
  return has_array;
}

}  // namespace vj
