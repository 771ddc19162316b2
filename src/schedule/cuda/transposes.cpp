// The schedule of an elementwise kernel whose operands are contiguous along different axes.
#include "schedule/cuda/candidates.h"

namespace vj {
namespace {

constexpr int kTileThreads = 1024, kTileElements = 4096;
constexpr int kTileSide = 64, kMinTileSide = 16;

}  // namespace

bool try_transpose(Schedule& s, Kernel& kernel) {
  const int across = widths_of(kernel, s, false).aligned;
  const VectorAccesses transposed =
      find_transposed_loads(kernel, vector_accesses(kernel), kMinTileSide);
  if (transposed.empty()) return false;
  for (const VectorAccess& access : transposed) {
    s.values[access.load].access = Access::Transposed;
    s.staged_bytes = std::max(s.staged_bytes, access.bytes);
  }
  const Axes& axes = kernel.axes;
  const size_t down = axes.size() - 2;
  const int64_t height = axes[down].size, width = axes.back().size;
  const auto side = [](int64_t size) { return std::min<int64_t>(ceil_pow2(size), kTileSide); };
  const int64_t columns = width < height ? side(width) : kTileElements / side(height);
  s.layout = Template::Transpose;
  s.vector_width = aligned_width(axes, down, transposed, across);
  s.threads_per_row = static_cast<int>(columns / s.vector_width);
  s.threads = std::min(kTileThreads, kTileElements / s.vector_width);
  s.vectors = kTileElements / (s.threads * s.vector_width);
  s.span = height;
  s.splits = point_count(axes) / (height * width) * ceil_div(height, kTileElements / columns) *
             ceil_div(width, columns);
  return true;
}

}  // namespace vj
