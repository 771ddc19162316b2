#pragma once

#include "common/complex.h"

// Copies the half spectra of real arrays with up to three axes, for an inverse transform that
// overwrites them. It makes each the nearest that a real array could have, as NumPy in effect does:
// the first column, and the last of an even length, must be their own mirror images.
template <class T>
struct HermitianCopy {
  struct Args {
    const T* from;
    T* to;
    i64 items, planes, rows, columns, is_even;
  };

  static VJ_INLINE void run(const Args& a, i64 item) {
    if (item >= a.items) return;
    T x = a.from[item];
    const i64 line = item / a.columns, column = item - line * a.columns;
    if (column == 0 || (a.is_even != 0 && column == a.columns - 1)) {
      const i64 row = line % a.rows, plane = line / a.rows % a.planes;
      const i64 mirrored =
          line + ((a.planes - plane) % a.planes - plane) * a.rows + ((a.rows - row) % a.rows - row);
      const T other = a.from[mirrored * a.columns + column];
      x = math::complex(math::real(x) / 2 + math::real(other) / 2,
                        mirrored == line ? 0 : math::imag(x) / 2 - math::imag(other) / 2);
    }
    a.to[item] = x;
  }
};
