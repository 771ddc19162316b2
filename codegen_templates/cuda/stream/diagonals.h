// Fills a table with the values of pairs that are the same along each diagonal. It has a line for
// each run of rows, which starts with the diagonal of its last row and first column.
//
// The functor has a Diagonal, and diagonal(a, position, column), which gives that of a pair.
#pragma once

#include "cuda/stream/stream.h"

template <class Functor>
struct Tabulate {
  struct Args {
    DiagonalTable<typename Functor::Diagonal> table;
    i64 items, columns;
    typename Functor::Args functor;
  };

  static VJ_INLINE void run(const Args& args, i64 item) {
    if (item >= args.items) return;
    const i64 rows = args.table.rows.size, line = item / args.table.length;
    const i64 distance = item % args.table.length - (rows - 1);
    args.table.first[item] =
        Functor::diagonal(args.functor, line * rows + math::maximum(-distance, i64{0}),
                          math::minimum(math::maximum(distance, i64{0}), args.columns - 1));
  }
};
