// CSR times a dense matrix or vector. Part of a warp takes each row: `Across` threads side by side
// over the dense columns, `Vector` to a thread, times `Depth` threads over the row's entries.
#pragma once

#include "common/sparse.h"
#include "cuda/kernel.h"

template <class T, class Column, class Offset, int Vector, int Across, int Depth>
struct CsrProduct {
  using Args = CsrArgs<T, Column, Offset>;
  using Total = Arithmetic<T>;
  static constexpr int kThreads = 256;
  static constexpr int kBatch = 4;  // entries that a thread has in flight

  static VJ_INLINE void run(const Args& a) {
    const i64 row = thread_number(kThreads) / (Across * Depth);
    const int depth = static_cast<int>(threadIdx.x / Across % Depth);
    const auto range = row < a.rows ? a.entries_of(row) : typename Args::Range{0, 0};
    for (i64 base = 0; base < a.width; base += Across * Vector) {
      const i64 first = base + threadIdx.x % Across * Vector;
      const bool inside = row < a.rows && first < a.width;
      Total totals[Vector] = {};
      for (i64 entry = range.begin + depth; inside && entry < range.end; entry += kBatch * Depth) {
        add_batch(a, row, entry, range.end, first, totals);
      }
      Lanes<T, Vector> results;
      VJ_UNROLL
      for (int lane = 0; lane < Vector; ++lane) {
        VJ_UNROLL
        for (int distance = Across; distance < Across * Depth; distance *= 2) {
          totals[lane] = math::add(totals[lane], shuffle_xor(totals[lane], distance));
        }
        results[lane] = to<T>(totals[lane]);
      }
      if (inside && depth == 0) Packed<T, Vector>::store(results, a.out + row * a.width + first);
    }
  }

  static VJ_INLINE void add_batch(const Args& a, i64 row, i64 entry, i64 end, i64 first,
                                  Total* totals) {
    Column columns[kBatch];
    T values[kBatch];
    bool present[kBatch];
    VJ_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      present[i] = entry + i * Depth < end;
      columns[i] =
          present[i] ? Packed<Column, 1>::load(a.indices + entry + i * Depth)[0] : Column{};
      values[i] = present[i] ? Packed<T, 1>::load(a.data + entry + i * Depth)[0] : T{};
    }
    Packed<T, Vector> factors[kBatch] = {};
    bool sound = true;
    VJ_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const auto column = static_cast<i64>(columns[i]);
      sound &= !present[i] || a.has_column(column);
      if (present[i] && a.has_column(column)) {
        factors[i] = Packed<T, Vector>::load(a.dense + column * a.width + first);
      }
    }
    VJ_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      VJ_UNROLL
      for (int lane = 0; lane < Vector; ++lane) {
        totals[lane] =
            multiply_add(to<Total>(values[i]), to<Total>(factors[i][lane]), totals[lane]);
      }
    }
    if (!sound) report(a.fault, row);
  }
};
