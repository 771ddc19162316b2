// Shapes, strides and the arithmetic on them. Strides and offsets count elements, not bytes.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/algorithms.h"
#include "base/small_vector.h"

namespace vj {

using Dims = SmallVector<int64_t, 6>;
using Shape = Dims;

inline constexpr size_t kMaxRank = 32;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// Where the elements of an array lie: element i is at offset + sum(i[d] * strides[d]).
struct Layout {
  int64_t offset = 0;
  Dims strides;
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
// For a positive `b`.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t n, int64_t step) { return ceil_div(n, step) * step; }

constexpr int64_t ceil_pow2(int64_t n) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n)));
}

constexpr int64_t floor_pow2(int64_t n) { return n < 1 ? 1 : ceil_pow2(n + 1) / 2; }

inline int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

// The least range of offsets that holds all of an array's elements.
struct Extent {
  int64_t first;
  int64_t count;
};

Extent extent_of(const Shape& shape, const Layout& layout);

Dims all_axes(size_t rank);
Dims row_major_strides(const Shape& shape);
bool is_row_major(const Shape& shape, const Dims& strides);

// The strides that read a row-major array of shape `from` as if it were broadcast to `to`.
Dims broadcast_strides(const Shape& from, const Shape& to);

// As Python prints a tuple: "(3,)", "(2, 5)".
std::string to_string(const Dims& dims);

// These throw an error that names `op`.
void check_shape(std::string_view op, const Shape& shape);
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
int normalize_axis(std::string_view op, int64_t axis, size_t rank);
Dims normalize_axes(std::string_view op, const Dims& axes, size_t rank);  // which must differ

}  // namespace vj
