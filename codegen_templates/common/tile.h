// What all fused kernels share. Read this first.
//
// A kernel covers `tiles` tiles of `length` elements. Reductions and scans run along a tile. A team
// of `Members` threads walks it a chunk at a time, each thread holding `kPacks` packs of
// neighbouring elements (lanes). A long tile may be split between blocks.
//
// The generated functor is written against these members of a Tile, and is the same for both
// devices:
//
//   t.tiles(f)        f(lane) for each tile that the thread has a part in
//   t.sweep(f)        f() for each chunk
//   t.packs(f)        f(k, position) for each pack of the chunk that the thread holds
//   t.lanes(f)        f(lane) for each element of a pack
//   t.load, t.store   move a pack
//   t.accumulate      adds a pack to the thread's part of a total
//   t.finish          completes totals; false in the blocks of a split tile that are not the last
//   t.scan            scans the chunk in place, from a carry
//
// Some GPU tiles have more: t.prefetch and t.gather (cuda/tile.h), t.align (cuda/row.h), t.rows
// (cuda/rows.h) and t.turn (cuda/transpose.h).
#pragma once

#include "common/indexing.h"
#include "common/random.h"

enum class Walk : u8 {
  Once,   // the tile is one chunk, and stays on chip
  Loop,   // a team takes all its chunks
  Split,  // several blocks share them, and the last to finish completes the totals
  Chain,  // a block takes one, and a scan looks back at those before it
};

struct Geometry {
  i64 tiles, length;
  i64 inner;          // the size of the axis that lanes run along
  i64 span;           // on the CPU, the part of a tile that a block walks; a transpose's other side
  i64 teams, splits;  // there is a block for each pair
  i64 ahead;          // on a GPU, how many blocks later the one is that a block prefetches for
  u64* scratch;       // for what blocks tell each other
  u32* counters;      // by team
};

// In the scratch of a split tile, each total has room for the widest type.
constexpr int kTotalWords = 2;

// With N = 1 every lane sees the one value.
template <class T, int N>
struct Lanes {
  T lane[N];

  VJ_INLINE T& operator[](int i) { return lane[N == 1 ? 0 : i]; }
  VJ_INLINE const T& operator[](int i) const { return lane[N == 1 ? 0 : i]; }
};

template <class T>
using Single = Lanes<T, 1>;

// A reduction in progress, or the carry of a scan, for `Width` tiles.
template <class Monoid, class T, int Width>
struct Running {
#ifdef __CUDA_ARCH__
  using Part = T;
#else
  // A CPU thread adds long runs in sequence, where a GPU adds in a tree.
  static constexpr bool kAdds = is_same<Monoid, Sum> || is_same<Monoid, LogSumExp>;
  using Part = If<kAdds && is_same<T, f32>, f64, If<kAdds && is_same<T, c64>, c128, T> >;
#endif

  VJ_INLINE Running() {
    VJ_UNROLL
    for (int i = 0; i < Width; ++i) part[i] = identity();
  }

  static VJ_INLINE Part identity() { return Monoid::template identity<Part>(); }
  static VJ_INLINE Part join(Part x, Part y) { return Monoid{}(x, y); }
  VJ_INLINE void add(int lane, Part x) { part[lane] = join(part[lane], x); }
  VJ_INLINE void add_before(int lane, Part x) { part[lane] = join(x, part[lane]); }
  VJ_INLINE T operator[](int lane) const { return static_cast<T>(part[lane]); }

  Lanes<Part, Width> part;
};
