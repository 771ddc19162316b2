#include <cmath>

#include "schedule/cuda/product_tiles.h"
#include "schedule/stream/candidates.h"

namespace vj {
namespace {

constexpr int kMaxWarpStages = 3, kMaxResidentWarps = 8, kMaxStreamBlocks = 4;
constexpr int kReservedBytes = 1024;  // of shared memory, for each block
constexpr int kWarpRegisters = 255, kOwnWarpRegisters = 56;

// For each multiprocessor and nanosecond, if a warp has 32 rows. With 16 it waits for shared
// memory.
constexpr double kNarrowRate = 3300, kTf32Rate = 950, kExactRate = 265, kShortWarpRate = 0.95;
constexpr double kColumnsOfTile = 8, kCrowdedSlowdown = 1.1;  // that it costs beside; of 8 warps
constexpr double kCopyRate = 45;
constexpr double kBusyWarps = 6;  // fewer leave it idle
constexpr double kCopyLatency = 800, kWarpTaskTime = 2500;

struct BlockShape {
  int rows, warps;
};

// Between them, the sums of the sources and then the weights.
int warp_registers(const StreamSchedule& s, const TileWork& work) {
  const auto of_tile = static_cast<int>(std::max(s.sources.size(), s.mixes.size())) * s.columns;
  return s.rows / s.warps / 16 *
             (of_tile * 5 / 8 + s.summed() / 2 + work.row_registers + work.scan_registers(s)) +
         kOwnWarpRegisters;
}

// Gives the blocks that a multiprocessor then holds, or 0 if none fits.
int choose_warp_stages(StreamSchedule& s, const TileWork& work) {
  const int fixed = kLineOfBoxBytes + work.row_bytes(s), stage = work.stage_bytes(s);
  for (int resident = std::min(kMaxResidentWarps / s.warps, kMaxStreamBlocks); resident > 0;
       --resident) {
    const int room = (shared_memory_of(work.target) + kReservedBytes) / resident - kReservedBytes;
    s.stages = std::min((room - fixed) / stage, s.fetched >= 0 ? 2 : kMaxWarpStages);
    s.shared_bytes = fixed + s.stages * stage;
    if (s.stages >= 2) return resident;
  }
  return 0;
}

double warp_time(const StreamSchedule& s, const TileWork& work, int resident) {
  const auto time_of_term = [&](int panel) {
    const double rate = s.panels[panel].element_bytes == 2 ? kNarrowRate
                        : work.stream.tf32                 ? kTf32Rate
                                                           : kExactRate;
    return 2 * s.panels[panel].features / rate / (s.rows > 16 * s.warps ? 1 : kShortWarpRate);
  };
  double products = 0;
  for (const auto& source : s.sources) products += time_of_term(source.first);
  for (const int panel : s.mixes) products += time_of_term(panel);
  const int64_t each = ceil_div(work.tasks(s), work.target.processors);
  const auto together = static_cast<double>(std::min<int64_t>(each, resident));
  const double arithmetic = s.rows * (s.columns + kColumnsOfTile) *
                            (products + work.instructions / kPairRate) *
                            (s.warps == kMaxResidentWarps ? kCrowdedSlowdown : 1) /
                            std::min(together * s.warps / kBusyWarps, 1.0);
  const double copies =
      std::max(work.stage_bytes(s) / kCopyRate, kCopyLatency / (together * (s.stages - 1)));
  return work.time(
      s, static_cast<double>(ceil_div(each, resident)) * kWarpTaskTime +
             static_cast<double>(each) * work.tiles_of_task(s) * std::max(arithmetic, copies));
}

}  // namespace

// A block has no more rows than it needs. It has fewer, or narrow tiles, only if no others fit.
void add_warp_candidates(StreamCandidates& found, StreamSchedule s, const TileWork& work) {
  s.loop = StreamSchedule::Loop::Warps;
  const size_t others = found.size();
  for (const auto [rows, warps] :
       {BlockShape{128, 4}, BlockShape{128, 8}, {64, 4}, {32, 2}, {16, 1}}) {
    if (rows > 16 && rows >= 2 * work.stream.sizes.rows) continue;
    if (rows < 64 && found.size() > others) return;
    s.rows = rows, s.warps = warps;
    const size_t earlier = found.size();
    for (const int columns : {64, 32, 16}) {
      s.columns = columns;
      const int pairs = rows * columns / warps / kWarp;
      if ((columns == 16 && found.size() > earlier) || (pairs > 16 && work.is_too_long(pairs)) ||
          warp_registers(s, work) > kWarpRegisters)
        continue;
      const int resident = choose_warp_stages(s, work);
      for (const int64_t splits :
           resident > 0 ? work.splits_for(s, resident) : std::vector<int64_t>()) {
        s.splits = splits, s.blocks = work.tasks(s);
        s.time = warp_time(s, work, resident);
        found.push_back(s);
      }
    }
  }
}

}  // namespace vj
