// Kernels in which a block takes a whole row, and reduces it along any of its axes: the sums of an
// image's rows and of its columns, say. Such a row is a plane. It is too large for a cell.
//
// The functor goes through the plane once for each set of axes, and all but the first time finds it
// in the L1 cache. Totals, and what is computed from them, stay in shared memory.
#pragma once

#include "common/fused/tile.h"
#include "cuda/kernel.h"

template <int Threads, int Length>
struct Plane {
  static constexpr int kThreads = Threads;
  template <class Monoid, class T>
  using Total = Accumulator<Monoid, T, 1>;

  // The threads of a warp that share a total. They are neighbours if its terms are.
  template <int Count, int Size, bool Inner>
  struct Group {
    static constexpr int kApart = Inner ? 1 : kWarp / Size;
    bool is_first;  // of the groups that have this total
    const int rank = static_cast<int>(threadIdx.x / kApart % Size);

    template <class F>
    VJ_INLINE void each_term(F body) const {
#pragma unroll 8
      for (int first = 0; first < Count; first += Size) {
        if (Count % Size == 0 || first + rank < Count) body(first + rank);
      }
    }

    template <class Monoid, class T>
    VJ_INLINE void finish(Total<Monoid, T> total, T& result) const {
      const T whole = warp_reduce<Monoid, Size, kApart>(total[0]);
      if (rank == 0 && is_first) result = whole;
    }
  };

  i64 row;

  // Asks for all of a dense array's plane at once.
  template <class T>
  static VJ_INLINE void prefetch(const T* first) {
    constexpr int kLine = 128 / sizeof(T);
    for (int i = static_cast<int>(threadIdx.x) * kLine; i < Length; i += Threads * kLine)
      prefetch_line(first + i);
  }

  // body(point) for so many points, shared among the threads.
  template <int Count, class F>
  static VJ_INLINE void each_point(F body) {
#pragma unroll 4
    for (int point = static_cast<int>(threadIdx.x); point < Count; point += Threads) body(point);
  }

  // body(point, group) for `Totals` points of `Count` terms each. Spare groups repeat the last.
  template <int Totals, int Count, int Size, bool Inner, class F>
  static VJ_INLINE void each_total(F body) {
    const int lane = static_cast<int>(threadIdx.x % kWarp),
              own = Inner ? lane / Size : lane % (kWarp / Size);
#pragma unroll 1
    for (int first = static_cast<int>(threadIdx.x / kWarp * (kWarp / Size)); first < Totals;
         first += Threads / Size)
      body(math::minimum(first + own, Totals - 1), Group<Count, Size, Inner>{first + own < Totals});
  }

  static VJ_INLINE void wait() { __syncthreads(); }
};

template <class Functor>
struct Planes {
  using Args = typename Functor::Args;
  static constexpr int kThreads = Functor::Tile::kThreads;

  static VJ_INLINE void run(const Args& args) {
    typename Functor::Tile plane{blockIdx.x};
    Functor::run(args, plane);
  }
};
