// About how long a matrix product takes, in nanoseconds, as schedule/cost.h has it for other
// kernels. benchmarks/products.py times the candidates.
#pragma once

#include "schedule/tally.h"

namespace vj {

double library_time(const Gemm& gemm, const Target& target);

// `tally` is the epilogue's.
double fused_product_time(const Schedule& schedule, const Tally& tally, const Target& target);

}  // namespace vj
