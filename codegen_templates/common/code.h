// What the body of a vj.code kernel is given, on either device: an Array for each input and output,
// and `each(count)`, its own part of the numbers below `count`. ops/custom/code.cpp writes the
// rest.
#pragma once

#include "common/types.h"

namespace vj {

// Dense and row-major.
template <class T, int Rank>
struct Array {
  T* data;
  i64 size;
  i64 shape[Rank > 0 ? Rank : 1], stride[Rank > 0 ? Rank : 1];

  VJ_INLINE T& operator[](i64 position) const { return data[position]; }

  template <class... Index>
  VJ_INLINE T& operator()(Index... index) const {
    static_assert(sizeof...(Index) == Rank, "give an index for each axis, or a position in []");
    i64 position = 0;
    [[maybe_unused]] int axis = 0;
    ((position = position * shape[axis++] + static_cast<i64>(index)), ...);
    return data[position];
  }
};

// For a range-based loop.
struct Range {
  i64 at, last, step;

  VJ_INLINE Range begin() const { return *this; }
  VJ_INLINE i64 end() const { return last; }
  VJ_INLINE i64 operator*() const { return at; }
  VJ_INLINE void operator++() { at += step; }
  VJ_INLINE bool operator!=(i64 limit) const { return at < limit; }
};

}  // namespace vj
