// Every decision about how a stream runs, as plain data. The emitter only prints it.
#pragma once

#include "common/stream/sizes.h"
#include "graph/graph.h"
#include "schedule/describe.h"
#include "schedule/stream/masks.h"
#include "schedule/stream/rescaling.h"

namespace vj {

struct StreamSchedule {
  struct Panel {
    int node;
    int features, element_bytes;
  };
  struct Scan {
    int value;
    Prefixes prefixes;
  };
  enum class Loop : uint8_t { Wgmma, Warps };  // of products: see cuda/stream of the templates

  StreamValues values;
  Rescaling rescaling;
  std::optional<Mask> mask = {};
  // In a full tile the score may be another value times or over a scale, which the exponential then
  // takes over. These are values, or -1.
  int unscaled = -1, scaled = -1;
  std::vector<int> staged = {};  // values, for each column

  std::vector<int> diagonals = {};  // values, in a table: see diagonals.h
  // A load of each pair, whose tiles pass through shared memory.
  int fetched = -1, fetched_bytes = 0;
  Fetch fetch = Fetch::None;
  int64_t sharing = 1;  // the outer matrices that load the same pairs, and so run together
  int kept_width = 0;   // of the stores of a sink that is kept, if there is one

  std::vector<Panel> panels = {};  // those of the rows come first
  int row_panels = 0;
  std::vector<std::pair<int, int>> sources = {};  // the panels of each one's rows and columns
  std::vector<int> mixes = {};                    // the panel of each
  bool is_transposed = false;                     // its rows are the columns of its first source

  std::vector<Scan> scans = {};
  int column_scans = 0;                          // of those, that run down its columns
  std::optional<bool> backwards = std::nullopt;  // set if a scan needs a row's tiles in that order

  Loop loop = Loop::Warps;
  int rows = 0, warps = 0;      // of a tile, and that share those
  int columns = 0, stages = 0;  // of a tile, and of its panels in shared memory
  bool overlaps = false;        // a tile's arithmetic with the mixes of the one before
  int shared_bytes = 0;
  int64_t blocks = 0;
  bool wide_index = false;
  bool loads_pairs = false;  // so those past the last column must repeat it
  double time = 0;           // in nanoseconds, as in schedule/cost.h
  int candidates = 0;

  int64_t splits = 1;   // blocks that share a row
  int state_bytes = 0;  // at most, of a row's totals and peak

  // These are for points.
  int rows_per_thread = 0;
  int64_t span = 0;  // the columns of each split

  std::vector<int> given() const;  // the values that pairs do not compute from their inputs
  int terms() const;               // of all its products, for each pair
  int summed() const;              // the columns of all its mixes' sums
};

// The candidate of this `rank` by cost. Unset if one kernel cannot compute it.
std::optional<StreamSchedule> schedule_stream(const Kernel& kernel, const Stream& stream,
                                              const Graph& graph, const Target& target, int rank);

std::vector<Decision> describe(const StreamSchedule& schedule, const Stream& stream);

}  // namespace vj
