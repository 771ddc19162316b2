// Tilings for the CPU, where a team is one thread and a pack is a strip. Nothing here depends on
// the number of cores, and so neither does the order of a sum.
#include <algorithm>

#include "schedule/access.h"
#include "schedule/tiling.h"

namespace vj {
namespace {

constexpr int kStrip = 1024;  // elements; a few such strips stay in L1, and each fills a page
constexpr int kNarrowStrip = 256, kTinyStrip = 32;  // of columns, which each have totals to clear
// A row up to this long is one strip, so that what one sweep computes is there for the next.
constexpr int64_t kLongestHeldStrip = 1 << 14;
constexpr int64_t kStackBytes = 1 << 20;  // for held strips; a thread may have only twice that

constexpr int kTurnedSide = 64;  // of a transpose's patch, which then stays in L1
constexpr int64_t kLeastTurnedSide = 8;

constexpr int64_t kCpuSpan = 1 << 14;    // elements in a block worth giving to a thread
constexpr int64_t kLeastSpanSteps = 64;  // or adding up the spans' totals would be much of the work
constexpr int64_t kCpuTasks = 64;        // what long tiles are split into
constexpr int64_t kEnoughTasks = 8;      // for when having more would cost extra work

class CpuTiler {
 public:
  CpuTiler(Tiling& tiling, Kernel& kernel)
      : tiling_(tiling),
        kernel_(kernel),
        tiles_(outer_count(kernel.axes)),
        length_(tile_length(kernel.axes)),
        inner_(kernel.axes.back().size),
        scans_(kernel.count(Value::Code::Scan)),
        revisits_(count_sweeps(kernel) > 1) {}

  bool try_transpose(const Graph& graph) {
    if (length_ < kCpuSpan) return false;
    const std::vector<Access> accesses = packed_accesses(kernel_, graph);
    for (const Access& access : turn_crossing_loads(kernel_, accesses, kLeastTurnedSide))
      tiling_.rearranged.push_back(access.load);
    if (tiling_.rearranged.empty()) return false;
    const int64_t height = kernel_.axes[kernel_.axes.size() - 2].size;
    tiling_.layout = Tiling::Template::Transpose;
    tiling_.lanes = kTurnedSide;
    tiling_.span = height;
    tiling_.splits =
        length_ / (height * inner_) * ceil_div(height, kTurnedSide) * ceil_div(inner_, kTurnedSide);
    return true;
  }

  void tile_points() {
    tiling_.lanes = kStrip;
    tiling_.span = kCpuSpan;
    tiling_.splits = ceil_div(length_, kCpuSpan);
  }

  // One block, since updates may meet.
  void tile_scatter(const Graph& graph) {
    tiling_.lanes = kStrip;
    tiling_.span = length_;
    for (const int v : indirect_packs(kernel_, graph, 1)) {
      if (kernel_.values[v].code == Value::Code::Place) tiling_.whole.push_back(v);
    }
  }

  void tile_rows() {
    tiling_.lanes = kStrip;
    tiling_.teams = tiles_;
    const int64_t whole = std::max<int64_t>(ceil_pow2(length_), kStrip);
    if (revisits_ && inner_ == length_ && whole <= kLongestHeldStrip &&
        whole * most_held_bytes() <= kStackBytes) {
      tiling_.lanes = static_cast<int>(whole);
      tiling_.walk = Tiling::Walk::Once;
    }
    split(kCpuSpan);
  }

  void tile_columns() {
    const bool shares_out = scans_ == 0 || tiles_ >= kEnoughTasks * kStrip;
    const bool wide = inner_ > kNarrowStrip && shares_out && !revisits_;
    tiling_.lanes = wide ? kStrip : inner_ > kTinyStrip ? kNarrowStrip : kTinyStrip;
    tiling_.teams = tiles_ / inner_ * ceil_div(inner_, tiling_.lanes);
    split(std::max(kCpuSpan / std::min<int64_t>(inner_, tiling_.lanes), kLeastSpanSteps));
  }

 private:
  // For each element of a row, if every value that varies along it were held.
  int64_t most_held_bytes() const {
    const std::vector<Timing> timings = time_values(kernel_);
    int64_t bytes = 0;
    for (size_t v = 0; v < timings.size(); ++v) {
      const Value& value = kernel_.values[v];
      if (timings[v].full || value.code == Value::Code::Reduce) bytes += value.bytes();
    }
    for (const Store& store : kernel_.stores) bytes += size_of(kernel_.values[store.value].dtype);
    return bytes;
  }

  // Into spans of whole chunks. A scan then reads its input twice, so it must gain more to pay.
  void split(int64_t chunk) {
    const bool lone_scan = scans_ == 1 && kernel_.count(Value::Code::Reduce) == 0;
    if (revisits_ || (scans_ > 0 && !(lone_scan && 2 * tiling_.teams < kEnoughTasks))) return;
    const int64_t chunks = ceil_div(length_, chunk);
    const int64_t spans = std::min(kCpuTasks / tiling_.teams, chunks / 2);
    if (spans < (lone_scan ? kEnoughTasks : 2)) return;
    tiling_.walk = lone_scan ? Tiling::Walk::Chain : Tiling::Walk::Split;
    tiling_.span = ceil_div(chunks, spans) * chunk;
    tiling_.splits = ceil_div(length_, tiling_.span) * (lone_scan ? 2 : 1);  // see cpu/team.h
  }

  Tiling& tiling_;
  Kernel& kernel_;
  int64_t tiles_, length_, inner_;
  int scans_;
  bool revisits_;
};

}  // namespace

void tile_for_cpu(Tiling& tiling, Kernel& kernel, const Graph& graph) {
  CpuTiler tiler(tiling, kernel);
  tiling.walk = Tiling::Walk::Loop;
  tiling.loads_in_place = true;
  if (tiling.layout == Tiling::Template::Row) return tiler.tile_rows();
  if (tiling.layout == Tiling::Template::Column) return tiler.tile_columns();
  if (kernel.count(Value::Code::Place) > 0) return tiler.tile_scatter(graph);
  if (!tiler.try_transpose(graph)) tiler.tile_points();
}

}  // namespace vj
