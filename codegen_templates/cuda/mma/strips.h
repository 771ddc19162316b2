// Which part of a matrix product each block works on.
#pragma once

#include "common/mma/sizes.h"
#include "cuda/fused/tile.h"

struct ProductSizes {
  i64 batch, m, n, k;  // the batch is the result's, and m counts the rows of one phase
  i64 strip;   // tiles, one below another, that a block takes at once. It divides their number
  i64 groups;  // see Grouping
  i64 part;    // terms
  const i64* ends;

  // A bad one is another op's fault.
  VJ_INLINE i64 end_of(u32 group, i64 least, i64 most) const {
    return math::minimum(math::maximum(ends[group], least), most);
  }
};

struct Strip {
  u32 matrix, result;  // of the operands that have a batch, and of the result
  u32 split, across;   // the strips above it in the whole batch, and to its left
  int top, height;
  int first_term, terms;
  int phase;
};

template <class T>
VJ_INLINE u32 steps_for(u32 terms) {
  return (terms + terms_of_step(sizeof(T)) - 1) / terms_of_step(sizeof(T));
}

// Strips are taken down bands of a few, so those that run together share operands in L2. A
// cluster's lie one below another.
struct BandPlace {
  static constexpr u32 kBand = 8;
  u32 down, across;

  // Among `all_down` by `all_across`.
  VJ_INLINE BandPlace(u32 number, u32 all_down, u32 all_across) {
    const u32 top = number / (kBand * all_across) * kBand;
    const u32 height = math::minimum(all_down - top, kBand), in_band = number - top * all_across;
    down = top + in_band % height, across = in_band / height;
  }
};

// Numbers the strips. Those that it is asked for must not fall.
template <int Columns, Grouping Groups>
struct StripOrder {
  const ProductSizes& sizes;
  u32 tiles, down, across;

  VJ_INLINE explicit StripOrder(const ProductSizes& given)
      : sizes(given),
        tiles(static_cast<u32>(sizes.strip)),
        down((static_cast<u32>(sizes.m) + kTileRows - 1) / kTileRows / tiles),
        across((static_cast<u32>(sizes.n) + Columns - 1) / Columns) {}

  VJ_INLINE u32 phases() const {
    return Groups == Grouping::Phases ? static_cast<u32>(sizes.groups) : 1;
  }

  VJ_INLINE bool reaches(u32 number) const {
    return number < static_cast<u32>(sizes.batch) * down * across * phases();
  }

  // A place's phases run together. They take turns to be first, since their work is unequal.
  VJ_INLINE Strip operator[](u32 given) const {
    const u32 number = given / phases(), phase = (given % phases() + number) % phases();
    const u32 result = number / (down * across);
    const BandPlace place(number % (down * across), down, across);
    const int height = tiles * kTileRows, top = place.down * height;
    Strip strip{result,       result, result * down + place.down,
                place.across, top,    lesser(static_cast<int>(sizes.m) - top, height)};
    strip.phase = static_cast<int>(phase), strip.split = strip.split * phases() + phase;
    i64 first = 0, last = sizes.k;
    if constexpr (Groups == Grouping::Depth) {
      if (result > 0) first = sizes.end_of(result - 1, first, last);
      last = sizes.end_of(result, first, last);
    } else if constexpr (Groups == Grouping::Parts) {
      strip.matrix = result / static_cast<u32>(sizes.groups);
      first = result % static_cast<u32>(sizes.groups) * static_cast<u32>(sizes.part);
      last = math::minimum(first + sizes.part, last);
    }
    strip.first_term = static_cast<int>(first), strip.terms = static_cast<int>(last - first);
    return strip;
  }
};

// Each group starts a tile. The rows past the last end are one more group, with no terms.
template <int Columns>
struct StripOrder<Columns, Grouping::Rows> {
  static constexpr u32 tiles = 1;
  const ProductSizes& sizes;
  int group = -1, start = 0, end = 0;
  u32 first = 0;  // the number of the group's first strip

  VJ_INLINE explicit StripOrder(const ProductSizes& given) : sizes(given) {}

  VJ_INLINE u32 down() const { return static_cast<u32>(end - start + kTileRows - 1) / kTileRows; }
  VJ_INLINE u32 across() const { return (static_cast<u32>(sizes.n) + Columns - 1) / Columns; }
  VJ_INLINE bool is_past() const { return group == static_cast<int>(sizes.groups); }

  VJ_INLINE bool reaches(u32 number) {
#pragma unroll 1
    while (number - first >= down() * across()) {
      if (is_past()) return false;
      first += down() * across();
      ++group;
      start = end;
      end = static_cast<int>(is_past() ? sizes.m : sizes.end_of(group, start, sizes.m));
    }
    return true;
  }

  VJ_INLINE Strip operator[](u32 number) const {
    const BandPlace place(number - first, down(), across());
    const int top = start + place.down * kTileRows, k = static_cast<int>(sizes.k);
    Strip strip{static_cast<u32>(group),      0, 0, place.across, top,
                lesser(end - top, kTileRows), 0, k};
    if (is_past()) strip.terms = 0;
    return strip;
  }
};
