// Tiles that are contiguous in memory: RMSNorm, softmax, sums and scans along rows.
//
// A team is part of a warp (several rows to a block), a block, or a cluster of blocks. Its threads
// are interleaved pack by pack, so that accesses coalesce. In a scan each warp holds one unbroken
// stretch of the chunk, so that the scan crosses warps only once.
//
// A ragged row lies wherever a dense array of such rows would put it. Its packs keep to aligned
// addresses, so the first and last reach into the neighbouring rows; those lanes are left out of
// totals and stores. An operand that lies otherwise is a Shifted pack, which t.align completes.
#pragma once

#include "cuda/cluster.h"
#include "cuda/shifted.h"
#include "cuda/team.h"

template <class Index, Tiling How>
struct RowTile : Team<RowTile<Index, How>, Index, How, 1> {
  static constexpr int kLanes = How.lanes, kPacks = How.packs, kMembers = How.members;
  static constexpr int kInWarp = kMembers < kWarp ? kMembers : kWarp;
  static constexpr int kInBlock = kMembers < How.threads ? kMembers : How.threads;
  static constexpr int kWarps = kInBlock / kInWarp, kBlocks = kMembers / kInBlock;
  static constexpr int kRows = How.threads / kInBlock;  // of a block
  template <class T>
  using Shifted = ShiftedPack<T, kLanes>;

  VJ_INLINE explicit RowTile(const Geometry& g)
      : RowTile::Team(g, blockIdx.x / kBlocks, How.order != Order::Any) {
    this->member = static_cast<int>(blockIdx.x % kBlocks * kInBlock + threadIdx.x % kInBlock);
    first = first_in_chunk();
    enter(this->team);
  }

  template <class F>
  VJ_INLINE void tiles(F body) const {
    body(0);
  }

  template <class F>
  VJ_INLINE void sweep(F body) {
    this->chunks(kMembers * kPacks * kLanes, extent, [&](Index start) {
      first = start + first_in_chunk();
      body();
    });
  }

  template <class F>
  VJ_INLINE void packs(F body) {
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      current = k;
      this->visit(k, holds(k), position(k), body);
    }
  }

  using RowTile::Registers::load;

  template <class T>
  VJ_INLINE void load(Shifted<T>& pack, const T* from) const {
    const bool inner = is_inner(current);
    const auto first = static_cast<int>(inner ? 0 : math::maximum<Index>(-position(current), 0));
    const auto end = static_cast<int>(
        inner ? kLanes : math::minimum<Index>(length() - position(current), kLanes));
    pack.fetch(from, this->present ? first : kLanes, this->present ? end : 0);
  }

  template <class T>
  static VJ_INLINE void align(Shifted<T>& pack) {
    pack.align();
  }

  template <class T, class... Stride>
  VJ_INLINE void store(const Lanes<T, kLanes>& pack, T* to, Stride... stride) const {
    if (is_whole(current)) {
      RowTile::Registers::store(pack, to, stride...);
    } else if constexpr (How.ragged) {
      store_lanes(pack, to);
    }
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate(Running<Monoid, T, 1>& total, Lanes<T, kLanes> pack) const {
    mask<Monoid>(pack, current);
    VJ_UNROLL
    for (int half = kLanes / 2; half > 0; half /= 2) {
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
      mask<Monoid>(chunk[k], k);
      T x = scan_pack<Exclusive, Against != (How.order == Order::Backward), Monoid>(chunk[k]);
      if (!holds(k)) x = carry.identity();
      const int place = Against ? kInWarp - 1 - in_warp() : in_warp();
      VJ_UNROLL
      for (int distance = 1; distance < kInWarp; distance *= 2) {
        const T earlier = shuffle_by<kInWarp, Against>(x, distance);
        if (place >= distance) x = join(earlier, x);
      }
      const T previous = shuffle_by<kInWarp, Against>(x, 1);
      before[k] = place == 0 ? total : join(total, previous);
      total = join(total, shuffle_from<kInWarp>(x, Against ? 0 : kInWarp - 1));
    }

    T prefix = carry[0];
    const auto cross = [&]<int Count>(T theirs, u32 own) {  // a thread has each one's total
      const u32 whose = threadIdx.x % Count;
      const bool earlier = Against ? whose > own : whose < own;
      prefix = join(prefix, warp_reduce<Monoid, Count>(earlier ? theirs : carry.identity()));
      total = warp_reduce<Monoid, Count>(theirs);
    };
    if constexpr (kWarps > 1)
      cross.template operator()<kWarps>(exchange(total), threadIdx.x / kWarp);
    if constexpr (kBlocks > 1)
      cross.template operator()<kBlocks>(cluster.exchange(total), blockIdx.x % kBlocks);
    carry.add(0, total);
    if constexpr (How.walk == Walk::Chain) prefix = join(this->look_back(carry)[0], prefix);
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      const T start = join(prefix, before[k]);
      this->lanes([&](int lane) { chunk[k][lane] = join(start, chunk[k][lane]); });
    }
  }

 protected:
  // Threads whose packs are interleaved.
  static constexpr int kInterleaved = How.order == Order::Any ? kInBlock : kInWarp;

  Index first = 0;   // how far into the walk the thread's first pack of this chunk is
  Index extent = 0;  // of the walk: the row's length, in whole packs
  Index limit = 0;   // likewise, but 0 past the last row
  int shift = 0;     // lanes of the first pack that come before the row
  int current = 0;   // the pack that t.packs is at

  // Moves to this thread's row among those of a team.
  VJ_INLINE void enter(Index team) {
    const auto tiles = static_cast<Index>(this->geometry.tiles);
    const Index row = team * kRows + static_cast<Index>(kRows == 1 ? 0 : threadIdx.x / kInBlock);
    this->active = kRows == 1 || row < tiles;
    this->outer = this->active ? row : tiles - 1;
    place(How.ragged ? static_cast<int>(this->outer * length() & (kLanes - 1)) : 0);
  }

  VJ_INLINE void place(int lanes_before) {
    shift = lanes_before;
    extent = How.ragged ? (shift + length() + kLanes - 1) & -kLanes : length();
    limit = this->active ? extent : 0;
  }

  template <class T>
  VJ_INLINE void store_lanes(const Lanes<T, kLanes>& pack, T* to) const {
    this->lanes([&](int lane) {
      if (this->present && exists(current, lane)) to[lane] = pack[lane];
    });
  }

  VJ_INLINE Index length() const { return static_cast<Index>(this->geometry.length); }

 private:
  // A block that holds a row has no more packs than it needs, so that only the last can be
  // missing, or the last two of a ragged row. The rest need no guard.
  static constexpr bool kSnug =
      How.walk == Walk::Once && How.order == Order::Any && kRows == 1 && kBlocks == 1;
  static constexpr int kSure = kSnug ? kPacks - (How.ragged ? 2 : 1) : 0;

  Cluster<kBlocks> cluster;
  int turn = 0;

  VJ_INLINE int in_warp() const { return static_cast<int>(threadIdx.x % kInWarp); }

  VJ_INLINE int first_in_chunk() const {
    const auto member = static_cast<u32>(this->member);
    return static_cast<int>(member / kInterleaved * kInterleaved * kPacks + member % kInterleaved) *
           kLanes;
  }

  VJ_INLINE Index walked(int k) const { return first + k * kInterleaved * kLanes; }
  VJ_INLINE bool holds(int k) const { return k < kSure || walked(k) < limit; }

  VJ_INLINE Index position(int k) const {
    return (How.order == Order::Backward ? extent - kLanes - walked(k) : walked(k)) - shift;
  }

  VJ_INLINE bool exists(int k, int lane) const {
    using Unsigned = math::Ring<Index>;
    return static_cast<Unsigned>(position(k) + lane) < static_cast<Unsigned>(length());
  }

  static VJ_INLINE bool is_inner(int k) { return !How.ragged || (k > 0 && k < kSure); }

  VJ_INLINE bool is_whole(int k) const {
    return is_inner(k) || (position(k) >= 0 && position(k) + kLanes <= length());
  }

  template <class Monoid, class T>
  VJ_INLINE void mask(Lanes<T, kLanes>& pack, int k) const {
    if constexpr (How.ragged) {
      if (is_whole(k)) return;
      this->lanes([&](int lane) {
        if (!exists(k, lane)) pack[lane] = Monoid::template identity<T>();
      });
    }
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
  static VJ_INLINE T scan_pack(Lanes<T, kLanes>& pack) {
    T total = Monoid::template identity<T>();
    VJ_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      T& x = pack[Backward ? kLanes - 1 - i : i];
      const T next = i == 0 ? x : Monoid{}(total, x);
      x = Exclusive ? total : next;
      total = next;
    }
    return total;
  }
};
