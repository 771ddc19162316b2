// See common/block_loop.h.
#pragma once

#include "common/block_loop.h"
#include "cuda/kernel.h"

template <class F, bool Reverse, bool Conditional>
struct BlockLoop {
  using Args = typename F::Args;
  static constexpr int kThreads = F::kThreads;

  static VJ_INLINE void run(const Args& a) {
    __shared__ Words<(sizeof(BlockState<F>) + kVectorBytes - 1) / kVectorBytes * kVectorBytes>
        state;
    run_steps<F, BlockLoop, Reverse, Conditional>(a, static_cast<i32>(blockIdx.x),
                                                  reinterpret_cast<BlockState<F>&>(state));
  }

  static VJ_INLINE void wait() { __syncthreads(); }

  template <int N, class Work>
  static VJ_INLINE void each(Work work) {
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < N; i += kThreads) work(i);
  }

  // So many neighbouring threads take a row `Together`.
  template <int N, int Length, int Together, class Monoid, class T, class Term>
  static VJ_INLINE void reduce(T* totals, Term term) {
    constexpr int kTermsAtOnce = 8;
    const auto thread = static_cast<int>(threadIdx.x);
#pragma unroll 1
    for (int first = 0; first < N; first += kThreads / Together) {
      const int i = first + thread / Together, member = thread % Together;
      if (first + thread / kWarp * (kWarp / Together) >= N)
        break;  // its whole warp is past the end
      T total = Monoid::template identity<T>();
      if (i < N) {
#pragma unroll kTermsAtOnce
        for (int k = 0; k < Length; k += Together) {
          if (Length % Together == 0 || k + member < Length)
            total = Monoid{}(total, term(i, k + member));
        }
      }
      total = warp_reduce<Monoid, Together>(total);
      if (i < N && member == 0) totals[i] = total;
    }
  }
};
