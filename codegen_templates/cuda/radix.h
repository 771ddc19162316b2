// A block that ranks its keys by one digit, which is the heart of a radix sort's pass.
//
// Each warp holds an unbroken stretch of the tile, interleaved between its threads.
#pragma once

#include "common/sort.h"
#include "cuda/kernel.h"

VJ_INLINE u32 in_warp() { return threadIdx.x % kWarp; }
VJ_INLINE u32 threads_before() { return (1U << in_warp()) - 1; }

// The total of the threads before this one in its warp.
template <class T>
VJ_INLINE T sum_before(T own) {
  T sum = own;
  VJ_UNROLL
  for (u32 distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = shuffle_by<kWarp>(sum, distance);
    if (in_warp() >= distance) sum += earlier;
  }
  return sum - own;
}

// Likewise in its block, whose first `Warps` warps count. All must call it.
template <int Warps, class T>
VJ_INLINE T block_sum_before(T own) {
  T before = sum_before(own);
  if constexpr (Warps > 1) {
    __shared__ T totals[Warps];
    const u32 warp = threadIdx.x / kWarp;
    if (in_warp() == kWarp - 1 && warp < Warps) totals[warp] = before + own;
    __syncthreads();
    VJ_UNROLL
    for (u32 w = 0; w + 1 < Warps; ++w) before += w < warp ? totals[w] : T{};
  }
  return before;
}

template <int Threads, int Items>
struct Stretches {
  static constexpr int kThreads = Threads, kTile = Threads * Items;

  // Of this thread's item `i`, in the tile.
  static VJ_INLINE int position(int i) {
    return static_cast<int>(threadIdx.x / kWarp * (kWarp * Items) + in_warp()) + i * kWarp;
  }

  template <class F>
  static VJ_INLINE void items(F body) {
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) body(i);
  }

  // All loads are issued before any is waited for. Items past `count` are left as they are.
  template <class T>
  static VJ_INLINE void load(T (&held)[Items], const T* tile, int count) {
    const T* own = tile + position(0);
    items([&](int i) {
      if (position(i) < count) held[i] = own[i * kWarp];
    });
  }

  template <class Args, class T>
  static VJ_INLINE void load_keys(const Args& a, typename Args::Key (&keys)[Items], const T* tile,
                                  int count) {
    T elements[Items] = {};
    load(elements, tile, count);
    items([&](int i) { keys[i] = position(i) < count ? a.key_of(elements[i]) : Args::kPadding; });
  }
};

template <int Threads, int Items>
struct Ranker : Stretches<Threads, Items> {
  static constexpr int kWarps = Threads / kWarp;
  static constexpr int kOwners =
      Threads < kDigits ? Threads : kDigits;  // threads that add up digits
  static constexpr int kOwned = kDigits / kOwners;

  u32 ranks[Items];
  u32 count = 0, start = 0;  // of the digits that this thread owns, in the tile

  // Calls counted() as soon as `count` is known. A barrier must come between two calls.
  template <class Key, class F>
  VJ_INLINE void rank(const Key (&keys)[Items], int pass, F counted) {
    alignas(16) __shared__ u16 tallies[kWarps][kDigits];
    u16* mine = tallies[threadIdx.x / kWarp];
    reinterpret_cast<Words<16>*>(mine)[in_warp()] = {};
    __syncwarp();
    Ranker::items([&](int i) {
      const u32 digit = digit_of(keys[i], pass), peers = peers_of(digit);
      const u32 tally = mine[digit];
      ranks[i] = tally + __popc(peers & threads_before());
      __syncwarp();
      if (peers >> in_warp() == 1) mine[digit] = ranks[i] + 1;
      __syncwarp();
    });
    __syncthreads();

    const auto each_owned = [&](auto body) {
      if (threadIdx.x >= kOwners) return;
      VJ_UNROLL
      for (int d = 0; d < kOwned; ++d) {
        VJ_UNROLL
        for (int w = 0; w < kWarps; ++w) body(tallies[w][threadIdx.x * kOwned + d]);
      }
    };
    count = 0;
    each_owned([&](u16 tally) { count += tally; });
    counted();
    u32 next = start = block_sum_before<kOwners / kWarp>(count);
    each_owned([&](u16& tally) { tally = (next += tally) - tally; });
    __syncthreads();
    Ranker::items([&](int i) { ranks[i] += mine[digit_of(keys[i], pass)]; });
  }

 private:
  // A vote for each bit. The match instruction takes a step for each different digit.
  static VJ_INLINE u32 peers_of(u32 digit) {
    u32 peers = kWholeWarp;
    VJ_UNROLL
    for (int bit = 0; bit < kDigitBits; ++bit) {
      u32 alike;  // the compiler takes twice as many instructions for this in C++
      asm volatile(
          "{\n\t.reg .pred set;\n\t"
          "setp.ne.u32 set, %1, 0;\n\t"
          "vote.sync.ballot.b32 %0, set, -1;\n\t"
          "@!set not.b32 %0, %0;\n\t}"
          : "=r"(alike)
          : "r"(digit & 1U << bit));
      peers &= alike;
    }
    return peers;
  }
};
