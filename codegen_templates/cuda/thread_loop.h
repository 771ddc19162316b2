// A loop whose state falls into items, each of which one thread keeps in its registers.
//
// The emitter writes a functor with these members. `i0` is the position of a step.
//
//   State                      an item's carries, and what all of its steps read
//   Slices                     what one step reads at its position
//   start(a, item)             loads a State
//   fetch(a, item, i0)         loads Slices
//   step(a, item, i0, x, s)    moves the State on, and stores its rows
//   finish(a, item, s)         stores the carries
//   goes_on(s), position(s)    of the next step, if the loop has a condition
#pragma once

#include "common/random.h"
#include "cuda/kernel.h"

template <class F>
struct WhileLoop {
  using Args = typename F::Args;
  static constexpr int kThreads = kLoopThreads;

  static VJ_INLINE void run(const Args& a) {
    const i64 item = thread_number(kThreads);
    if (item >= a.items0) return;
    auto state = F::start(a, item);
    while (F::goes_on(state)) {
      const i64 position = F::position(state);
      F::step(a, item, position, F::fetch(a, item, position), state);
    }
    F::finish(a, item, state);
  }
};

// While it takes `AtOnce` steps, the slices of the next so many are on their way.
template <class F, bool Reverse, int AtOnce>
struct CountedLoop {
  using Args = typename F::Args;
  static constexpr int kThreads = kLoopThreads;

  static VJ_INLINE void run(const Args& a) {
    const i64 item = thread_number(kThreads), steps = a.steps0;
    if (item >= a.items0) return;
    const auto position = [&](i64 step) { return Reverse ? steps - 1 - step : step; };
    const auto fetch = [&](i64 first) {
      Vec<typename F::Slices, AtOnce> slices;
      VJ_UNROLL
      for (int i = 0; i < AtOnce; ++i)
        slices[i] = F::fetch(a, item, position(first + i < steps ? first + i : steps - 1));
      return slices;
    };
    auto state = F::start(a, item);
    auto next = fetch(0);
#pragma unroll 1
    for (i64 first = 0; first < steps; first += AtOnce) {
      const auto slices = next;
      next = fetch(first + AtOnce);
      VJ_UNROLL
      for (int i = 0; i < AtOnce; ++i) {
        if (i == 0 || first + i < steps) F::step(a, item, position(first + i), slices[i], state);
      }
    }
    F::finish(a, item, state);
  }
};
