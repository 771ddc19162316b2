#pragma once

#include "cuda/sort/rank.h"

// A radix sort of a row that stays in one block.
template <class Arguments, int Threads, int Items, class Rank = RadixRank<Threads>>
struct BlockSort : WarpStriped<Threads, Items> {
  using Args = Arguments;
  using Key = typename Args::Key;
  static constexpr int kResident = 1024 / Threads;

  static VJ_INLINE void run(const Args& a) {
    constexpr WarpStriped<Threads, Items> t;
    __shared__ union {
      typename Rank::TempStorage rank;
      struct {
        Key keys[Threads * Items];
        u16 indices[Args::kByIndex ? Threads * Items : 1];
      } ranked;
    } shared;
    Key keys[Items];
    u32 indices[Items];
    t.load_keys(a, keys, a.in + blockIdx.x * a.length, a.length);
    t.items([&](int i) { indices[i] = t.position(i); });
#pragma unroll 1
    for (int pass = 0; pass < a.passes; ++pass) {
      int ranks[Items];
      if (pass > 0) __syncthreads();
      Rank(shared.rank).RankKeys(keys, ranks, DigitOfPass{pass});
      __syncthreads();
      t.items([&](int i) {
        shared.ranked.keys[ranks[i]] = keys[i];
        if constexpr (Args::kByIndex) shared.ranked.indices[ranks[i]] = indices[i];
      });
      __syncthreads();
      t.items([&](int i) {
        keys[i] = shared.ranked.keys[t.position(i)];
        if constexpr (Args::kByIndex) indices[i] = shared.ranked.indices[t.position(i)];
      });
    }
    t.items([&](int i) { a.finish(blockIdx.x, t.position(i), keys[i], indices[i]); });
  }
};
