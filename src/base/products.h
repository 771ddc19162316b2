// Matrix products and convolutions, as plain data.
#pragma once

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/routines.h"
#include "base/shape.h"
#include "common/mma/sizes.h"
#include "common/sizes.h"

namespace vj {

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
  static constexpr size_t kAxes = kMaxPatchAxes;

  DType dtype;
  Array computes;
  int64_t batch, groups, channels, filters;
  std::array<Axis, kAxes> axes;  // fewer come last
  int64_t parts = 1;  // a weight is computed for each of so many runs of positions, to be added up

  int64_t positions() const { return batch * axes[0].output * axes[1].output * axes[2].output; }
  int64_t depth() const { return axes[0].taps * axes[1].taps * axes[2].taps * channels; }
};

// c[i] = a[i] @ b[i] for each i of the batch, with c dense and row-major. Its arguments are a, b
// and c, and then the groups' ends or the two arrays of scales.
struct Gemm {
  struct Operand {
    bool transposed;  // columns are contiguous rather than rows
    int64_t leading;  // the stride of the other axis
    int64_t batch_stride;
    int alignment = 16;  // of its first element, in bytes

    bool operator==(const Operand&) const = default;
  };
  // See cuda/mma/patches.h of the templates.
  struct Patches {
    int64_t images, channels;
    int64_t in_box;  // channels
    std::vector<Convolution::Axis> axes;
    // For Grouping::Phases, those of the convolution that is transposed. Then `axes` have a
    // position for each of a phase's, and a window that holds the taps of all phases.
    std::vector<Convolution::Axis> transposes = {};

    int64_t taps() const;
    int64_t positions() const;
    int64_t pixels() const;
    int64_t columns() const { return taps() * round_up(channels, in_box); }
  };

  DType dtype;   // of a and b
  DType result;  // the same, or on a GPU a wider float
  int64_t batch, m, n, k;
  Operand a, b;
  Grouping grouping = Grouping::None;
  int64_t groups = 1;

  // These are for a GPU.
  bool tf32 = false;                     // float32 operands may be rounded to it
  bool adds = false;                     // to a fourth argument, which lies as c does
  std::optional<Patches> patches = {};   // that a is, or the transpose of
  std::optional<DType> dtype_of_b = {};  // if both are fp8
  std::vector<Dims> scales = {};         // the strides of any: see Scales in cuda/mma/product.h

  // Otherwise a GPU has only generated kernels for it.
  bool is_plain() const { return grouping == Grouping::None && !patches && !dtype_of_b; }
  bool shares_out_terms() const {
    return grouping == Grouping::Depth || grouping == Grouping::Parts;
  }
  // The products of (m, k) and (k, n) that are as much work as all of it.
  int64_t whole_products() const { return shares_out_terms() ? batch / groups : batch; }
  // In an operand that has a batch.
  int64_t matrices() const { return grouping == Grouping::Rows ? groups : whole_products(); }
  int64_t phases() const { return grouping == Grouping::Phases ? groups : 1; }
  // Of one matrix of c, or one phase of that.
  int64_t tiled_rows() const {
    return grouping == Grouping::Phases ? patches.value().positions() : m;
  }
  // Of each box of its patches, that have taps of their own.
  int halves() const {
    return patches ? terms_of_step(size_of(dtype)) / static_cast<int>(patches->in_box) : 1;
  }
  int64_t work() const { return whole_products() * tiled_rows() * n * k; }
  // Whether each contiguous line of an operand, within any group, is a multiple of 16 bytes.
  bool has_whole_pieces() const {
    const bool has_terms_along = !a.transposed || b.transposed;
    const int64_t lengths = (has_terms_along ? k : 0) | (a.transposed ? m : 0) |
                            (b.transposed ? 0 : n) | (patches ? patches->channels : 0);
    return lengths * size_of(dtype) % kVectorBytes == 0 &&
           !(grouping == Grouping::Depth && has_terms_along) &&
           !(grouping == Grouping::Rows && a.transposed);
  }
  // The terms of each of Grouping::Parts, but the last.
  int64_t part() const { return round_up(ceil_div(k, groups), kBoxSide); }
};

using LibraryCall = std::variant<Gemm, Convolution, MatrixRoutine, FourierTransform>;

std::string_view name_of(const LibraryCall& call);

}  // namespace vj
