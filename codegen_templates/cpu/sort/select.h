// The indices of the first `kept` elements that a sort of each tile would give.
// cuda/sort/select.h has the method.
#pragma once

#include "common/sort/args.h"
#include "cpu/kernel.h"

template <class Arguments>
struct Select {
  using Args = Arguments;
  using Key = typename Args::Key;

  static VJ_INLINE void run(const Args& a, i64 block) {
    const i64 first = a.start_of(block % a.tiles);
    const auto length = static_cast<int>(a.start_of(block % a.tiles + 1) - first);
    Key keys[kLongestTile], open[kLongestTile];  // the second are those that may be the last kept
    for (int i = 0; i < length; ++i)
      open[i] = keys[i] = a.key_of(a.in[block / a.tiles * a.length + first + i]);

    auto ties = static_cast<int>(a.kept);  // to be kept, of the open ones
    for (int pass = a.passes - 1, count = length; pass >= 0 && count > 1; --pass) {
      int counts[kDigits] = {};
      for (int i = 0; i < count; ++i) ++counts[digit_of(open[i], pass)];
      u32 digit = 0;
      while (counts[digit] < ties) ties -= counts[digit++];
      const int before = count;
      count = 0;
      for (int i = 0; i < before; ++i) {
        const Key key = open[count] = open[i];
        count += digit_of(key, pass) == digit;  // a branch would be mispredicted
      }
    }

    i64* out = a.out + block * a.kept;
    for (int i = 0; i < length; ++i) {
      if (keys[i] < open[0] || (keys[i] == open[0] && ties-- > 0)) *out++ = first + i;
    }
  }
};
