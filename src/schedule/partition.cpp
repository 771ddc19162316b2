#include "schedule/partition.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "schedule/order.h"
#include "schedule/space.h"
#include "schedule/trace.h"

namespace vj {
namespace {

constexpr int kMaxKernelNodes = 320;  // bounds compile time and register pressure
constexpr int kMaxKernelArrays = 24;  // likewise, for arrays read or written
constexpr int kMaxSweeps = 6;
constexpr int64_t kMaxCellWork = 12288;  // nodes times elements: a smaller cell may have more nodes
constexpr int kMaxCellNodes = 1024;
// Of a row and its side totals, in a block's registers.
constexpr int64_t kMaxHeldBytes = 128 << 10;
constexpr int64_t kMaxHeldRow = 16384;
constexpr int kMaxSideBytes = 8;  // of an element, in the scratch of cuda/rows.h
constexpr size_t kSiblingsTried = 4;

// A tile that is walked more than once cannot be split between blocks. That pays if the tile is
// short, or if there are tiles enough to fill the device.
constexpr int64_t kShortRow = 32768, kShortRowInCluster = 262144, kManyRows = 64;
constexpr int64_t kShortColumn = 1024, kManyColumns = 8192;

// How an anchor reads another, as the consumer's own space is walked in row-major order.
struct Use {
  int producer;
  bool affine;
  std::vector<Run> pattern;
  int64_t offset = 0;  // of its first element

  auto operator<=>(const Use&) const = default;
};

std::vector<Run> pattern_of(const Axes& axes, AxisSet walked, const Address& address) {
  Shape sizes = sizes_of(axes);
  for (size_t a = 0; a < sizes.size(); ++a) {
    if ((walked & axis_bit(a)) == 0) sizes[a] = 1;
  }
  return coalesce(sizes, address.steps);
}

// What a group would be as one kernel.
struct Census {
  int nodes = 0, sweeps = 0, reductions = 0, scans = 0, calls = 0;
  bool forward = false, backward = false;  // of the scans
  bool partial = false;                    // something runs along part of the tile
  bool reads_rows = true;                  // no large array is read across its layout
  int side_bytes = 0, state_bytes = 0;
  std::set<int> read, written;
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, Roles& roles, const Target& target)
      : graph_(graph),
        roles_(roles),
        target_(target),
        uses_(graph.size()),
        groups_(graph.size()),
        owner_(graph.size()),
        points_(graph.size()),
        sweeps_(graph.size()),
        places_(graph.size()),
        dag_(static_cast<int>(graph.size())) {
    std::iota(owner_.begin(), owner_.end(), 0);
    for (int n = 0; n < std::ssize(graph); ++n) {
      if (!roles[n].anchor || graph[n].is_input) continue;
      if (graph[n].kind() == Kind::Result) {
        owner_[n] = graph[n].inputs[0];
        continue;
      }
      anchors_.push_back(n);
      groups_[n] = {{n}, space_of(graph, roles, n)};
      points_[n] = element_count(sizes_of(groups_[n].space));
      uses_[n] = graph[n].kind() == Kind::Call ? operands_of(n) : loads_of(n);
      for (const Use& use : uses_[n]) {
        if (!graph[use.producer].is_input) dag_.connect(owner_[use.producer], n);
      }
    }
  }

  // Of the pairs in which one anchor has at least this many points.
  void merge_all(int64_t least_points) {
    least_points_ = least_points;
    merge_producers();
    merge_siblings();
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
        if (use.offset != 0 && graph_[anchor].kind() != Kind::Reduce) continue;
        std::vector<int>& others = readers[use];
        for (size_t i = 0; i < std::min(others.size(), kSiblingsTried); ++i) {
          try_merge(others[others.size() - 1 - i], anchor);
        }
        others.push_back(anchor);
      }
    }
  }

  // Between each group and those that it reads from. Failing any, the last to read the same array.
  void find_boundaries(bool fuse) {
    std::map<int, int> last_readers;  // by array
    for (const int leader : leaders()) {
      std::vector<Boundary> found, beside;
      std::set<int> met{leader};
      for (const int member : groups_[leader].members) {
        for (const Use& use : uses_[member]) {
          const int array = use.producer;
          if (!graph_[array].is_input) {
            if (met.insert(owner_[array]).second)
              found.push_back(boundary(array, array, member, fuse));
            continue;
          }
          const int reader =
              std::exchange(last_readers.try_emplace(array, member).first->second, member);
          if (owner_[reader] != leader && beside.empty() && graph_[array].size() > 1)
            beside.push_back(boundary(array, reader, member, fuse));
        }
      }
      groups_[leader].boundaries = found.empty() ? std::move(beside) : std::move(found);
    }
  }

  std::vector<Group> finish() && {
    for (const int anchor : anchors_) {
      for (const Use& use : uses_[anchor]) {
        if (owner_[use.producer] != owner_[anchor]) roles_[use.producer].stored = true;
      }
    }
    std::vector<Group> groups;
    for (const int leader : leaders()) groups.push_back(std::move(groups_[leader]));
    return groups;
  }

 private:
  // Of the groups, in an order that they can run in.
  std::vector<int> leaders() const {
    std::vector<int> found;
    std::ranges::copy_if(anchors_, std::back_inserter(found),
                         [&](int n) { return owner_[n] == n; });
    std::ranges::sort(found, {}, [&](int n) { return dag_.position(n); });
    return found;
  }

  bool collects(int n) const { return is_collective(graph_[n], roles_[n]); }

  std::nullopt_t refuse(Apart reason) {
    refusal_ = reason;
    return std::nullopt;
  }

  std::vector<Use> operands_of(int call) const {
    std::vector<Use> uses;
    if (graph_[call].op->fuses) {
      add_loads(trace_fused_input(graph_, roles_, call), uses);
      for (Use& use : uses) use = {use.producer, false, {}};
    }
    for (const int operand : call_operands(graph_[call])) {
      if (is_scalar_constant(graph_[operand])) continue;
      const std::optional<Alias>& alias = roles_[operand].alias;
      uses.push_back({alias ? alias->base : operand, false, {}});
    }
    return uses;
  }

  std::vector<Use> loads_of(int anchor) const {
    std::vector<Use> uses;
    add_loads(trace(graph_, roles_, {&anchor, 1}, groups_[anchor].space), uses);
    if (graph_[anchor].kind() == Kind::Scatter)
      add_loads(trace_updates(graph_, roles_, anchor), uses);
    return uses;
  }

  static void add_loads(const Kernel& kernel, std::vector<Use>& uses) {
    for (const Value& value : kernel.values) {
      if (value.code != Value::Code::Load) continue;
      uses.push_back({value.node, value.is_direct_load(),
                      pattern_of(kernel.axes, every_axis(kernel.axes), value.address),
                      value.address.offset});
    }
  }

  bool is_aligned(int consumer, const Use& use, const Axes& space) const {
    const AxisSet walked = places_[consumer].walked;
    const AxisSet produced = places_[use.producer].result;
    const bool side = (places_[use.producer].along & ~tile_axes(space)) != 0;
    return use.affine && use.offset == 0 && !side && (produced & ~walked) == 0 &&
           use.pattern == pattern_of(space, walked, row_major_address(space, produced));
  }

  bool reads_across(const Use& use) const {
    const GraphNode& node = graph_[use.producer];
    const std::vector<Run> stored =
        node.is_input ? coalesce(node.shape, node.strides) : std::vector<Run>{};
    const auto strided = [](const std::vector<Run>& runs) {
      return runs.size() > 1 && std::abs(runs.back().stride) > 1;
    };
    return strided(use.pattern) || strided(stored);
  }

  bool needs_no_split(const Axes& space) const {
    const int64_t length = tile_length(space);
    const int64_t tiles = outer_count(space);
    return space.back().tile
               ? length <= (target_.has_clusters() ? kShortRowInCluster : kShortRow) ||
                     tiles >= kManyRows
               : length <= kShortColumn || tiles >= kManyColumns;
  }

  // Unset if some value would be wanted at another point than where it is computed.
  std::optional<Census> survey(const Group& group) {
    const AxisSet tile = tile_axes(group.space);
    Census census;
    std::set<const Op*> monoids;
    for (const int member : group.members) {
      const GraphNode& node = graph_[member];
      const std::optional<Place> place = place_in(graph_, roles_, member, group.space);
      if (!place) return refuse(collects(member) ? Apart::Axes : Apart::Size);
      places_[member] = *place;
      int& before = sweeps_[member] = 0;
      for (const Use& use : uses_[member]) {
        if (!std::binary_search(group.members.begin(), group.members.end(), use.producer)) {
          census.read.insert(use.producer);
          census.reads_rows &= node.kind() == Kind::Call || !reads_across(use);
        } else if (is_aligned(member, use, group.space)) {
          before = std::max(before, sweeps_[use.producer]);
        } else {
          const bool is_side = (places_[use.producer].along & ~tile) != 0;
          return refuse(node.kind() == Kind::Call ? Apart::BeforeCall
                        : is_side                 ? Apart::Axes
                                                  : Apart::Positions);
        }
      }
      if (roles_[member].stored) census.written.insert(member);
      if ((place->walked & tile) == tile) census.sweeps = std::max(census.sweeps, before + 1);
      census.nodes += roles_[member].size;
      if (node.kind() == Kind::Call) ++census.calls;
      if ((place->along & ~tile) != 0) {
        if (node.kind() == Kind::Scan || (place->along & tile) != 0 ||
            size_of(node.dtype) > kMaxSideBytes)
          return refuse(Apart::Axes);
        census.side_bytes += size_of(node.dtype);
        continue;
      }
      const AxisSet part = (place->along != 0 ? place->along : place->result) & tile;
      census.partial |= part != 0 && part != tile;
      if (node.kind() == Kind::Reduce && collects(member)) ++before, ++census.reductions;
      if (node.kind() != Kind::Scan) continue;
      ++census.scans;
      if (monoids.insert(node.op).second) census.state_bytes += node.op->state.bytes;
      (node.attributes.as<ScanAttributes>().reverse ? census.backward : census.forward) = true;
    }
    return census;
  }

  bool can_hold_rows(const Axes& space, const Census& census) const {
    int64_t bytes = census.side_bytes;
    for (const int n : census.read) {
      if (graph_[n].size() > std::max(outer_count(space), tile_length(space)))
        bytes += size_of(graph_[n].dtype);
    }
    const int64_t length = tile_length(space);
    return target_.is_cuda() && has_rows(space) && census.reads_rows && length <= kMaxHeldRow &&
           length * bytes <= kMaxHeldBytes;
  }

  // Unset if the group cannot be one kernel.
  std::optional<Form> form_of(const Group& group) {
    const std::optional<Census> found = survey(group);
    if (!found) return std::nullopt;
    const Census& census = *found;
    if (census.read.size() + census.written.size() > kMaxKernelArrays ||
        census.state_bytes > kMaxStateBytes)
      return refuse(Apart::Limit);
    const Axes& space = group.space;
    if (census.calls > 0 && (census.calls > 1 || tile_length(space) > 1 || !census.reads_rows))
      return refuse(Apart::AfterCall);
    const bool opposed = census.forward && census.backward;
    const bool is_small = census.nodes <= kMaxKernelNodes && census.sweeps <= kMaxSweeps;
    const bool fits = is_small && !census.partial;
    if (fits && !opposed && census.side_bytes == 0) {
      const bool splittable = census.scans == 0 ? census.sweeps <= 1 : census.reductions == 0;
      if (splittable || needs_no_split(space)) return Form::Free;
      return refuse(Apart::LongTile);
    }
    const int64_t length = tile_length(space);
    if (length > 1 && length <= kMaxCell && has_rows(space) && census.side_bytes == 0 &&
        census.nodes <=
            std::clamp<int64_t>(kMaxCellWork / length, kMaxKernelNodes, kMaxCellNodes)) {
      return Form::Cell;
    }
    if (fits && can_hold_rows(space, census)) return Form::HeldRows;
    return refuse(!is_small ? Apart::Limit : opposed && fits ? Apart::Directions : Apart::Axes);
  }

  // The groups of two anchors as one kernel, if they can be, whatever runs between them.
  std::optional<Group> combined(int a, int b) {
    if (arrives_in_memory(graph_[a])) return refuse(Apart::AfterCall);
    if (arrives_in_memory(graph_[b])) return refuse(Apart::BeforeCall);
    const Group &first = groups_[owner_[a]], &second = groups_[owner_[b]];
    std::optional<Axes> space = common_space(first.space, second.space);
    const auto misfit = [&] {
      const bool same_points =
          element_count(sizes_of(first.space)) == element_count(sizes_of(second.space));
      return refuse(same_points ? Apart::Axes : Apart::Size);
    };
    if (!space) return misfit();
    Group merged{{}, std::move(*space)};
    std::ranges::merge(first.members, second.members, std::back_inserter(merged.members));
    const std::optional<Form> form = form_of(merged);
    if (!form) return refusal_ == Apart::Size ? misfit() : std::nullopt;
    merged.form = *form;
    return merged;
  }

  void try_merge(int a, int b) {
    const int kept = owner_[a];
    const int gone = owner_[b];
    if (kept == gone || std::max(points_[a], points_[b]) < least_points_) return;
    std::optional<Group> merged = combined(a, b);
    if (!merged || !dag_.merge(kept, gone)) return;
    for (const int member : groups_[gone].members) owner_[member] = kept;
    groups_[kept] = std::move(*merged);
  }

  // `anchor` if it has that kind, or else a member of its group that has.
  template <class F>
  int member_like(int anchor, F is_wanted) const {
    if (is_wanted(anchor)) return anchor;
    const std::vector<int>& members = groups_[owner_[anchor]].members;
    const auto found = std::ranges::find_if(members, is_wanted);
    return found == members.end() ? anchor : *found;
  }

  Boundary boundary(int array, int earlier, int later, bool fuse) {
    if (!fuse) return {array, earlier, later, Apart::Unfused};
    if (combined(earlier, later)) {
      const bool is_direct = dag_.can_merge(owner_[earlier], owner_[later]);
      return {array, earlier, later, is_direct ? Apart::Missed : Apart::Detour};
    }
    const auto about = [&](auto is_wanted) {
      return Boundary{array, member_like(earlier, is_wanted), member_like(later, is_wanted),
                      refusal_};
    };
    if (graph_[later].kind() == Kind::Call && refusal_ != Apart::AfterCall)
      return {array, earlier, later, Apart::BeforeCall};
    if (refusal_ == Apart::Positions) return {array, earlier, later, refusal_};
    if (refusal_ == Apart::Directions)
      return about([&](int n) { return graph_[n].kind() == Kind::Scan; });
    if (refusal_ != Apart::AfterCall && refusal_ != Apart::BeforeCall)
      return about([&](int n) { return collects(n); });
    const auto is_call = [&](int n) {
      return graph_[n].kind() == Kind::Call || graph_[n].kind() == Kind::Scatter;
    };
    if (graph_[earlier].kind() == Kind::Result) earlier = owner_[earlier];
    Boundary found = about(is_call);
    if (!is_call(found.earlier)) found.reason = Apart::BeforeCall;
    return found;
  }

  const Graph& graph_;
  Roles& roles_;
  const Target& target_;
  std::vector<int> anchors_;
  // The rest is by node.
  std::vector<std::vector<Use>> uses_;
  std::vector<Group> groups_;
  std::vector<int> owner_;       // the anchor whose group it is in
  std::vector<int64_t> points_;  // of its own space
  std::vector<int> sweeps_;      // scratch: those that finish before it is known
  std::vector<Place> places_;    // likewise
  MergeableDag dag_;
  int64_t least_points_ = 0;
  Apart refusal_ = Apart::Missed;  // the reason for the last unset result
};

}  // namespace

std::vector<Group> partition(const Graph& graph, Roles& roles, const Target& target,
                             PlanOptions options) {
  Partitioner partitioner(graph, roles, target);
  if (options.fuse) {
    // A merge of two small kernels saves little, and could stand in the way of a large one.
    if (std::ranges::any_of(graph,
                            [](const GraphNode& node) { return node.size() >= kLargeSpace; }))
      partitioner.merge_all(kLargeSpace);
    partitioner.merge_all(0);
  }
  if (options.explains) partitioner.find_boundaries(options.fuse);
  return std::move(partitioner).finish();
}

}  // namespace vj
