// The products that a back end computes with its BLAS, as plain data.
#pragma once

#include <array>
#include <variant>

#include "base/dtype.h"
#include "base/shape.h"

namespace vj {

// c[i] = a[i] @ b[i] for each i of the batch, with c dense and row-major.
struct Gemm {
  struct Operand {
    bool transposed;  // columns are contiguous rather than rows
    int64_t leading;  // the stride of the other axis
    int64_t batch_stride;
    int alignment = 16;  // of its first element, in bytes
  };
  DType dtype;   // of a and b
  DType result;  // the same, or on a GPU float32 for 16-bit floats
  int64_t batch, m, n, k;
  Operand a, b;
};

// Products that share out an axis. Its arguments are a, b, c, and an int64 for each of the batch
// that says where that group ends. Anything past the last end belongs to no group.
struct GroupedGemm {
  enum class Along : uint8_t {
    Rows,   // c[group] = a[group] @ b[i]. Neither a nor c has a batch, and other rows of c are 0
    Depth,  // c[i] = a[:, group] @ b[group]. Neither a nor b has a batch
  };
  Gemm gemm;
  Along along;
};

// An implicit product, with a row for each position of a window and a term for each of its taps and
// channels. It relates three dense arrays, which are its arguments, and writes one of them:
//
//   input  [batch, *axes.input, groups * channels]
//   weight [groups * filters, *axes.taps, channels]
//   output [batch, *axes.output, groups * filters]
//
// Computing the input or the weight gives its gradient, for a seed in the place of the output.
struct Convolution {
  enum Array : uint8_t { kInput, kWeight, kOutput };
  // Tap t of position p is at p * stride + t * dilation - padding. Outside the input it reads 0.
  struct Axis {
    int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, padding = 0;

    int64_t span() const { return (taps - 1) * dilation + 1; }
  };
  static constexpr size_t kAxes = 3;

  DType dtype;
  Array computes;
  int64_t batch, groups, channels, filters;
  std::array<Axis, kAxes> axes;  // fewer come last
  int64_t parts = 1;  // a weight is computed for each of so many runs of positions, to be added up

  int64_t positions() const { return batch * axes[0].output * axes[1].output * axes[2].output; }
  int64_t depth() const { return axes[0].taps * axes[1].taps * axes[2].taps * channels; }
};

using LibraryCall = std::variant<Gemm, GroupedGemm, Convolution>;

constexpr std::string_view name_of(const LibraryCall& call) {
  constexpr std::array<std::string_view, 3> kNames{"gemm", "grouped_gemm", "convolution"};
  return kNames[call.index()];
}

}  // namespace vj
