#include "schedule/access.h"

#include <algorithm>
#include <bit>

#include "schedule/windows.h"

namespace vj {
namespace {

constexpr int kMaxTransposedBytes = 8;  // a tile of wider elements would not fit shared memory
constexpr int kMaxGatherWidth = 4;      // gathered elements are fetched one by one
constexpr int64_t kMaxNarrowIndex = (int64_t{1} << 31) - (1 << 24);  // a last chunk may overshoot

bool is_indirect(const Value& value) {
  return value.code == Opcode::ScatterIndex || value.is_gather();
}

int alignment_at(const Address& address, int element_bytes, int of_array) {
  const int64_t bytes = address.offset * element_bytes | of_array;
  return std::max(element_bytes, 1 << std::countr_zero(static_cast<uint64_t>(bytes)));
}

}  // namespace

int start_alignment(const Value& load) {
  return alignment_at(load.address, size_of(load.dtype), load.alignment);
}

VectorAccesses vector_accesses(const Kernel& kernel) {
  const std::vector<Timing> timings = time_values(kernel);
  VectorAccesses accesses;
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& value = kernel.values[v];
    if (!value.is_direct_load() || !timings[v].per_element || value.address.steps.back() == 0)
      continue;
    accesses.push_back({&value.address, v, size_of(value.dtype), start_alignment(value)});
  }
  for (const Store& store : kernel.stores) {
    const int bytes = size_of(store.dtype);
    if (store.per_element)
      accesses.push_back(
          {&store.address, -1, bytes, alignment_at(store.address, bytes, kVectorBytes)});
  }
  return accesses;
}

int streamed_bytes(const Kernel& kernel) {
  int bytes = 0;
  for (const VectorAccess& access : vector_accesses(kernel))
    bytes += access.is_load() && access.streams() ? access.bytes : 0;
  return std::max(bytes, 2);
}

std::vector<int> indirect_vectors(const Kernel& kernel, int width) {
  std::vector<int> found;
  std::vector<bool> varies;  // from element to element
  const std::vector<Timing> timings = time_values(kernel);
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& value = kernel.values[v];
    const Dims& steps = value.address.steps;
    const bool inherits =
        std::ranges::any_of(value.inputs, [&](int input) { return varies[input]; });

    const bool moves =
        !steps.empty() && steps.back() != 0 && !is_uniform(value, kernel.axes, width);
    varies.push_back(inherits || value.reduces_or_scans() || moves);
    if (!is_indirect(value) || inherits || steps.back() != 1 || !timings[v].per_element) continue;
    int64_t multiples = kernel.axes.back().size;
    for (size_t a = 0; a + 1 < steps.size(); ++a) multiples |= steps[a];
    for (const Indirection& term : value.address.indirections) multiples |= term.step;
    if (value.code == Opcode::Load) {
      const int alignment = start_alignment(value);
      if (alignment < kVectorBytes) multiples |= alignment / size_of(value.dtype);
    }
    if (multiples % width == 0) found.push_back(v);
  }
  return found;
}

int ideal_width(const Kernel& kernel, const VectorAccesses& accesses, bool splits_cached_loads) {
  const std::vector<Timing> timings = time_values(kernel);
  int64_t indirect = 0;
  for (size_t v = 0; v < timings.size(); ++v)
    indirect += timings[v].per_element && is_indirect(kernel.values[v]) ? 1 : 0;
  const std::vector<int> vectorised = indirect_vectors(kernel, kMaxWidth);
  int width = std::ssize(vectorised) < indirect ? kMaxGatherWidth : kMaxWidth;
  for (const int v : vectorised) {
    if (kernel.values[v].code == Opcode::Load)
      width = std::min(width, kVectorBytes / size_of(kernel.values[v].dtype));
  }
  for (const VectorAccess& access : accesses) {
    const bool is_cached = access.is_load() && !access.streams() && splits_cached_loads;
    width = std::min(width, (is_cached ? 2 : 1) * kVectorBytes / access.bytes);
  }
  return width;
}

int aligned_width(const Axes& axes, size_t axis, const VectorAccesses& accesses, int width) {
  int64_t multiples = width | axes[axis].size;
  for (const VectorAccess& access : accesses) {
    const Dims& steps = access.address->steps;
    if (steps[axis] != 1) continue;
    if (access.alignment < kVectorBytes) multiples |= access.alignment / access.bytes;
    for (size_t a = 0; a < steps.size(); ++a) multiples |= a == axis ? 0 : steps[a];
  }
  return static_cast<int>(multiples & -multiples);
}

bool is_in_phase(const Axes& axes, const VectorAccess& access, int width) {
  const Dims dense = row_major_address(axes, every_axis(axes)).steps;
  int64_t multiples = access.alignment / access.bytes;
  for (size_t a = 0; a < axes.size(); ++a) multiples |= access.address->steps[a] - dense[a];
  return multiples % width == 0;
}

bool allows_peeling(const Kernel& kernel, const VectorAccesses& accesses, int width) {
  const auto fits = [&](const VectorAccess& access) {
    return access.address->steps.back() == 1 &&
           (access.is_load() || is_in_phase(kernel.axes, access, width));
  };
  const std::vector<Timing> timings = time_values(kernel);
  for (size_t v = 0; v < timings.size(); ++v) {
    const Value& value = kernel.values[v];
    if (timings[v].per_element && (is_indirect(value) || value.code == Opcode::Check)) return false;
  }
  return std::ranges::all_of(accesses, fits);
}

VectorAccesses find_transposed_loads(Kernel& kernel, const VectorAccesses& accesses,
                                     int64_t least_size) {
  const auto runs_along = [](const VectorAccess& access, size_t axis) {
    const Dims& steps = access.address->steps;
    return access.is_load() && access.bytes <= kMaxTransposedBytes && steps[axis] == 1 &&
           std::abs(steps.back()) != 1;
  };
  Axes& axes = kernel.axes;
  size_t crossing = 0;
  int most_bytes = 0;
  for (size_t a = 0; a < axes.size(); ++a) {
    int bytes = 0;
    for (const VectorAccess& access : accesses) bytes += runs_along(access, a) ? access.bytes : 0;
    if (bytes > most_bytes) std::tie(crossing, most_bytes) = std::pair(a, bytes);
  }
  if (most_bytes == 0 || std::min(axes[crossing].size, axes.back().size) < least_size) return {};

  VectorAccesses transposed = accesses;
  std::erase_if(transposed,
                [&](const VectorAccess& access) { return !runs_along(access, crossing); });
  const size_t down = axes.size() - 2;
  std::swap(axes[crossing], axes[down]);
  for (Address* address : kernel.addresses())
    std::swap(address->steps[crossing], address->steps[down]);
  return transposed;
}

std::optional<int64_t> dense_row_length(const Axes& axes, const Address& address) {
  const AxisSet moving = moving_axes(address) | (every_axis(axes) & ~row_axes(axes));
  if (!address.indirections.empty() || address.steps != row_major_address(axes, moving).steps)
    return std::nullopt;
  return point_count(axes, moving & row_axes(axes));
}

bool tail_touches_memory(const Kernel& kernel) {
  const std::vector<Timing> timings = time_values(kernel);
  for (size_t v = 0; v < timings.size(); ++v) {
    const Value& value = kernel.values[v];
    const bool maskable =
        value.window >= 0 || (value.is_direct_load() && value.address.steps.back() != 0);
    const bool touches = value.code == Opcode::Load || value.code == Opcode::Check;
    if (timings[v].per_element && touches && !maskable) return true;
  }
  return false;
}

int state_bytes(const Kernel& kernel) {
  int bytes = 0;
  for (const Value& value : kernel.values)
    bytes += value.code == Opcode::Scan ? value.state_bytes() : 0;
  return bytes;
}

bool needs_wide_index(const Kernel& kernel, bool numbers_points) {
  const int64_t rows = row_count(kernel.axes), length = row_length(kernel.axes);
  int64_t largest = numbers_points ? rows * length : std::max(rows, length);
  const auto include = [&](const Address& address) {
    const auto [lowest, highest] = bounds_of(address, kernel.axes);
    largest = std::max(largest, std::abs(address.offset) + highest - lowest);
  };
  for (const Value& value : kernel.values) {
    include(value.address);
    largest = std::max(largest, value.extent);
  }
  for (const Store& store : kernel.stores) include(store.address);
  return largest > kMaxNarrowIndex;
}

}  // namespace vj
