// How a stream with matrix products is cut into tiles, and which of those a block takes.
#pragma once

#include "cuda/mma/product.h"
#include "cuda/stream/stream.h"

// The fields of the host's StreamSchedule (src/schedule/stream/schedule.h) that are compiled in.
// Panels are named by number. Those of the rows come first.
struct StreamConfig {
  struct Source {
    int rows, columns;
  };
  struct Mix {
    int panel;
    bool is_transposed;  // its result
    bool is_scaled;      // its weights, to fit float16
  };
  struct Scan {
    bool is_down;  // its columns, and not along its rows
    bool reverse, exclusive;
    Prefixes prefixes;
  };

  int rows, warps;      // of a tile, and that share those
  int columns, stages;  // of a tile, and of its panels in shared memory
  bool overlaps;        // a tile's arithmetic with the mixes of the one before
  bool rescales, is_masked, is_split, stages_columns, loads_pairs, tf32;
  Fetch fetch;
  int fetched_bytes, kept_width;  // of an element, and in elements
  int row_panels, panels, features[kMaxPanels], element_bytes[kMaxPanels];
  int source_count, mix_count;
  Source sources[kMaxSources];
  Mix mixes[kMaxMixes];
  int scan_count;
  Scan scans[kMaxScans];
  bool backwards;  // it takes a row's tiles from the last on

  constexpr int lines_of(int panel) const { return panel < row_panels ? rows : columns; }
  // Of a tile's panels, from one up to another.
  constexpr int bytes_of(int first, int end) const {
    return first == end ? 0
                        : panel_bytes(lines_of(first), features[first], element_bytes[first]) +
                              bytes_of(first + 1, end);
  }
  constexpr int bytes_fetched() const { return ::fetched_bytes(fetch, columns, fetched_bytes); }
  constexpr int features_of(int mix) const { return features[mixes[mix].panel]; }
  // The columns of the earlier mixes' sums.
  constexpr int sums_before(int mix) const {
    return mix == 0 ? 0 : sums_before(mix - 1) + summed_features(features_of(mix - 1));
  }
};

// What the masks leave of each kTileRows of a tile's columns, as cuda/stream/summary.h finds. A
// mask that is the same along an axis has one state for all of it.
struct Summary {
  static constexpr u8 kLive = 1, kFull = 2;

  u8* states;
  Divisor inner, matrices;  // the matrices that share each mask, and the masks
  i64 down, across;

  VJ_INLINE const u8* of_row(int matrix, int row) const {
    int outer = quotient(matrix, inner);
    const u32 tile = down > 1 ? static_cast<u32>(row) / kTileRows : 0;
    return states + (pop_coordinate(outer, matrices) * down + tile) * across;
  }
};

// Some rows, and their tiles that are not empty. Splits take tiles in turn, so they have equal
// shares of whatever the masks leave. A whole warp must go through the tiles together.
template <StreamConfig Config>
class StreamTask {
 public:
  int matrix, top, split;
  int left = 0;          // the first column of the current tile
  bool is_full = false;  // nothing there is masked, or past the last column

  static VJ_INLINE u32 count(const StreamSizes& sizes) {
    return static_cast<u32>(sizes.batch) * row_tiles(sizes) * splits(sizes);
  }

  // A few matrices at a time stay in L2, and among them the longest rows start first.
  VJ_INLINE StreamTask(u32 number, const StreamSizes& sizes, const Summary& summary)
      : split(static_cast<int>(number % splits(sizes))),
        splits_(static_cast<int>(splits(sizes))),
        step_(summary.across > 1 ? 1 : 0),
        columns_(static_cast<int>(sizes.columns)) {
    const u32 down = row_tiles(sizes);
    const BandPlace place(number / splits(sizes), static_cast<u32>(sizes.batch), down);
    const u32 sharing =
        Config.loads_pairs || Config.fetch != Fetch::None ? static_cast<u32>(sizes.sharing) : 1;
    matrix = static_cast<int>(place.down % sharing * (static_cast<u32>(sizes.batch) / sharing) +
                              place.down / sharing);
    top = (sizes.starts_at_end != 0 ? down - 1 - place.across : place.across) * Config.rows;
    if constexpr (Config.is_masked) states_ = summary.of_row(matrix, top);
  }

  // With `Empty`, it goes through the others instead.
  template <bool Empty = false>
  VJ_INLINE bool next_tile() {
    if constexpr (Config.is_masked) {
#pragma unroll 1
      while (live_ == 0) {
        if (tile_at(first_ + kWarp) * Config.columns >= columns_) return false;
        first_ += kWarp;
        const int own = tile_at(first_ + static_cast<int>(threadIdx.x % kWarp));
        const u8 state = Packed<u8, 1>::load_if(own * Config.columns < columns_,
                                                states_ + placed(own) * step_)[0];
        live_ = __ballot_sync(
            kWholeWarp, Empty ? (state & Summary::kLive) == 0 && own * Config.columns < columns_
                              : state & Summary::kLive);
        full_ = __ballot_sync(kWholeWarp, state & Summary::kFull);
      }
      const int bit = __ffs(static_cast<int>(live_)) - 1;
      live_ &= live_ - 1;
      left = placed(tile_at(first_ + bit)) * Config.columns;
      is_full = (full_ >> bit & 1) != 0 && left + Config.columns <= columns_;
      return true;
    } else {
      left = placed(tile_at(++first_)) * Config.columns;
      is_full = left + Config.columns <= columns_;
      return Config.backwards ? left >= 0 : left < columns_;
    }
  }

 private:
  static VJ_INLINE u32 row_tiles(const StreamSizes& sizes) {
    return static_cast<u32>(sizes.rows + Config.rows - 1) / Config.rows;
  }
  static VJ_INLINE u32 splits(const StreamSizes& sizes) {
    return Config.is_split ? static_cast<u32>(sizes.splits) : 1;
  }
  VJ_INLINE int tile_at(int turn) const { return split + turn * splits_; }
  VJ_INLINE int placed(int tile) const {
    return Config.backwards ? (columns_ - 1) / Config.columns - tile : tile;
  }

  const u8* states_ = nullptr;
  int splits_, step_, columns_, first_ = Config.is_masked ? -kWarp : -1;
  u32 live_ = 0, full_ = 0;
};

// What each split of each row leaves for cuda/stream/join.h.
template <StreamConfig Config, class Functor>
struct SplitParts {
  using State = RowState<typename Functor::Totals, Config.rescales>;
  static constexpr int kSums = Config.sums_before(Config.mix_count);

  State* states;
  f32* sums;
};

// A result less what it is rounded to.
template <class T>
VJ_INLINE f32 rounded_away(f32 x, const T* /*result*/) {
  return x - to<f32>(bit_cast<T>(static_cast<u16>(rounded_pair<T>(x, 0))));
}

template <int N>
struct Number {
  static constexpr int value = N;
};

// f(Number<i>{}) for each i below Count.
template <int Count, class F>
VJ_INLINE void each_number(F f) {
  if constexpr (Count > 0) each_number<Count - 1>(f), f(Number<Count - 1>{});
}
