// A loop whose state falls into items, each of which one block keeps in its shared memory.
//
// The emitter writes a functor with these members. `i0` is the position of a step, and `i1` the
// item.
//
//   Carries, Arrays                  an item's, and what the phases of a step give each other
//   start(a, i1, now)                loads the carries
//   step(a, i0, i1, now, next, s)    runs the phases, and stores the rows
//   finish(a, i1, now)               stores the carries
//   goes_on(now), position(now)      of the next step, if the loop has a condition
//
// Those call a Block, which shares out the work among its threads:
//
//   each<N>(f)                                  f(i) for each i below N
//   reduce<N, Length, Together, Monoid>(to, f)  to[i] is the total of f(i, term)
//   wait()                                      for all that its threads have stored
#pragma once

#include "common/indexing.h"
#include "common/random.h"
#include "common/vector.h"

template <class F>
struct BlockState {
  typename F::Carries carries[2];
  typename F::Arrays arrays;
};

template <class F, class Block, bool Reverse, bool Conditional>
VJ_INLINE void run_steps(const typename F::Args& a, i32 item, BlockState<F>& state) {
  typename F::Carries *now = state.carries, *next = state.carries + 1;
  const auto take_step = [&](i32 position) {
    F::template step<Block>(a, position, item, *now, *next, state.arrays);
    Block::wait();
    auto* const spent = now;
    now = next, next = spent;
  };
  F::template start<Block>(a, item, *now);
  Block::wait();
  if constexpr (Conditional) {
    while (F::goes_on(*now)) take_step(F::position(*now));
  } else {
    for (i32 step = 0; step < a.steps0; ++step) take_step(Reverse ? a.steps0 - 1 - step : step);
  }
  F::template finish<Block>(a, item, *now);
}
