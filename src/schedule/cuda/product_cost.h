// About how long a matrix product takes, in nanoseconds, as schedule/cost.h has it for other
// kernels. The constants are a fit to the candidates' times on an H200 and an H100.
#pragma once

#include "schedule/tally.h"

namespace vj {

// wgmma could read float32 only along the terms, and only as TF32.
inline bool has_wgmma_for(const Gemm& gemm, const Target& target) {
  return target.has_wgmma() && size_of(gemm.dtype) <= 2;
}

double library_time(const Gemm& gemm, const Target& target);

// `tally` is the epilogue's.
double fused_product_time(const Schedule& schedule, const ProductSchedule& product,
                          const Tally& tally, const Target& target);

inline int resident_skinny_blocks(int registers) {
  constexpr int kOverestimate = 14;  // that ptxas saves when it must, on so few
  return (registers - kOverestimate) * kSkinnyThreads * 3 <= kProcessorRegisters ? 3
         : registers * kSkinnyThreads * 2 <= kProcessorRegisters                 ? 2
                                                                                 : 1;
}

// With so many of its blocks on a multiprocessor at once.
double skinny_time(const ProductSchedule& product, int resident, const Target& target);

}  // namespace vj
