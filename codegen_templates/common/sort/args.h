// The arguments of every kernel that sorts or selects in the rows of a matrix. All are stable.
#pragma once

#include "common/sort/keys.h"

// The result is the sorted elements or, `ByIndex`, where in its row each came from. `Offset` holds
// the length of a row, with kStatusBits to spare.
template <class T, bool ByIndex, class OffsetType>
struct SortArgs {
  using Key = typename Keys<T>::Key;
  using Offset = OffsetType;
  static constexpr bool kByIndex = ByIndex;
  static constexpr Key kPadding = ~Key{};  // which a stable sort leaves at the end

  const T* in;               // [rows, length]
  If<ByIndex, i64, T>* out;  // [rows, kept]
  i64 rows, length, kept;
  i64 descending;
  i64 passes;        // one for each digit of the keys, from the lowest
  i64 tiles;         // that a row is cut into
  i64 span, longer;  // length / tiles, and the remainder
  // The rest is for rows that take a launch or two for each pass.
  i64 pass;
  const Key* keys_in;
  Key* keys_out;
  const Offset* indices_in;
  Offset* indices_out;
  Offset* counts;
  Offset* statuses;
  u32* tickets;

  VJ_INLINE Key flip() const { return descending != 0 ? Keys<T>::kAll : 0; }
  VJ_INLINE Key key_of(T x) const {
    return (ByIndex ? Keys<T>::canonical(x) : Keys<T>::encode(x)) ^ flip();
  }
  VJ_INLINE bool is_last() const { return pass == passes - 1; }

  VJ_INLINE void finish(i64 row, Offset rank, Key key, Offset index) const {
    if (rank >= static_cast<Offset>(kept)) return;
    if constexpr (ByIndex) {
      out[row * kept + rank] = static_cast<i64>(index);
    } else {
      out[row * kept + rank] = Keys<T>::decode(key ^ flip());
    }
  }

  // Tiles that differ in length by at most one.
  VJ_INLINE i64 start_of(i64 tile) const { return tile * span + (tile < longer ? tile : longer); }
};
