#include "schedule/unroll.h"

#include <set>

#include "schedule/loop_order.h"
#include "schedule/space.h"

namespace vj {
namespace {

constexpr size_t kMaxGpuValues = 1400, kMaxCpuValues = 600;  // which bound compile time
constexpr int64_t kMaxInstances = 256;
constexpr double kNearFloor = 1.05;  // there is then nothing to search for
constexpr double kLeastGain = 0.97;
constexpr size_t kMostShared = 3;       // unrolling seldom shares more than two values in three
constexpr double kTurningPoint = 1.25;  // after so much of a rise, more steps are not tried
constexpr int kMaxRounds = 3;

// Gives `part` the axes of its own kernel, which are its own but split further.
void refine(Statements& part, const Axes& axes) {
  std::vector<AxisSet> pieces;
  size_t a = 0;
  for (const Axis& axis : part.nest.axes) {
    AxisSet& set = pieces.emplace_back();
    for (int64_t size = 1; size < axis.size; size *= axes[a++].size) set |= axis_bit(a);
  }
  for (Statements::Root& root : part.roots) {
    auto& [computed, result, along] = root.placement;
    for (AxisSet* among : {&computed, &result, &along}) {
      const AxisSet whole = std::exchange(*among, 0);
      for (size_t i = 0; i < pieces.size(); ++i)
        *among |= (whole & axis_bit(i)) != 0 ? pieces[i] : 0;
    }
  }
  part.nest.axes = axes;
}

Axes coalesced(const Axes& axes) {
  Axes joined;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (joined.empty() || joined.back().in_row != axis.in_row) joined.push_back({1, axis.in_row});
    joined.back().size *= axis.size;
  }
  return joined;
}

// Unrolls the last loops of a part with no rows, until it has this many points.
bool shrink_to(Nest& nest, int64_t points) {
  const Axes loops = nest.loops();
  int64_t excess = point_count(loops) / points;
  if (excess * points != point_count(loops) || excess > kMaxJoinedAxis) return false;
  for (size_t a = loops.size(); a-- > 0 && excess > 1 && row_length(loops) == 1;) {
    const int64_t factor = std::min(excess, loops[a].size);
    if (loops[a].size % factor != 0 || excess % factor != 0) return false;
    nest.unrolled[a] *= factor;
    excess /= factor;
  }
  return excess == 1;
}

int64_t instance_count(const Nest& nest) { return element_count(nest.unrolled); }

// Equal for kernels that differ only in which arrays they name.
void append_structure(Dims& words, const Kernel& kernel, std::map<int, int64_t>& arrays) {
  const auto append = [&](std::initializer_list<int64_t> more) {
    words.append(more.begin(), more.end());
  };
  const auto append_access = [&](int node, const Address& address) {
    append({arrays.try_emplace(node, arrays.size()).first->second, address.offset});
    words.append(address.steps.begin(), address.steps.end());
  };
  append({std::ssize(kernel.axes), std::ssize(kernel.values), std::ssize(kernel.stores)});
  for (const Axis& axis : kernel.axes) append({axis.size, axis.in_row ? 1 : 0});
  for (const Value& value : kernel.values) {
    append({static_cast<int64_t>(value.code), static_cast<int64_t>(value.dtype),
            reinterpret_cast<intptr_t>(value.op), value.extent, value.alignment});
    words.append(value.inputs.begin(), value.inputs.end());
    if (value.addressed()) append_access(value.node, value.address);
  }
  for (const Store& store : kernel.stores) {
    append({store.value});
    append_access(store.node, store.address);
  }
}

// The axes along which one point loads what its neighbour does too.
AxisSet overlapping_axes(const Kernel& kernel) {
  std::set<std::pair<int, Address>> loads;
  AxisSet found = 0;
  for (const Value& value : kernel.values) {
    if (value.code == Opcode::Load) loads.emplace(value.node, value.address);
    if (value.code == Opcode::BorderIndex) found |= moving_axes(value.address);
  }
  for (const auto& [node, address] : loads) {
    for (size_t a = 0; a < kernel.axes.size(); ++a) {
      Address next = address;
      next.offset += address.steps[a];
      if (address.steps[a] != 0 && loads.contains({node, next})) found |= axis_bit(a);
    }
  }
  return found;
}

// The short axes whose steps each lie in one of three or more parts.
AxisSet joined_axes(const Kernel& kernel) {
  std::map<AxisSet, int> tests;
  for (const Value& value : kernel.values) {
    if (value.code == Opcode::Within && value.inputs.empty()) ++tests[moving_axes(value.address)];
  }
  AxisSet found = 0;
  for (size_t a = 0; a < kernel.axes.size(); ++a)
    found |= kernel.axes[a].size <= kMaxJoinedAxis && tests[axis_bit(a)] > 2 ? axis_bit(a) : 0;
  return found;
}

// Slices along an outer axis leave it joined to the inner ones. This parts them again.
Axes parted_at_taps(const Kernel& kernel) {
  Axes axes = kernel.axes;
  std::map<std::pair<int, Dims>, std::set<int64_t>> offsets;
  for (const Value& value : kernel.values) {
    if (value.code == Opcode::Load && value.address.steps.back() == 1)
      offsets[{value.node, value.address.steps}].insert(value.address.offset);
  }
  for (const auto& [array, taps] : offsets) {
    if (taps.size() < 3 || row_length(axes) > 1) continue;
    const int64_t apart = *std::next(taps.begin()) - *taps.begin(), size = axes.back().size;
    if (apart <= kMaxUnrolledRow || apart >= size || size % apart != 0) continue;
    axes.back().size /= apart;
    axes.push_back({apart});
    break;
  }
  return axes;
}

// The numbers of steps that are worth trying along each axis, in rising order.
std::vector<Dims> factors_to_try(const Kernel& kernel, AxisSet joined) {
  const AxisSet overlapping = row_length(kernel.axes) == 1 ? overlapping_axes(kernel) : 0;
  std::vector<Dims> factors(kernel.axes.size());
  for (size_t a = 0; a < factors.size(); ++a) {
    const auto [size, in_row] = kernel.axes[a];
    if ((size <= kMaxUnrolledAxis || (joined & axis_bit(a)) != 0) && !in_row)
      factors[a].push_back(size);
    for (const int64_t factor : {2, 4, 8, 3, 5, 7}) {
      const bool is_wanted = factor % 2 == 0 || factors[a].size() < 2;
      if ((overlapping & axis_bit(a)) != 0 && is_wanted && size % factor == 0 && size > factor)
        factors[a].push_back(factor);
    }
    std::ranges::sort(factors[a]);
  }
  return factors;
}

}  // namespace

Unroller::Unroller(const Graph& graph, const Roles& roles, const Target& target,
                   const std::vector<bool>& has_array, int rank)
    : graph_(graph),
      roles_(roles),
      target_(target),
      has_array_(has_array),
      strides_(graph.size()),
      scratch_strides_(graph.size()),
      rank_(rank) {
  for (size_t n = 0; n < graph.size(); ++n) {
    if (has_array[n])
      strides_[n] = graph[n].is_input ? graph[n].strides : row_major_strides(graph[n].shape);
  }
}

size_t Unroller::most_values() const { return target_.is_cuda() ? kMaxGpuValues : kMaxCpuValues; }

std::optional<Kernel> Unroller::lowered(const Region& region) const {
  return lower_within(graph_, {has_array_, strides_}, region, most_values());
}

Cost Unroller::cost_of(Kernel kernel) {
  if ((row_length(kernel.axes) > 1) != (kernel.count(Opcode::Reduce) > 0)) return {0, INFINITY};
  order_loops(kernel, graph_, roles_, scratch_strides_);
  const Schedule schedule = choose_schedule(kernel, target_);
  const bool fits = !schedule.cost.spills && count_arguments(kernel, schedule) <= kMaxArgumentWords;
  return fits ? schedule.cost : Cost{0, INFINITY};
}

void Unroller::commit(const Region& region) {
  if (std::optional<Kernel> kernel = lowered(region))
    order_loops(*kernel, graph_, roles_, strides_);
}

std::optional<Region> Unroller::region_from(std::vector<Statements> parts, Residence residence,
                                            Start start) {
  int64_t points = INT64_MAX;
  for (Statements& part : parts) {
    Nest& nest = part.nest;
    const bool unrolls_rows =
        (start == Start::Rows || start == Start::Both) && row_length(nest.axes) <= kMaxUnrolledRow;
    const bool unrolls_short = start == Start::Both || start == Start::ShortAxes;
    for (const auto [size, in_row] : nest.axes) {
      const bool unrolls = in_row ? unrolls_rows : unrolls_short && size <= kShortAxis;
      nest.unrolled.push_back(unrolls ? size : 1);
    }
    points = std::min(points, point_count(nest.loops()));
  }
  if (start == Start::Nothing && residence != Residence::Any)
    return Region{{parts.front().nest.axes}, std::move(parts), residence};
  Axes axes{{points}};
  for (Statements& part : parts) {
    if (!shrink_to(part.nest, points) || instance_count(part.nest) > kMaxInstances)
      return std::nullopt;
    const Axes loops = coalesced(part.nest.loops());
    if (row_length(loops) == 1) continue;
    const auto needs_a_cell = [&](const Statements::Root& root) {
      const AxisSet along = root.placement.along;
      return along != 0 && point_count(part.nest.axes, along) != row_length(part.nest.axes);
    };
    if (std::ranges::any_of(part.roots, needs_a_cell)) return std::nullopt;
    if (row_length(axes) > 1 && axes != loops) return std::nullopt;
    axes = loops;
  }
  return Region{{axes}, std::move(parts)};
}

// Unrolls one more axis of the whole kernel at a time, for as long as that pays. It starts from the
// last of the candidates, and adds those that it tries.
Unroller::Candidate Unroller::climb(Region region, const Kernel& kernel,
                                    std::vector<Candidate>& candidates) {
  Candidate best = candidates.back();
  const AxisSet joined = joined_axes(kernel);
  const std::vector<Dims> factors = factors_to_try(kernel, joined);
  size_t best_values = kernel.values.size();
  Nest nest{kernel.axes, Dims(kernel.axes.size(), 1)};
  for (int round = 0; round < kMaxRounds && best.cost.time > kNearFloor * best.cost.floor;
       ++round) {
    const double limit = kLeastGain * best.cost.time;
    const size_t values = best_values;
    for (size_t a = 0; a < factors.size(); ++a) {
      double before = INFINITY;
      bool is_past_best = false;
      for (const int64_t factor : nest.unrolled[a] == 1 ? factors[a] : Dims{}) {
        is_past_best |= values * static_cast<size_t>(factor) > kMostShared * most_values();
        const bool removes_tests = (joined & axis_bit(a)) != 0 && factor == kernel.axes[a].size;
        if (is_past_best && !removes_tests) continue;
        region.nest = nest;
        region.nest.unrolled[a] = factor;
        const std::optional<Kernel> tried = lowered(region);
        const Cost cost = tried ? cost_of(*tried) : Cost{0, INFINITY};
        candidates.push_back({best.start, region.nest, cost, region.has_border_indices});
        if (cost.time < std::min(limit, best.cost.time)) {
          best = candidates.back();
          best_values = tried->values.size();
        }
        is_past_best = !tried || cost.time > kTurningPoint * std::exchange(before, cost.time);
      }
    }
    if (best.cost.time >= limit) break;
    nest = best.nest;
  }
  return best;
}

// Gives the first that is well ahead of `best` and of all before it, and so the shortest.
Unroller::Candidate Unroller::try_starts(const std::vector<Statements>& parts, Residence residence,
                                         bool has_border_indices, Candidate best,
                                         std::vector<Candidate>& candidates) {
  std::set<int64_t> tried_instances;
  for (const Start start : {Start::Nothing, Start::Rows, Start::Both, Start::ShortAxes}) {
    if (best.cost.time <= kNearFloor * best.cost.floor) break;
    if (start == Start::ShortAxes && parts.size() == 1) break;  // climbing has tried them
    std::optional<Region> region = region_from(parts, residence, start);
    if (!region) continue;
    region->has_border_indices = has_border_indices;
    int64_t instances = 0;
    for (const Statements& part : region->parts) instances += instance_count(part.nest);
    if (!tried_instances.insert(instances).second) continue;
    std::optional<Kernel> kernel = lowered(*region);
    if (!kernel) continue;
    Candidate tried = candidates.emplace_back(
        Candidate{start, region->nest, cost_of(*kernel), has_border_indices});
    if (const Axes axes = parted_at_taps(*kernel); axes != kernel->axes)
      kernel = lowered({{axes}, region->parts, Residence::Any, has_border_indices});
    if (kernel && region->residence == Residence::Any) tried = climb(*region, *kernel, candidates);
    if (tried.cost.time < kLeastGain * best.cost.time) best = tried;
  }
  return best;
}

// The best comes first.
std::vector<Unroller::Candidate> Unroller::search(const std::vector<Statements>& parts,
                                                  Residence residence, bool has_borders) {
  std::vector<Candidate> candidates;
  Candidate best = try_starts(parts, residence, false, {}, candidates);
  if (has_borders) best = try_starts(parts, residence, true, best, candidates);
  std::erase_if(candidates, [&](const Candidate& c) {
    return std::isinf(c.cost.time) || c.cost.time == best.cost.time;
  });
  std::ranges::stable_sort(candidates, {}, [](const Candidate& c) { return c.cost.time; });
  candidates.insert(candidates.begin(), best);
  return candidates;
}

std::optional<Unroller::Choice> Unroller::choose(std::vector<Statements> parts,
                                                 Residence residence) {
  Dims structure{static_cast<int64_t>(residence)};
  std::map<int, int64_t> arrays;
  bool has_borders = false;
  for (Statements& part : parts) {
    const std::optional<Kernel> kernel = lowered({{part.nest.axes}, {part}, Residence::Any, true});
    if (!kernel) return std::nullopt;
    has_borders |= kernel->count(Opcode::BorderIndex) > 0;
    append_structure(structure, *kernel, arrays);
    refine(part, kernel->axes);
  }
  const auto [known, is_new] = known_.try_emplace(std::move(structure));
  if (is_new) known->second = search(parts, residence, has_borders);
  const Cost& cost = known->second.front().cost;
  const auto& [start, nest, _, has_border_indices] = known->second[rank_ % known->second.size()];
  if (std::isinf(cost.time)) return std::nullopt;
  std::optional<Region> region = region_from(std::move(parts), residence, start);
  if (!region) return std::nullopt;
  region->nest = nest;
  region->has_border_indices = has_border_indices;
  return Choice{std::move(*region), cost.time};
}

}  // namespace vj
