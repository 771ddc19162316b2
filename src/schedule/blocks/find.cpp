#include "schedule/blocks/find.h"

#include "base/host.h"
#include "graph/reorder.h"
#include "graph/verify.h"
#include "schedule/blocks/choice.h"

namespace vj {
namespace {

constexpr BlockLimits kGpuBlocks{.stored_bytes = 768 << 20, .budget = 800 << 20, .rows = 128};
constexpr BlockLimits kCpuBlocks{.stored_bytes = 64 << 20, .budget = 64 << 20, .rows = 64};
// Over all that its region reads and writes. A network's hidden layer has at most twice that.
constexpr int64_t kLeastBlockedGrowth = 3;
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
    // A wider one leaves less outside, but may only be cut coarsely.
    const LargeRegion* chosen = nullptr;
    std::optional<RegionLoops> best;
    for (const LargeRegion& region : regions) {
      if (best && best->bytes <= std::max(limits_.budget, region.bytes_moved())) break;
      if (!looks_worth(region)) continue;
      auto loops = loops_for(graph_, users_, region, stored_, limits_, planner_);
      if (loops &&
          (!best || loops->bytes + region.bytes_moved() < best->bytes + chosen->bytes_moved()))
        chosen = &region, best = std::move(loops);
    }
    if (best) rewrite(*chosen, std::move(*best));
  }

  // A later evaluation computes the values again, and must then find their totals again too.
  void rewrite(const LargeRegion& region, RegionLoops found) {
    const Extremes extremes(graph_, region);
    Provenance provenance(graph_.size());
    for (int n = 0; n < std::ssize(graph_); ++n) {
      GraphNode& node = graph_[n];
      const bool is_total = region.sinks.contains(n) && node.kind() == Kind::Reduce;
      const bool stays_pending =
          extremes.shows(n) ? !node.is_output : is_total && !node.is_wanted();
      provenance[n] = found.is_needed[n] && stays_pending ? -1 : n;
      const bool is_used = found.is_needed[node.kind() == Kind::Result ? node.inputs[0] : n];
      node.is_streamed |= !is_used && !node.is_input && !node.is_removed;
    }
    for (size_t i = 0; i < found.loops.size(); ++i)
      add_loop(graph_, found.sweeps[i], std::move(found.loops[i]));
    finish_rewrite(std::move(provenance));
  }

  // The next region must see what these loops wait for.
  void finish_rewrite(Provenance provenance) {
    const size_t given = provenance.size();
    provenance.resize(graph_.size(), -1);
    stored_.resize(graph_.size());
    tried_.resize(graph_.size(), 1);
    const std::vector<int> order = reorder(graph_, given);
    verify(graph_);
    vj::renumber(provenance, order);
    vj::renumber(stored_, order);
    vj::renumber(tried_, order);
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

int64_t most_stored_bytes(const Target& target, PlanOptions options) {
  const BlockLimits limits = block_limits(target, options.ranks.blocks);
  return options.fuse && limits.budget > 0 ? limits.stored_bytes : INT64_MAX;
}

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
