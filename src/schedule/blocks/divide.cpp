#include "schedule/blocks/divide.h"

#include <numeric>

#include "base/host.h"

namespace vj {
namespace {

constexpr size_t kMaxLoopsOfRegion = 256, kMaxRegionValues = 4096;
constexpr int64_t kLeastBlockRun = 64;  // neighbouring elements
constexpr int64_t kStoredAtOnce = 2;    // of a loop's widest values, usually
constexpr double kTermsPerInstruction = 8;

// Less is better: the doublings by which it passes the budget, the sinks that it leaves, and then
// its traffic.
using SweepRank = std::tuple<int, size_t, double>;

SweepRank rank_of(const Sweep& sweep, const SweepSizes& sizes, size_t pending,
                  const LargeRegion& region, const BlockLimits& limits) {
  const int64_t least = sizes.unit * sizes.position_bytes + sizes.total_bytes;
  const int64_t allowed = 2 * std::max(limits.budget, region.bytes_moved());
  const int64_t block = sizes.block(
      static_cast<double>(limits.budget) / static_cast<double>(sizes.position_bytes), sweep.length);
  const double traffic = static_cast<double>(ceil_div(sweep.length, block)) *
                         static_cast<double>(sizes.reread_bytes + 2 * sizes.total_bytes);
  return {limits.is_forced ? 0 : std::bit_width(static_cast<uint64_t>(least / allowed)),
          pending - sweep.sinks.size(), traffic + 2 * static_cast<double>(sizes.turned_bytes)};
}

}  // namespace

int64_t SweepSizes::block(double wanted, int64_t length) const {
  const auto most = static_cast<int64_t>(std::min(wanted, static_cast<double>(length)));
  const int64_t blocks = std::max<int64_t>(2, ceil_div(length, std::max(unit, most / unit * unit)));
  return round_up(ceil_div(length, blocks), unit);
}

double work_of(const Graph& graph, int n) {
  const GraphNode& node = graph[n];
  if (node.is_view() || node.inputs.empty()) return 0;
  const GraphNode& first = graph[node.inputs[0]];
  if (is_matrix_product(node))
    return static_cast<double>(node.size()) * static_cast<double>(first.shape[2]) /
           kTermsPerInstruction;
  return static_cast<double>(node.kind() == Kind::Reduce ? first.size() : node.size()) *
         node.op->cost;
}

// Kernels store whole vectors, so each block of a result must start on one.
SweepSizes sizes_of(const Graph& graph, const LargeRegion& region, const Sweep& sweep,
                    const BlockLimits& limits) {
  SweepSizes sizes;
  const auto at_least = [&](int64_t wanted, int64_t each) {
    if (!limits.is_forced) sizes.unit = std::max(sizes.unit, ceil_pow2(ceil_div(wanted, each)));
  };
  const auto note_turned = [&](const GraphNode& node, BlockAxis cut) {
    if (stride_of(node.shape, cut) * sweep.length < node.size()) sizes.turned_bytes += node.bytes();
  };
  for (const auto& [n, cut] : sweep.sinks) {
    const GraphNode& node = graph[n];
    if (cut.is_summed) {
      sizes.total_bytes += node.size() * size_of(arithmetic_type(node.dtype));
      continue;
    }
    const int64_t vector = kVectorBytes;
    sizes.unit = std::max(sizes.unit, vector / std::gcd(vector, node.bytes() / sweep.length));
    note_turned(node, cut);
  }
  for (const Piece& piece : sweep.pieces()) {
    const auto& [n, cut] = piece;
    const GraphNode& node = graph[n];
    if (sweep.recipe(piece).is_read) {
      cut.is_cut() ? note_turned(node, cut) : void(sizes.reread_bytes += node.bytes());
      continue;
    }
    sizes.work += work_of(graph, n);
    if (is_matrix_product(node) && cut.axis > 0) {
      const Shape& shape = cut.is_summed ? graph[node.inputs[0]].shape : node.shape;
      at_least(limits.rows, shape[cut.axis] / sweep.length);
    }
    if (!region.values.contains(n) || node.is_view()) continue;
    at_least(kLeastBlockRun, stride_of(node.shape, cut));
    sizes.position_bytes =
        std::max(sizes.position_bytes, kStoredAtOnce * node.bytes() / sweep.length);
  }
  return sizes;
}

Sweeps divide_among_loops(const Graph& graph, const Users& users, const LargeRegion& region,
                          const Extremes& extremes, const BlockLimits& limits) {
  if (region.obstacle >= 0) return {{}, region.obstacle};
  if (extremes.output() >= 0) return {{}, extremes.output()};
  if (region.values.size() > kMaxRegionValues) return {};
  const std::vector<RegionCut> cuts = cuts_of(graph, users, region);
  Sweeps found;
  for (std::set<int> pending = region.sinks; !pending.empty();) {
    host.poll();
    if (found.sweeps.size() == kMaxLoopsOfRegion) return {};
    Sweeper sweeper(graph, region, extremes, pending);
    std::optional<std::pair<SweepRank, Sweep>> best;
    int obstacle = -1;
    for (const RegionCut& cut : cuts) {
      Sweep sweep = sweeper.sweep(cut);
      obstacle = std::max(obstacle, sweep.obstacle);
      const SweepSizes sizes = sizes_of(graph, region, sweep, limits);
      if (sweep.sinks.empty() || sizes.unit >= sweep.length) continue;
      const SweepRank rank = rank_of(sweep, sizes, pending.size(), region, limits);
      if (!best || rank < best->first) best.emplace(rank, std::move(sweep));
    }
    if (!best) return {{}, obstacle >= 0 ? obstacle : *pending.begin()};
    for (const Piece& sink : best->second.sinks) pending.erase(sink.node);
    found.sweeps.push_back(std::move(best->second));
  }
  return found;
}

}  // namespace vj
