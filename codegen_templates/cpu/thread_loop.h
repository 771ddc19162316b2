// A loop whose state falls into items. The functor is that of cuda/thread_loop.h.
#pragma once

#include "common/random.h"
#include "cpu/kernel.h"

// A block takes its items through each step together, so that they share cache lines and their
// arithmetic overlaps. `run_steps` is given their number, their first and their states.
template <class F, class Steps>
VJ_INLINE void run_items(const typename F::Args& a, i64 block, Steps run_steps) {
  const i64 first = block * kLoopItemsOnCpu;
  const i64 count = a.items0 - first < kLoopItemsOnCpu ? a.items0 - first : kLoopItemsOnCpu;
  typename F::State states[kLoopItemsOnCpu];
  VJ_ROLLED
  for (i64 i = 0; i < count; ++i) states[i] = F::start(a, first + i);
  run_steps(count, first, states);
  VJ_ROLLED
  for (i64 i = 0; i < count; ++i) F::finish(a, first + i, states[i]);
}

template <class F>
struct WhileLoop {
  using Args = typename F::Args;

  static VJ_INLINE void run(const Args& a, i64 block) {
    run_items<F>(a, block, [&](i64 count, i64 first, typename F::State* states) {
      for (bool goes_on = true; goes_on;) {
        goes_on = false;
        VJ_ROLLED
        for (i64 i = 0; i < count; ++i) {
          if (!F::goes_on(states[i])) continue;
          const i64 position = F::position(states[i]);
          F::step(a, first + i, position, F::fetch(a, first + i, position), states[i]);
          goes_on = true;
        }
      }
    });
  }
};

template <class F, bool Reverse, int AtOnce>
struct CountedLoop {
  using Args = typename F::Args;

  static VJ_INLINE void run(const Args& a, i64 block) {
    run_items<F>(a, block, [&](i64 count, i64 first, typename F::State* states) {
      for (i64 step = 0; step < a.steps0; ++step) {
        const i64 position = Reverse ? a.steps0 - 1 - step : step;
        VJ_ROLLED
        for (i64 i = 0; i < count; ++i)
          F::step(a, first + i, position, F::fetch(a, first + i, position), states[i]);
      }
    });
  }
};
