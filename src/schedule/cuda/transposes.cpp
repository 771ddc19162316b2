// The schedules of an elementwise kernel whose operands are contiguous along different axes.
#include "schedule/cuda/candidates.h"

namespace vj {
namespace {

constexpr int kMinTileSide = 16, kMaxTileSide = 256;
constexpr int kLeastTileElements = 1024, kMaxTileElements = 8192;
constexpr int kMaxThreadElements = 32, kMaxTileValues = 1024;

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
  s.layout = Template::Transpose;
  s.vector_width = across;
  s.down_width = aligned_width(kernel.axes, kernel.axes.size() - 2, transposed,
                               std::min(kVectorBytes / s.staged_bytes, kMaxWidth));
  s.span = kernel.axes.end()[-2].size;
  return true;
}

std::vector<Division> transpose_divisions(const Kernel& kernel, const Schedule& s) {
  const int64_t height = s.span, width = kernel.axes.back().size;
  const int least = std::max(s.vector_width, s.down_width);  // elements of a thread
  std::vector<Division> divisions;
  const auto add_tile = [&](int rows, int columns) {
    const int64_t tiles = point_count(kernel.axes) / (height * width) * ceil_div(height, rows) *
                          ceil_div(width, columns);
    for (int threads = kThreads / 2; threads <= 2 * kThreads; threads *= 2) {
      const int each = rows * columns / threads;
      if (each >= least && each <= kMaxThreadElements && columns <= threads * s.vector_width &&
          rows <= threads * s.down_width &&
          (each == least || each * std::ssize(kernel.values) <= kMaxTileValues ||
           threads > kThreads))
        divisions.push_back({Strategy::Persistent, threads, columns / s.vector_width,
                             each / s.vector_width, tiles});
    }
  };
  const auto longest = [](int64_t side) {
    return std::clamp<int64_t>(ceil_pow2(side), 2 * kMinTileSide, kMaxTileSide);
  };
  for (int rows = kMinTileSide; rows <= longest(height); rows *= 2) {
    for (int columns = kMinTileSide; columns <= longest(width); columns *= 2) {
      if (rows * columns >= kLeastTileElements && rows * columns <= kMaxTileElements &&
          rows * (columns * s.staged_bytes + 8) <= kMaxSharedBytes)
        add_tile(rows, columns);
    }
  }
  return divisions;
}

}  // namespace vj
