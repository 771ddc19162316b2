#include "schedule/partition.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "schedule/order.h"
#include "schedule/trace.h"

namespace vj {
namespace {

constexpr int kMaxKernelNodes = 320;  // bounds compile time and register pressure
constexpr int kMaxKernelArrays = 24;  // likewise, for arrays read or written
constexpr int kMaxSweeps = 6;
constexpr size_t kSiblingsTried = 4;

// A tile that is walked more than once cannot be split between blocks. That pays if the tile is
// short, or if there are tiles enough to fill the device.
constexpr int64_t kShortRow = 32768, kManyRows = 64;
constexpr int64_t kShortColumn = 1024, kManyColumns = 8192;

// How an anchor reads another, as the consumer's own space is walked in row-major order.
struct Use {
  int producer;
  bool affine;  // and starting at the first element
  std::vector<Run> pattern;

  auto operator<=>(const Use&) const = default;
};

std::vector<Run> pattern_of(const Axes& axes, const Address& address) {
  return coalesce(sizes_of(axes), address.steps);
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, Roles& roles)
      : graph_(graph),
        roles_(roles),
        uses_(graph.size()),
        groups_(graph.size()),
        owner_(graph.size()),
        sweeps_(graph.size()),
        dag_(static_cast<int>(graph.size())) {
    std::iota(owner_.begin(), owner_.end(), 0);
    for (int n = 0; n < std::ssize(graph); ++n) {
      if (!roles[n].anchor || graph[n].is_input) continue;
      anchors_.push_back(n);
      groups_[n] = {{n}, space_of(graph, n)};
      uses_[n] = graph[n].kind() == Kind::Call ? operands_of(n) : loads_of(n);
      for (const Use& use : uses_[n]) {
        if (!graph[use.producer].is_input) dag_.connect(use.producer, n);
      }
    }
  }

  // Latest producer first: an earlier one may only be reachable without a cycle once that is done.
  void merge_producers() {
    for (const int anchor : anchors_) {
      std::vector<int> producers;
      for (const Use& use : uses_[anchor]) producers.push_back(use.producer);
      std::sort(producers.begin(), producers.end(),
                [&](int a, int b) { return dag_.position(owner_[a]) > dag_.position(owner_[b]); });
      for (const int producer : producers) try_merge(producer, anchor);
    }
  }

  void merge_siblings() {
    std::map<Use, std::vector<int>> readers;
    for (const int anchor : anchors_) {
      for (const Use& use : uses_[anchor]) {
        const auto repeats = [](const Run& run) { return run.stride == 0; };
        if (!use.affine || std::any_of(use.pattern.begin(), use.pattern.end(), repeats)) continue;
        std::vector<int>& others = readers[use];
        for (size_t i = 0; i < std::min(others.size(), kSiblingsTried); ++i) {
          try_merge(others[others.size() - 1 - i], anchor);
        }
        others.push_back(anchor);
      }
    }
  }

  std::vector<Group> finish() && {
    std::vector<int> leaders;
    for (const int anchor : anchors_) {
      if (owner_[anchor] == anchor) leaders.push_back(anchor);
      for (const Use& use : uses_[anchor]) {
        if (owner_[use.producer] != owner_[anchor]) roles_[use.producer].stored = true;
      }
    }
    std::sort(leaders.begin(), leaders.end(),
              [&](int a, int b) { return dag_.position(a) < dag_.position(b); });
    std::vector<Group> groups;
    groups.reserve(leaders.size());
    for (const int leader : leaders) groups.push_back(std::move(groups_[leader]));
    return groups;
  }

 private:
  std::vector<Use> operands_of(int call) const {
    std::vector<Use> uses;
    for (const int operand : graph_[call].inputs) {
      if (is_scalar_constant(graph_[operand])) continue;
      const std::optional<Alias>& alias = roles_[operand].alias;
      uses.push_back({alias ? alias->base : operand, false, {}});
    }
    return uses;
  }

  std::vector<Use> loads_of(int anchor) const {
    const Kernel kernel = trace(graph_, roles_, {&anchor, 1}, groups_[anchor].space);
    std::vector<Use> uses;
    for (const Value& value : kernel.values) {
      if (value.code != Value::Code::Load) continue;
      uses.push_back({value.node, value.is_direct_load() && value.address.offset == 0,
                      pattern_of(kernel.axes, value.address)});
    }
    return uses;
  }

  bool is_fusible(int n) const { return !graph_[n].is_input && graph_[n].kind() != Kind::Call; }

  // Whether `n` is computed at each point of `space`, rather than once for each tile.
  bool walks_tile(int n, const Axes& space) const {
    return graph_[n].kind() == Kind::Reduce || graph_[n].size() == element_count(sizes_of(space));
  }

  static std::optional<Axes> common_space(const Axes& a, const Axes& b) {
    if (a == b) return a;
    const bool a_tiled = tile_length(a) > 1;
    if (a_tiled == (tile_length(b) > 1)) return std::nullopt;
    const Axes& tiled = a_tiled ? a : b;
    const int64_t points = (a_tiled ? b : a).front().size;
    const bool fits = points == outer_count(tiled) || points == element_count(sizes_of(tiled));
    return fits ? std::optional(tiled) : std::nullopt;
  }

  bool is_aligned(int consumer, const Use& use, const Axes& space) const {
    const int64_t produced = graph_[use.producer].size();
    const bool full = produced == element_count(sizes_of(space));
    if (!use.affine) return false;
    if (!walks_tile(consumer, space)) return !full && use.pattern == coalesce({produced}, {1});
    return use.pattern == pattern_of(space, row_major_address(space, full));
  }

  static bool needs_no_split(const Axes& space) {
    const int64_t length = tile_length(space);
    const int64_t tiles = outer_count(space);
    return space.back().tile ? length <= kShortRow || tiles >= kManyRows
                             : length <= kShortColumn || tiles >= kManyColumns;
  }

  bool is_one_kernel(const Group& group) {
    const auto inside = [&](int n) {
      return std::binary_search(group.members.begin(), group.members.end(), n);
    };
    int size = 0, sweeps = 0, reductions = 0;
    std::vector<int64_t> directions;  // of the scans
    std::set<int> arrays;
    for (const int member : group.members) {
      const GraphNode& node = graph_[member];
      int& before = sweeps_[member] = 0;
      for (const Use& use : uses_[member]) {
        if (!inside(use.producer)) {
          arrays.insert(use.producer);
        } else if (is_aligned(member, use, group.space)) {
          before = std::max(before, sweeps_[use.producer]);
        } else {
          return false;
        }
      }
      if (roles_[member].stored) arrays.insert(member);
      if (walks_tile(member, group.space)) sweeps = std::max(sweeps, before + 1);
      if (node.kind() == Kind::Reduce) ++before, ++reductions;
      if (node.kind() == Kind::Scan) directions.push_back(node.params[1]);
      size += roles_[member].size;
    }
    if (size > kMaxKernelNodes || arrays.size() > kMaxKernelArrays || sweeps > kMaxSweeps ||
        std::set(directions.begin(), directions.end()).size() > 1) {
      return false;
    }
    const bool splittable =
        directions.empty() ? sweeps == 1 : directions.size() == 1 && reductions == 0;
    return splittable || needs_no_split(group.space);
  }

  void try_merge(int a, int b) {
    const int kept = owner_[a];
    const int gone = owner_[b];
    if (kept == gone || !is_fusible(a) || !is_fusible(b)) return;
    std::optional<Axes> space = common_space(groups_[kept].space, groups_[gone].space);
    if (!space) return;
    Group merged{{}, std::move(*space)};
    std::merge(groups_[kept].members.begin(), groups_[kept].members.end(),
               groups_[gone].members.begin(), groups_[gone].members.end(),
               std::back_inserter(merged.members));
    if (!is_one_kernel(merged) || !dag_.merge(kept, gone)) return;
    for (const int member : groups_[gone].members) owner_[member] = kept;
    groups_[kept] = std::move(merged);
  }

  const Graph& graph_;
  Roles& roles_;
  std::vector<int> anchors_;
  // The rest is by node.
  std::vector<std::vector<Use>> uses_;
  std::vector<Group> groups_;
  std::vector<int> owner_;   // the anchor whose group it is in
  std::vector<int> sweeps_;  // scratch: those that finish before it is known
  MergeableDag dag_;
};

}  // namespace

std::vector<Group> partition(const Graph& graph, Roles& roles, bool fuse) {
  Partitioner partitioner(graph, roles);
  if (fuse) {
    partitioner.merge_producers();
    partitioner.merge_siblings();
  }
  return std::move(partitioner).finish();
}

}  // namespace vj
