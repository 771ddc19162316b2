// The interface that generated kernels are written against. Read this first.
//
// A kernel's space is a matrix of `rows` rows of `length` elements. Reductions and scans run along
// a row, which need not be contiguous in memory. Each block works on a tile of that matrix. The
// threads that share a row are a thread group. They go through it a chunk at a time, and each holds
// `kVectors` vectors of the chunk. A vector is as many neighbouring elements as one load moves.
//
// The generated functor gets a Tile `t`, whose members are the same for both devices:
//
//   t.each_row(f)      f(e) for each row that the thread has a part in
//   t.each_chunk(f)    f() for each chunk: one pass over the row
//   t.each_vector(f)   f(k, position) for each vector of the chunk that the thread holds
//   t.each_element(f)  f(e) for each element of a vector
//   t.load, t.store    move a vector
//   t.load_window      loads the neighbouring elements that several operands share
//   t.store_interleaved  stores several results that alternate in memory
//   t.accumulate       adds a vector to the thread's part of a total
//   t.finish           completes totals; if a row is split, false in all blocks but the last
//   t.scan             scans the chunk in place, starting from a carry
//
// Some tiles have more: t.transpose (transpose.h), and on a GPU t.prefetch and t.gather (tile.h),
// t.align (row.h) and t.grid_stride (rows.h).
#pragma once

#include "common/fused/strategy.h"
#include "common/indexing.h"
#include "common/random.h"
#include "common/vector.h"

// The sizes of a launch. Those that are not explained here are fields of the host's Schedule.
struct Geometry {
  i64 rows, length;
  i64 inner;  // the size of the last axis, which vectors run along
  i64 span;
  i64 row_tiles, splits;
  i64 prefetch_distance;
  i64 last_block, last_chunk;  // the number of one and the start of the other, if it runs backwards
  u64* scratch;                // where blocks publish their totals
  u32* counters;               // of the blocks that have finished, for each row tile
};

// Unless a tile says otherwise, a thread has a part in one row, of one chunk.
struct TileDefaults {
  template <class F>
  static VJ_INLINE void each_row(F body) {
    body(0);
  }

  template <class F>
  static VJ_INLINE void each_chunk(F body) {
    body();
  }
};
