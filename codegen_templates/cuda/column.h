// Tiles that are strided in memory: sums and scans down columns, with no transpose.
//
// Lanes and neighbouring threads run across tiles, so accesses coalesce. A tile's team is a column
// of the block, each member holding `kPacks` consecutive steps of the chunk. The members within a
// warp form a group, which shuffles; groups meet in shared memory.
#pragma once

#include "cuda/team.h"

template <class Index, Tiling How>
struct ColumnTile : Team<ColumnTile<Index, How>, Index, How, How.lanes> {
  static constexpr int kLanes = How.lanes, kPacks = How.packs, kMembers = How.members;
  static constexpr int kAcross = How.threads / kMembers;
  static constexpr int kInGroup = kAcross < kWarp ? kWarp / kAcross : 1;
  static constexpr int kGroups = kMembers / kInGroup;

  Index first;  // the position of this thread's first pack in the current chunk
  Index limit;

  VJ_INLINE ColumnTile(const Geometry& g, u32 block) : ColumnTile::Team(g, block, true) {
    const auto tiles = static_cast<Index>(g.tiles);
    const Index column =
        (this->team * kAcross + static_cast<Index>(threadIdx.x % kAcross)) * kLanes;
    this->member = static_cast<int>(threadIdx.x / kAcross);
    this->active = column < tiles;
    this->outer = this->active ? column : tiles - kLanes;
    first = (this->split * kMembers + this->member) * kPacks;
    limit = this->active ? static_cast<Index>(g.length) : 0;
  }

  template <class F>
  VJ_INLINE void tiles(F body) const {
    this->lanes(body);
  }

  template <class F>
  VJ_INLINE void sweep(F body) {
    this->chunks(kMembers * kPacks, static_cast<Index>(this->geometry.length), [&](Index start) {
      first = start + this->member * kPacks;
      body();
    });
  }

  template <class F>
  VJ_INLINE void packs(F body) {
    const auto last = static_cast<Index>(this->geometry.length) - 1;
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      const Index position = How.order == Order::Backward ? last - (first + k) : first + k;
      this->visit(k, first + k < limit, position, body);
    }
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate(Running<Monoid, T, kLanes>& total, const Lanes<T, kLanes>& pack) const {
    if (this->present) add(total, pack);
  }

  template <class Monoid, class T>
  VJ_INLINE void combine(Running<Monoid, T, kLanes>& total) const {
    tiles(
        [&](int lane) { total.part[lane] = warp_reduce<Monoid, kInGroup, kAcross>(total[lane]); });
    Running<Monoid, T, kLanes> unused;
    cross_groups(total, unused);
  }

  // Missing packs come after all others, so what they add to a total reaches no result.
  template <bool Exclusive, class Monoid, class T>
  VJ_INLINE void scan(Running<Monoid, T, kLanes>& carry, Lanes<T, kLanes> (&chunk)[kPacks]) {
    // Of this thread, then of its group so far, then of the chunk.
    Running<Monoid, T, kLanes> total;
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      tiles([&](int lane) {
        const T before = total[lane];
        total.add(lane, chunk[k][lane]);
        chunk[k][lane] = Exclusive ? before : total[lane];
      });
    }
    Running<Monoid, T, kLanes> prefix;
    if constexpr (kInGroup > 1) {
      const int place = this->member % kInGroup;
      tiles([&](int lane) {
        VJ_UNROLL
        for (int distance = 1; distance < kInGroup; distance *= 2) {
          const T earlier = shuffle_by<kWarp>(total[lane], distance * kAcross);
          if (place >= distance) total.add_before(lane, earlier);
        }
        const T previous = shuffle_by<kWarp>(total[lane], kAcross);
        if (place > 0) prefix.part[lane] = previous;
      });
    }
    cross_groups(total, prefix);
    if constexpr (How.walk == Walk::Chain) carry = this->look_back(total);
    add_before(prefix, carry);
    add(carry, total.part);
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      tiles([&](int lane) { chunk[k][lane] = Monoid{}(prefix[lane], chunk[k][lane]); });
    }
  }

 private:
  template <class Monoid, class T>
  VJ_INLINE void add(Running<Monoid, T, kLanes>& total, const Lanes<T, kLanes>& pack) const {
    tiles([&](int lane) { total.add(lane, pack[lane]); });
  }

  template <class Totals>
  VJ_INLINE void add_before(Totals& total, const Totals& earlier) const {
    tiles([&](int lane) { total.add_before(lane, earlier[lane]); });
  }

  // One buffer serves every type of up to 8 bytes.
  template <int Bytes>
  static VJ_INLINE Words<16>* board() {
    __shared__ Words<16> words[(kGroups * kAcross * kLanes * Bytes + 15) / 16];
    return words;
  }

  // The last member of each group has its `total`. Makes that the team's, and puts the totals of
  // the groups before this one in front of `prefix`.
  template <class Monoid, class T>
  VJ_INLINE void cross_groups(Running<Monoid, T, kLanes>& total,
                              Running<Monoid, T, kLanes>& prefix) const {
    if constexpr (kMembers > 1) {
      using Posted = Words<sizeof(T) * kLanes>;
      Posted* posted = reinterpret_cast<Posted*>(board<(sizeof(T) > 8 ? sizeof(T) : 8)>()) +
                       threadIdx.x % kAcross;
      const int own = this->member / kInGroup;
      if (this->member % kInGroup == kInGroup - 1)
        posted[own * kAcross] = bit_cast<Posted>(total.part);
      __syncthreads();
      Running<Monoid, T, kLanes> before;
      total = {};
      VJ_UNROLL
      for (int group = 0; group < kGroups; ++group) {
        if (group == own) before = total;
        const Posted words = posted[group * kAcross];
        add(total, bit_cast<Lanes<T, kLanes>>(words));
      }
      add_before(prefix, before);
      __syncthreads();
    }
  }
};
