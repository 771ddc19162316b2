#include "base/shape.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace vj {

Extent extent_of(const Shape& shape, const Layout& layout) {
  if (element_count(shape) == 0) return {layout.offset, 0};
  Extent extent{layout.offset, 1};
  for (size_t d = 0; d < shape.size(); ++d) {
    const int64_t reach = layout.strides[d] * (shape[d] - 1);
    extent.first += std::min<int64_t>(reach, 0);
    extent.count += std::abs(reach);
  }
  return extent;
}

Dims all_axes(size_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims row_major_strides(const Shape& shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

bool is_row_major(const Shape& shape, const Dims& strides) {
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    if (shape[d] != 1 && strides[d] != stride) return false;
    stride *= shape[d];
  }
  return true;
}

Dims broadcast_strides(const Shape& from, const Shape& to) {
  const Dims dense = row_major_strides(from);
  const size_t lead = to.size() - from.size();
  Dims strides(to.size(), 0);
  for (size_t d = 0; d < from.size(); ++d) strides[lead + d] = from[d] == 1 ? 0 : dense[d];
  return strides;
}

std::string to_string(const Dims& dims) {
  return strf("({}{})", list_numbers(dims), dims.size() == 1 ? "," : "");
}

void check_shape(std::string_view op, const Shape& shape) {
  if (shape.size() > kMaxRank) {
    fail(ErrorKind::Value, "{}: a shape has at most {} axes, got {}", op, kMaxRank, shape.size());
  }
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail(ErrorKind::Value, "{}: shape {} has a negative size", op, to_string(shape));
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMaxElements) {
      fail(ErrorKind::Value, "{}: shape {} is past the limit of 2**48 elements", op,
           to_string(shape));
    }
  }
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  const size_t lead = shape.size() - shorter.size();
  for (size_t d = 0; d < shorter.size(); ++d) {
    int64_t& size = shape[lead + d];
    if (size == 1) {
      size = shorter[d];
    } else if (shorter[d] != 1 && shorter[d] != size) {
      fail(ErrorKind::Value, "{}: shapes {} and {} do not broadcast", op, to_string(a),
           to_string(b));
    }
  }
  return shape;
}

int normalize_axis(std::string_view op, int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) {
    fail(ErrorKind::Index, "{}: axis {} is out of range for {} dimension(s)", op, axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

Dims normalize_axes(std::string_view op, const Dims& axes, size_t rank) {
  Dims found;
  for (const int64_t axis : axes) found.push_back(normalize_axis(op, axis, rank));
  Dims sorted = found;
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end())
    fail(ErrorKind::Value, "{}: axes {} name an axis twice", op, to_string(axes));
  return found;
}

}  // namespace vj
