#include "schedule/blocks/choice.h"

namespace vj {
namespace {

// Loops may do this many times the region's work, or any if it is this many times the threshold.
constexpr double kMostRepeatedWork = 4;
constexpr int64_t kVastRegion = 16;
constexpr int kSizingTries = 2;  // after which blocks only shrink

// Which nodes the outputs need once the sweeps are loops. Those keep only the sinks among them.
std::vector<bool> keep_needed(const Graph& graph, std::vector<Sweep>& sweeps) {
  std::map<int, std::pair<const Sweep*, Piece>> owners;
  for (const Sweep& sweep : sweeps) {
    for (const Piece& sink : sweep.sinks) owners.emplace(sink.node, std::pair(&sweep, sink));
  }
  std::vector<bool> is_needed(graph.size());
  std::set<std::pair<const Sweep*, Piece>> pieces;
  for (auto n = std::ssize(graph); n-- > 0;) {
    is_needed[n] = is_needed[n] || graph[n].is_output;
    if (!is_needed[n]) continue;
    const auto owner = owners.find(static_cast<int>(n));
    if (owner == owners.end()) {
      for (const int input : graph[n].inputs) is_needed[input] = true;
      continue;
    }
    const Sweep* sweep = owner->second.first;
    for (std::vector left{owner->second.second}; !left.empty();) {
      const Piece piece = left.back();
      left.pop_back();
      if (!pieces.emplace(sweep, piece).second) continue;
      const Sweep::Recipe& recipe = sweep->recipe(piece);
      if (recipe.is_read) is_needed[piece.node] = true;
      left.insert(left.end(), recipe.inputs.begin(), recipe.inputs.end());
    }
  }
  for (Sweep& sweep : sweeps)
    std::erase_if(sweep.sinks, [&](const Piece& sink) { return !is_needed[sink.node]; });
  std::erase_if(sweeps, [](const Sweep& sweep) { return sweep.sinks.empty(); });
  return is_needed;
}

// Its two largest arrays, since one is computed from another.
int64_t stored_peak(const LargeRegion& region, std::span<const int64_t> stored) {
  std::vector<int64_t> bytes = items_at(stored, region.values);
  std::ranges::sort(bytes, std::greater());
  return bytes[0] + (bytes.size() > 1 ? bytes[1] : 0);
}

struct LoopSizer {
  const Graph& graph;
  const LargeRegion& region;
  const BlockLimits& limits;
  const BlockPlanner& planner;
  int64_t peak;  // if the region is stored
  std::set<int> written_out = {};

  bool repeats_too_much(const std::vector<Sweep>& sweeps) const {
    double once = 0, in_loops = 0;
    for (const std::set<int>* nodes : {&region.values, &region.cheap, &region.sinks}) {
      for (const int n : *nodes) once += work_of(graph, n);
    }
    for (const Sweep& sweep : sweeps) in_loops += sizes_of(graph, region, sweep, limits).work;
    return peak < kVastRegion * limits.stored_bytes && in_loops > kMostRepeatedWork * once;
  }

  // The loop and its bytes. Blocks that are far smaller than what each round reads again would
  // spend their time on that, so those may pass the budget.
  std::pair<WrittenLoop, int64_t> sized(const Sweep& sweep) const {
    const SweepSizes sizes = sizes_of(graph, region, sweep, limits);
    const int64_t room = limits.is_forced
                             ? limits.budget
                             : std::max(std::min(limits.budget, peak / 2) - sizes.total_bytes,
                                        (sizes.total_bytes + sizes.reread_bytes) / 2);
    const auto scaled = [&](int64_t positions, int64_t bytes) {
      return sizes.block(static_cast<double>(positions) * static_cast<double>(room) /
                             static_cast<double>(std::max<int64_t>(bytes, 1)),
                         sweep.length);
    };
    int64_t block = scaled(1, sizes.position_bytes);
    for (int tries = 0;; ++tries) {
      WrittenLoop written = write_loop(graph, sweep, block, written_out);
      const int64_t scratch =
          planner.scratch_bytes(written.loop, items_at(graph, written.operands));
      const int64_t better = scaled(block, scratch);
      if (better == block || (tries >= kSizingTries && better > block))
        return {std::move(written), scratch + sizes.total_bytes};
      block = better;
    }
  }
};

}  // namespace

std::optional<RegionLoops> loops_for(const Graph& graph, const Users& users,
                                     const LargeRegion& region, std::span<const int64_t> stored,
                                     const BlockLimits& limits, const BlockPlanner& planner) {
  const Extremes extremes(graph, region);
  RegionLoops found{divide_among_loops(graph, users, region, extremes, limits).sweeps};
  if (found.sweeps.empty()) return std::nullopt;
  found.is_needed = keep_needed(graph, found.sweeps);
  LoopSizer sizer{graph, region, limits, planner, stored_peak(region, stored)};
  if (!limits.is_forced && sizer.repeats_too_much(found.sweeps)) return std::nullopt;
  for (const Sweep& sweep : found.sweeps) {
    for (const Piece& piece : sweep.pieces()) {
      if (sweep.recipe(piece).compares_extreme) sizer.written_out = extremes.short_sums().value();
    }
  }
  for (const Sweep& sweep : found.sweeps) {
    auto [loop, bytes] = sizer.sized(sweep);
    found.loops.push_back(std::move(loop));
    found.bytes = std::max(found.bytes, bytes);
  }
  // They must halve the peak, apart from the rounding of their blocks.
  if (!limits.is_forced && found.bytes > sizer.peak / 2 + sizer.peak / 16) return std::nullopt;
  return found;
}

}  // namespace vj
