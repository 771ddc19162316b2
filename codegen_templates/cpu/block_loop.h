// See common/block_loop.h. A block is one thread.
#pragma once

#include "common/block_loop.h"
#include "cpu/kernel.h"

template <class F, bool Reverse, bool Conditional>
struct BlockLoop {
  using Args = typename F::Args;

  static VJ_INLINE void run(const Args& a, i64 block) {
    BlockState<F> state;
    run_steps<F, BlockLoop, Reverse, Conditional>(a, static_cast<i32>(block), state);
  }

  static VJ_INLINE void wait() {}

  template <int N, class Work>
  static VJ_INLINE void each(Work work) {
    VJ_ROLLED
    for (int i = 0; i < N; ++i) work(i);
  }

  template <int N, int Length, int Together, class Monoid, class T, class Term>
  static VJ_INLINE void reduce(T* totals, Term term) {
    each<N>([&](int i) {
      Accumulator<Monoid, T, 1> total;
      each<Length>([&](int k) { total.add(0, term(i, k)); });
      totals[i] = total[0];
    });
  }
};
