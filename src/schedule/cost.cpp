#include "schedule/cost.h"

#include <cmath>

#include "schedule/space.h"

namespace vj {
namespace {

constexpr double kLaunchTime = 2500;
constexpr double kTimeOfValue = 1.5;  // so that a longer kernel, which compiles later, must pay

constexpr int kMaxResidentThreads = 2048, kMaxResidentBlocks = 32, kMaxRegisters = 255;
constexpr double kCacheBytes = 24 << 20;
constexpr double kUsualPoints = 1 << 25, kUsualChunks = 16;
constexpr double kSpillInstructions = 16;

// For each multiprocessor and nanosecond.
constexpr double kMemoryRate = 22.7, kCacheRate = 75, kInstructionRate = 205;
constexpr double kRequestTime = 1.9,
                 kLineTime = 0.14;  // of a warp's access, and of each line in it

// Of the traffic beyond main memory's, L1 lets this share through to L2.
constexpr double kMissRate = 0.42;
// Each run of neighbouring bytes costs so many more, and more again if it is not aligned.
constexpr double kMemoryRunBytes = 7, kCacheRunBytes = 16, kUnalignedBytes = 14,
                 kLongRunBytes = 512;
constexpr int kSectorBytes = 32;
// Shares of a kernel's time that are lost: of its last wave, as blocks finish unevenly; with no
// warps to choose from; with one block to a multiprocessor; for each doubling of an elementwise
// kernel's vectors, which spreads its accesses; and by blocks that do not take memory in its order.
constexpr double kTailLoss = 0.08, kOccupancyLoss = 0.064, kLoneBlockLoss = 0.02,
                 kSpreadLoss = 0.03, kOrderLoss = 0.035;

// What a block waits for.
constexpr double kLatency = 620, kStartTime = 350, kBlockTime = 150, kShuffleTime = 12,
                 kBarrierTime = 37;
constexpr double kClusterTime = 340, kInstructionTime = 1.6, kArrivalTime = 1060,
                 kCacheLatency = 290;
constexpr double kCollectTime = 500, kPublishTime = 1, kGatherLatency = 2500;

// For each core and nanosecond.
constexpr double kCoreMemoryRate = 10, kCoreInstructionRate = 6;

// Memory, the cache and the arithmetic overlap, but not perfectly.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time;
  return std::cbrt(sum);
}

double vectors_of(const Kernel& kernel, const Schedule& s) {
  return s.layout == Template::Cell ? static_cast<double>(row_length(kernel.axes)) : s.vectors;
}

// A fit to what the compiler takes when it has no bound. It then issues only some loads early.
int likely_registers(const Kernel& kernel, const Schedule& s, const Tally& tally) {
  if (s.layout == Template::Cell) return registers_needed(kernel, s, tally);
  const double vectors = s.vectors + (s.peeled ? 0.5 : 0);
  const double totals = tally.totals * (s.layout == Template::Column ? s.vector_width : 1);
  const double values = static_cast<double>(kernel.values.size()) * s.vector_width;
  const double elements = vectors * s.vector_width;
  const double each =
      0.44 + 0.34 * std::max(tally.loaded, tally.held) + 0.24 * tally.held + 0.73 * tally.scans;
  return static_cast<int>((s.peeled ? 21 : 14) + vectors * each + 0.34 * totals +
                          0.63 * tally.row_values + 0.3 * tally.live + values / 57 +
                          0.65 * std::sqrt(elements * tally.instructions));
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
        processors_(processors),
        points_(static_cast<double>(point_count(kernel.axes))),
        blocks_(static_cast<double>(s.blocks())),
        is_column_(s.layout == Template::Column),
        length_(static_cast<double>(row_length(kernel.axes)) * (is_column_ ? s.vector_width : 1)),
        vectors_(vectors_of(kernel, s)),
        held_(vectors_ * s.vector_width),
        group_(s.has_rows() ? s.threads_per_row : s.threads),
        inner_(inner_points(kernel.axes)),
        is_elementwise_(kernel.is_elementwise()),
        totals_(tally.totals * (is_column_ ? s.vector_width : 1)),
        compile_time_(kTimeOfValue * static_cast<double>(kernel.values.size()) *
                      (s.layout == Template::Cell ? 1 : std::sqrt(held_))) {
    const int needed = registers_needed(kernel, s, tally), most = most_registers(s);
    const int likely = s.resident_blocks > 0 ? needed : likely_registers(kernel, s, tally);
    spilled_ = std::max((most < kMaxRegisters || tally.held > 0 ? needed : likely) - most, 0);
    resident_ = std::max(blocks_that_fit(s.threads, std::min(likely, most)), 1);
  }

  Cost total() const {
    const double rows = s_.layout == Template::Rows
                            ? std::ceil(points_ / length_ * group_ / (blocks_ * s_.threads))
                            : 1;
    const double chunks = std::ceil(length_ / (group_ * held_ * static_cast<double>(s_.splits)));
    const Block block = block_of(rows, chunks, points_ / blocks_);
    Cost cost{kLaunchTime + points_ * tally_.memory / kMemoryRate / processors_,
              kLaunchTime + compile_time_ + finishing_time()};
    cost.spills = spilled_ > 0;
    // A small space is taken for one block, so that the number of its rows does not choose the
    // kernel.
    if (points_ < kLargeSpace) {
      cost.at_scale = cost.time += block.alone;
      return cost;
    }
    const double each = blocks_ / processors_, waves = std::floor(each / resident_);
    const double rest = each - waves * resident_;
    cost.time += slowdown() * (waves * wave(block, resident_) + (rest > 0 ? wave(block, rest) : 0) +
                               kTailLoss * wave(block, std::min(each, resident_)));

    const bool grows = s_.strategy == Strategy::Split || s_.layout == Template::Rows;
    const Block usual =
        !grows ? block
        : s_.layout == Template::Rows
            ? block_of(kUsualChunks, 1, kUsualChunks * length_ * s_.threads / group_)
            : block_of(1, kUsualChunks, kUsualChunks * held_ * s_.threads);
    const double publishing = s_.strategy == Strategy::Split
                                  ? resident_ * s_.threads / group_ * totals_ * kPublishTime
                                  : 0;
    cost.time += publishing;
    cost.at_scale = compile_time_ + publishing +
                    slowdown() * kUsualPoints * wave(usual, resident_) /
                        (resident_ * processors_ * usual.points);
    return cost;
  }

 private:
  // The time that a block keeps each resource of its multiprocessor busy.
  struct Block {
    double points;
    double memory, cache, issue, requests;
    double alone;
  };

  // Each of its threads takes so many rows, and so many chunks of each.
  Block block_of(double rows, double chunks, double points) const {
    const double in_warp =
        is_column_ ? std::max(kWarp * group_ / s_.threads, 1.0) : std::min<double>(group_, kWarp);
    const double steps = s_.has_rows() ? std::log2(is_column_ ? in_warp : group_) : 0;
    const double barriers = !s_.has_rows() || group_ <= in_warp ? 0
                            : is_column_                        ? 2 * tally_.totals
                                                                : tally_.reductions;
    const double scanning = tally_.scans * (3 * vectors_ * std::log2(in_warp) + 4 * steps);
    const double instructions =
        rows * chunks *
            (held_ * tally_.instructions + kSpillInstructions * spilled_ + scanning + 4) +
        rows *
            (tally_.row_instructions + totals_ * 2 * steps + barriers * 10 + (s_.peeled ? 30 : 0)) +
        15;
    const double waits =
        kStartTime +
        rows * chunks *
            (tally_.trips * kLatency + (is_elementwise_ && tally_.trips > 1 ? kGatherLatency : 0) +
             tally_.scans * steps * kShuffleTime) +
        rows * (tally_.reductions * (steps * kShuffleTime + (s_.cluster() > 1 ? kClusterTime : 0)) +
                barriers * kBarrierTime) +
        (s_.strategy == Strategy::Split ? kCacheLatency : 0);

    const double live = std::min(blocks_, resident_ * processors_) * points * tally_.memory;
    const double missed = std::clamp(live / kCacheBytes - 0.5, 0.0, 1.0);
    const double run = run_bytes(chunks);
    const double unaligned =
        is_column_ && inner_ * tally_.narrowest % kSectorBytes != 0 ? kUnalignedBytes : 0;
    const double cached = std::lerp(std::min(tally_.cache, tally_.memory), tally_.cache, kMissRate);
    Block block{
        points,
        points * (tally_.memory + missed * tally_.reread) / kMemoryRate *
            (1 + (kMemoryRunBytes + unaligned) / run),
        points * cached / kCacheRate * (1 + (kCacheRunBytes + unaligned) / run),
        instructions * s_.threads / kInstructionRate,
        points / kWarp *
                (tally_.requests * kRequestTime +
                 std::max(tally_.lines, tally_.requests * rows_of_warp(run)) * kLineTime) +
            rows * (tally_.row_requests + 2 * spilled_) * s_.threads / kWarp * kRequestTime};
    // Threads that wait for each other load at one time, and compute at another.
    const bool in_step = barriers > 0 && s_.strategy == Strategy::Persistent;
    block.alone = waits + std::max(instructions * kInstructionTime, in_step ? block.issue : 0) +
                  (in_step ? block.cache : 0);
    return block;
  }

  // That a block's threads reach side by side, in the narrowest array that streams through.
  double run_bytes(double chunks) const {
    if (!s_.has_rows() || s_.layout == Template::Cell) return INFINITY;
    if (!is_column_)
      return vectors_ * chunks == 1 ? INFINITY : group_ * s_.vector_width * tally_.narrowest;
    const double tile = s_.threads / group_ * s_.vector_width, inner = static_cast<double>(inner_);
    const bool has_whole_lines = tile >= inner && inner * length_ >= points_ * s_.vector_width;
    const double run = std::min(tile, inner) * tally_.narrowest;
    return has_whole_lines ? INFINITY : std::min(run, kLongRunBytes);
  }

  double slowdown() const {
    const double idle = 1 - resident_ * s_.threads / kMaxResidentThreads;
    const double doublings = is_elementwise_ ? std::log2(vectors_) : 0;
    const bool is_out_of_order = is_elementwise_ ? s_.has_rows() : s_.strategy == Strategy::Loop;
    return 1 + kOccupancyLoss * idle * idle + kLoneBlockLoss / resident_ + kSpreadLoss * doublings +
           (is_out_of_order ? kOrderLoss : 0);
  }

  // That lie in different lines.
  double rows_of_warp(double run) const {
    if (is_column_)
      return std::min<double>(kWarp * s_.vector_width * tally_.narrowest / run, kWarp);
    if (s_.layout != Template::Row && s_.layout != Template::Rows) return 1;
    return kWarp / group_ * std::min(length_ * tally_.narrowest / 128, 1.0);
  }

  // Of so many blocks for each multiprocessor, on average.
  static double wave(const Block& block, double each) {
    const double busiest = std::ceil(each);
    return overlapped({std::max(each * block.memory, busiest * block.cache), busiest * block.issue,
                       busiest * block.requests, block.alone, each * kBlockTime});
  }

  // While one block adds up the totals of the others.
  double finishing_time() const {
    if (s_.layout == Template::Rows && points_ >= kLargeSpace)
      return std::ceil(std::log2(blocks_) / 4) *
             (kArrivalTime + 8 * kCacheLatency +
              16 * 4 * length_ * tally_.cross_totals / kCacheRate * 2);
    if (s_.strategy != Strategy::Split) return 0;
    const double together = 4 * totals_ <= kCollectedBytes ? 4 : 1;
    return kArrivalTime +
           std::ceil(static_cast<double>(s_.splits) / group_ / together) * kCollectTime;
  }

  const Schedule& s_;
  const Tally& tally_;
  double processors_, points_, blocks_;
  bool is_column_;
  double length_;  // of the rows that a thread group takes together
  double vectors_, held_, group_;
  int64_t inner_;
  bool is_elementwise_;
  double totals_;
  double compile_time_;
  double spilled_, resident_;
};

Cost estimate_on_cpu(const Kernel& kernel, const Tally& tally) {
  const auto points = static_cast<double>(point_count(kernel.axes));
  const auto rows = static_cast<double>(row_count(kernel.axes));
  const double memory = points * tally.memory / kCoreMemoryRate;
  const double groups =
      kernel.axes.back().in_row ? rows : rows / static_cast<double>(kernel.axes.back().size);
  const double instructions =
      points * tally.instructions + groups * tally.row_instructions + rows * tally.totals * 2;
  return {kLaunchTime + memory, kLaunchTime +
                                    overlapped({memory, instructions / kCoreInstructionRate}) +
                                    kTimeOfValue * static_cast<double>(kernel.values.size())};
}

}  // namespace

int registers_needed(const Kernel& kernel, const Schedule& s, const Tally& tally) {
  const double vectors = vectors_of(kernel, s) + (s.peeled ? 0.5 : 0);
  const double totals = tally.totals * (s.layout == Template::Column ? s.vector_width : 1);
  const double values = static_cast<double>(kernel.values.size()) * s.vector_width;
  return static_cast<int>(
      (s.strategy == Strategy::Split && s.layout == Template::Column ? 22 : 16) +
      vectors * (std::max(tally.loaded, tally.held) + 1.25 * tally.cross_totals * s.vector_width +
                 tally.scans) +
      totals + tally.row_values + tally.live * std::min(s.vector_width, 2) + values / 40);
}

int most_registers(const Schedule& s) {
  const int64_t warps = ceil_div(int64_t{s.threads} / kWarp * std::max(s.resident_blocks, 1), 4);
  return std::min<int>(kMaxRegisters, kProcessorRegisters / 4 / kWarp / warps / 8 * 8);
}

int blocks_that_fit(int threads, int registers) {
  // Each quarter of a multiprocessor has its own registers, and gives them out eight at a time.
  const int64_t warps = kProcessorRegisters / 4 / (kWarp * round_up(registers, 8)) * 4;
  const int64_t resident = std::min<int64_t>(warps * kWarp, kMaxResidentThreads);
  return static_cast<int>(std::min<int64_t>(resident / threads, kMaxResidentBlocks));
}

Cost estimate(const Kernel& kernel, const Schedule& schedule, const Tally& tally,
              const Target& target) {
  return target.is_cuda() ? GpuCost(kernel, schedule, tally, target.processors).total()
                          : estimate_on_cpu(kernel, tally);
}

}  // namespace vj
