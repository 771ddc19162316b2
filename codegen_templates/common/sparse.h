// The arguments of a CSR matrix times a dense one, and the checks that both devices make.
#pragma once

#include "common/indexing.h"
#include "common/math.h"

template <class T, class Column, class Offset>
struct CsrArgs {
  const T* data;
  const Column* indices;
  const Offset* indptr;
  const T* dense;  // [columns, width]
  T* out;          // [rows, width]
  i64 rows, columns, width, entries;
  FaultRecord* fault;

  struct Range {
    i64 begin, end;
  };

  // Empty if the pattern is bad.
  VJ_INLINE Range entries_of(i64 row) const {
    const Range range{static_cast<i64>(indptr[row]), static_cast<i64>(indptr[row + 1])};
    const bool starts_well = row == 0 ? range.begin == 0 : range.begin >= 0;
    if (starts_well && range.begin <= range.end && range.end <= entries) return range;
    report(fault, row);
    return {0, 0};
  }

  VJ_INLINE bool has_column(i64 column) const {
    return static_cast<u64>(column) < static_cast<u64>(columns);
  }
};

template <class T>
VJ_INLINE T multiply_add(T x, T y, T total) {
#ifdef __CUDA_ARCH__
  if constexpr (is_real<T>) return math::fma(x, y, total);
#endif
  return math::add(math::multiply(x, y), total);
}
