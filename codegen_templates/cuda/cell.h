// The kernel for common/cell.h: a thread to a cell.
#pragma once

#include "common/cell.h"
#include "cuda/items.h"

template <class Functor>
struct Cells {
  using Args = typename Functor::Args;
  static constexpr int kThreads = Functor::Tile::kThreads;

  static VJ_INLINE void run(const Args& args) {
    typename Functor::Tile items(args.items0);
    if (!items.idle()) Functor::run(args, items);
  }
};
