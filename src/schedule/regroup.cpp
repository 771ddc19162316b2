#include "schedule/regroup.h"

#include "base/host.h"
#include "schedule/space.h"
#include "schedule/unroll.h"

namespace vj {
namespace {

constexpr double kWorthRegrouping = 0.95;  // of the time before
constexpr size_t kMaxReaders = 4;          // that compute an array again
constexpr size_t kPartnersTried = 3;       // for each array
constexpr size_t kMaxRegroupedArrays = 24, kMaxRegroupedNodes = 1000;
constexpr int kRegroupingRounds = 2;

// A group, in the form that the moves work on.
struct Draft {
  std::vector<Statements> parts;  // with nothing unrolled. None once it is gone, or if it is fixed
  std::vector<int> reads;
  Residence residence = Residence::Any;
  Unroller::Choice choice = {{}, 0};
};

class Regrouper {
 public:
  Regrouper(std::vector<Group>& groups, const Graph& graph, Roles& roles,
            const std::vector<bool>& required, const Target& target, PlanOptions options)
      : least_size_(options.least_regrouped),
        groups_(groups),
        graph_(graph),
        roles_(roles),
        required_(required),
        has_array_(array_flags(graph, roles)),
        unroller_(graph, roles, target, has_array_, options.ranks.unrolling),
        makers_(graph.size(), -1),
        readers_(graph.size()) {
    for (const Group& group : groups) {
      host.poll();
      const int t = static_cast<int>(drafts_.size());
      std::optional<Draft> draft;
      if (can_change(group)) draft = planned(region_of(graph, roles, group).parts, group.residence);
      if (draft) unroller_.commit(draft->choice.region);
      drafts_.emplace_back();
      is_fixed_.push_back(!draft);
      place(t, draft ? std::move(*draft) : Draft{{}, group.reads});
      for (const int root : group.roots) makers_[root] = t;
    }
    for (size_t n = 0; n < graph.size(); ++n) {
      if (graph[n].kind() == Kind::Result) makers_[n] = makers_[graph[n].inputs[0]];
    }
  }

  void run() {
    for (int round = 0; round < kRegroupingRounds; ++round) {
      bool has_changed = false;
      for (int t = static_cast<int>(drafts_.size()); t-- > 0;) has_changed |= try_recomputing(t);
      for (int t = 0; t < std::ssize(drafts_); ++t) has_changed |= try_joining(t);
      if (!has_changed) break;
    }
    std::vector<Group> groups;
    for (size_t t = 0; t < drafts_.size(); ++t) {
      if (is_fixed_[t] || !drafts_[t].parts.empty()) groups.push_back(finished(t));
    }
    groups_ = std::move(groups);
  }

 private:
  // Rows that take several passes have schedules that the costs do not cover.
  bool can_change(const Group& group) const {
    const auto is_special = [&](int n) {
      return graph_[n].kind() == Kind::Call || graph_[n].kind() == Kind::Scan ||
             roles_[n].ends_kernel || arrives_in_memory(graph_[n], roles_[n]);
    };
    return point_count(group.space) >= least_size_ && group.residence != Residence::Block &&
           group.residence != Residence::Plane && std::ranges::none_of(group.roots, is_special) &&
           (group.passes <= 1 || row_length(group.space) <= kMaxUnrolledRow);
  }

  bool can_inline(int n) const {
    const GraphNode& node = graph_[n];
    return node.kind() != Kind::Reduce ||
           graph_[node.inputs[0]].size() <= kMaxUnrolledRow * node.size();
  }

  // The draft for these parts, without what their stored roots do not need.
  std::optional<Draft> planned(std::vector<Statements> parts, Residence residence) {
    std::set<int> members;
    for (Statements& part : parts) {
      for (Statements::Root& root : part.roots) {
        root.stored = has_array_[root.node];
        members.insert(root.node);
      }
    }
    Draft draft;
    for (Statements& part : parts) {
      std::vector<int> stored;
      for (const Statements::Root& root : part.roots) {
        if (root.stored) stored.push_back(root.node);
      }
      const auto [inlined, arrays] =
          nodes_below(graph_, stored, [&](int n) { return has_array_[n] && !members.contains(n); });
      std::erase_if(part.roots,
                    [&, &inlined = inlined](auto& root) { return !inlined.contains(root.node); });
      const auto is_possible = [&](int n) {
        return can_inline(n) || std::ranges::count(part.roots, n, &Statements::Root::node) > 0;
      };
      if (inlined.size() > kMaxRegroupedNodes || !std::ranges::all_of(inlined, is_possible))
        return std::nullopt;
      draft.reads.insert(draft.reads.end(), arrays.begin(), arrays.end());
      if (!stored.empty()) draft.parts.push_back(std::move(part));
    }
    sort_unique(draft.reads);
    if (draft.parts.empty()) return draft;
    if (draft.reads.size() > kMaxRegroupedArrays) return std::nullopt;
    draft.residence = residence;
    std::optional<Unroller::Choice> choice = unroller_.choose(draft.parts, residence);
    if (!choice) return std::nullopt;
    draft.choice = std::move(*choice);
    return draft;
  }

  void place(int t, Draft draft) {
    for (const int n : drafts_[t].reads) readers_[n].erase(t);
    drafts_[t] = std::move(draft);
    for (const int n : drafts_[t].reads) readers_[n].insert(t);
    for_each_stored(t, [&](int n) { makers_[n] = t; });
  }

  template <class F>
  void for_each_stored(int t, F f) const {
    for (const Statements& part : drafts_[t].parts) {
      for (const Statements::Root& root : part.roots) {
        if (root.stored) f(root.node);
      }
    }
  }

  // Each array of a kernel by itself, and before that all of them, which removes the kernel.
  bool try_recomputing(int t) {
    std::vector<int> arrays;
    for_each_stored(t, [&](int n) {
      if (!required_[n] && can_inline(n)) arrays.push_back(n);
    });
    if (arrays.size() > 1 && try_dropping(t, arrays)) return true;
    bool has_changed = false;
    for (const int n : arrays) has_changed |= try_dropping(t, {n});
    return has_changed;
  }

  bool try_dropping(int maker, const std::vector<int>& arrays) {
    std::vector<int> affected;
    for (const int n : arrays)
      affected.insert(affected.end(), readers_[n].begin(), readers_[n].end());
    sort_unique(affected);
    if (affected.size() > kMaxReaders ||
        std::ranges::any_of(affected, [&](int t) { return is_fixed_[t]; }))
      return false;
    affected.push_back(maker);
    host.poll();

    for (const int n : arrays) has_array_[n] = false;
    double budget = 0;
    for (const int t : affected) budget += kWorthRegrouping * drafts_[t].choice.time;
    std::vector<Draft> changed;
    for (const int t : affected) {
      std::optional<Draft> draft = planned(drafts_[t].parts, drafts_[t].residence);
      if (!draft || (budget -= draft->choice.time) < 0) {
        if (affected.size() == 3 && try_joining_readers(affected[0], affected[1], maker, arrays))
          return true;
        for (const int n : arrays) has_array_[n] = true;
        return false;
      }
      changed.push_back(std::move(*draft));
    }
    for (const int n : arrays) roles_[n].stored = false;
    for (size_t i = 0; i < affected.size(); ++i) place(affected[i], std::move(changed[i]));
    return true;
  }

  // Two readers that would each compute the dropped arrays again may share that work as one kernel.
  bool try_joining_readers(int earlier, int later, int maker, const std::vector<int>& dropped) {
    const std::optional<int> at = joint_place(earlier, later);
    const auto is_kept = [&](const Statements& part) {
      return std::ranges::any_of(part.roots,
                                 [&](const auto& root) { return has_array_[root.node]; });
    };
    if (!at || std::ranges::any_of(drafts_[maker].parts, is_kept)) return false;
    std::optional<Draft> draft = planned(parts_of(earlier, later), Residence::Any);
    double before = 0;
    for (const int t : {maker, earlier, later}) before += drafts_[t].choice.time;
    if (!draft || draft->choice.time > kWorthRegrouping * before) return false;
    for (const int n : dropped) roles_[n].stored = false;
    place(maker, {});
    join(earlier + later - *at, *at, std::move(*draft));
    return true;
  }

  std::vector<Statements> parts_of(int earlier, int later) const {
    std::vector<Statements> parts = drafts_[earlier].parts;
    parts.insert(parts.end(), drafts_[later].parts.begin(), drafts_[later].parts.end());
    return parts;
  }

  void join(int gone, int at, Draft both) {
    place(gone, {});
    place(at, std::move(both));
    std::ranges::copy(groups_[gone].boundaries, std::back_inserter(groups_[at].boundaries));
  }

  // Where the two could run as one: at the earlier, at the later, or nowhere.
  std::optional<int> joint_place(int earlier, int later) const {
    bool is_awaited = false;
    for_each_stored(earlier, [&](int n) {
      is_awaited |= !readers_[n].empty() && *readers_[n].begin() < later;
    });
    if (!is_awaited) return later;
    const auto is_ready = [&](int n) { return makers_[n] <= earlier; };
    if (std::ranges::all_of(drafts_[later].reads, is_ready)) return earlier;
    return std::nullopt;
  }

  std::optional<int> try_joining(int earlier, int later) {
    const std::optional<int> at = joint_place(earlier, later);
    if (!at) return std::nullopt;
    host.poll();
    std::vector<int> inner;  // arrays that nothing else would read
    for_each_stored(earlier, [&](int n) {
      if (!required_[n] && readers_[n] == std::set{later}) inner.push_back(n);
    });
    for (const int n : inner) has_array_[n] = false;
    std::optional<Draft> draft = planned(parts_of(earlier, later), Residence::Any);
    const double before = drafts_[earlier].choice.time + drafts_[later].choice.time;
    const bool pays = draft && draft->choice.time <= kWorthRegrouping * before;
    for (const int n : inner) has_array_[n] = roles_[n].stored = !pays;
    if (!pays) return std::nullopt;
    join(earlier + later - *at, *at, std::move(*draft));
    return at;
  }

  bool try_joining(int t) {
    std::set<int, std::greater<>> partners;
    for (const int n : drafts_[t].parts.empty() ? std::vector<int>() : drafts_[t].reads) {
      if (graph_[n].size() < least_size_) continue;
      if (makers_[n] >= 0) partners.insert(makers_[n]);
      auto reader = readers_[n].find(t);
      for (size_t i = 0; i < kPartnersTried && reader != readers_[n].begin(); ++i)
        partners.insert(*--reader);
    }
    bool has_joined = false;
    for (const int partner : partners) {
      if (drafts_[partner].parts.empty()) continue;
      const std::optional<int> at = try_joining(partner, t);
      has_joined |= at.has_value();
      t = at.value_or(t);
    }
    return has_joined;
  }

  Group finished(size_t t) {
    Group group = std::move(groups_[t]);
    if (is_fixed_[t]) return group;
    Draft& draft = drafts_[t];
    group.roots.clear();
    for (const Statements& part : draft.parts) {
      for (const Statements::Root& root : part.roots) group.roots.push_back(root.node);
    }
    sort_unique(group.roots);
    std::erase_if(group.boundaries, [&](const Boundary& boundary) {
      return !std::ranges::binary_search(draft.reads, boundary.array);
    });
    group.region = std::move(draft.choice.region);
    group.reads = std::move(draft.reads);
    group.parts = std::move(draft.parts);
    group.time = draft.choice.time;
    return group;
  }

  int64_t least_size_;
  std::vector<Group>& groups_;
  const Graph& graph_;
  Roles& roles_;
  const std::vector<bool>& required_;
  std::vector<bool> has_array_;
  Unroller unroller_;
  // In the order that they run.
  std::vector<Draft> drafts_;
  std::vector<bool> is_fixed_;
  // By node.
  std::vector<int> makers_;
  std::vector<std::set<int>> readers_;
};

}  // namespace

void regroup(std::vector<Group>& groups, const Graph& graph, Roles& roles,
             const std::vector<bool>& required, const Target& target, PlanOptions options) {
  const auto is_large = [&](const Group& group) {
    return point_count(group.space) >= options.least_regrouped;
  };
  if (std::ranges::any_of(groups, is_large))
    Regrouper(groups, graph, roles, required, target, options).run();
}

}  // namespace vj
