#include "schedule/tiling.h"

#include <algorithm>
#include <functional>

namespace vj {
namespace {

using Code = Value::Code;
using Template = Tiling::Template;
using Walk = Tiling::Walk;

// GPU.
constexpr int kAccessBytes = 16;  // the widest load
constexpr int kMaxLanes = 8;
constexpr int kThreads = 256;
constexpr int kSmallBlock = 128;     // for rows that a warp or less holds
constexpr int kMaxRowThreads = 512;  // leaves each thread 128 registers
constexpr int kMinRowThreads = 8;    // so that a row's threads fill a 128-byte line
constexpr int kBytesInFlight = 64;   // per thread: enough to cover memory latency
constexpr int kMaxHeldBytes = 256;   // per thread, of a tile that stays in registers
constexpr int kMaxHeldElements = 64;
constexpr int kMaxPacks = 16;
constexpr int kBlocksPerProcessor = 8;                               // that splitting aims for
constexpr int64_t kMaxNarrowIndex = (int64_t{1} << 31) - (1 << 24);  // a last chunk may overshoot

int64_t floor_pow2(int64_t n) { return ceil_pow2(std::max<int64_t>(n, 1) + 1) / 2; }

struct Access {
  const Address* address;
  int bytes;
  int alignment;
  bool is_load;
};

// The accesses that move whole packs.
std::vector<Access> packed_accesses(const Kernel& kernel, const Graph& graph) {
  const std::vector<Timing> timings = time_values(kernel);
  std::vector<Access> accesses;
  for (size_t v = 0; v < kernel.values.size(); ++v) {
    const Value& value = kernel.values[v];
    if (!value.is_direct_load() || !timings[v].full || value.address.steps.back() == 0) continue;
    accesses.push_back({&value.address, size_of(value.dtype), graph[value.node].alignment, true});
  }
  for (const Store& store : kernel.stores) {
    if (!store.full) continue;
    accesses.push_back({&store.address, size_of(graph[store.node].dtype), kAccessBytes, false});
  }
  return accesses;
}

int choose_lanes(const Kernel& kernel, const std::vector<Access>& accesses) {
  int64_t lanes = kMaxLanes;
  const auto must_divide = [&](int64_t n) {
    while (n % lanes != 0) lanes /= 2;
  };
  must_divide(kernel.axes.back().size);
  if (kernel.count(Code::Load) > std::count_if(kernel.values.begin(), kernel.values.end(),
                                               std::mem_fn(&Value::is_direct_load))) {
    must_divide(4);  // gathered elements are fetched one by one
  }
  for (const Access& access : accesses) {
    const Dims& steps = access.address->steps;
    must_divide(kAccessBytes / access.bytes);
    if (steps.back() != 1) continue;
    must_divide(std::max(1, access.alignment / access.bytes));
    must_divide(access.address->offset);
    std::for_each(steps.begin(), steps.end() - 1, must_divide);
  }
  return static_cast<int>(lanes);
}

bool needs_wide_index(const Kernel& kernel) {
  int64_t largest = element_count(sizes_of(kernel.axes));
  for (const Value& value : kernel.values) {
    int64_t reach = std::abs(value.address.offset);
    for (size_t a = 0; a < value.address.steps.size(); ++a) {
      reach += std::abs(value.address.steps[a]) * (kernel.axes[a].size - 1);
    }
    for (const Indirection& term : value.address.indirections) {
      reach += std::abs(term.step) * (term.extent - 1);
    }
    largest = std::max({largest, reach, value.extent});
  }
  return largest > kMaxNarrowIndex;
}

// What the choice of a tiling depends on.
struct Problem {
  int64_t tiles, length;
  bool revisits;  // the tile is walked more than once
  bool scans;
  bool splittable;
  int processors;
  int pack_bytes;  // loaded for one pack of the space

  int packs_in_flight() const {
    return static_cast<int>(std::min<int64_t>(floor_pow2(kBytesInFlight / pack_bytes), 8));
  }
};

// Shares each tile between blocks, in whole chunks, until there are about `wanted` blocks.
void split(Tiling& tiling, const Problem& problem, int64_t chunk, int64_t wanted) {
  if (!problem.splittable || tiling.teams > kCounterCount) return;
  const int64_t chunks = ceil_div(problem.length, chunk);
  const int64_t splits = std::min(wanted / tiling.teams, chunks / 2);
  if (splits < 2) return;
  tiling.walk = Walk::Split;
  tiling.span = ceil_div(chunks, splits) * chunk;
  tiling.splits = ceil_div(problem.length, tiling.span);
}

void tile_points(Tiling& tiling, const Problem& problem) {
  const int64_t packs = problem.length / tiling.lanes;
  const bool fills_device = packs >= int64_t{kThreads} * kBlocksPerProcessor * problem.processors;
  tiling.packs =
      fills_device ? std::min(problem.packs_in_flight(), kMaxLanes * 2 / tiling.lanes) : 1;
  tiling.threads = tiling.members = kThreads;
  tiling.span = int64_t{kThreads} * tiling.packs * tiling.lanes;
  tiling.splits = ceil_div(problem.length, tiling.span);
}

void tile_rows(Tiling& tiling, const Problem& problem) {
  const int64_t packs = ceil_pow2(problem.length / tiling.lanes);
  const int usual = problem.packs_in_flight();
  const int64_t most = floor_pow2(
      std::min({kMaxHeldBytes / problem.pack_bytes, kMaxHeldElements / tiling.lanes, kMaxPacks}));
  int64_t members =
      std::clamp<int64_t>(packs / usual, std::min<int64_t>(packs, kMinRowThreads), kThreads);
  if (problem.revisits && packs > members * most) members = kMaxRowThreads;

  const int64_t limit = problem.revisits ? most : usual;
  tiling.walk = packs <= members * limit ? Walk::Once : Walk::Loop;
  tiling.packs = tiling.walk == Walk::Once ? static_cast<int>(packs / members) : usual;
  tiling.members = static_cast<int>(members);
  tiling.threads = members > kWarp ? tiling.members : kSmallBlock;
  tiling.teams = ceil_div(problem.tiles, tiling.threads / members);
  if (tiling.walk == Walk::Loop) {
    split(tiling, problem, members * tiling.packs * tiling.lanes,
          int64_t{kBlocksPerProcessor} * problem.processors);
  }
}

void tile_columns(Tiling& tiling, const Problem& problem) {
  const int64_t columns = problem.tiles / tiling.lanes;
  const int64_t length = ceil_pow2(problem.length);
  tiling.packs = static_cast<int>(std::min<int64_t>(length, problem.packs_in_flight()));
  // A thread to a column needs no exchange; otherwise a warp's worth of columns to a block.
  const bool plenty = columns >= int64_t{kThreads} * 2 * problem.processors;
  const int64_t across = plenty ? kThreads : std::min<int64_t>(ceil_pow2(columns), kWarp);
  tiling.members = static_cast<int>(std::min(kThreads / across, length / tiling.packs));
  tiling.threads = kThreads;
  tiling.teams = ceil_div(columns, kThreads / tiling.members);
  const int64_t chunk = int64_t{tiling.members} * tiling.packs;
  tiling.walk = problem.length <= chunk ? Walk::Once : Walk::Loop;
  // A split scan reads its input twice, so it must be further from filling the device to pay.
  if (!problem.scans || tiling.teams < problem.processors) {
    split(tiling, problem, chunk, int64_t{kBlocksPerProcessor} * problem.processors);
  }
}

}  // namespace

Tiling choose_tiling(const Kernel& kernel, const Graph& graph, const Target& target) {
  const int scans = kernel.count(Code::Scan);
  const int reductions = kernel.count(Code::Reduce);
  const bool revisits = count_sweeps(kernel) > 1;
  Problem problem{outer_count(kernel.axes),
                  tile_length(kernel.axes),
                  revisits,
                  scans > 0,
                  scans == 0 ? !revisits : scans == 1 && reductions == 0,
                  target.processors,
                  0};
  Tiling tiling;
  tiling.span = problem.length;
  if (scans + reductions > 0)
    tiling.layout = kernel.axes.back().tile ? Template::Row : Template::Column;
  for (const Value& value : kernel.values) {
    if (value.code == Code::Scan) tiling.reverse = graph[value.node].params[1] != 0;
  }
  if (!target.is_cuda()) {
    tile_for_cpu(tiling, kernel);
    return tiling;
  }

  const std::vector<Access> accesses = packed_accesses(kernel, graph);
  tiling.lanes = choose_lanes(kernel, accesses);
  tiling.wide_index = needs_wide_index(kernel);
  for (const Access& access : accesses) {
    // A row's weights and the like come from the cache, and are not held.
    const Dims& steps = access.address->steps;
    if (access.is_load && std::count(steps.begin(), steps.end(), 0) == 0) {
      problem.pack_bytes += access.bytes * tiling.lanes;
    }
  }
  problem.pack_bytes = std::max(problem.pack_bytes, 2 * tiling.lanes);
  switch (tiling.layout) {
    case Template::Pointwise:
      tile_points(tiling, problem);
      break;
    case Template::Row:
      tile_rows(tiling, problem);
      break;
    case Template::Column:
      tile_columns(tiling, problem);
      break;
  }
  return tiling;
}

}  // namespace vj
