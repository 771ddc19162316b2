// Products whose operands are more than stacks of matrices. These run on the CPU, in at least
// float32. Their callers check the arguments.
#pragma once

#include "ops/reindex/reindex.h"

namespace vj {

// matmul.cpp. The operands are (batch, m, k) and (batch, k, n).
bool blas_can_read(const Shape& shape, const Dims& strides);
Gemm gemm_of(const CallSite& site);

// grouped.cpp. See GroupedGemm. The operand that has no batch has one of size 1, and likewise the
// result. It has no gradient.
Expr grouped_gemm(const Expr& a, const Expr& b, const Expr& ends, GroupedGemm::Along along);

// How a window moves along one axis: see Convolution::Axis.
struct Slide {
  int64_t stride, dilation, padding;

  VJ_ATTRIBUTES(stride, dilation, padding)
};

struct ConvolutionAttributes {
  Convolution::Array computes;
  int64_t groups;
  std::vector<Slide> slides;

  VJ_ATTRIBUTES(computes, groups, slides)
};

// convolution.cpp. One of a Convolution's three arrays, of `shape`, from the other two in order.
Expr convolution(const ConvolutionAttributes& attributes, const Shape& shape, const Expr& first,
                 const Expr& second);

// written_convolution.cpp. Sums of `terms` by a convolution, if they are one, and otherwise null.
// They have no gradient. The first are along the axes that have size 1 in `kept`, and the second
// are those of add_affine.
Expr as_convolution(const Expr& terms, const Shape& kept);
Expr as_convolution(const Expr& terms, const Shape& shape, const AffineIndices& indices);

}  // namespace vj
