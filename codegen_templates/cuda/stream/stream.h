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
//
// A Row has these. `Full` says that the masks hide nothing, and `sums` are those of the sources.
//
//   score<Full>(...)   if it `rescales`: the term of the running maximum, or *peak*
//   scale(a)           what the score of a full tile is still to be multiplied by, if above 0
//   add<Full>(...)     adds a pair's terms to the totals, and gives each mix its weight
//   finish(...)        stores the totals, and gives what each mix is still to be multiplied by
#pragma once

#include "common/monoids.h"
#include "common/stream/sizes.h"
#include "cuda/kernel.h"

// The fields of the host's StreamSchedule (src/schedule/stream/schedule.h) that are compiled in.
// Panels are named by number. Those of the rows come first.
struct StreamConfig {
  struct Source {
    int rows, columns;
  };
  struct Mix {
    int panel;
    bool is_transposed;  // its result
  };

  int columns, stages;  // of a tile, and of its panels in shared memory
  bool overlaps;        // a tile's arithmetic with the mixes of the one before
  bool rescales, is_masked, stages_columns, loads_pairs;
  int row_panels, panels, features[kMaxPanels];
  int source_count, mix_count;
  Source sources[kMaxSources];
  Mix mixes[kMaxMixes];
};

struct StreamSizes {
  i64 batch, rows, columns;
  i64 starts_at_end;  // of the rows, since later ones are likely to have more tiles
};

constexpr f32 kLog2E = 1.44269504F;

// For a weight. Its error is about what rounding `x` has caused, and it flushes to zero.
VJ_INLINE f32 weight_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
VJ_INLINE f32 weight_exp(f32 x) { return weight_exp2(x * kLog2E); }

// A divisor that many pairs share. Their quotients are within 2 ulps.
struct SharedDivisor {
  f32 scale, reciprocal;

  VJ_INLINE explicit SharedDivisor(f32 y)
      : scale(math::fabs(y) < 0x1p-64F  ? 0x1p64F
              : math::fabs(y) > 0x1p64F ? 0x1p-64F
                                        : 1),
        reciprocal(math::fast_reciprocal(y * scale)) {}

  VJ_INLINE f32 operator()(f32 x) const { return x * scale * reciprocal; }
  VJ_INLINE f32 as_factor() const { return scale == 1 ? reciprocal : 0; }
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

// What the masks leave of each tile, as cuda/stream/summary.h finds. A mask that is the same along
// an axis has one state for all of it.
struct Summary {
  static constexpr u8 kLive = 1, kFull = 2;

  u8* states;
  Divisor inner, matrices;  // the matrices that share each mask, and the masks
  i64 down, across;

  VJ_INLINE const u8* of_row(int matrix, u32 tile) const {
    int outer = quotient(matrix, inner);
    return states + (pop_coordinate(outer, matrices) * down + (down > 1 ? tile : 0)) * across;
  }
};

// Goes through the tiles of a row that are not empty. A whole warp must do so together.
template <int Columns, bool IsMasked>
class TileScan {
 public:
  int tile = -1;
  bool is_full = false;  // nothing is masked, or past the last column

  VJ_INLINE TileScan(const Summary& summary, int matrix, u32 row_tile, int columns)
      : states_(IsMasked ? summary.of_row(matrix, row_tile) : nullptr),
        step_(summary.across > 1 ? 1 : 0),
        columns_(columns) {}

  VJ_INLINE bool next() {
    if constexpr (IsMasked) {
#pragma unroll 1
      while (live_ == 0) {
        first_ += kWarp;
        if (first_ * Columns >= columns_) return false;
        const int own = first_ + static_cast<int>(threadIdx.x % kWarp);
        const u8 state = Packed<u8, 1>::load_if(own * Columns < columns_, states_ + own * step_)[0];
        live_ = __ballot_sync(kWholeWarp, state & Summary::kLive);
        full_ = __ballot_sync(kWholeWarp, state & Summary::kFull);
      }
      const int bit = __ffs(static_cast<int>(live_)) - 1;
      live_ &= live_ - 1;
      tile = first_ + bit;
      is_full = (full_ >> bit & 1) != 0 && (tile + 1) * Columns <= columns_;
      return true;
    } else {
      is_full = (++tile + 1) * Columns <= columns_;
      return tile * Columns < columns_;
    }
  }

 private:
  const u8* states_;
  int step_, columns_, first_ = -kWarp;
  u32 live_ = 0, full_ = 0;
};

template <int N>
struct Number {
  static constexpr int value = N;
};

// f(Number<i>{}) for each i below Count.
template <int Count, class F>
VJ_INLINE void each_number(F f) {
  if constexpr (Count > 0) each_number<Count - 1>(f), f(Number<Count - 1>{});
}
