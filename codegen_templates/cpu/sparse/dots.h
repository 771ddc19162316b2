// Dot products at a sparse matrix's entries. A block takes `Entries` of them, each in `Width` sums.
#pragma once

#include "common/sparse/dots.h"
#include "cpu/sparse/lines.h"

template <class Sample, int Width, int Entries>
struct Dots {
  using Args = typename Sample::Args;
  using Position = typename Sample::Position;
  using Dense = typename Sample::Dense;
  using Total = typename Sample::Total;

  static constexpr i64 kAhead = 8;         // entries
  static constexpr i64 kAheadBytes = 512;  // of a row; the processor follows a longer one itself

  static VJ_INLINE void run(const Args& a, i64 block) {
    const i64 end = math::minimum((block + 1) * Entries, a.entries);
    for (i64 entry = block * Entries; entry < end; ++entry) {
      const Dense* next = a.right + a.columns[math::minimum(entry + kAhead, end - 1)] * a.depth;
      for (i64 i = 0; i < math::minimum<i64>(a.depth, kAheadBytes / sizeof(Dense));
           i += kCacheLine / sizeof(Dense))
        __builtin_prefetch(next + i);
      const Position row = Sample::row(a, entry), column = a.columns[entry];
      Sample::finish(a, entry,
                     Sample::is_stored(a, row, column)
                         ? dot(a.left + row * a.depth, a.right + column * a.depth, a.depth)
                         : Total());
    }
  }

 private:
  static VJ_INLINE Total dot(const Dense* left, const Dense* right, i64 depth) {
    Total parts[Width] = {}, rest = {};
    i64 i = 0;
    for (; i + Width <= depth; i += Width) {
      VJ_ROLLED
      for (int k = 0; k < Width; ++k)
        parts[k] = multiply_add(to<Total>(left[i + k]), to<Total>(right[i + k]), parts[k]);
    }
    VJ_ROLLED
    for (; i < depth; ++i) rest = multiply_add(to<Total>(left[i]), to<Total>(right[i]), rest);
    return math::add(sum<Width>(parts), rest);
  }

  template <int N>
  static VJ_INLINE Total sum(const Total* parts) {
    if constexpr (N == 1) {
      return parts[0];
    } else {
      Total halves[N / 2];
      VJ_ROLLED
      for (int k = 0; k < N / 2; ++k) halves[k] = math::add(parts[k], parts[k + N / 2]);
      return sum<N / 2>(halves);
    }
  }
};
