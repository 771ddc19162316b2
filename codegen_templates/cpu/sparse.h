// CSR times a dense matrix or vector. A block is a row, taken `Strip` dense columns at a time.
#pragma once

#include "common/sparse.h"
#include "cpu/kernel.h"

template <class T, class Column, class Offset, int Strip>
struct CsrProduct {
  using Args = CsrArgs<T, Column, Offset>;
  using Part = Arithmetic<T>;
  using Total = typename Running<Sum, Part, 1>::Part;

  static constexpr i64 kRunLength = 64;  // entries that are added in Part, before they join a Total
  // Entries between asking for a row of the dense operand and using it.
  static constexpr i64 kAhead = Strip * sizeof(T) > kCacheLine ? 8 : 24;

  static VJ_INLINE void run(const Args& a, i64 row) {
    const auto range = a.entries_of(row);
    i64 first = 0;
    for (; first + Strip <= a.width; first += Strip) multiply(a, row, range, first, Strip);
    if (Strip > 1 && first < a.width) multiply(a, row, range, first, a.width - first);
  }

 private:
  static VJ_INLINE void multiply(const Args& a, i64 row, typename Args::Range range, i64 first,
                                 i64 width) {
    T* out = a.out + row * a.width + first;
    Part parts[Strip];
    if (range.end - range.begin <= kRunLength) {
      add_run(a, row, range, first, width, parts);
      for (i64 i = 0; i < width; ++i) out[i] = to<T>(parts[i]);
      return;
    }
    Total totals[Strip] = {};
    for (i64 begin = range.begin; begin < range.end; begin += kRunLength) {
      add_run(a, row, {begin, math::minimum(begin + kRunLength, range.end)}, first, width, parts);
      for (i64 i = 0; i < width; ++i) totals[i] = math::add<Total>(totals[i], parts[i]);
    }
    for (i64 i = 0; i < width; ++i) out[i] = to<T>(totals[i]);
  }

  static VJ_INLINE void add_run(const Args& a, i64 row, typename Args::Range run, i64 first,
                                i64 width, Part (&parts)[Strip]) {
    for (Part& part : parts) part = 0;
    for (i64 entry = run.begin; entry < run.end; ++entry) {
      if constexpr (Strip > 1) prefetch(a, math::minimum(entry + kAhead, a.entries - 1), first);
      const auto column = static_cast<i64>(a.indices[entry]);
      if (!a.has_column(column)) [[unlikely]] {
        report(a.fault, row);
        continue;
      }
      const auto value = to<Part>(a.data[entry]);
      const T* factors = a.dense + (Strip == 1 ? column : column * a.width + first);
      for (i64 i = 0; i < width; ++i)
        parts[i] = multiply_add(value, to<Part>(factors[i]), parts[i]);
    }
  }

  static VJ_INLINE void prefetch(const Args& a, i64 entry, i64 first) {
    const auto column = static_cast<i64>(a.indices[entry]);
    const T* factors = a.dense + (a.has_column(column) ? column : 0) * a.width + first;
    for (int i = 0; i < Strip; i += kCacheLine / sizeof(T)) __builtin_prefetch(factors + i);
  }
};
