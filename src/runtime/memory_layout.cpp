#include "runtime/memory_layout.h"

#include <algorithm>

namespace vj {
namespace {

constexpr int64_t kArenaAlignment = 512;
constexpr size_t kMaxTemporaries = 1 << 15;  // packing is quadratic, and takes a second for these
// What a static layout may add to the peak: this many bytes, or else this share of it.
constexpr int64_t kFreeExtraBytes = int64_t{64} << 20;
constexpr int64_t kExtraShare = 8;
constexpr int kForever = INT32_MAX;

int64_t padded(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), kArenaAlignment); }

struct LiveRange {
  int node;
  int64_t bytes;
  int first, last;  // steps
  int64_t offset = 0;
};

// The largest first, each as low as it fits. Returns the end of the highest.
int64_t assign_offsets(std::vector<LiveRange>& ranges, int64_t start) {
  std::ranges::stable_sort(ranges, std::greater(), &LiveRange::bytes);
  std::vector<LiveRange> placed;  // by offset
  int64_t end = start;
  for (LiveRange& range : ranges) {
    range.offset = start;
    for (const LiveRange& other : placed) {
      if (other.offset >= range.offset + range.bytes) break;
      if (other.first <= range.last && range.first <= other.last)
        range.offset = std::max(range.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, range.offset, {}, &LiveRange::offset), range);
    end = std::max(end, range.offset + range.bytes);
  }
  return end;
}

void add_result(MemoryLayout& layout, const Step::Output& output, int donor = -1) {
  layout.places[output.node].result = static_cast<int>(layout.results.size());
  layout.results.push_back({output.bytes, donor});
}

// Unset if it `may_refuse`, and would take too much memory or time.
std::optional<MemoryLayout> packed_layout(const Plan& plan, const Graph& graph,
                                          const Signature& signature, Donations donations,
                                          bool may_refuse) {
  std::vector<int> base = bases_of(plan, graph.size());
  std::vector<int> last(graph.size(), -1), replaced(graph.size(), -1);
  std::vector<int64_t> freed(plan.steps.size());  // after each step, with a dynamic layout
  for (int s = 0; s < std::ssize(plan.steps); ++s) {
    for (const int n : plan.steps[s].released)
      last[base[n]] = std::max(last[base[n]], signature.is_result[n] ? kForever : s);
  }
  // A temporary lives on as the output that it is donated to.
  std::vector<int> heads = base;
  for (int s = 0; s < std::ssize(plan.steps); ++s) {
    for (const Step::Output& output : plan.steps[s].outputs) {
      const int donor = output.donation.donor;
      if (donor < 0 || graph[donor].is_input || last[heads[donor]] != s) continue;
      heads[output.node] = heads[donor];
      last[heads[donor]] = last[output.node];
    }
  }
  for (int& n : base) n = heads[n];
  int64_t inputs = 0;
  for (const GraphNode& node : graph) inputs += node.is_input ? node.bytes() : 0;
  for (const auto& [result, input] : signature.updates) {
    if (last[input] < 0 || last[input] == kForever) continue;
    replaced[base[result]] = input;
    freed[last[input]] += graph[input].bytes();
  }

  MemoryLayout layout{{}, std::vector<MemoryLayout::Place>(graph.size())};
  std::vector<LiveRange> temporaries;
  int64_t scratch = 0, added = 0, live = 0, dynamic_peak = 0;
  for (int s = 0; s < std::ssize(plan.steps); ++s) {
    const Step& step = plan.steps[s];
    for (const Step::Output& output : step.outputs) {
      const int n = output.node, old = replaced[n];
      if ((layout.places[n].takes_donor = base[n] != n)) continue;
      live += output.bytes;
      if (last[n] != kForever) {
        freed[std::max(last[n], s)] += output.bytes;
        temporaries.push_back({n, padded(output.bytes), s, std::max(last[n], s)});
        continue;
      }
      const bool is_donated =
          donations != Donations::None && old >= 0 && last[old] == s &&
          (old == output.donation.donor ||
           (donations == Donations::All && std::ranges::count(output.overwritable, old) > 0));
      add_result(layout, output, is_donated ? old : -1);
      added += is_donated ? 0 : output.bytes;
    }
    scratch = std::max(scratch, step.scratch_bytes);
    dynamic_peak = std::max(dynamic_peak, live + step.scratch_bytes);
    live -= freed[s];
  }
  if (may_refuse && temporaries.size() > kMaxTemporaries) return std::nullopt;
  layout.arena_bytes = assign_offsets(temporaries, padded(scratch));
  if (may_refuse && layout.arena_bytes + added - dynamic_peak >
                        std::max(kFreeExtraBytes, (inputs + dynamic_peak) / kExtraShare))
    return std::nullopt;
  for (const LiveRange& range : temporaries) layout.places[range.node].offset = range.offset;
  return layout;
}

}  // namespace

MemoryLayout dynamic_layout(const Plan& plan, const Graph& graph) {
  const std::vector<int> base = bases_of(plan, graph.size());
  std::vector<bool> is_result(graph.size());
  for (size_t n = 0; n < graph.size(); ++n) {
    if (graph[n].is_wanted()) is_result[base[n]] = true;
  }
  MemoryLayout layout{{}, std::vector<MemoryLayout::Place>(graph.size())};
  for (const Step& step : plan.steps) {
    for (const Step::Output& output : step.outputs) {
      if (is_result[output.node]) add_result(layout, output);
    }
  }
  return layout;
}

std::optional<MemoryLayout> static_layout(const Plan& plan, const Graph& graph,
                                          const Signature& signature, Donations donations) {
  return packed_layout(plan, graph, signature, donations, true);
}

MemoryLayout arena_layout(const Plan& plan, const Graph& graph, const Signature& signature) {
  return packed_layout(plan, graph, signature, Donations::None, false).value();
}

}  // namespace vj
