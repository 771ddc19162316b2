// For each entry of a sparse matrix, the dot product of its rows of two dense ones; zero at
// padding. The functor is as in common/sparse/lines.h, but an entry's value is its row.
#pragma once

#include "common/sparse/lines.h"

template <class Functor, class Integer, class Factor, class Folded>
struct Sampling {
  using Position = Integer;
  using Dense = Factor;
  using Total = Folded;

  struct Args {
    const Position* columns;
    const Dense *left, *right;  // [height, depth] and [width, depth]
    i64 entries, height, width, depth;
    typename Functor::Args fused;
  };

  static VJ_INLINE Position row(const Args& a, Position entry) {
    return Functor::value(a.fused, entry);
  }

  static VJ_INLINE bool is_stored(const Args& a, Position row, Position column) {
    return row < a.height && column < a.width;
  }

  static VJ_INLINE void finish(const Args& a, Position entry, Total total) {
    Functor::finish(a.fused, entry, Single<Dense>{to<Dense>(total)});
  }
};
