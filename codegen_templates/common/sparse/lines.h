// What the kernels over a sparse matrix's lines share. A line is a row or a column, whichever the
// entries are grouped by; line i has the entries from offsets[i] up to offsets[i + 1].
//
// Each line's values, or their products with rows of a dense matrix, are folded by a monoid. The
// generated functor has what is fused in:
//
//   Functor::value(a, entry)           the entry's value
//   Functor::finish(a, first, vector)  takes the result's elements from `first` on, and stores
//
// The offsets and minors (the other coordinates) have been checked, and can be trusted.
#pragma once

#include "common/indexing.h"
#include "common/random.h"
#include "common/sparse/sizes.h"
#include "common/vector.h"

// Work is shared out in tiles of equal cost, where an entry costs 1 and a line `weight` more, as in
// Merrill and Garland, "Merge-based parallel sparse matrix-vector multiplication" (2016). Unlike
// there, a border moves back to the start of a short line, so that only long ones are ever cut.
template <class Position>
struct alignas(16) Border {
  Position line, entry;  // at which a tile starts
  Position first_tile;   // of that line
  Position pieces;       // the tiles that share the line; 0 unless this border cuts it
};

// The last of `count` places, from 0, whose cost is at most `limit`. That of the first must be.
template <class T, class Limit, class F>
VJ_INLINE T last_within(T count, Limit limit, F cost) {
  T found = 0;
  while (count > 1) {
    const T half = count / 2;
    if (cost(found + half) <= limit) found += half;
    count -= half;
  }
  return found;
}

template <class Position>
struct FindBorders {
  struct Args {
    const Position* offsets;
    Border<Position>* borders;
    i64 items, lines;
    i64 tile, weight, longest_whole;
  };
  static_assert(sizeof(Border<Position>) == kBorderFields * sizeof(Position));

  static VJ_INLINE void run(const Args& a, i64 item) {
    if (item >= a.items) return;
    const auto cost = [&](i64 line) { return a.offsets[line] + line * a.weight; };
    const i64 limit = item * a.tile;
    const i64 line = last_within(a.lines + 1, limit, cost);
    const Position begin = a.offsets[line], end = a.offsets[math::minimum(line + 1, a.lines)];
    Border<Position> border{static_cast<Position>(line), begin, 0, 0};
    if (const i64 spare = limit - cost(line); end - begin > a.longest_whole && spare > 0) {
      border.entry = static_cast<Position>(math::minimum<i64>(begin + spare, end));
      border.first_tile = static_cast<Position>(cost(line) / a.tile);
      border.pieces = static_cast<Position>((cost(line + 1) - 1) / a.tile - border.first_tile + 1);
    }
    a.borders[item] = border;
  }
};

struct NoDense {};

// Terms are folded as `Total`, and given to the functor as `Result`.
template <class Fused, class Fold, class Integer, class Factor, class Folded, class Given>
struct LineFold {
  using Functor = Fused;
  using Monoid = Fold;
  using Position = Integer;
  using Dense = Factor;
  using Total = Folded;
  using Result = Given;
  static constexpr bool kMultiplies = !is_same<Dense, NoDense>;

  struct Args {
    const Border<Position>* borders;
    const Position* offsets;
    const Position* minors;
    const Dense* dense;  // [minors, width]
    i64 width, tiles;
    Total* pieces;  // on a GPU, of cut lines: [tiles, kPiecesOfTile, width]
    u32* counters;  // likewise, [strips, tiles]
    typename Functor::Args fused;
  };

  static VJ_INLINE Total identity() { return Monoid::template identity<Total>(); }

  static VJ_INLINE Total value(const Args& a, Position entry) {
    return to<Total>(Functor::value(a.fused, entry));
  }

  template <class T, int N>
  static VJ_INLINE void finish(const Args& a, i64 first, const Vec<T, N>& totals) {
    Vec<Result, N> results;
    VJ_UNROLL
    for (int e = 0; e < N; ++e) results[e] = to<Result>(totals[e]);
    Functor::finish(a.fused, first, results);
  }
};

template <class T>
VJ_INLINE T multiply_add(T x, T y, T total) {
#ifdef __CUDA_ARCH__
  if constexpr (is_real<T>) return math::fma(x, y, total);
#endif
  return math::add(math::multiply(x, y), total);
}
