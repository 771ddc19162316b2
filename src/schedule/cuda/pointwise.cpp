#include "schedule/cuda/scheduler.h"

namespace vj {
namespace {

constexpr int kMaxPointElements = 16;  // of a thread

// A point of an unrolled kernel is already much work, and takes many registers. Smaller blocks then
// let some compute while others load.
constexpr int kMaxThreadValues = 384, kLongKernelThreads = 128;

// Of a transpose's tile.
constexpr int kTileThreads = 1024, kTileElements = 4096;
constexpr int kTileSide = 64, kMinTileSide = 16;

}  // namespace

void CudaScheduler::schedule_pointwise() {
  s_.vectors = large_ ? vectors_in_flight(kMaxPointElements / s_.vector_width) : 1;
  if (!s_.windows.empty() || !s_.interleaved.empty()) {
    const int64_t values = std::ssize(kernel_.values) * s_.vector_width;
    s_.vectors = std::min<int>(s_.vectors, floor_pow2(kMaxThreadValues / values));
    if (2 * values > kMaxThreadValues) s_.threads = kLongKernelThreads;
  }
  s_.splits = ceil_div(length(), int64_t{s_.threads} * s_.vectors * s_.vector_width);
}

bool CudaScheduler::try_transpose() {
  if (!large_) return false;
  const VectorAccesses transposed = find_transposed_loads(kernel_, accesses_, kMinTileSide);
  if (transposed.empty()) return false;
  for (const VectorAccess& access : transposed) {
    s_.values[access.load].access = Access::Transposed;
    s_.staged_bytes = std::max(s_.staged_bytes, access.bytes);
  }
  const Axes& axes = kernel_.axes;
  const size_t down = axes.size() - 2;
  const int64_t height = axes[down].size, width = axes.back().size;
  const auto side = [](int64_t size) { return std::min<int64_t>(ceil_pow2(size), kTileSide); };
  const int64_t columns = width < height ? side(width) : kTileElements / side(height);
  s_.layout = Template::Transpose;
  s_.vector_width = aligned_width(axes, down, transposed, s_.vector_width);
  s_.threads_per_row = static_cast<int>(columns / s_.vector_width);
  s_.threads = std::min(kTileThreads, kTileElements / s_.vector_width);
  s_.vectors = kTileElements / (s_.threads * s_.vector_width);
  s_.span = height;
  s_.splits = length() / (height * width) * ceil_div(height, kTileElements / columns) *
              ceil_div(width, columns);
  return true;
}

}  // namespace vj
