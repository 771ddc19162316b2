// Tiles that are contiguous in memory: RMSNorm, softmax, sums and scans along rows.
//
// A team is part of a warp (several rows to a block) or a whole block. Each warp holds one
// unbroken stretch of the chunk, its threads interleaved pack by pack, so that accesses coalesce
// and a scan crosses warps only once.
#pragma once

#include "cuda/block_scan.h"
#include "cuda/tile.h"

template <class Index, int LaneCount, int Packs, int Threads, int Members, Walk How, bool Reverse>
struct RowTile : Registers<LaneCount, Packs, Threads>,
                 Team<RowTile<Index, LaneCount, Packs, Threads, Members, How, Reverse>, Index, 1,
                      Members, How> {
  static constexpr int kInWarp = Members < kWarp ? Members : kWarp;
  static constexpr int kChunk = Members * Packs * LaneCount;

  Index first;  // the position of this thread's first pack in the current chunk
  Index limit;

  VJ_INLINE explicit RowTile(const Geometry& g) : RowTile::Team(g, static_cast<Index>(blockIdx.x)) {
    const auto tiles = static_cast<Index>(g.tiles);
    const Index row = this->team * (Threads / Members) + static_cast<Index>(threadIdx.x / Members);
    this->member = static_cast<int>(threadIdx.x % Members);
    this->active = Members == Threads || row < tiles;
    this->outer = this->active ? row : tiles - 1;
    limit = this->active ? this->end : 0;
  }

  template <class F>
  VJ_INLINE void tiles(F body) const {
    body(0);
  }

  template <class F>
  VJ_INLINE void sweep(F body) {
    const int offset = (this->member / kInWarp * kInWarp * Packs + in_warp()) * LaneCount;
    first = offset;
    if constexpr (How == Walk::Once) {
      body();
    } else {
      for (Index chunk = this->begin; chunk < this->end; chunk += kChunk) {
        first = chunk + offset;
        body();
      }
    }
  }

  template <class F>
  VJ_INLINE void packs(F body) const {
    const auto last = static_cast<Index>(this->geometry.length) - LaneCount;
    VJ_UNROLL
    for (int k = 0; k < Packs; ++k) {
      if (position(k) < limit) body(k, Reverse ? last - position(k) : position(k));
    }
  }

  template <class Monoid, class T>
  static VJ_INLINE void accumulate(Running<Monoid, T, 1>& total, Lanes<T, LaneCount> pack) {
    VJ_UNROLL
    for (int half = LaneCount / 2; half > 0; half /= 2) {
      VJ_UNROLL
      for (int lane = 0; lane < half; ++lane) pack[lane] = Monoid{}(pack[lane], pack[lane + half]);
    }
    total.add(0, pack[0]);
  }

  template <class Monoid, class T>
  VJ_INLINE void combine(Running<Monoid, T, 1>& total) const {
    T x = warp_reduce<Monoid, kInWarp>(total.part[0]);
    if constexpr (Members > kWarp) {
      constexpr int kWarps = Members / kWarp;
      __shared__ T totals[kWarps];
      if (in_warp() == 0) totals[this->member / kWarp] = x;
      __syncthreads();
      x = warp_reduce<Monoid, kWarps>(totals[in_warp() % kWarps]);
      __syncthreads();  // before the next total overwrites them
    }
    total.part[0] = x;
  }

  VJ_INLINE bool is_last_to_arrive() const {
    return arrives_last(this->geometry.counters + this->team, this->geometry.splits);
  }

  template <bool Exclusive, class Monoid, class T>
  VJ_INLINE void scan(Running<Monoid, T, 1>& carry, Lanes<T, LaneCount> (&chunk)[Packs]) const {
    const Monoid join;
    const T identity = carry.identity();
    T before[Packs];     // each pack, within this warp
    T total = identity;  // of this warp so far
    VJ_UNROLL
    for (int k = 0; k < Packs; ++k) {
      const T own = position(k) < limit ? scan_pack<Exclusive, Monoid>(chunk[k]) : identity;
      const T inclusive = scan_warp<Monoid>(own);
      const T previous = shuffle_up(inclusive, 1);
      before[k] = in_warp() == 0 ? total : join(total, previous);
      total =
          join(total, static_cast<T>(__shfl_sync(kWholeWarp, static_cast<Shuffled<T>>(inclusive),
                                                 kInWarp - 1, kInWarp)));
    }
    T prefix = carry[0];
    if constexpr (Members > kWarp) {
      const T offered = in_warp() == kWarp - 1 ? total : identity;
      prefix = join(prefix, block_exclusive_scan<Monoid, T, Members>(offered, total));
    }
    carry.add(0, total);
    VJ_UNROLL
    for (int k = 0; k < Packs; ++k) {
      const T start = join(prefix, before[k]);
      this->lanes([&](int lane) { chunk[k][lane] = join(start, chunk[k][lane]); });
    }
  }

 private:
  VJ_INLINE int in_warp() const { return this->member % kInWarp; }
  VJ_INLINE Index position(int k) const { return first + k * kInWarp * LaneCount; }

  template <class T>
  static VJ_INLINE T shuffle_up(T x, int distance) {
    return static_cast<T>(
        __shfl_up_sync(kWholeWarp, static_cast<Shuffled<T>>(x), distance, kInWarp));
  }

  // Returns the pack's total.
  template <bool Exclusive, class Monoid, class T>
  static VJ_INLINE T scan_pack(Lanes<T, LaneCount>& pack) {
    T total = Monoid::template identity<T>();
    VJ_UNROLL
    for (int i = 0; i < LaneCount; ++i) {
      T& x = pack[Reverse ? LaneCount - 1 - i : i];
      const T next = i == 0 ? x : Monoid{}(total, x);
      x = Exclusive ? total : next;
      total = next;
    }
    return total;
  }

  template <class Monoid, class T>
  VJ_INLINE T scan_warp(T x) const {
    VJ_UNROLL
    for (int distance = 1; distance < kInWarp; distance *= 2) {
      const T earlier = shuffle_up(x, distance);
      if (in_warp() >= distance) x = Monoid{}(earlier, x);
    }
    return x;
  }
};
