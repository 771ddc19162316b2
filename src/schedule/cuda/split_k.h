// Into how many parts a generated product's sums are split, by the costs of product_cost.cpp.
#pragma once

#include "base/device.h"
#include "base/products.h"

namespace vj {

// For Grouping::Parts with float32 results: how many of them are quickest, with the kernel that
// adds them up. There are at least `least`, and none is empty. `gemm` has one.
int64_t choose_parts(const Gemm& gemm, int64_t least, const Target& target);

}  // namespace vj
