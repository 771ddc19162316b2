#include "schedule/fusion.h"

#include <algorithm>

#include "common/fused/strategy.h"
#include "schedule/space.h"

namespace vj {
namespace {

constexpr int kMaxKernelNodes = 320;  // bounds compile time and register pressure
constexpr int kMaxKernelArrays = 24;  // likewise, for arrays read or written
constexpr int kMaxPasses = 6;
constexpr int64_t kMaxCellWork = 12288;  // nodes times elements: a smaller cell may have more nodes
constexpr int kMaxCellNodes = 1024;
// Of a row and its totals across rows, in a block's registers.
constexpr int64_t kMaxHeldBytes = 128 << 10;
constexpr int64_t kMaxHeldRow = 16384;
constexpr int64_t kMaxPlaneTotalBytes = 16 << 10;  // in shared memory

// A row that takes more than one pass cannot be split between blocks. That pays if the row is
// short, or if there are rows enough to fill the device.
constexpr int64_t kShortRow = 32768, kManyRows = 64;
constexpr int64_t kRowsToProcessor = 4;  // if each pass reads them from a GPU's memory anyway
constexpr int64_t kShortColumn = 1024, kManyColumns = 8192;

std::vector<StridedDim> pattern_of(const Axes& axes, AxisSet computed, const Address& address) {
  Shape sizes = sizes_of(axes);
  for (size_t a = 0; a < sizes.size(); ++a) {
    if ((computed & axis_bit(a)) == 0) sizes[a] = 1;
  }
  return coalesce(sizes, address.steps);
}

void add_loads(const Kernel& kernel, std::vector<Use>& uses) {
  for (const Value& value : kernel.values) {
    if (value.code != Opcode::Load) continue;
    uses.push_back({value.node, value.is_direct_load(),
                    pattern_of(kernel.axes, every_axis(kernel.axes), value.address),
                    value.address.offset});
  }
}

std::vector<Use> find_uses(const Graph& graph, const Roles& roles, const Memory& memory, int root) {
  const GraphNode& node = graph[root];
  std::vector<Use> uses;
  if (node.kind() == Kind::Scatter) {
    add_loads(lower_input(graph, memory, root, 0), uses);
    add_loads(lower_scatter_updates(graph, memory, root), uses);
  } else if (node.kind() != Kind::Call && !roles[root].in_parts()) {
    Region alone = region_of(graph, roles, {{root}, space_of(graph, roles, root)});
    alone.parts.front().roots.front().stored = true;  // or nothing would be needed
    add_loads(lower(graph, memory, alone), uses);
  }
  // Another lowering may fail to rule out a part of an Insert that this one did.
  const auto add_others = [&](int n) {
    std::set<int> arrays =
        memory.has_array[n] && n != root
            ? std::set{n}
            : nodes_below(graph, {n}, [&](int other) { return memory.has_array[other]; }).arrays;
    for (const Use& use : uses) arrays.erase(use.producer);
    for (const int array : arrays) uses.push_back({array, false, {}});
  };
  if (node.kind() != Kind::Call) {
    add_others(root);
    return uses;
  }
  if (node.op->fuses) add_others(node.inputs[0]);
  for (const int operand : call_operands(node)) {
    if (is_scalar_constant(graph[operand])) continue;
    const std::optional<Alias>& alias = roles[operand].alias;
    uses.push_back({alias ? alias->base : operand, false, {}});
  }
  return uses;
}

}  // namespace

Region region_of(const Graph& graph, const Roles& roles, const Group& group) {
  if (group.region) return *group.region;
  Statements part{{group.space}, {}};
  for (const int n : group.roots)
    part.roots.push_back({n, placement_in(graph, roles, n, group.space).value(), roles[n].stored});
  return {{group.space}, {std::move(part)}, group.residence};
}

FusionRules::FusionRules(const Graph& graph, const Roles& roles, const Target& target)
    : graph_(graph),
      roles_(roles),
      target_(target),
      uses_(graph.size()),
      passes_(graph.size()),
      placements_(graph.size()) {
  const std::vector<bool> is_root = root_flags(roles);
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (is_root[n] && !graph[n].is_input && graph[n].kind() != Kind::Result)
      uses_[n] = find_uses(graph, roles, {is_root}, n);
  }
}

bool FusionRules::is_used_in_place(int consumer, const Use& use, const Axes& space) const {
  const AxisSet computed = placements_[consumer].computed;
  const AxisSet produced = placements_[use.producer].result;
  const bool crosses_rows = (placements_[use.producer].along & ~row_axes(space)) != 0;
  return use.affine && use.offset == 0 && !crosses_rows && (produced & ~computed) == 0 &&
         use.pattern == pattern_of(space, computed, row_major_address(space, produced));
}

bool FusionRules::reads_across(const Use& use) const {
  const GraphNode& node = graph_[use.producer];
  const Dims& strides = node.is_input ? node.strides : roles_[use.producer].preferred;
  const std::vector<StridedDim> stored =
      strides.empty() ? std::vector<StridedDim>{} : coalesce(node.shape, strides);
  const auto strided = [](const std::vector<StridedDim>& dims) {
    return dims.size() > 1 && std::abs(dims.back().stride) > 1;
  };
  return strided(use.pattern) || strided(stored);
}

bool FusionRules::needs_no_split(const Axes& space, const Footprint& footprint) const {
  const int64_t length = row_length(space);
  const int64_t rows = row_count(space);
  const bool is_reread = target_.is_cuda() && length > kMaxClusterRow;
  int64_t bytes = 0;  // for each point, of which a cluster holds about a float's
  for (const int n : footprint.read)
    bytes += graph_[n].size() >= rows * length ? size_of(graph_[n].dtype) : 0;
  const int64_t most_held =
      rows >= kManyRows ? kMaxClusterRow
                        : std::max(kMaxClusterRow * 4 / std::max<int64_t>(bytes, 4), kShortRow);
  // Few long rows that are read across their layout are columns in memory.
  return space.back().in_row && (footprint.reads_rows || length <= rows)
             ? length <= (target_.has_clusters() ? most_held : kShortRow) ||
                   rows >= (is_reread ? kRowsToProcessor * target_.processors : kManyRows)
             : length <= kShortColumn || rows >= kManyColumns;
}

std::variant<FusionRules::Footprint, BoundaryReason> FusionRules::measure(const Group& group) {
  const AxisSet row = row_axes(group.space);
  Footprint footprint;
  std::set<const Op*> monoids;
  for (const int root : group.roots) {
    const GraphNode& node = graph_[root];
    const std::optional<Placement> placement = placement_in(graph_, roles_, root, group.space);
    if (!placement)
      return runs_along_rows(node, roles_[root]) ? BoundaryReason::Axes : BoundaryReason::Size;
    placements_[root] = *placement;
    int& before = passes_[root] = 0;
    for (const Use& use : uses_[root]) {
      if (!std::ranges::binary_search(group.roots, use.producer)) {
        footprint.read.insert(use.producer);
        footprint.reads_rows &= node.kind() == Kind::Call || !reads_across(use);
      } else if (roles_[use.producer].ends_kernel) {
        return BoundaryReason::Limit;
      } else if (is_used_in_place(root, use, group.space)) {
        before = std::max(before, passes_[use.producer]);
      } else {
        const bool crosses_rows = (placements_[use.producer].along & ~row) != 0;
        return node.kind() == Kind::Call ? BoundaryReason::BeforeCall
               : crosses_rows            ? BoundaryReason::Axes
                                         : BoundaryReason::Positions;
      }
    }
    if (roles_[root].stored) footprint.written.insert(root);
    if ((placement->computed & row) == row)
      footprint.passes = std::max(footprint.passes, before + 1);
    footprint.nodes += roles_[root].size;
    if (node.kind() == Kind::Call) ++footprint.calls;
    if ((placement->along & ~row) != 0) {
      if (node.kind() == Kind::Scan || (placement->along & row) != 0 || node.op->state.bytes > 0 ||
          size_of(node.dtype) > kScratchWordBytes)
        return BoundaryReason::Axes;
      footprint.cross_row_bytes += size_of(node.dtype);
      continue;
    }
    const AxisSet part = (placement->along != 0 ? placement->along : placement->result) & row;
    footprint.partial |= part != 0 && part != row;
    if (node.kind() == Kind::Reduce && runs_along_rows(node, roles_[root])) {
      ++before, ++footprint.reductions;
      footprint.total_bytes += point_count(group.space, part == row ? 0 : row & ~part) *
                               std::max(size_of(node.dtype), node.op->state.bytes);
    }
    if (node.kind() != Kind::Scan) continue;
    ++footprint.scans;
    if (monoids.insert(node.op).second) footprint.state_bytes += node.op->state.bytes;
    (node.attributes.as<ScanAttributes>().reverse ? footprint.backward : footprint.forward) = true;
  }
  return footprint;
}

// For each point.
int64_t FusionRules::streamed_bytes(const Axes& space, const Footprint& footprint) const {
  int64_t bytes = 0;
  for (const int n : footprint.read) {
    if (graph_[n].size() > std::max(row_count(space), row_length(space)))
      bytes += size_of(graph_[n].dtype);
  }
  return bytes;
}

// A plane is read an element at a time, so narrow ones are better off in two kernels with vectors.
// A short axis is better unrolled.
bool FusionRules::suits_a_plane(const Axes& space, const Footprint& footprint) const {
  const auto is_short = [](const Axis& axis) { return axis.in_row && axis.size <= kShortAxis; };
  return target_.is_cuda() && std::ranges::none_of(space, is_short) && has_contiguous_rows(space) &&
         footprint.reads_rows && footprint.partial && footprint.scans == 0 &&
         footprint.cross_row_bytes == 0 && point_count(space) >= kLargeSpace &&
         footprint.total_bytes <= kMaxPlaneTotalBytes && streamed_bytes(space, footprint) >= 4;
}

bool FusionRules::fits_a_block(const Axes& space, const Footprint& footprint) const {
  const int64_t bytes = footprint.cross_row_bytes + streamed_bytes(space, footprint);
  const int64_t length = row_length(space);
  return target_.is_cuda() && has_contiguous_rows(space) && footprint.reads_rows &&
         length <= kMaxHeldRow && length * bytes <= kMaxHeldBytes;
}

std::variant<Residence, BoundaryReason> FusionRules::residence_of(
    const Axes& space, const Footprint& footprint) const {
  if (footprint.read.size() + footprint.written.size() > kMaxKernelArrays ||
      footprint.state_bytes > kMaxStateBytes)
    return BoundaryReason::Limit;
  if (footprint.calls > 0 &&
      (footprint.calls > 1 || row_length(space) > 1 || !footprint.reads_rows))
    return BoundaryReason::AfterCall;
  const bool opposed = footprint.forward && footprint.backward;
  const bool is_small = footprint.nodes <= kMaxKernelNodes && footprint.passes <= kMaxPasses;
  const bool fits = is_small && !footprint.partial;
  if (fits && !opposed && footprint.cross_row_bytes == 0) {
    const bool splittable =
        footprint.scans == 0 ? footprint.passes <= 1 : footprint.reductions == 0;
    if (splittable || needs_no_split(space, footprint)) return Residence::Any;
    return BoundaryReason::LongRow;
  }
  const int64_t length = row_length(space);
  if (length > 1 && length <= kMaxCell && has_contiguous_rows(space) &&
      footprint.cross_row_bytes == 0 &&
      footprint.nodes <=
          std::clamp<int64_t>(kMaxCellWork / length, kMaxKernelNodes, kMaxCellNodes)) {
    return Residence::Thread;
  }
  if (is_small && suits_a_plane(space, footprint)) return Residence::Plane;
  if (fits && fits_a_block(space, footprint)) return Residence::Block;
  return !is_small         ? BoundaryReason::Limit
         : opposed && fits ? BoundaryReason::Directions
                           : BoundaryReason::Axes;
}

std::variant<Group, BoundaryReason> FusionRules::merge(const Group& first, const Group& second) {
  const bool same_points = point_count(first.space) == point_count(second.space);
  const BoundaryReason misfit = same_points ? BoundaryReason::Axes : BoundaryReason::Size;
  std::optional<Axes> space = common_space(first.space, second.space);
  if (!space) return misfit;
  Group merged{{}, std::move(*space)};
  std::ranges::merge(first.roots, second.roots, std::back_inserter(merged.roots));

  const auto footprint = measure(merged);
  if (const auto* reason = std::get_if<BoundaryReason>(&footprint))
    return *reason == BoundaryReason::Size ? misfit : *reason;
  const auto residence = residence_of(merged.space, std::get<Footprint>(footprint));
  if (const auto* reason = std::get_if<BoundaryReason>(&residence)) return *reason;
  merged.passes = std::get<Footprint>(footprint).passes;
  merged.residence = std::get<Residence>(residence);
  return merged;
}

}  // namespace vj
