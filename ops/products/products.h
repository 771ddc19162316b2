// Products that are more than a plain stack of matrices. They are library calls on the CPU, in at
// least float32, and generated kernels on a GPU. Their callers check the arguments.
#pragma once

#include "ops/reindex/reindex.h"

namespace vj {

// Of one sum on a GPU. The tensor cores round each partial sum towards zero.
inline constexpr int64_t kMaxDepthOnGpu = 1 << 17;

// operands.cpp
// Whether x's device has the calls below for its dtype. Otherwise they are copies and `matmul`.
bool has_own_products(const Expr& x);
bool uses_tf32(const Expr& x);  // in a product that is made now
// How BLAS can read an operand of shape (batch, rows, columns), if it can.
std::optional<Gemm::Operand> gemm_operand(const Shape& shape, const Dims& strides);
bool blas_can_read(const Shape& shape, const Dims& strides);
bool has_rows_along(const Shape& shape, const Dims& strides);  // and it is not transposed
// The first two inputs are (batch, m, k) and (batch, k, n), but for `flips` of their last two axes.
Gemm gemm_of(const CallSite& site, std::array<bool, 2> flips = {});
Launch launch_of(const Gemm& gemm, const CallSite& site);
// With zeros at the end of an axis, up to a multiple of so many elements.
Expr padded_to(const Expr& x, int64_t axis, int64_t multiple);
// So that dense lines along that axis are aligned.
inline Expr aligned(const Expr& x, int64_t axis) {
  return padded_to(x, axis, kVectorBytes / size_of(x->dtype));
}
// The same stack of matrices, from a padded copy if its lines would not be aligned in memory.
Expr with_aligned_rows(const Expr& x);
void check_counts(std::string_view op, std::initializer_list<int64_t> counts);

// grouped.cpp. Grouping::Rows of x (rows, k) and w (groups, k, n), and Grouping::Depth of the
// transpose of x and y (rows, n). They have no gradient, and may be wider than their operands.
Expr grouped_rows(const Expr& x, const Expr& w, const Expr& ends);
Expr grouped_sums(const Expr& x, const Expr& y, const Expr& ends);

// fp8.cpp. Of (batch, m, k) and (batch, k, n), on a GPU, with no gradient. There are no `scales`,
// or the Scales of cuda/mma/product.h for both, as (batch, side, steps).
Expr fp8_product(const Expr& a, const Expr& b, const Exprs& scales, DType dtype);

// How a window moves along one axis: see Convolution::Axis.
struct Slide {
  int64_t stride, dilation, padding;

  VJ_ATTRIBUTES(stride, dilation, padding)
};

struct ConvolutionAttributes {
  Convolution::Array computes;
  int64_t groups;
  std::vector<Slide> slides;
  bool widens = false;  // on a GPU too, the result is the float32 sums

  VJ_ATTRIBUTES(computes, groups, slides, widens)
};

// convolution.cpp. One of a Convolution's three arrays, of `shape`, from the other two in order.
Expr convolution(const ConvolutionAttributes& attributes, const Shape& shape, const Expr& first,
                 const Expr& second);

// implicit.cpp. Its value on a GPU, for the last `rank` of its axes.
Expr implicit_convolution(const Convolution& c, size_t rank, const Expr& first, const Expr& second);

// written_convolution.cpp. Sums of `terms` by a convolution, if they are one, and otherwise null.
// They have no gradient. The first are along the axes that have size 1 in `kept`, and the second
// are those of add_affine.
Expr as_convolution(const Expr& terms, const Shape& kept);
Expr as_convolution(const Expr& terms, const Shape& shape, const AffineIndices& indices);

// Whether a gradient would flow to its first two inputs as to those of a product of two stacks.
bool is_matmul(const Node& node);

}  // namespace vj
