// The kernel for common/fused/cell.h: a block to a cell.
#pragma once

#include "common/fused/cell.h"
#include "cpu/items.h"

template <class Functor>
struct Cells {
  using Args = typename Functor::Args;

  static VJ_INLINE void run(const Args& args, i64 block) {
    typename Functor::Tile items(block);
    Functor::run(args, items);
  }
};
