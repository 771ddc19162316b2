// The holder, for common/sinkhorn.h, of a matrix that is too large for one thread.
#pragma once

#include "common/sinkhorn.h"
#include "cuda/fused/cell.h"

// `Down` x `Across` threads, part of a warp or a whole block, share a matrix. Each holds every
// Down-th row and every Across-th column.
template <int Threads, class Element, int Rows, int Columns, int Down, int Across>
struct SharedMatrix {
  using Stored = Element;
  static constexpr int kThreads = Threads, kThreadsPerMatrix = Down * Across;
  static constexpr int kRows = (Rows + Down - 1) / Down, kColumns = (Columns + Across - 1) / Across;

  int row = static_cast<int>(threadIdx.x % kThreadsPerMatrix / Across);
  int column = static_cast<int>(threadIdx.x % Across);
  int phase = 0;
  bool active;  // threads past the last matrix repeat it, and store nothing
  i64 first;    // element of the thread

  VJ_INLINE explicit SharedMatrix(i64 items) {
    const i64 item = thread_number(Threads) / kThreadsPerMatrix;
    active = item < items;
    first = ((active ? item : items - 1) * Rows + row) * Columns + column;
  }

  static VJ_INLINE bool idle() { return false; }

  VJ_INLINE Vec<Stored, kRows * kColumns> load(const Stored* matrices) const {
    Vec<Stored, kRows * kColumns> elements{};
    each([&](int i, int offset) { elements[i] = matrices[first + offset]; });
    return elements;
  }

  VJ_INLINE void store(const Vec<Stored, kRows * kColumns>& elements, Stored* matrices) const {
    if (active) each([&](int i, int offset) { matrices[first + offset] = elements[i]; });
  }

  template <bool ByRow>
  VJ_INLINE bool has(int line) const {
    constexpr int kStep = ByRow ? Down : Across, kSize = ByRow ? Rows : Columns;
    return (line + 1) * kStep <= kSize || line * kStep + (ByRow ? row : column) < kSize;
  }

  template <bool ByRow>
  VJ_INLINE bool starts() const {
    return (ByRow ? column : row) == 0;
  }

  template <bool ByRow, class Monoid, class T, int Count>
  VJ_INLINE void complete(Vec<T, Count>& totals) {
    constexpr int kInWarp = kThreadsPerMatrix < kWarp ? kThreadsPerMatrix : kWarp;
    VJ_UNROLL
    for (T& x : totals.data) {
      x = ByRow ? warp_reduce<Monoid, Across>(x) : warp_reduce<Monoid, kInWarp / Across, Across>(x);
    }
    if constexpr (!ByRow && kThreadsPerMatrix > kWarp) {
      __shared__ T
          buffers[2][kThreadsPerMatrix / kWarp][Count][Across];  // alternating, to save a barrier
      auto& buffer = buffers[phase ^= 1];
      VJ_UNROLL
      for (int line = 0; line < Count; ++line) {
        if (threadIdx.x % kWarp < Across) buffer[threadIdx.x / kWarp][line][column] = totals[line];
      }
      __syncthreads();
      VJ_UNROLL
      for (int line = 0; line < Count; ++line) {
        totals[line] = buffer[0][line][column];
        VJ_UNROLL
        for (int warp = 1; warp < kThreadsPerMatrix / kWarp; ++warp)
          totals[line] = Monoid{}(totals[line], buffer[warp][line][column]);
      }
    }
  }

 private:
  // body(the element among the thread's, how far it is from the thread's first)
  template <class F>
  VJ_INLINE void each(F body) const {
    VJ_UNROLL
    for (int i = 0; i < kRows * kColumns; ++i) {
      const int r = i / kColumns, c = i % kColumns;
      if (has<true>(r) && has<false>(c)) body(i, r * Down * Columns + c * Across);
    }
  }
};
