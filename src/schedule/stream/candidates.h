// The ways that each template could run a stream, with their estimates. Each is given the decisions
// that do not depend on it.
#pragma once

#include "schedule/stream/schedule.h"

namespace vj {

using StreamCandidates = std::vector<StreamSchedule>;

StreamCandidates point_candidates(StreamSchedule s, const Kernel& kernel, const Stream& stream,
                                  const Target& target);

// Of a stream with matrix products. It gathers those of the two templates below.
StreamCandidates tile_candidates(StreamSchedule s, const Kernel& kernel, const Stream& stream,
                                 const Graph& graph, const Target& target);

// For each multiprocessor and nanosecond.
inline constexpr double kWgmmaStreamRate = 6300, kPairRate = 170;

// What a stream with matrix products has to do, however it is tiled.
struct TileWork {
  const Stream& stream;
  const Target& target;
  double instructions, written;  // for each pair: in a full tile, and at most
  int column_bytes;              // that are staged
  int row_registers;             // for each two rows of a thread
  int kept_bytes;                // of each pair

  // Each pair's arithmetic is written out, so a long one gets smaller tiles, which compile sooner.
  bool is_too_long(int pairs_of_thread) const;

  int scan_registers(const StreamSchedule& s) const;  // for each two rows of a thread

  int row_bytes(const StreamSchedule& s) const;    // of its rows' panels and fetched pairs
  int stage_bytes(const StreamSchedule& s) const;  // and of a tile's
  int64_t tasks(const StreamSchedule& s) const;
  double tiles_of_task(const StreamSchedule& s) const;

  // The numbers of splits that are worth trying, if a multiprocessor holds so many blocks.
  std::vector<int64_t> splits_for(StreamSchedule s, int resident) const;

  // Of all its launches, given that of its busiest multiprocessor if memory kept up.
  double time(const StreamSchedule& s, double busiest) const;
};

void add_wgmma_candidates(StreamCandidates& found, StreamSchedule s, const TileWork& work);
void add_warp_candidates(StreamCandidates& found, StreamSchedule s, const TileWork& work);

}  // namespace vj
