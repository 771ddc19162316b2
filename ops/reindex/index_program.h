// The index expressions of the meta-operators, parsed. Their text goes no further than this.
//
// The language is C's integer expressions, with min, max and abs, over the coordinates i0, i1 ...,
// the sizes and row-major strides of two arrays, and reads of extra arrays such as @e0(i1, i2).
// `x` is the array that is indexed, and `y` the one whose coordinates are given.
#pragma once

#include "base/shape.h"

namespace vj {

inline constexpr size_t kMaxIndexText = 4096;  // characters
inline constexpr int kMaxIndexNesting = 64;

// clang-format off
enum class IndexOp : uint8_t {
  Number, Coordinate, XShape, YShape, XStride, YStride,  // of `value`
  Extra,   // of number `value`, at an operand for each of its axes
  Choose,  // ?:
  Abs,
  Add, Subtract, Multiply, Divide, Remainder, ShiftLeft, ShiftRight, BitAnd, BitOr, BitXor, Min, Max,
  Less, AtMost, Greater, AtLeast, Equal, Differ, And, Or,
};
// clang-format on

struct IndexStep {
  IndexOp op;
  int64_t value = 0;
};

using IndexProgram = std::vector<IndexStep>;  // operands come first

// What an expression may name.
struct IndexScope {
  size_t x_rank, y_rank;
  std::vector<size_t> extra_ranks;
};

// Throws a ValueError that starts with `title` and shows the place.
IndexProgram parse_index(std::string_view title, std::string_view text, const IndexScope& scope);

}  // namespace vj
