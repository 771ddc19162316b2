#pragma once

#include "cuda/sort/cub.h"

// A radix sort of a row that stays in one block.
template <class Arguments, int Threads, int Items>
struct BlockSort : WarpStriped<Threads, Items> {
  using Args = Arguments;
  using Key = typename Args::Key;
  using Rank = cub::BlockRadixRankMatch<Threads, kDigitBits, /*descending=*/false>;
  static constexpr int kResident = 1024 / Threads;

  static VJ_INLINE void run(const Args& a) {
    constexpr WarpStriped<Threads, Items> t;
    __shared__ union {
      typename Rank::TempStorage rank;
      Key keys[Threads * Items];
    } shared;
    // These wait here while the keys are ranked, or registers would spill.
    __shared__ u16 indices[Threads * Items];
    Key keys[Items];
    t.load_keys(a, keys, a.in + blockIdx.x * a.length, a.length);
    if constexpr (Args::kByIndex) t.items([&](int i) { indices[t.position(i)] = t.position(i); });
#pragma unroll 1
    for (int pass = 0; pass < a.passes; ++pass) {
      int ranks[Items];
      u16 moving[Items];
      if (pass > 0) __syncthreads();
      Rank(shared.rank).RankKeys(keys, ranks, DigitOfPass{pass});
      if constexpr (Args::kByIndex) t.items([&](int i) { moving[i] = indices[t.position(i)]; });
      __syncthreads();
      t.items([&](int i) {
        shared.keys[ranks[i]] = keys[i];
        if constexpr (Args::kByIndex) indices[ranks[i]] = moving[i];
      });
      __syncthreads();
      t.items([&](int i) { keys[i] = shared.keys[t.position(i)]; });
    }
    t.items([&](int i) {
      a.finish(blockIdx.x, t.position(i), keys[i], Args::kByIndex ? indices[t.position(i)] : 0);
    });
  }
};
