// The GPU's tiling in which each thread holds whole tiles.
#include <algorithm>

#include "schedule/access.h"
#include "schedule/space.h"
#include "schedule/tiling.h"

namespace vj {
namespace {

constexpr int kMaxShortRow = 64;    // that a thread is given when it need not be
constexpr int kCellBytes = 48;      // that a thread should read, in several cells if need be
constexpr int kMaxCellBytes = 256;  // likewise at most
constexpr int kMaxCellValues = 4096;

// Whether every array that moves from tile to tile is dense.
bool has_dense_items(const Kernel& kernel) {
  const AxisSet outer = ~tile_axes(kernel.axes);
  const auto dense = [&](const Address& address) {
    return (moving_axes(address) & outer) == 0 || dense_item(kernel.axes, address);
  };
  return std::all_of(kernel.values.begin(), kernel.values.end(),
                     [&](const Value& value) {
                       return value.code != Value::Code::Load || dense(value.address);
                     }) &&
         std::all_of(kernel.stores.begin(), kernel.stores.end(),
                     [&](const Store& store) { return dense(store.address); });
}

// Makes `count` neighbouring cells one, by a tile axis that nothing runs along.
void bundle(Kernel& kernel, int count) {
  Axes& axes = kernel.axes;
  axes[0].size = ceil_div(axes[0].size, count);
  axes.insert(axes.begin() + 1, {count, true});
  for (Address* address : kernel.addresses())
    address->steps.insert(address->steps.begin(), address->steps[0] * count);
  for (Value& value : kernel.values) value.spared = value.spared << 1 | axis_bit(1);
}

}  // namespace

bool has_short_rows(const Kernel& kernel, int element_bytes) {
  const int64_t length = tile_length(kernel.axes);
  // A thread would read such a row an element at a time, far from its neighbours.
  const auto gathers_rows = [](const Value& value) {
    return value.code == Value::Code::Load && !value.is_direct_load() &&
           value.address.steps.back() != 0;
  };
  return has_rows(kernel.axes) &&
         std::none_of(kernel.values.begin(), kernel.values.end(), gathers_rows) &&
         length <= kMaxShortRow && length * element_bytes <= kMaxCellBytes &&
         length * std::ssize(kernel.values) <= kMaxCellValues && has_dense_items(kernel);
}

void tile_cells(Tiling& tiling, Kernel& kernel, int element_bytes, bool may_bundle) {
  const Axes& axes = kernel.axes;
  tiling.layout = Tiling::Template::Cell;
  tiling.span = outer_count(axes);
  tiling.lanes = 1;
  const bool one_outer_axis = !axes[0].tile && axes[1].tile;
  if (may_bundle && one_outer_axis && kernel.count(Value::Code::Check) == 0 &&
      has_dense_items(kernel)) {
    const int64_t length = tile_length(axes);
    const int64_t most = std::min(kMaxCell, kMaxCellValues / std::ssize(kernel.values)) / length;
    tiling.lanes = static_cast<int>(
        std::min(ceil_pow2(ceil_div(kCellBytes, length * element_bytes)), floor_pow2(most)));
  }
  if (tiling.lanes > 1) bundle(kernel, tiling.lanes);
  int widest = 8;
  for (const Value& value : kernel.values) widest = std::max(widest, size_of(value.dtype));
  tiling.threads = item_threads(tile_length(axes) * widest);
  tiling.teams = ceil_div(outer_count(axes), tiling.threads);
}

// Their boards must fit the 48 KiB of shared memory that a kernel may declare.
int item_threads(int64_t bytes) { return bytes <= 256 ? 128 : bytes <= 512 ? 64 : kWarp; }

}  // namespace vj
