// What the CUDA tiles share: packs in registers, and the arrival of a split tile's blocks.
#pragma once

#include "cuda/kernel.h"

template <class Functor>
struct Fused {
  using Args = typename Functor::Args;
  static constexpr int kThreads = Functor::Tile::kThreads;

  static VJ_INLINE void run(const Args& args) {
    typename Functor::Tile tile(args.geometry0);
    Functor::run(args, tile);
  }
};

template <int LaneCount, int Packs, int Threads>
struct Registers {
  static constexpr int kPacks = Packs, kThreads = Threads;
  template <class T>
  using Pack = Lanes<T, LaneCount>;
  template <class T>
  using Loaded = Packed<T, LaneCount>;

  template <class F>
  static VJ_INLINE void lanes(F body) {
    VJ_UNROLL
    for (int lane = 0; lane < LaneCount; ++lane) body(lane);
  }

  template <class T>
  static VJ_INLINE void load(Loaded<T>& pack, const T* from) {
    pack = Loaded<T>::load(from);
  }

  template <class T, class Index>
  static VJ_INLINE void load(Pack<T>& pack, const T* from, Index stride) {
    lanes([&](int lane) { pack[lane] = from[lane * stride]; });
  }

  template <class T>
  static VJ_INLINE void store(const Pack<T>& pack, T* to) {
    Loaded<T>::store(pack, to);
  }

  template <class T, class Index>
  static VJ_INLINE void store(const Pack<T>& pack, T* to, Index stride) {
    lanes([&](int lane) { to[lane * stride] = pack[lane]; });
  }
};

// True in the one block that sees what all `blocks` have written. The counter wraps back to zero.
VJ_INLINE bool arrives_last(u32* counter, i64 blocks) {
  const auto others = static_cast<u32>(blocks - 1);
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, others) == others) != 0;
  __threadfence();
  return last;
}
