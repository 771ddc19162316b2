#pragma once

#include "common/complex.h"
#include "common/indexing.h"

// Copies the half spectra of real arrays with up to three axes, for an inverse transform that
// overwrites them. It makes each the nearest that a real array could have, as NumPy in effect does:
// the first column, and the last of an even length, must be their own mirror images.
template <class T, class Index, int Each>
struct HermitianCopy {
  struct Args {
    const T* from;
    T* to;
    i64 items, size;  // a thread takes `Each` elements, which are `items` apart
    Divisor planes, rows, columns;
    i64 is_even;
  };

  static VJ_INLINE void run(const Args& a, i64 item) {
    if (item >= a.items) return;
    T x[Each];
    VJ_UNROLL
    for (int k = 0; k < Each; ++k) x[k] = a.from[lesser(item + k * a.items, a.size - 1)];
    VJ_UNROLL
    for (int k = 0; k < Each; ++k) {
      const i64 place = item + k * a.items;
      if (place < a.size) a.to[place] = corrected(a, static_cast<Index>(place), x[k]);
    }
  }

  static VJ_INLINE T corrected(const Args& a, Index place, T x) {
    Index rest = place;
    const Index column = pop_coordinate(rest, a.columns);
    if (column != 0 && (a.is_even == 0 || column != a.columns.size - 1)) return x;
    const i64 row = pop_coordinate(rest, a.rows), plane = pop_coordinate(rest, a.planes);
    const i64 lines = (plane == 0 ? 0 : a.planes.size - 2 * plane) * a.rows.size +
                      (row == 0 ? 0 : a.rows.size - 2 * row);
    const T other = a.from[place + lines * a.columns.size];
    return math::complex(math::real(x) / 2 + math::real(other) / 2,
                         lines == 0 ? 0 : math::imag(x) / 2 - math::imag(other) / 2);
  }
};
