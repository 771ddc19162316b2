#include "schedule/parts.h"

#include <algorithm>

#include "schedule/space.h"
#include "schedule/tally.h"

namespace vj {
namespace {

// Of Inserts that are inlined, whose parts are all tried for each element.
constexpr int kMaxInlinedParts = 8, kMaxPartsCost = 48;
constexpr int64_t kInterleavedBytes = 128;  // shorter parts would be written as part sectors
constexpr int64_t kSmallUpdate = 4;         // is at most one in this many elements
constexpr int kMaxCostlyParts = 4;  // that are inlined before it is known whether they unroll
constexpr int kMaxUsersInParts = 24;
constexpr int kStoringCost = 100;  // in instructions, of writing an element and reading it again

// The root whose elements the first input of an Insert or Scatter has, in order; or -1.
int base_array(const Graph& graph, const Roles& roles, int update) {
  int base = graph[update].inputs[0];
  while (!roles[base].is_root && graph[base].is_view() && graph[base].keeps_positions())
    base = graph[base].inputs[0];
  return roles[base].is_root && graph[base].size() == graph[update].size() ? base : -1;
}

bool is_small_update(const Graph& graph, const GraphNode& node) {
  int64_t updated = 0;
  for (const int input : std::span(node.inputs).subspan(1))
    updated = std::max(
        updated, node.kind() == Kind::Insert ? updated + graph[input].size() : graph[input].size());
  return has_base(graph, node) && updated * kSmallUpdate <= node.size();
}

bool has_equal_parts(const Graph& graph, const GraphNode& node) {
  return std::ranges::all_of(
      node.inputs, [&](int input) { return graph[input].shape == graph[node.inputs[0]].shape; });
}

// Whether the two never meet, as their coordinates along some axis of the array show.
bool lie_apart(const Address& a, const Address& b, const Axes& axes, const Shape& shape) {
  for (size_t d = 0; d < shape.size(); ++d) {
    Layout along{0, Dims(shape.size(), 0)};
    along.strides[d] = 1;
    const std::optional<Address> first = compose(a, axes, shape, along).address,
                                 second = compose(b, axes, shape, along).address;
    if (!first || !second) continue;
    const auto [low, high] = bounds_of(*first, axes);
    const auto [lowest, highest] = bounds_of(*second, axes);
    if (high < lowest || highest < low) return true;
  }
  return false;
}

// Whether the one part of an Insert can be computed from its base as that is overwritten.
// Another user of the part would need the old base too.
bool can_read_donor(const Graph& graph, int n, int base, const NodesBelow& below,
                    const Target& target) {
  if (graph[n].kind() != Kind::Insert || graph[n].inputs.size() > 2 || graph[n].shares_part ||
      std::ranges::any_of(below.inlined, [&](int other) { return graph[other].is_wanted(); }))
    return false;
  std::vector<bool> has_array(graph.size());
  for (const int array : below.arrays) has_array[array] = true;
  const Kernel part = lower_input(graph, {has_array}, n, 1);
  const SelfRead read = self_read(part, base, graph[n].shape);
  return read == SelfRead::Apart ||
         (read == SelfRead::InPlace && can_run_uninterrupted(work_of(part), target));
}

}  // namespace

SelfRead self_read(const Kernel& part, int base, const Shape& shape) {
  const Address& written = part.stores.front().address;
  SelfRead found = SelfRead::Apart;
  for (const Value& load : part.values) {
    if (load.code != Opcode::Load || load.node != base) continue;
    if (!load.inputs.empty() || !written.indirections.empty()) return SelfRead::Across;
    if (lie_apart(load.address, written, part.axes, shape)) continue;
    // A thread with no element of its own may read another's, and must raise no fault for that.
    if (load.address != written || part.count(Opcode::Check) > 0) return SelfRead::Across;
    found = SelfRead::InPlace;
  }
  return found;
}

bool updates_in_place(const Graph& graph, const Roles& roles, int n) {
  if (graph[n].kind() != Kind::Insert && graph[n].kind() != Kind::Scatter) return false;
  const int base = base_array(graph, roles, n);
  return base >= 0 && is_small_update(graph, graph[n]) &&
         (graph[n].size() >= kLargeSpace || roles[base].in_parts());
}

void write_in_parts(Roles& roles, int n, int insert) {
  store(roles[n], true);
  roles[n].insert = insert;
}

void prepare_donation(const Graph& graph, Roles& roles, int n, const Target& target) {
  const int base = base_array(graph, roles, n);
  roles[base].row_major = true;
  const auto is_root = [&](int other) { return roles[other].is_root; };
  for (const int input : std::span(graph[n].inputs).subspan(1)) {
    if (is_root(input) || roles[input].alias) continue;
    const NodesBelow below = nodes_below(graph, {input}, is_root);
    if (below.arrays.contains(base) && !can_read_donor(graph, n, base, below, target))
      store(roles[input], false);
  }
}

// Inlined, its parts need no memory of their own and fuse with its users. But each costs every
// element a test, and its work too, unless equal parts let an axis be unrolled.
bool has_too_many_parts(const Graph& graph, const GraphNode& node, int parts, int cost,
                        Inlining inlining) {
  if (inlining == Inlining::Inserts && node.size() >= kLargeSpace) return parts > kMaxJoinedAxis;
  const GraphNode& last = graph[node.inputs.back()];
  const Box slice = slice_of(node, node.inputs.size() - 1);
  int64_t run = size_of(node.dtype);  // in bytes
  for (size_t d = slice.size(); d-- > 0 && slice[d].step == 1;) {
    run *= slice[d].count;
    if (slice[d].count < node.shape[d]) break;
  }
  const bool is_interleaved =
      run < kInterleavedBytes && last.size() * kMaxJoinedAxis >= node.size();
  if (parts > (is_interleaved ? kMaxJoinedAxis : kMaxInlinedParts)) return true;
  return node.size() >= kLargeSpace && !has_base(graph, node) && !is_interleaved &&
         cost > kMaxPartsCost && !has_equal_parts(graph, node);
}

bool has_costly_parts(const Graph& graph, const GraphNode& node, int cost, Inlining inlining) {
  if (node.size() < kLargeSpace || has_base(graph, node) || cost <= kStoringCost) return false;
  // Neither is worth it if the parts can be told apart by unrolling an axis.
  int64_t steps = has_equal_parts(graph, node) ? std::ssize(node.inputs) : INT64_MAX;
  const auto [joined, _] = std::ranges::mismatch(node.shape, graph[node.inputs.back()].shape);
  if (joined != node.shape.end()) steps = std::min(steps, *joined);
  return steps > (inlining == Inlining::Inserts ? kMaxJoinedAxis : kMaxCostlyParts);
}

std::vector<int> find_sole_users(const Graph& graph) {
  std::vector<int> users(graph.size(), 0);  // the first node uses none
  for (int n = 0; n < std::ssize(graph); ++n) {
    for (const int input : graph[n].inputs) users[input] = users[input] == 0 ? n : -1;
  }
  std::ranges::replace(users, 0, -1);
  return users;
}

int last_elementwise_user(const Graph& graph, const Roles& roles, std::span<const int> sole_users,
                          int insert) {
  int n = insert;
  for (int count = 0; !roles[n].stored; ++count) {
    if (graph[n].wanted_again || count == kMaxUsersInParts || (n = sole_users[n]) < 0)
      return insert;
    const GraphNode& user = graph[n];
    if (user.size() != graph[insert].size() || roles[n].alias ||
        (user.kind() != Kind::Elementwise && !user.keeps_positions()))
      return insert;
  }
  return roles[n].in_parts() ? insert : n;
}

}  // namespace vj
