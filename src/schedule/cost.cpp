#include "schedule/cost.h"

#include <cmath>

#include "schedule/cuda/registers.h"
#include "schedule/space.h"

namespace vj {
namespace {

constexpr double kLaunchTime = 2500;
constexpr double kTimeOfValue = 1.5;  // so that a longer kernel, which compiles later, must pay
constexpr double kUsualPoints = 1 << 25, kUsualChunks = 16;

// For each multiprocessor and nanosecond.
constexpr double kCacheRate = 75, kInstructionRate = 205;
// Of a warp's access, and of each line in it.
constexpr double kRequestTime = 1.9, kLineTime = 0.14;
constexpr double kSpillInstructions = 16;

constexpr double kCacheBytes = 24 << 20;
constexpr double kMissRate = 0.42;  // in L1, of the traffic beyond main memory's
// Each run of neighbouring bytes costs so many more, and more again if it is not aligned.
constexpr double kMemoryRunBytes = 7, kCacheRunBytes = 16, kUnalignedBytes = 14;
constexpr double kLongRunBytes = 512;
// In the place of kUnalignedBytes: in a transpose, and where a run's neighbours drift apart in
// time.
constexpr double kSplitStoreBytes = 34, kSplitLoadBytes = 3, kDriftingBytes = 40;
// A multiprocessor's planes push each other out of L1 more, the nearer they come to these bytes.
constexpr double kPlaneCacheBytes = 700000, kEvictionCost = 9;

// Shares of a kernel's time that are lost.
constexpr double kTailLoss = 0.08;        // of its last wave, whose blocks finish unevenly
constexpr double kOccupancyLoss = 0.064;  // with no warps to choose from
constexpr double kLoneBlockLoss = 0.02;   // with one block to a multiprocessor
constexpr double kSpreadLoss = 0.03;      // for each doubling of an elementwise kernel's vectors
constexpr double kOrderLoss = 0.035;      // if blocks do not take memory in its order
constexpr double kTileSpread = 0.22;      // of kSpreadLoss, in a transpose or a cell

// What a block waits for.
constexpr double kLatency = 620, kCacheLatency = 290, kGatherLatency = 2500;
constexpr double kStartTime = 350, kBlockTime = 150, kInstructionTime = 1.6;
constexpr double kShuffleTime = 12, kBarrierTime = 37, kClusterTime = 340;
constexpr double kPublishTime = 1, kArrivalTime = 1060, kCollectTime = 500;
constexpr double kScanLatency = 160, kCrossingTime = 53;  // for each chunk of a scan
constexpr double kIdlingTime = 4.5;                       // for an instruction of another warp

// Of a look-back.
constexpr double kClearTime = 890, kPublishLatency = 170, kLevelLatency = 540;
constexpr double kLevelInstructions = 85, kPollInstructions = 8.5, kPolledShare = 0.41;

// For each core and nanosecond.
constexpr double kCoreMemoryRate = 10, kCoreInstructionRate = 6;

// Memory, the cache and the arithmetic overlap, but not perfectly.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time;
  return std::cbrt(sum);
}

// The points after the last axis of a row.
int64_t inner_points(const Axes& axes) {
  int64_t points = 1;
  for (const Axis& axis : axes) points = axis.in_row ? 1 : points * axis.size;
  return points;
}

// A GPU runs blocks in waves, of as many as fit. A wave takes as long as its busiest resource, or
// as one of its blocks would take alone, whose waits nothing would then fill.
class GpuCost {
 public:
  GpuCost(const Kernel& kernel, const Schedule& s, const Tally& tally, int processors)
      : s_(s),
        tally_(tally),
        is_large_(is_large(kernel)),
        is_elementwise_(kernel.is_elementwise()),
        is_column_(s.layout == Template::Column),
        is_split_(s.strategy == Strategy::Split),
        levels_(s.strategy == Strategy::LookBack && tally.scans > 0
                    ? std::log2(static_cast<double>(s.splits)) / std::log2(kLookBackRadix) + 0.5
                    : 0),
        inner_(s.layout == Template::Transpose ? kernel.axes.back().size
                                               : inner_points(kernel.axes)),
        processors_(processors),
        points_(static_cast<double>(point_count(kernel.axes))),
        blocks_(static_cast<double>(s.blocks())),
        length_(static_cast<double>(row_length(kernel.axes)) * (is_column_ ? s.vector_width : 1)),
        vectors_(vectors_of(kernel, s)),
        held_(vectors_ * s.vector_width),
        group_(s.has_rows() ? s.threads_per_row : s.threads),
        in_warp_(is_column_ ? std::max(kWarp * group_ / s.threads, 1.0)
                            : std::min<double>(group_, kWarp)),
        shuffles_(s.has_rows() ? std::log2(is_column_ ? in_warp_ : group_) : 0),
        totals_(tally.totals * (is_column_ ? s.vector_width : 1)),
        compile_time_(kTimeOfValue * static_cast<double>(kernel.values.size()) *
                      std::sqrt(s.has_vectors() ? held_ : s.rows_per_thread)) {
    if (s.has_rows() && group_ > in_warp_)
      barriers_ = is_column_ ? 2 * tally.totals : tally.reductions;
    if (s.layout == Template::Transpose) barriers_ = 2;
    const int needed = registers_needed(kernel, s, tally), most = most_registers(s);
    const int likely = s.resident_blocks > 0 ? needed : likely_registers(kernel, s, tally);
    const int in_flight = std::max(likely, static_cast<int>(vectors_ * tally.loaded));
    spilled_ = std::max((most < kMaxRegisters || tally.held > 0 ? needed : in_flight) - most, 0);
    resident_ = std::max(blocks_that_fit(s.threads, std::min(likely, most)), 1);
  }

  Cost total() const {
    const bool takes_turns = s_.layout == Template::Rows;
    const double rows =
        takes_turns ? std::ceil(points_ / length_ * group_ / (blocks_ * s_.threads)) : 1;
    const double chunks = std::ceil(length_ / (group_ * held_ * static_cast<double>(s_.splits)));
    const Block block = block_of(rows, chunks, points_ / blocks_);
    Cost cost{kLaunchTime + points_ * tally_.memory / kMemoryRate / processors_,
              kLaunchTime + compile_time_ + finishing_time() + (levels_ > 0 ? kClearTime : 0)};
    cost.spills = spilled_ > 0;
    // A small space is taken for one block, so that its number of rows does not choose the kernel.
    if (!is_large_) {
      cost.at_scale = cost.time += block.alone;
      return cost;
    }
    const double publishing =
        is_split_ ? resident_ * s_.threads / group_ * totals_ * kPublishTime : 0;
    cost.time += publishing + slowdown() * all_waves(block);

    Block usual = block;
    if (takes_turns)
      usual = block_of(kUsualChunks, 1, kUsualChunks * length_ * s_.threads / group_);
    if (is_split_) usual = block_of(1, kUsualChunks, kUsualChunks * held_ * s_.threads);
    const double waves = kUsualPoints / (resident_ * processors_ * usual.points);
    cost.at_scale = compile_time_ + publishing + slowdown() * waves * wave(usual, resident_);
    return cost;
  }

 private:
  struct Block {
    double points = 0;
    // The time that it keeps each resource of its multiprocessor busy.
    double memory = 0, cache = 0, issue = 0, requests = 0;
    double alone = 0;
  };

  // Of a thread that takes so many rows, and so many chunks of each.
  double instructions(double rows, double chunks) const {
    const double crossing =
        is_column_ ? s_.vector_width * (3 * shuffles_ + 2 * group_ / in_warp_ + 3) : 11 * shuffles_;
    const double scanning =
        tally_.scans * (crossing * (levels_ > 0 ? 2 : 1) +
                        (is_column_ ? 0 : 3 * vectors_ * std::log2(in_warp_))) +
        levels_ * (kLevelInstructions + kPollInstructions * polled_words(s_, tally_));
    const double of_chunk =
        held_ * tally_.instructions + kSpillInstructions * spilled_ + scanning + 4;
    const double of_row =
        tally_.row_instructions + 2 * totals_ * shuffles_ + 10 * barriers_ + (s_.peeled ? 30 : 0);
    return rows * (chunks * of_chunk + of_row) + 15;
  }

  double waits(double rows, double chunks) const {
    const bool loops = s_.strategy == Strategy::Loop;
    const double gathering = !is_elementwise_ || tally_.trips < 2 ? 0
                             : loops                              ? kLatency
                                                                  : kGatherLatency;
    const double scanning = is_column_ ? std::min(tally_.scans, 1) : loops ? tally_.scans : 0;
    // Along a row, each vector is scanned by shuffles that wait for each other.
    const double steps = shuffles_ + (loops && !is_column_ ? vectors_ * std::log2(in_warp_) : 0);
    const double of_chunk = tally_.trips * kLatency + gathering +
                            tally_.scans * steps * kShuffleTime +
                            scanning * (kScanLatency + (group_ > 1 ? kCrossingTime : 0));
    const double of_total = shuffles_ * kShuffleTime + (s_.cluster() > 1 ? kClusterTime : 0);
    const double of_row = tally_.reductions * of_total + barriers_ * kBarrierTime;
    return kStartTime + (levels_ > 0 ? kPublishLatency : 0) + levels_ * kLevelLatency +
           kIdlingTime * tally_.idling + rows * (chunks * of_chunk + of_row) +
           (is_split_ ? kCacheLatency : 0);
  }

  Block block_of(double rows, double chunks, double points) const {
    const double live = std::min(blocks_, resident_ * processors_) * points * tally_.memory;
    const double missed = std::clamp(live / kCacheBytes - 0.5, 0.0, 1.0) * tally_.reread;
    const double cached =
        std::lerp(std::min(tally_.cache, tally_.memory), tally_.cache, kMissRate) + polled_bytes() +
        evicted_bytes(points);
    const double run = run_bytes(chunks), unaligned = unaligned_share(run);
    const double lines = std::max(tally_.lines, tally_.requests * rows_of_warp(run));
    const double requests =
        points * tally_.requests + rows * (tally_.row_requests + 2 * spilled_) * s_.threads;
    const double each = instructions(rows, chunks);

    Block block{points};
    block.memory =
        points * (tally_.memory + missed) / kMemoryRate * (1 + kMemoryRunBytes / run + unaligned);
    block.cache = points * cached / kCacheRate * (1 + kCacheRunBytes / run + unaligned);
    block.issue = each * s_.threads / kInstructionRate;
    block.requests = (requests * kRequestTime + points * lines * kLineTime) / kWarp;
    // Threads that wait for each other load at one time, and compute at another.
    const bool in_step = (barriers_ > 0 && s_.strategy == Strategy::Persistent) ||
                         (tally_.scans > 0 && group_ > in_warp_);
    const double busy = each * kInstructionTime;
    block.alone =
        waits(rows, chunks) + (in_step ? std::max(busy, block.issue) + block.cache : busy);
    return block;
  }

  // For each point, of the totals that a look-back reads.
  double polled_bytes() const {
    const double rows = is_column_ ? s_.vector_width : 1;
    return kPolledShare * levels_ * kLookBackRadix / 2 * kScratchWordBytes * tally_.scans * rows /
           (group_ * held_);
  }

  // Likewise of what a plane reads again, once its neighbours have pushed that out of L1.
  double evicted_bytes(double points) const {
    if (s_.layout != Template::Plane) return 0;
    return tally_.reread * kEvictionCost *
           std::clamp(resident_ * points * tally_.memory / kPlaneCacheBytes - 0.5, 0.0, 1.0);
  }

  // Of a transpose, across its tile and down it. A tile as wide as its array is one run.
  std::pair<double, double> tile_runs() const {
    const double columns = s_.threads_per_row * s_.vector_width,
                 rows = s_.threads * held_ / columns;
    return {columns < static_cast<double>(inner_) ? columns * tally_.narrowest : INFINITY,
            rows < static_cast<double>(s_.span) ? rows * s_.staged_bytes : INFINITY};
  }

  // The time that runs add by sharing sectors with their neighbours. A sector that is written in
  // two parts costs more, and most if the two are far apart in time.
  double unaligned_share(double run) const {
    const bool is_unaligned = inner_ * tally_.narrowest % kSectorBytes != 0;
    if (s_.layout == Template::Transpose) {
      const auto [across, down] = tile_runs();
      return (is_unaligned ? kSplitStoreBytes / across : 0) +
             (s_.span * s_.staged_bytes % kSectorBytes != 0 ? kSplitLoadBytes / down : 0);
    }
    if (!is_column_ || !is_unaligned) return 0;
    if (tally_.scans == 0 || s_.strategy != Strategy::Loop) return kUnalignedBytes / run;
    // With no barrier, each warp goes at its own pace.
    return group_ > 1 ? kDriftingBytes / run
                      : kDriftingBytes / (kWarp * s_.vector_width * tally_.narrowest);
  }

  // That a block's threads reach side by side, in the narrowest array that streams through.
  double run_bytes(double chunks) const {
    if (s_.layout == Template::Transpose) {
      const auto [across, down] = tile_runs();
      return 2.6 / (1 / across + 1 / down);
    }
    if (!s_.has_rows() || !s_.has_vectors()) return INFINITY;
    if (!is_column_)
      return vectors_ * chunks == 1 ? INFINITY : group_ * s_.vector_width * tally_.narrowest;
    const double tile = s_.threads / group_ * s_.vector_width, inner = static_cast<double>(inner_);
    if (tile >= inner && inner * length_ >= points_ * s_.vector_width) return INFINITY;
    return std::min(std::min(tile, inner) * tally_.narrowest, kLongRunBytes);
  }

  // That lie in different lines.
  double rows_of_warp(double run) const {
    if (is_column_)
      return std::min<double>(kWarp * s_.vector_width * tally_.narrowest / run, kWarp);
    if (s_.layout != Template::Row && s_.layout != Template::Rows) return 1;
    return kWarp / group_ * std::min(length_ * tally_.narrowest / kLineBytes, 1.0);
  }

  double slowdown() const {
    // One wave of blocks that loop starts no more, so it needs fewer warps to stay busy.
    const double enough = is_split_ && is_column_ ? kMaxResidentThreads / 2 : kMaxResidentThreads;
    const double idle = std::max(1 - resident_ * s_.threads / enough, 0.0);
    const bool is_tile = s_.layout == Template::Transpose || s_.layout == Template::Cell;
    const double doublings = std::log2(s_.layout == Template::Cell ? s_.rows_per_thread
                                       : is_elementwise_           ? vectors_
                                                                   : 1);
    const bool loops = s_.strategy == Strategy::Loop;
    const double disorder = !is_elementwise_ ? (loops ? 1 : 0) : loops ? 4 : s_.has_rows() ? 1 : 0;
    return 1 + kOccupancyLoss * idle * idle + kLoneBlockLoss / resident_ * (is_split_ ? 2 : 1) +
           kSpreadLoss * doublings * (is_tile ? kTileSpread : 1) + kOrderLoss * disorder;
  }

  // Of so many blocks for each multiprocessor, on average.
  static double wave(const Block& block, double each) {
    const double busiest = std::ceil(each);
    return overlapped({std::max(each * block.memory, busiest * block.cache), busiest * block.issue,
                       busiest * block.requests, block.alone, each * kBlockTime});
  }

  double all_waves(const Block& block) const {
    const double each = blocks_ / processors_, full = std::floor(each / resident_);
    const double rest = each - full * resident_;
    return full * wave(block, resident_) + (rest > 0 ? wave(block, rest) : 0) +
           kTailLoss * wave(block, std::min(each, resident_));
  }

  // While one block adds up the totals of the others.
  double finishing_time() const {
    if (s_.layout == Template::Rows && is_large_) {
      const double reading = 2.0 * kFanIn * 4 * length_ * tally_.cross_totals / kCacheRate;
      const double levels = std::ceil(std::log2(blocks_) / std::log2(kFanIn));
      return levels * (kArrivalTime + kFanIn * kCacheLatency / 2 + reading);
    }
    if (!is_split_) return 0;
    const double together = 4 * totals_ <= kCollectedBytes ? 4 : 1;
    return kArrivalTime +
           std::ceil(static_cast<double>(s_.splits) / group_ / together) * kCollectTime;
  }

  const Schedule& s_;
  const Tally& tally_;
  bool is_large_, is_elementwise_, is_column_, is_split_;
  double levels_;  // of a look-back's tree that a block reads, on average
  int64_t inner_;
  double processors_, points_, blocks_;
  double length_;  // of the rows that a thread group takes together
  double vectors_, held_;
  double group_, in_warp_;  // threads that share a row
  double shuffles_;         // for each total
  double totals_;
  double compile_time_;
  double barriers_ = 0, spilled_, resident_;
};

Cost estimate_on_cpu(const Kernel& kernel, const Tally& tally) {
  const auto points = static_cast<double>(point_count(kernel.axes));
  const auto rows = static_cast<double>(row_count(kernel.axes));
  const double memory = points * tally.memory / kCoreMemoryRate;
  const double groups =
      kernel.axes.back().in_row ? rows : rows / static_cast<double>(kernel.axes.back().size);
  const double instructions =
      points * tally.instructions + groups * tally.row_instructions + rows * tally.totals * 2;
  const double compiling = kTimeOfValue * static_cast<double>(kernel.values.size());
  return {kLaunchTime + memory,
          kLaunchTime + overlapped({memory, instructions / kCoreInstructionRate}) + compiling};
}

}  // namespace

Cost estimate(const Kernel& kernel, const Schedule& schedule, const Tally& tally,
              const Target& target) {
  return target.is_cuda() ? GpuCost(kernel, schedule, tally, target.processors).total()
                          : estimate_on_cpu(kernel, tally);
}

}  // namespace vj
