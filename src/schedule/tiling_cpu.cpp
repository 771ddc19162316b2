// Tilings for the CPU, where a team is one thread and a pack is a strip.
#include <algorithm>

#include "schedule/tiling.h"

namespace vj {
namespace {

constexpr int kStrip = 1024;  // elements; a few such strips stay in L1, and each fills a page
constexpr int kNarrowStrip = 256, kTinyStrip = 32;  // of columns, which each have totals to clear
// A row up to this long is one strip, so that what one sweep computes is there for the next.
constexpr int64_t kLongestHeldRow = 1 << 14;
constexpr int64_t kStackBytes = 1 << 20;  // for held strips; a thread may have only twice that

// None of these depends on the number of cores, and so neither does the order of a sum.
constexpr int64_t kCpuSpan = 1 << 14;  // elements in a block worth giving to a thread
constexpr int64_t kLeastSplitRows =
    64;  // or adding up the splits' totals would be much of the work
constexpr int64_t kCpuTasks = 64;
constexpr int64_t kFewestTasks = 8;

int64_t held_strip(int64_t length) { return std::max<int64_t>(ceil_pow2(length), kStrip); }

bool can_hold_row(const Kernel& kernel, int64_t length) {
  const std::vector<Timing> timings = time_values(kernel);
  int64_t bytes = 0;  // for each element, if every value that varies along the row were held
  for (size_t v = 0; v < timings.size(); ++v) {
    const Value& value = kernel.values[v];
    if (timings[v].full || value.code == Value::Code::Reduce) bytes += size_of(value.dtype);
  }
  for (const Store& store : kernel.stores) bytes += size_of(kernel.values[store.value].dtype);
  return length <= kLongestHeldRow && held_strip(length) * bytes <= kStackBytes;
}

int column_strip(int64_t tiles, int64_t inner, bool splittable, bool revisits) {
  if (inner <= kTinyStrip) return kTinyStrip;
  const bool shares_out = splittable || tiles >= kFewestTasks * kStrip;
  return inner > kNarrowStrip && shares_out && !revisits ? kStrip : kNarrowStrip;
}

}  // namespace

void tile_for_cpu(Tiling& tiling, const Kernel& kernel) {
  using Template = Tiling::Template;
  using Walk = Tiling::Walk;
  const int64_t tiles = outer_count(kernel.axes);
  const int64_t length = tile_length(kernel.axes);
  const int64_t inner = kernel.axes.back().size;
  const bool revisits = count_sweeps(kernel) > 1;
  const bool splittable = !revisits && kernel.count(Value::Code::Scan) == 0;
  const bool columns = tiling.layout == Template::Column;
  tiling.lanes = columns ? column_strip(tiles, inner, splittable, revisits) : kStrip;
  tiling.teams = columns ? tiles / inner * ceil_div(inner, tiling.lanes) : tiles;
  tiling.walk = Walk::Loop;
  if (tiling.layout == Template::Pointwise) {
    tiling.span = kCpuSpan;
    tiling.splits = ceil_div(length, kCpuSpan);
    return;
  }
  if (revisits && !columns && inner == length && can_hold_row(kernel, length)) {
    tiling.lanes = static_cast<int>(held_strip(length));
    tiling.walk = Walk::Once;
  }
  if (!splittable) return;
  const int64_t chunk =
      columns ? std::max(kCpuSpan / std::min<int64_t>(inner, tiling.lanes), kLeastSplitRows)
              : kCpuSpan;
  const int64_t chunks = ceil_div(length, chunk);
  const int64_t splits = std::min(kCpuTasks / tiling.teams, chunks / 2);
  if (splits < 2) return;
  tiling.walk = Walk::Split;
  tiling.span = ceil_div(chunks, splits) * chunk;
  tiling.splits = ceil_div(length, tiling.span);
}

}  // namespace vj
