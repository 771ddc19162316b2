// The order of elements. Each becomes an unsigned key that compares as the element should.
#pragma once

#include "common/sort/sizes.h"
#include "common/types.h"

template <class T>
struct Keys {
  using Key = If<sizeof(T) == 8, u64, u32>;
  static constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1), kAll = kSign | (kSign - 1);
  static constexpr bool kFloat = is_real<Arithmetic<T>>;

  // No two elements share a key. Negative NaNs wrap around, to lie with the others above infinity.
  static VJ_INLINE Key encode(T x) { return of_bits(bit_cast<Word<T>>(x)); }

  // Equal elements, such as -0 and 0, share one, and so do all NaNs.
  static VJ_INLINE Key canonical(T x) {
    if constexpr (kFloat) {
      const Key bits = bit_cast<Word<T>>(x), magnitude = bits & ~kSign;
      return magnitude > infinity() ? kAll : of_bits(magnitude == 0 ? 0 : bits);
    } else {
      return encode(x);
    }
  }

  static VJ_INLINE T decode(Key key) {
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

  // How many bit patterns of each sign are NaN.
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
