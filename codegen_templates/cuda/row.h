// Tiles that are contiguous in memory: RMSNorm, softmax, sums and scans along rows.
//
// A team is part of a warp (several rows to a block), a block, or a cluster of blocks. Its threads
// are interleaved pack by pack, so that accesses coalesce. In a scan each warp holds one unbroken
// stretch of the chunk, so that the scan crosses warps only once.
//
// A ragged row lies wherever a dense array of such rows would put it. Its packs keep to aligned
// addresses, which leaves a few elements over at each end. These *edges* are the first and last of
// the kPacks, and have one lane: the team's first and last threads each take an element. An operand
// that lies otherwise is a Shifted pack, which t.align completes.
#pragma once

#include "cuda/cluster.h"
#include "cuda/shifted.h"
#include "cuda/team.h"

template <class Index, Tiling How>
struct RowTile : Team<RowTile<Index, How>, Index, How, 1> {
  using Base = Registers<How>;
  static constexpr int kLanes = How.lanes, kPacks = Base::kPacks, kMembers = How.members;
  static constexpr int kInWarp = kMembers < kWarp ? kMembers : kWarp;
  static constexpr int kInBlock = kMembers < How.threads ? kMembers : How.threads;
  static constexpr int kWarps = kInBlock / kInWarp, kBlocks = kMembers / kInBlock;
  static constexpr int kRows = How.threads / kInBlock;  // of a block
  static_assert(!How.ragged || kMembers >= kLanes);
  template <class T>
  using Shifted = ShiftedPack<T, kLanes>;

  VJ_INLINE RowTile(const Geometry& g, u32 block)
      : RowTile::Team(g, block / kBlocks, How.order != Order::Any) {
    this->member = static_cast<int>(block % kBlocks * kInBlock + threadIdx.x % kInBlock);
    passed = this->split * kChunk;
    enter(this->team);
  }

  static VJ_INLINE void start() { Cluster<kBlocks>::start(); }

  template <class F>
  VJ_INLINE void tiles(F body) const {
    body(0);
  }

  template <class F>
  VJ_INLINE void sweep(F body) {
    this->chunks(kChunk, extent, [&](Index start) {
      passed = start;
      body();
    });
  }

  template <class F>
  VJ_INLINE void packs(F body) {
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      at_edge = is_edge(k);
      this->visit(k, holds(k), position(k), body, How.guarded || at_edge);
    }
  }

  template <class F>
  VJ_INLINE void lanes(F body) const {
    Base::lanes([&](int lane) {
      if (lane == 0 || !at_edge) body(lane);
    });
  }

  VJ_INLINE void prefetch(const void* from) const {
    if (!at_edge) Base::prefetch(from);
  }

  using Base::load;

  template <class T>
  VJ_INLINE void load(Packed<T, kLanes>& pack, const T* from) const {
    if (!at_edge) return Base::load(pack, from);
    pack.words = bit_cast<decltype(pack.words)>(Lanes<T, kLanes>{*from});
  }

  template <class T>
  VJ_INLINE void load(Shifted<T>& pack, const T* from) const {
    if (at_edge) return load(static_cast<Packed<T, kLanes>&>(pack), from);
    pack.fetch(from, this->present);
  }

  template <class T>
  VJ_INLINE void align(Shifted<T>& pack) const {
    if (!at_edge) pack.align();
  }

  template <class T, class... Stride>
  VJ_INLINE void store(const Lanes<T, kLanes>& pack, T* to, Stride... stride) const {
    if (!at_edge) return Base::store(pack, to, stride...);
    *to = pack[0];
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate(Running<Monoid, T, 1>& total, Lanes<T, kLanes> pack) const {
    VJ_UNROLL
    for (int half = at_edge ? 0 : kLanes / 2; half > 0; half /= 2) {
      VJ_UNROLL
      for (int lane = 0; lane < half; ++lane) pack[lane] = Monoid{}(pack[lane], pack[lane + half]);
    }
    total.add(0, this->present ? pack[0] : total.identity());
  }

  template <class Monoid, class T>
  VJ_INLINE void combine(Running<Monoid, T, 1>& total) {
    T x = warp_reduce<Monoid, kInWarp>(total[0]);
    if constexpr (kWarps > 1) x = warp_reduce<Monoid, kWarps>(exchange(x));
    if constexpr (kBlocks > 1) x = warp_reduce<Monoid, kBlocks>(cluster.exchange(x));
    total.part[0] = x;
  }

  // A row that is walked once may also be scanned `Against` its order.
  template <bool Exclusive, bool Against = false, class Monoid, class T>
  VJ_INLINE void scan(Running<Monoid, T, 1>& carry, Lanes<T, kLanes> (&chunk)[kPacks]) {
    const Monoid join;
    T before[kPacks];            // each pack, within this warp
    T total = carry.identity();  // of this warp so far, then of the block, then of the chunk
    VJ_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      const int k = Against ? kPacks - 1 - i : i;
      constexpr bool kBackward = Against != (How.order == Order::Backward);
      T x = scan_pack<Exclusive, kBackward, Monoid>(chunk[k], is_edge(k) ? 1 : kLanes);
      before[k] = total;
      if (kWarps > 1 && is_edge(k) && __any_sync(kWholeWarp, holds(k)) == 0) continue;
      if (!holds(k)) x = carry.identity();
      const int place = Against ? kInWarp - 1 - in_warp() : in_warp();
      VJ_UNROLL
      for (int distance = 1; distance < kInWarp; distance *= 2) {
        const T earlier = shuffle_by<kInWarp, Against>(x, distance);
        if (place >= distance) x = join(earlier, x);
      }
      const T previous = shuffle_by<kInWarp, Against>(x, 1);
      if (place > 0) before[k] = join(total, previous);
      total = join(total, shuffle_from<kInWarp>(x, Against ? 0 : kInWarp - 1));
    }

    T prefix = carry[0];
    // A thread has each one's total. Returns that of those before its own.
    const auto cross = [&]<int Count>(T theirs, u32 own) {
      const u32 whose = threadIdx.x % Count;
      const bool earlier = Against ? whose > own : whose < own;
      total = warp_reduce<Monoid, Count, 1, Against>(theirs);
      return warp_reduce<Monoid, Count, 1, Against>(earlier ? theirs : carry.identity());
    };
    if constexpr (kWarps > 1) {
      const T of_warps = cross.template operator()<kWarps>(exchange(total), threadIdx.x / kWarp);
      if constexpr (kBlocks > 1) {
        const T theirs = cluster.exchange(total);
        prefix = join(prefix, cross.template operator()<kBlocks>(theirs, blockIdx.x % kBlocks));
      }
      prefix = join(prefix, of_warps);
    }
    carry.add(0, total);
    if constexpr (How.walk == Walk::Chain) prefix = join(this->look_back(carry)[0], prefix);
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      const T start = join(prefix, before[k]);
      at_edge = is_edge(k);
      lanes([&](int lane) { chunk[k][lane] = join(start, chunk[k][lane]); });
    }
  }

 protected:
  bool at_edge = false;  // t.packs is at one
  int head = 0;          // elements before the row's whole packs

  // Moves to this thread's row among those of a team.
  VJ_INLINE void enter(Index team) {
    const auto tiles = static_cast<Index>(this->geometry.tiles);
    const Index row = team * kRows + static_cast<Index>(kRows == 1 ? 0 : threadIdx.x / kInBlock);
    this->active = kRows == 1 || row < tiles;
    this->outer = this->active ? row : tiles - 1;
    place(How.ragged ? static_cast<int>(-this->outer * length() & (kLanes - 1)) : 0);
  }

  VJ_INLINE void place(int elements_before_packs) {
    head = elements_before_packs;
    extent = How.ragged ? (length() - head) & -kLanes : length();
    limit = this->active ? extent : 0;
  }

  VJ_INLINE Index length() const { return static_cast<Index>(this->geometry.length); }

 private:
  static constexpr int kChunk = kMembers * How.packs * kLanes;
  // Threads whose packs are interleaved.
  static constexpr int kInterleaved = How.order == Order::Any ? kMembers : kInWarp;
  static constexpr int kFirstWhole = How.ragged ? 1 : 0;
  // A team that holds a row has no more packs than it needs, so if they are interleaved throughout,
  // only the last can be missing. The rest need no guard.
  static constexpr bool kSnug = How.walk == Walk::Once && kInterleaved == kMembers && kRows == 1;

  Index passed = 0;  // by the chunks before this one
  Index extent = 0;  // of the row's whole packs
  Index limit = 0;   // likewise, but 0 past the last row
  Cluster<kBlocks> cluster;
  int turn = 0;

  VJ_INLINE int in_warp() const { return static_cast<int>(threadIdx.x % kInWarp); }
  static VJ_INLINE bool is_edge(int k) { return How.ragged && (k == 0 || k == kPacks - 1); }

  // How far into the walk a pack is. The first edge comes before 0, and the last after `extent`.
  VJ_INLINE Index walked(int k) const {
    if (is_edge(k))
      return k == 0 ? this->member - kLanes : extent + this->member - (kMembers - kLanes);
    const auto member = static_cast<u32>(this->member);
    const u32 first = member / kInterleaved * kInterleaved * How.packs + member % kInterleaved;
    return passed + static_cast<int>(first + (k - kFirstWhole) * kInterleaved) * kLanes;
  }

  VJ_INLINE Index position(int k) const {
    const int width = is_edge(k) ? 1 : kLanes;
    return head + (How.order == Order::Backward ? extent - width - walked(k) : walked(k));
  }

  VJ_INLINE bool holds(int k) const {
    if (!is_edge(k)) return (kSnug && k - kFirstWhole < How.packs - 1) || walked(k) < limit;
    const bool in_chunk = k == 0 ? passed == 0 : passed < extent && extent <= passed + kChunk;
    const bool outside = k == 0 ? walked(k) < 0 : walked(k) >= extent;
    return this->active && (How.walk == Walk::Once || in_chunk) && outside && position(k) >= 0 &&
           position(k) < length();
  }

  // `x` must be the same throughout a warp. Returns that of warp threadIdx.x % kWarps. Two boards
  // alternate, so one barrier is enough.
  template <class T>
  VJ_INLINE T exchange(T x) {
    __shared__ T boards[2][kWarps];
    turn ^= 1;
    if (in_warp() == 0) boards[turn][threadIdx.x / kWarp] = x;
    __syncthreads();
    return boards[turn][threadIdx.x % kWarps];
  }

  // Returns the pack's total.
  template <bool Exclusive, bool Backward, class Monoid, class T>
  static VJ_INLINE T scan_pack(Lanes<T, kLanes>& pack, int width) {
    T total = Monoid::template identity<T>();
    VJ_UNROLL
    for (int i = 0; i < kLanes && i < width; ++i) {
      T& x = pack[Backward ? width - 1 - i : i];
      const T next = i == 0 ? x : Monoid{}(total, x);
      x = Exclusive ? total : next;
      total = next;
    }
    return total;
  }
};
