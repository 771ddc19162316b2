#include "schedule/blocks/find.h"

#include <numeric>

#include "base/host.h"
#include "graph/reorder.h"
#include "graph/verify.h"
#include "schedule/blocks/body.h"
#include "schedule/blocks/divide.h"

namespace vj {
namespace {

constexpr BlockLimits kGpuBlocks{.stored_bytes = 768 << 20, .budget = 800 << 20, .rows = 128};
constexpr BlockLimits kCpuBlocks{.stored_bytes = 64 << 20, .budget = 64 << 20, .rows = 64};
// Over all that its region reads and writes. A network's hidden layer has at most twice that.
constexpr int64_t kLeastBlockedGrowth = 3;
// Loops may do this many times the region's work, or any if it is this many times the threshold.
constexpr double kMostRepeatedWork = 4;
constexpr int64_t kVastRegion = 16;
constexpr int kSizingTries = 2;  // after which blocks only shrink
// An array that must be stored is worth a mention if it is so long, and so many times its operands.
constexpr int64_t kLeastKeptElements = 4'000'000, kLeastKeptGrowth = 8;

BlockLimits block_limits(const Target& target, std::optional<int> forced) {
  if (forced) return {.stored_bytes = *forced, .budget = *forced, .rows = 1, .is_forced = true};
  return target.is_cuda() ? kGpuBlocks : kCpuBlocks;
}

bool could_be_stored(const GraphNode& node) { return has_blocks(node) && !node.inputs.empty(); }

Users unstreamed_users(const Graph& graph) {
  Users users(graph.size());
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (graph[n].is_streamed) continue;
    for (const int input : graph[n].inputs) users[input].push_back(n);
  }
  return users;
}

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

class BlockFinder {
 public:
  BlockFinder(Graph& graph, const BlockLimits& limits, const BlockPlanner& planner)
      : graph_(graph),
        limits_(limits),
        planner_(planner),
        users_(unstreamed_users(graph)),
        tried_(graph.size()) {}

  Provenance run() && {
    for (int seed = next_seed(); seed >= 0; seed = next_seed()) {
      host.poll();
      try_seed(seed);
    }
    return std::move(provenance_);
  }

 private:
  int next_seed() const {
    int best = -1;
    int64_t most = limits_.stored_bytes;
    for (int n = 0; n < std::ssize(graph_); ++n) {
      const int64_t bytes = stored_.empty() ? graph_[n].bytes() : stored_[n];
      if (bytes > most && tried_[n] == 0 && could_be_stored(graph_[n])) best = n, most = bytes;
    }
    return best;
  }

  // The graph is planned only once some region looks worth it.
  void try_seed(int seed) {
    const std::vector<LargeRegion> regions = regions_around(graph_, users_, seed);
    const auto looks_worth = [&](const LargeRegion& region) {
      return region.obstacle < 0 &&
             (limits_.is_forced ||
              graph_[seed].bytes() >= kLeastBlockedGrowth * region.bytes_moved());
    };
    if (stored_.empty() && looks_worth(regions.front())) {
      stored_ = planner_.stored_bytes(graph_);
      return;
    }
    for (const int n : regions.back().values) tried_[n] = 1;
    for (const LargeRegion& region : regions) {
      if (looks_worth(region) && try_region(region)) return;
    }
  }

  bool try_region(const LargeRegion& region) {
    const Extremes extremes(graph_, region);
    std::vector<Sweep> sweeps =
        divide_among_loops(graph_, users_, region, extremes, limits_).sweeps;
    if (sweeps.empty()) return false;
    const std::vector<bool> is_needed = keep_needed(graph_, sweeps);
    const int64_t peak = stored_peak(region);
    if (!limits_.is_forced && peak < kVastRegion * limits_.stored_bytes &&
        repeats_too_much(region, sweeps))
      return false;
    std::set<int> written_out;
    for (const Sweep& sweep : sweeps) {
      for (const Piece& piece : sweep.pieces()) {
        if (sweep.recipe(piece).compares_extreme) written_out = extremes.short_sums().value();
      }
    }
    std::vector<WrittenLoop> loops;
    for (const Sweep& sweep : sweeps) {
      std::optional<WrittenLoop> loop = sized_loop(region, sweep, written_out, peak);
      if (!loop) return false;
      loops.push_back(std::move(*loop));
    }
    // A later evaluation computes the values again, and must then find their totals again too.
    Provenance provenance(graph_.size());
    for (int n = 0; n < std::ssize(graph_); ++n) {
      GraphNode& node = graph_[n];
      const bool is_total = region.sinks.contains(n) && node.kind() == Kind::Reduce;
      const bool stays_pending =
          extremes.shows(n) ? !node.is_output : is_total && !node.is_wanted();
      provenance[n] = is_needed[n] && stays_pending ? -1 : n;
      const bool is_used = is_needed[node.kind() == Kind::Result ? node.inputs[0] : n];
      node.is_streamed |= !is_used && !node.is_input && !node.is_removed;
    }
    for (size_t i = 0; i < loops.size(); ++i) add_loop(graph_, sweeps[i], std::move(loops[i]));
    finish_rewrite(std::move(provenance));
    return true;
  }

  // At least: its two largest arrays, since one is computed from another.
  int64_t stored_peak(const LargeRegion& region) const {
    std::vector<int64_t> bytes = items_at(stored_, region.values);
    std::ranges::sort(bytes, std::greater());
    return bytes[0] + (bytes.size() > 1 ? bytes[1] : 0);
  }

  bool repeats_too_much(const LargeRegion& region, const std::vector<Sweep>& sweeps) const {
    double once = 0, in_loops = 0;
    for (const std::set<int>* nodes : {&region.values, &region.cheap, &region.sinks}) {
      for (const int n : *nodes) once += work_of(graph_, n);
    }
    for (const Sweep& sweep : sweeps) in_loops += sizes_of(graph_, region, sweep, limits_).work;
    return in_loops > kMostRepeatedWork * once;
  }

  // Unset unless it halves the peak. Blocks that are far smaller than what each round reads again
  // would spend their time on that.
  std::optional<WrittenLoop> sized_loop(const LargeRegion& region, const Sweep& sweep,
                                        const std::set<int>& written_out, int64_t peak) const {
    const SweepSizes sizes = sizes_of(graph_, region, sweep, limits_);
    const int64_t room = std::max(std::min(limits_.budget, peak / 2) - sizes.total_bytes,
                                  (sizes.total_bytes + sizes.reread_bytes) / 2);
    const auto scaled = [&](int64_t positions, int64_t bytes) {
      return sizes.block(static_cast<double>(positions) *
                             static_cast<double>(limits_.is_forced ? limits_.budget : room) /
                             static_cast<double>(std::max<int64_t>(bytes, 1)),
                         sweep.length);
    };
    int64_t block = scaled(1, sizes.position_bytes);
    for (int tries = 0;; ++tries) {
      WrittenLoop written = write_loop(graph_, sweep, block, written_out);
      if (limits_.is_forced) return written;
      const int64_t scratch =
          planner_.scratch_bytes(written.loop, items_at(graph_, written.operands));
      const int64_t better = scaled(block, scratch);
      // The arena's padding is no reason to refuse it.
      if (better == block || (tries >= kSizingTries && better > block)) {
        if (scratch + sizes.total_bytes > peak / 2 + peak / 16) return std::nullopt;
        return written;
      }
      block = better;
    }
  }

  // The next region must see what these loops wait for.
  void finish_rewrite(Provenance provenance) {
    const size_t given = provenance.size();
    provenance.resize(graph_.size(), -1);
    stored_.resize(graph_.size());
    tried_.resize(graph_.size(), 1);
    const std::vector<int> order = reorder(graph_, given);
    verify(graph_);
    renumber(provenance, order);
    renumber(stored_, order);
    renumber(tried_, order);
    provenance_ = chain(std::move(provenance_), provenance);
    users_ = unstreamed_users(graph_);
  }

  Graph& graph_;
  BlockLimits limits_;
  const BlockPlanner& planner_;
  Users users_;
  Provenance provenance_;
  // By node.
  std::vector<uint8_t> tried_;
  std::vector<int64_t> stored_;  // empty until the graph has been planned
};

// What is only too small to be worth a loop is kept for no node.
void note_obstacles(Graph& graph, BlockLimits limits) {
  limits.is_forced = true;
  const Users users = unstreamed_users(graph);
  std::vector<bool> tried(graph.size());
  for (int seed = 0; seed < std::ssize(graph); ++seed) {
    const GraphNode& node = graph[seed];
    if (tried[seed] || node.size() < kLeastKeptElements || !could_be_stored(node)) continue;
    const LargeRegion region = regions_around(graph, users, seed).front();
    for (const int n : region.values) tried[n] = true;
    if (node.bytes() < kLeastKeptGrowth * region.bytes_read) continue;
    const int obstacle =
        divide_among_loops(graph, users, region, Extremes(graph, region), limits).obstacle;
    if (obstacle < 0 || graph[obstacle].loop) continue;
    for (const int n : region.values) {
      if (graph[n].kept_for < 0) graph[n].kept_for = obstacle;
    }
  }
}

}  // namespace

Provenance find_blocks(Graph& graph, const Target& target, PlanOptions options,
                       const BlockPlanner& planner) {
  if (!options.fuse) return {};
  const BlockLimits limits = block_limits(target, options.ranks.blocks);
  const auto is_huge = [&](const GraphNode& node) { return node.bytes() > limits.stored_bytes; };
  Provenance provenance;
  if (limits.budget > 0 && std::ranges::any_of(graph, is_huge))
    provenance = BlockFinder(graph, limits, planner).run();
  if (options.explains) note_obstacles(graph, limits);
  return provenance;
}

}  // namespace vj
