// Tiles that are strided in memory: sums and scans down columns, with no transpose.
//
// Lanes and neighbouring threads run across tiles, so accesses coalesce. A tile's team is a column
// of the block, each member holding `Packs` consecutive steps of the chunk.
#pragma once

#include "cuda/tile.h"

template <class Index, int LaneCount, int Packs, int Threads, int Members, Walk How, bool Reverse>
struct ColumnTile : Registers<LaneCount, Packs, Threads>,
                    Team<ColumnTile<Index, LaneCount, Packs, Threads, Members, How, Reverse>, Index,
                         LaneCount, Members, How> {
  static constexpr int kAcross = Threads / Members;

  Index first;  // the position of this thread's first pack in the current chunk
  Index limit;

  VJ_INLINE explicit ColumnTile(const Geometry& g)
      : ColumnTile::Team(g, static_cast<Index>(blockIdx.x)) {
    const auto tiles = static_cast<Index>(g.tiles);
    const Index column =
        (this->team * kAcross + static_cast<Index>(threadIdx.x % kAcross)) * LaneCount;
    this->member = static_cast<int>(threadIdx.x / kAcross);
    this->active = column < tiles;
    this->outer = this->active ? column : tiles - LaneCount;
    limit = this->active ? this->end : 0;
  }

  template <class F>
  VJ_INLINE void tiles(F body) const {
    this->lanes(body);
  }

  template <class F>
  VJ_INLINE void sweep(F body) {
    first = this->member * Packs;
    if constexpr (How == Walk::Once) {
      body();
    } else {
      for (Index chunk = this->begin; chunk < this->end; chunk += Members * Packs) {
        first = chunk + this->member * Packs;
        body();
      }
    }
  }

  template <class F>
  VJ_INLINE void packs(F body) const {
    const auto last = static_cast<Index>(this->geometry.length) - 1;
    VJ_UNROLL
    for (int k = 0; k < Packs; ++k) {
      if (first + k < limit) body(k, Reverse ? last - (first + k) : first + k);
    }
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate(Running<Monoid, T, LaneCount>& total,
                            const Lanes<T, LaneCount>& pack) const {
    tiles([&](int lane) { total.add(lane, pack[lane]); });
  }

  template <class Monoid, class T>
  VJ_INLINE void combine(Running<Monoid, T, LaneCount>& total) const {
    if constexpr (Members > 1) {
      VJ_UNROLL
      for (int half = Members / 2; half > 0; half /= 2) {
        if (this->member >= half && this->member < 2 * half) post(total);
        __syncthreads();
        if (this->member < half) add_posted(total, this->member + half);
      }
      if (this->member == 0) post(total);
      __syncthreads();
      total = {};
      add_posted(total, 0);
      __syncthreads();
    }
  }

  VJ_INLINE bool is_last_to_arrive() const {
    return arrives_last(this->geometry.counters + this->team, this->geometry.splits);
  }

  template <bool Exclusive, class Monoid, class T>
  VJ_INLINE void scan(Running<Monoid, T, LaneCount>& carry,
                      Lanes<T, LaneCount> (&chunk)[Packs]) const {
    Running<Monoid, T, LaneCount> total;
    VJ_UNROLL
    for (int k = 0; k < Packs; ++k) {
      if (first + k >= limit) continue;
      tiles([&](int lane) {
        const T before = total[lane];
        total.add(lane, chunk[k][lane]);
        chunk[k][lane] = Exclusive ? before : total[lane];
      });
    }
    Running<Monoid, T, LaneCount> prefix = carry;
    if constexpr (Members == 1) {
      accumulate(carry, total.part);
    } else {
      scan_members(total);
      if (this->member > 0) add_posted(prefix, this->member - 1);
      add_posted(carry, Members - 1);
      __syncthreads();
    }
    VJ_UNROLL
    for (int k = 0; k < Packs; ++k) {
      tiles([&](int lane) { chunk[k][lane] = Monoid{}(prefix[lane], chunk[k][lane]); });
    }
  }

 private:
  // What a member of this team has posted for a lane. One buffer serves every type.
  template <class T>
  static VJ_INLINE T& posted(int member, int lane) {
    return reinterpret_cast<T*>(board())[lane * Threads + member * kAcross + threadIdx.x % kAcross];
  }

  static VJ_INLINE u64* board() {
    __shared__ u64 words[Threads * LaneCount];
    return words;
  }

  template <class Monoid, class T>
  VJ_INLINE void post(const Running<Monoid, T, LaneCount>& total) const {
    tiles([&](int lane) { posted<T>(this->member, lane) = total[lane]; });
  }

  template <class Monoid, class T>
  VJ_INLINE void add_posted(Running<Monoid, T, LaneCount>& total, int member) const {
    tiles([&](int lane) { total.add(lane, posted<T>(member, lane)); });
  }

  // Leaves each member's inclusive total posted.
  template <class Totals>
  VJ_INLINE void scan_members(Totals& total) const {
    post(total);
    __syncthreads();
    VJ_UNROLL
    for (int distance = 1; distance < Members; distance *= 2) {
      if (this->member >= distance) add_posted(total, this->member - distance);
      __syncthreads();
      post(total);
      __syncthreads();
    }
  }
};
