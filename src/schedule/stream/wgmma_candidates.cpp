#include <cmath>

#include "schedule/cuda/product_tiles.h"
#include "schedule/stream/candidates.h"

namespace vj {
namespace {

constexpr int kMaxPanelStages = 4;
constexpr int kOwnRegisters = 30;  // of a multiplier, beside its sums, weights and rows' values
constexpr int kColumnsOfRegister = 16;  // for temporaries

constexpr double kTurnTime = 250, kTaskTime = 2500;
constexpr double kStarvedSlowdown = 1.35;  // with two stages, which leave loads too little time
// Of each tile whose mixes do not overlap its arithmetic. With few features that is quicker.
constexpr double kSerialTime = 20;

int registers_of(const StreamSchedule& s) {
  const auto sources = static_cast<int>(s.sources.size()), mixes = static_cast<int>(s.mixes.size());
  const int of_tile =
      s.overlaps ? (2 * std::max(sources, mixes) + mixes) * s.columns / 4 : sources * s.columns / 2;
  return of_tile + (s.kept_width > 0 ? s.columns / 8 : 0) + s.summed() / 2 +
         sources * s.columns / kColumnsOfRegister + kOwnRegisters;
}

// False if too few fit.
bool choose_stages(StreamSchedule& s, const TileWork& work) {
  const int fixed = kBoxAlignment + control_bytes(kMaxPanelStages) + work.row_bytes(s);
  const int stage = work.stage_bytes(s);
  s.stages = std::min((shared_memory_of(work.target) - fixed) / stage, kMaxPanelStages);
  s.shared_bytes = fixed + s.stages * stage;
  return s.stages >= (s.overlaps ? 3 : 2);
}

double time_of(const StreamSchedule& s, const TileWork& work) {
  const double pairs = kTileRows * s.columns;
  const double tile =
      (std::hypot(2 * pairs * s.terms() / kWgmmaStreamRate, pairs * work.instructions / kPairRate) +
       kTurnTime +
       (s.overlaps || s.mixes.empty() ? 0
                                      : kSerialTime * (s.panels[0].features > kBoxSide ? 1 : -1))) *
      (s.stages == 2 ? kStarvedSlowdown : 1);
  return work.time(s, static_cast<double>(ceil_div(work.tasks(s), work.target.processors)) *
                          (kTaskTime + work.tiles_of_task(s) * tile));
}

}  // namespace

void add_wgmma_candidates(StreamCandidates& found, StreamSchedule s, const TileWork& work) {
  s.loop = StreamSchedule::Loop::Wgmma, s.rows = kTileRows, s.warps = kTileRows / 16;
  for (const int columns : {128, 64, 32}) {
    for (const bool overlaps : {true, false}) {
      s.columns = columns, s.overlaps = overlaps;
      if ((overlaps && s.mixes.empty()) ||
          (columns > kColumnUnit && work.is_too_long(columns / 2)) ||
          registers_of(s) + work.row_registers + work.scan_registers(s) > kStreamRegisters ||
          !choose_stages(s, work))
        continue;
      for (const int64_t splits : work.splits_for(s, 1)) {
        s.splits = splits;
        s.blocks = std::min<int64_t>(work.tasks(s), work.target.processors);
        s.time = time_of(s, work);
        found.push_back(s);
      }
    }
  }
}

}  // namespace vj
