// What streaming kernels share. They reduce values that there is one of for each pair of a row and
// a column, such as attention's weights, and never store those.
//
// A *source* is a matrix product that gives a sum for each pair. A *mix* is a product that sums the
// pairs' weights along each row. Their other operands are *panels*, with some features for each
// row or column. The rest is a functor of scalars, which knows nothing of tiles:
//
//   Row row(a, position)                what is the same along a row
//   Column column(a, position, column)  what is loaded for a column, for any row of that matrix
//   Checks{a}                           reports a bad index as it ends
//   Totals                              a row's; each(f, others...) gives f each monoid and totals
//                                       end_ties() is for when the peak rises
//   each_result(a, f)                   gives f each mix's number, array and any remainder
//   prefixes(a, k)                      the array of scan k: see cuda/stream/scans.h
//
// A Row has these. `Full` says that the masks hide nothing. `sums` are those of the sources, then
// a place for a pair that is fetched, and then those of the scans.
//
//   term<Full>(..., k)  what scan k sums. It may use the earlier scans
//   score<Full>(...)   if it `rescales`: the term of the running maximum, or *peak*
//   scale(a)           what the score of a full tile is still to be multiplied by, if above 0
//   add<Full>(...)     adds a pair's terms to the totals. Its `weights` are each mix's, and then
//                      any value that is kept
//   finish(...)        stores the totals, and gives what each mix is still to be multiplied by
//   fetched(a, column), kept(a, column)   the addresses of those
#pragma once

#include "common/monoids.h"
#include "common/stream/sizes.h"
#include "cuda/stream/quick.h"

struct StreamSizes {
  i64 batch, rows, columns;
  i64 starts_at_end;  // of the rows, since later ones are likely to have more tiles
  i64 splits;         // blocks that share a row
  i64 sharing;        // outer matrices that load the same pairs
};

// See cuda/stream/diagonals.h.
template <class Diagonal>
struct DiagonalTable {
  Diagonal* first;
  Divisor rows;  // of each line
  i64 length;

  // By column.
  VJ_INLINE const Diagonal* of_row(int position) const {
    const int row = pop_coordinate(position, rows);
    return first + position * length + (rows.size - 1 - row);
  }
};

// The greatest score of a row so far, and what is subtracted for it. While that score is -inf, so
// are all, and their terms must be 0.
struct RunningPeak {
  f32 peak = lowest<f32>(), shift = 0;

  // Returns the logarithm of what the terms so far decay by.
  VJ_INLINE f32 raise(f32 score) {
    const RunningPeak old = *this;
    peak = math::maximum(peak, score);
    shift = peak == lowest<f32>() ? 0 : peak;
    return old.peak == lowest<f32>() || peak == old.peak ? 0 : old.shift - shift;
  }
};

// All that some columns have added to a row's totals.
template <class Totals, bool Rescales>
struct RowState {
  Totals totals;
  RunningPeak peak;

  // Each of the `others` has terms from this peak too.
  template <class... Others>
  VJ_INLINE void raise(f32 score, Others&... others) {
    if constexpr (Rescales) {
      if (score <= peak.peak) return;
      const f32 decay = math::exp(peak.raise(score));
      const auto scale = [&]<bool Decays>(auto /*monoid*/, auto& total) {
        if constexpr (Decays) total *= decay;
      };
      totals.end_ties(), totals.each(scale);
      ((others.end_ties(), others.each(scale)), ...);
    }
  }

  VJ_INLINE void join(RowState other) {
    raise(other.peak.peak);
    other.raise(peak.peak);
    totals.each([]<bool>(auto monoid, auto& total, auto part) { total = monoid(total, part); },
                other.totals);
  }
};
