// Tilings for the CPU, where a team is one thread and a pack is a strip.
#include <algorithm>

#include "schedule/tiling.h"

namespace vj {
namespace {

constexpr int kRowStrip = 1024;  // elements; a few such strips stay in L1
constexpr int kColumnStrip = 256;
constexpr int64_t kCpuSpan = 1 << 16;  // elements in a task worth giving to a thread
constexpr int64_t kCpuTasks = 64;      // fixed, so that sums do not depend on the number of cores

}  // namespace

void tile_for_cpu(Tiling& tiling, const Kernel& kernel) {
  using Template = Tiling::Template;
  using Walk = Tiling::Walk;
  const int64_t tiles = outer_count(kernel.axes);
  const int64_t length = tile_length(kernel.axes);
  const int64_t inner = kernel.axes.back().size;
  const bool revisits = count_sweeps(kernel) > 1;
  const bool columns = tiling.layout == Template::Column;
  tiling.lanes = columns ? kColumnStrip : kRowStrip;
  tiling.teams = columns ? tiles / inner * ceil_div(inner, kColumnStrip) : tiles;
  const bool one_strip = !columns && inner == length && inner <= kRowStrip;
  tiling.walk = one_strip && revisits ? Walk::Once : Walk::Loop;
  if (tiling.layout == Template::Pointwise) {
    tiling.span = kCpuSpan;
    tiling.splits = ceil_div(length, kCpuSpan);
    return;
  }
  if (revisits || kernel.count(Value::Code::Scan) > 0) return;
  const int64_t chunk = kCpuSpan / (columns ? std::min<int64_t>(inner, kColumnStrip) : 1);
  const int64_t chunks = ceil_div(length, chunk);
  const int64_t splits = std::min(kCpuTasks / tiling.teams, chunks / 2);
  if (splits < 2) return;
  tiling.walk = Walk::Split;
  tiling.span = ceil_div(chunks, splits) * chunk;
  tiling.splits = ceil_div(length, tiling.span);
}

}  // namespace vj
