// What the sorts of both devices share: the order of elements, and the arguments.
//
// Elements become unsigned keys that compare as they should, and rows are sorted by the keys'
// bytes, from the lowest. Every sort is stable.
#pragma once

#include "common/math.h"

constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;

template <class T>
struct Keys {
  using Key = If<sizeof(T) == 8, u64, u32>;
  static constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1), kAll = kSign | (kSign - 1);
  static constexpr bool kFloat = is_real<Arithmetic<T>>;

  // No two elements share one. Negative NaNs wrap around, to lie with the others above infinity.
  static VJ_INLINE Key exact(T x) { return of_bits(bit_cast<Word<T>>(x)); }

  // Equal elements share one, and so do all NaNs.
  static VJ_INLINE Key shared(T x) {
    if constexpr (kFloat) {
      const Key bits = bit_cast<Word<T>>(x), magnitude = bits & ~kSign;
      return magnitude > infinity() ? kAll : of_bits(magnitude == 0 ? 0 : bits);
    } else {
      return exact(x);
    }
  }

  static VJ_INLINE T element(Key key) {
    if constexpr (kFloat) {
      key += nans();
      key ^= (key & kSign) != 0 ? kSign : kAll;
    } else {
      key ^= bias();
    }
    return bit_cast<T>(static_cast<Word<T>>(key));
  }

 private:
  static VJ_INLINE Key infinity() { return kSign - 1 - nans(); }
  static VJ_INLINE Key bias() { return static_cast<T>(-1) < T{} ? kSign : 0; }

  // Of each sign.
  static VJ_INLINE Key nans() {
    if constexpr (is_narrow<T>) {
      return (Key{1} << T::kMantissa) - 1;
    } else {
      return (Key{1} << (sizeof(T) == 8 ? 52 : 23)) - 1;
    }
  }

  static VJ_INLINE Key of_bits(Key bits) {
    if constexpr (kFloat) {
      return ((bits ^ ((bits & kSign) != 0 ? kAll : kSign)) - nans()) & kAll;
    } else {
      return bits ^ bias();
    }
  }
};

template <class Key>
VJ_INLINE u32 digit_of(Key key, int pass) {
  return static_cast<u32>(key >> (pass * kDigitBits)) % kDigits;
}

// The result is the sorted elements or, `ByPlace`, where in its row each came from. `Count` holds
// the length of a row, with two bits to spare.
template <class T, bool ByPlace, class CountType>
struct SortArgs {
  using Key = typename Keys<T>::Key;
  using Count = CountType;
  static constexpr bool kByPlace = ByPlace;
  static constexpr Key kPadding = ~Key{};  // which a stable sort leaves at the end

  const T* in;               // [rows, length]
  If<ByPlace, i64, T>* out;  // [rows, kept]
  i64 rows, length, kept;
  i64 descending;
  i64 passes;
  i64 tiles;         // that a row is cut into
  i64 span, longer;  // length / tiles, and the remainder
  // The rest is for rows that take a launch or two for each pass.
  i64 pass;
  const Key* keys_in;
  Key* keys_out;
  const Count* places_in;
  Count* places_out;
  Count* counts;
  Count* posts;

  VJ_INLINE Key flip() const { return descending != 0 ? Keys<T>::kAll : 0; }
  VJ_INLINE Key key_of(T x) const {
    return (ByPlace ? Keys<T>::shared(x) : Keys<T>::exact(x)) ^ flip();
  }
  VJ_INLINE bool is_last() const { return pass == passes - 1; }

  VJ_INLINE void finish(i64 row, Count rank, Key key, Count place) const {
    if (rank >= static_cast<Count>(kept)) return;
    if constexpr (ByPlace) {
      out[row * kept + rank] = static_cast<i64>(place);
    } else {
      out[row * kept + rank] = Keys<T>::element(key ^ flip());
    }
  }

  // Tiles that differ in length by at most one.
  VJ_INLINE i64 start_of(i64 tile) const { return tile * span + math::minimum(tile, longer); }
};

// How many of the sorted elements come before each probe; on the `Right`, equal ones do.
template <class T, bool Right>
struct Search {
  struct Args {
    const T* sorted;
    const T* probes;
    i64* out;
    i64 size, items;
  };

  // Every thread takes the same number of steps, and none branches.
  static VJ_INLINE void run(const Args& a, i64 item) {
    if (item >= a.items) return;
    const auto probe = Keys<T>::shared(a.probes[item]);
    const auto precedes = [&](i64 i) {
      const auto key = Keys<T>::shared(a.sorted[i]);
      return Right ? key <= probe : key < probe;
    };
    i64 low = 0;
    for (i64 left = a.size; left > 1; left -= left / 2)
      low += precedes(low + left / 2) ? left / 2 : 0;
    a.out[item] = low + (precedes(low) ? 1 : 0);
  }
};
