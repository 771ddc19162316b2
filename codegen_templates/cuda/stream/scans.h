// Running sums of a tile's pairs, where they lie in registers: see cuda/stream/fragments.h for that
// layout, and src/schedule/stream/scans.h for the prefixes. Those are an array of shape (matrices,
// groups, lines).
#pragma once

#include "cuda/stream/arrays.h"

// For a thread's part of a scan that `Count` threads share, which are `Apart` from each other: the
// sum of the earlier threads' parts, and of all. Each thread gets the very same total.
template <int Count, int Apart, bool Reverse>
struct SharedScan {
  f32 before = 0, total;

  VJ_INLINE explicit SharedScan(f32 own) : total(own) {
    VJ_UNROLL
    for (int distance = Apart; distance < Count * Apart; distance *= 2) {
      const f32 other = shuffle_xor(total, distance);
      if (((threadIdx.x & distance) != 0) != Reverse)
        before = distance == Apart ? other : before + other;
      total += other;
    }
  }
};

// Scan `K` of the 16 rows of a warp from `first` on.
template <StreamConfig Config, int K>
class TileScan {
  static constexpr StreamConfig::Scan kScan = Config.scans[K];
  static constexpr int kPairs = Config.columns / 2, kGroups = Config.columns / kScanGroup;
  static constexpr int kStep = kScan.reverse ? -1 : 1;
  static constexpr bool kStores = kScan.prefixes == Prefixes::Stored;

 public:
  VJ_INLINE TileScan(f32* prefixes, const StreamSizes& sizes, int matrix, int first)
      : rows_left_(static_cast<int>(sizes.rows) - first -
                   static_cast<int>(threadIdx.x % kWarp / kQuad)),
        groups_(
            boxes_for(static_cast<int>(kScan.is_down ? sizes.rows : sizes.columns), kScanGroup)),
        pitch_(static_cast<int>(prefix_pitch(kScan.is_down ? sizes.columns : sizes.rows))),
        own_(prefixes + i64{matrix} * groups_ * pitch_ +
             (kScan.is_down ? i64{lesser(first / kScanGroup, groups_ - 1)} * pitch_
                            : sizes.rows - rows_left_)),
        lines_left_(rows_left_ + static_cast<int>(sizes.rows % 2)),
        next_(kScan.reverse ? groups_ - 1 : 0) {}

  // Before the terms of the tile at column `left` are computed, so that its loads have time.
  VJ_INLINE void start(int left) {
    if constexpr (kScan.is_down) {
      const int column = left + static_cast<int>(threadIdx.x % kQuad) * 2;
      VJ_UNROLL
      for (int j = 0; j < kPairs / 4; ++j) {
        const auto two = Packed<f32, 2>::load(own_ + lesser(column + 8 * j, pitch_ - 2));
        before_[2 * j] = two[0], before_[2 * j + 1] = two[1];
      }
    } else {
      const int group =
          kScan.reverse ? lesser(left / kScanGroup + kGroups, groups_) - 1 : left / kScanGroup;
      if constexpr (kStores) fill_up_to(group);
      if constexpr (kScan.prefixes == Prefixes::Loaded) {
        VJ_UNROLL
        for (int h = 0; h < 2; ++h) before_[h] = *at(group, lesser(8 * h, rows_left_ - 1));
      }
    }
  }

  // Replaces the terms, which are 0 past the last column, by their sums.
  VJ_INLINE void run(f32 (&x)[kPairs], int left) {
    if constexpr (kScan.is_down) {
      run_down(x);
    } else {
      run_along(x, 0, left / kScanGroup), run_along(x, 1, left / kScanGroup);
      next_ = left / kScanGroup + (kScan.reverse ? -1 : kGroups);
    }
  }

  VJ_INLINE void finish() {
    if constexpr (kStores) fill_up_to(kScan.reverse ? -1 : groups_);
  }

 private:
  VJ_INLINE f32* at(int group, int line) const { return own_ + i64{group} * pitch_ + line; }

  VJ_INLINE void store(int group, int h, f32 prefix) const {
    Packed<f32, 1>::store_if(threadIdx.x % kQuad == 0 && 8 * h < lines_left_ && group < groups_,
                             {{prefix}}, at(group, 8 * h));
  }

  // The groups of the tiles that masks have left out.
  VJ_INLINE void fill_up_to(int end) {
#pragma unroll 1
    for (; kStep * (end - next_) > 0; next_ += kStep)
      store(next_, 0, before_[0]), store(next_, 1, before_[1]);
  }

  // A tile's own sums start from 0, so that a long row loses few digits.
  VJ_INLINE void run_along(f32 (&x)[kPairs], int h, int first_group) {
    f32 so_far = 0;
    VJ_UNROLL
    for (int turn = 0; turn < kPairs / 4; ++turn) {
      const int j = kScan.reverse ? kPairs / 4 - 1 - turn : turn;
      f32 &first = x[4 * j + 2 * h + kScan.reverse], &second = x[4 * j + 2 * h + !kScan.reverse];
      const f32 both = first + second, earlier = before_[h] + so_far;
      if (kStores && turn % 2 == 0) store(first_group + j / 2, h, earlier);
      const SharedScan<kQuad, 1, kScan.reverse> quad(both);
      const f32 start = earlier + quad.before;
      second = start + (kScan.exclusive ? first : both);
      first = kScan.exclusive ? start : start + first;
      so_far = turn == 0 ? quad.total : so_far + quad.total;
    }
    before_[h] += so_far;
  }

  VJ_INLINE void run_down(f32 (&x)[kPairs]) const {
    VJ_UNROLL
    for (int c = 0; c < kPairs / 2; ++c) {
      f32 earlier = before_[c];
      VJ_UNROLL
      for (int turn = 0; turn < 2; ++turn) {
        const int h = kScan.reverse ? 1 - turn : turn;
        f32& own = x[c / 2 * 4 + 2 * h + c % 2];
        if (8 * h >= rows_left_) own = 0;
        const SharedScan<kWarp / kQuad, kQuad, kScan.reverse> lanes(own);
        own = earlier + (kScan.exclusive ? lanes.before : lanes.before + own);
        earlier += lanes.total;
      }
    }
  }

  int rows_left_;  // from this thread's first row on
  int groups_, pitch_;
  f32* own_;
  int lines_left_;                                   // like rows_left_, with the padding
  int next_;                                         // the group whose prefixes are to be stored
  f32 before_[kScan.is_down ? kPairs / 2 : 2] = {};  // the tile, for each of its lines
};

// The first `Count` of a stream's scans.
template <StreamConfig Config, class Functor, int Count = Config.scan_count>
struct TileScans : TileScans<Config, Functor, Count - 1> {
  using Earlier = TileScans<Config, Functor, Count - 1>;
  TileScan<Config, Count - 1> last;

  VJ_INLINE TileScans(const typename Functor::Args& a, const StreamSizes& sizes, int matrix,
                      int first)
      : Earlier(a, sizes, matrix, first),
        last(Functor::prefixes(a, Number<Count - 1>{}), sizes, matrix, first) {}

  // f(Number<k>{}, scan) for each, in order.
  template <class F>
  VJ_INLINE void each(F f) {
    Earlier::each(f), f(Number<Count - 1>{}, last);
  }
};

template <StreamConfig Config, class Functor>
struct TileScans<Config, Functor, 0> {
  VJ_INLINE TileScans(const typename Functor::Args& /*a*/, const StreamSizes& /*sizes*/,
                      int /*matrix*/, int /*first*/) {}

  template <class F>
  VJ_INLINE void each(F /*f*/) {}
};
