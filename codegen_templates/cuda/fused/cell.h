// The kernel for common/fused/cell.h: a thread to a cell.
#pragma once

#include "common/fused/cell.h"
#include "cuda/fused/quotients.h"
#include "cuda/items.h"

constexpr u32 kModerate = 1U << 30;

// Clears kModerate unless |x| is from 2^-63 to 2^65 and |y| from 2^-31 to 2^33. That leaves out
// zeros, and is quicker to test than what Quotients takes.
VJ_INLINE f32 divide_moderate(f32 x, f32 y, u32& moderate) {
  const u32 rebased = bit_cast<u32>(y) + (32U << 23);
  moderate &= (bit_cast<u32>(x) + (64U << 23)) & (rebased & ~(rebased << 1));
  const f32 reciprocal = refined_reciprocal(y);
  return corrected(x * reciprocal, x, y, reciprocal);
}

VJ_OUT_OF_LINE void divide_any(f32* x, const f32* y, int count) {
#pragma unroll 1
  for (int i = 0; i < count; ++i) x[i] /= y[i];
}

// The cell of x(...) / y(...), with one branch for all of it.
template <int... Sizes, class X, class Y>
VJ_INLINE Cell<f32, Sizes...> divide_by_reciprocal(X x, Y y) {
  const auto map = [](auto f) { return Loops<Sizes...>::template map<f32>(f); };
  u32 moderate = ~0U;
  auto result = map([&](auto... i) { return divide_moderate(x(i...), y(i...), moderate); });
  if ((moderate & kModerate) == 0) {
    auto dividends = map(x);
    divide_any(dividends.at.data, map(y).at.data, (Sizes * ...));
    result = dividends;
  }
  return result;
}

template <class Functor>
struct Cells {
  using Args = typename Functor::Args;
  static constexpr int kThreads = Functor::Tile::kThreads;

  static VJ_INLINE void run(const Args& args) {
    typename Functor::Tile items(args.items0);
    if (!items.idle()) Functor::run(args, items);
  }
};
