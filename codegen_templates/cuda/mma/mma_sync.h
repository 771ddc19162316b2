// The tensor cores of sm_80 and later, which a warp drives from its registers.
#pragma once

#include "cuda/kernel.h"

#define VJ_MMA_SYNC(terms, left, right)                                      \
  if constexpr (is_same<A, left> && is_same<B, right>)                       \
  asm("mma.sync.aligned.m16n8k" #terms ".row.col.f32." #left "." #right      \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// Adds 32 bytes of terms to the sums of 16 rows and 8 columns. For fp8 it needs sm_89.
template <class A, class B>
VJ_INLINE void mma_sync(f32* sums, const Vec<u32, 4>& a, const u32* b) {
  VJ_MMA_SYNC(16, f16, f16);
  VJ_MMA_SYNC(16, bf16, bf16);
  VJ_MMA_SYNC(32, e4m3, e4m3);
  VJ_MMA_SYNC(32, e4m3, e5m2);
  VJ_MMA_SYNC(32, e5m2, e4m3);
  VJ_MMA_SYNC(32, e5m2, e5m2);
}

VJ_INLINE u32 to_tf32(f32 x) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}

// Likewise, for 8 terms.
VJ_INLINE void mma_sync_tf32(f32* sums, const Vec<u32, 4>& a, const u32* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
