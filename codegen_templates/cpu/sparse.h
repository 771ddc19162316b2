// CSR times a dense matrix or vector. A block is a row, taken `Strip` dense columns at a time.
#pragma once

#include "common/sparse.h"
#include "cpu/kernel.h"

template <class T, class Column, class Offset, int Strip>
struct CsrProduct {
  using Args = CsrArgs<T, Column, Offset>;
  using Total = typename Running<Sum, Arithmetic<T>, 1>::Part;

  static VJ_INLINE void run(const Args& a, i64 row) {
    const auto range = a.entries_of(row);
    for (i64 first = 0; first < a.width; first += Strip) {
      const i64 width = Strip == 1 ? 1 : math::minimum<i64>(a.width - first, Strip);
      Total totals[Strip] = {};
      for (i64 entry = range.begin; entry < range.end; ++entry) {
        const auto column = static_cast<i64>(a.indices[entry]);
        if (!a.has_column(column)) {
          report(a.fault, row);
          continue;
        }
        const auto value = to<Total>(a.data[entry]);
        const T* factors = a.dense + column * a.width + first;
        for (i64 i = 0; i < width; ++i)
          totals[i] = multiply_add(value, to<Total>(factors[i]), totals[i]);
      }
      for (i64 i = 0; i < width; ++i) a.out[row * a.width + first + i] = to<T>(totals[i]);
    }
  }
};
