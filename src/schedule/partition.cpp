#include "schedule/partition.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "schedule/mergeable_dag.h"
#include "schedule/regroup.h"
#include "schedule/space.h"

namespace vj {
namespace {

constexpr size_t kSiblingsTried = 4;

class Partitioner {
 public:
  Partitioner(const Graph& graph, Roles& roles, const Target& target)
      : graph_(graph),
        roles_(roles),
        rules_(graph, roles, target),
        groups_(graph.size()),
        owner_(graph.size()),
        is_large_(graph.size()),
        dag_(static_cast<int>(graph.size())) {
    std::iota(owner_.begin(), owner_.end(), 0);
    for (int n = 0; n < std::ssize(graph); ++n) {
      if (!roles[n].is_root || graph[n].is_input) continue;
      if (graph[n].kind() == Kind::Result) {
        owner_[n] = graph[n].inputs[0];
        continue;
      }
      roots_.push_back(n);
      groups_[n] = {{n}, space_of(graph, roles, n)};
      is_large_[n] = point_count(groups_[n].space) >= kLargeSpace ? 1 : 0;
      for (const Use& use : rules_.uses(n)) {
        if (!graph[use.producer].is_input) dag_.connect(owner_[use.producer], n);
      }
    }
    order_roots();
  }

  // Tries the pairs in which at least so many roots are large.
  void merge_all(int large_roots) {
    large_roots_ = large_roots;
    merge_producers();
    merge_siblings();
  }

  // Latest producer first: an earlier one may only be reachable without a cycle once that is done.
  void merge_producers() {
    for (const int root : roots_) {
      std::vector<int> producers = map_to_vector(rules_.uses(root), &Use::producer);
      std::ranges::sort(producers, std::greater(), [&](int n) { return dag_.position(owner_[n]); });
      for (const int producer : producers) try_merge(producer, root);
    }
  }

  void merge_siblings() {
    std::map<Use, std::vector<int>> readers;
    for (const int root : roots_) {
      for (const Use& use : rules_.uses(root)) {
        const auto repeats = [](const StridedDim& dim) { return dim.stride == 0; };
        if (!use.affine || std::ranges::any_of(use.pattern, repeats)) continue;
        if (use.offset != 0 && graph_[root].kind() != Kind::Reduce) continue;
        std::vector<int>& others = readers[use];
        for (size_t i = 0; i < std::min(others.size(), kSiblingsTried); ++i) {
          try_merge(others[others.size() - 1 - i], root);
        }
        others.push_back(root);
      }
    }
  }

  // Notes why each group is apart from those that it reads from, or if there are none, from the
  // last to read the same array.
  void find_boundaries(bool fuse) {
    std::map<int, int> last_readers;  // by array
    for (const int leader : leaders()) {
      std::vector<Boundary> found, beside;
      std::set<int> met{leader};
      for (const int root : groups_[leader].roots) {
        for (const Use& use : rules_.uses(root)) {
          const int array = use.producer;
          if (!graph_[array].is_input) {
            if (met.insert(owner_[array]).second)
              found.push_back(boundary(array, array, root, fuse));
            continue;
          }
          const int reader =
              std::exchange(last_readers.try_emplace(array, root).first->second, root);
          if (owner_[reader] != leader && beside.empty() && graph_[array].size() > 1)
            beside.push_back(boundary(array, reader, root, fuse));
        }
      }
      groups_[leader].boundaries = found.empty() ? std::move(beside) : std::move(found);
    }
  }

  std::vector<Group> finish() && {
    for (const int root : roots_) {
      for (const Use& use : rules_.uses(root)) {
        if (owner_[use.producer] == owner_[root]) continue;
        roles_[use.producer].stored = true;
        groups_[owner_[root]].reads.push_back(use.producer);
      }
    }
    return map_to_vector(leaders(), [&](int leader) { return std::move(groups_[leader]); });
  }

 private:
  // Kernels fill up in this order. It is the graph's, but for the roots that run early.
  void order_roots() {
    std::vector<int> after(graph_.size());
    for (const int root : roots_) {
      after[root] = roles_[root].runs_early ? 0 : root;
      for (const Use& use : rules_.uses(root))
        after[root] = std::max(after[root], after[owner_[use.producer]]);
    }
    std::ranges::stable_sort(roots_, {}, [&](int root) { return after[root]; });
  }

  // The root that stands for each group, in an order that they can run in.
  std::vector<int> leaders() const {
    std::vector<int> found;
    std::ranges::copy_if(roots_, std::back_inserter(found), [&](int n) { return owner_[n] == n; });
    std::ranges::sort(found, {}, [&](int n) { return dag_.position(n); });
    return found;
  }

  // The groups of two roots as one kernel, whatever runs between them.
  std::variant<Group, BoundaryReason> merged_groups(int a, int b) {
    if (arrives_in_memory(graph_[a], roles_[a])) return BoundaryReason::AfterCall;
    if (arrives_in_memory(graph_[b], roles_[b])) return BoundaryReason::BeforeCall;
    return rules_.merge(groups_[owner_[a]], groups_[owner_[b]]);
  }

  void try_merge(int a, int b) {
    const int kept = owner_[a];
    const int gone = owner_[b];
    if (kept == gone || is_large_[a] + is_large_[b] < large_roots_) return;
    auto outcome = merged_groups(a, b);
    Group* merged = std::get_if<Group>(&outcome);
    if (merged == nullptr || !dag_.merge(kept, gone)) return;
    for (const int root : groups_[gone].roots) owner_[root] = kept;
    groups_[kept] = std::move(*merged);
  }

  // `root` if it is wanted, or else another of its group that is.
  template <class F>
  int root_like(int root, F is_wanted) const {
    if (is_wanted(root)) return root;
    const std::vector<int>& roots = groups_[owner_[root]].roots;
    const auto found = std::ranges::find_if(roots, is_wanted);
    return found == roots.end() ? root : *found;
  }

  Boundary boundary(int array, int earlier, int later, bool fuse) {
    if (!fuse) return {array, earlier, later, BoundaryReason::Unfused};
    const auto outcome = merged_groups(earlier, later);
    if (std::holds_alternative<Group>(outcome)) {
      const bool is_direct = dag_.can_merge(owner_[earlier], owner_[later]);
      return {array, earlier, later, is_direct ? BoundaryReason::Missed : BoundaryReason::Detour};
    }
    const BoundaryReason reason = std::get<BoundaryReason>(outcome);
    const auto about = [&](auto is_wanted) {
      return Boundary{array, root_like(earlier, is_wanted), root_like(later, is_wanted), reason};
    };
    if (graph_[later].kind() == Kind::Call && reason != BoundaryReason::AfterCall)
      return {array, earlier, later, BoundaryReason::BeforeCall};
    if (reason == BoundaryReason::Positions) return {array, earlier, later, reason};
    if (reason == BoundaryReason::Directions)
      return about([&](int n) { return graph_[n].kind() == Kind::Scan; });
    if (reason != BoundaryReason::AfterCall && reason != BoundaryReason::BeforeCall)
      return about([&](int n) { return runs_along_rows(graph_[n], roles_[n]); });
    const auto is_call = [&](int n) {
      return graph_[n].kind() == Kind::Call || graph_[n].kind() == Kind::Scatter ||
             roles_[n].in_parts();
    };
    if (graph_[earlier].kind() == Kind::Result) earlier = owner_[earlier];
    Boundary found = about(is_call);
    if (!is_call(found.earlier)) found.reason = BoundaryReason::BeforeCall;
    return found;
  }

  const Graph& graph_;
  Roles& roles_;
  FusionRules rules_;
  std::vector<int> roots_;
  // The rest is by node.
  std::vector<Group> groups_;
  std::vector<int> owner_;     // the root whose group it is in
  std::vector<int> is_large_;  // its own space
  MergeableDag dag_;
  int large_roots_ = 0;
};

}  // namespace

std::vector<Group> partition(const Graph& graph, Roles& roles, const Target& target,
                             PlanOptions options) {
  Partitioner partitioner(graph, roles, target);
  if (options.fuse) {
    // A merge with a small kernel saves little, and could stand in the way of a large one.
    if (std::ranges::any_of(graph,
                            [](const GraphNode& node) { return node.size() >= kLargeSpace; })) {
      partitioner.merge_all(2);
      partitioner.merge_all(1);
    }
    partitioner.merge_all(0);
  }
  if (options.explains) partitioner.find_boundaries(options.fuse);
  const std::vector<bool> required = array_flags(graph, roles);
  std::vector<Group> groups = std::move(partitioner).finish();
  if (options.fuse) regroup(groups, graph, roles, required, target, options);
  return groups;
}

}  // namespace vj
