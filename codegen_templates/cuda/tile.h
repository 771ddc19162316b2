// What the CUDA tiles share: their compile-time shape, and packs in registers.
#pragma once

#include "cuda/kernel.h"

// The order in which a tile's elements must be met. Only scans care.
enum class Order : u8 { Any, Forward, Backward };

// Chosen in src/schedule/tiling_cuda.cpp.
struct Tiling {
  int lanes, packs, threads;
  int members = 1;  // threads that share a tile: more than a block's make a cluster
  Walk walk = Walk::Once;
  Order order = Order::Any;
  bool ragged = false;   // rows start and end between aligned addresses
  bool guarded = false;  // the functor must not run on packs that do not exist
  bool parks = false;    // or it may, if they are given a position that does
  int resident = 0;      // blocks that must fit a multiprocessor
};

template <class Functor>
struct Fused {
  using Args = typename Functor::Args;
  static constexpr int kThreads = Functor::Tile::kThreads, kResident = Functor::Tile::kResident;

  // Each block asks for the arrays of a later one, so memory stays busy while blocks wait at
  // barriers. The first blocks ask for their own too, while the previous kernel drains.
  static VJ_INLINE void prefetch(const Args& args) requires requires { &Functor::prefetch; }
  {
    const auto ahead = static_cast<u32>(args.geometry0.ahead);
    const u32 last = math::minimum(blockIdx.x + ahead, gridDim.x - 1);
#pragma unroll 1
    for (u32 block = blockIdx.x + (blockIdx.x < ahead ? 0 : ahead); block <= last; block += ahead) {
      typename Functor::Tile later(args.geometry0, block);
      Functor::prefetch(args, later);
    }
  }

  static VJ_INLINE void run(const Args& args) {
    typename Functor::Tile tile(args.geometry0, blockIdx.x);
    tile.start();
    Functor::run(args, tile);
  }
};

template <Tiling How>
struct Registers {
  static constexpr int kLanes = How.lanes, kThreads = How.threads;
  static constexpr int kPacks = How.packs + (How.ragged ? 2 : 0);  // see cuda/row.h
  static constexpr int kResident = How.resident;
  template <class T>
  using Pack = Lanes<T, kLanes>;
  template <class T>
  using Loaded = Packed<T, kLanes>;

  static VJ_INLINE void start() {}

  template <class F>
  static VJ_INLINE void lanes(F body) {
    VJ_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) body(lane);
  }

  VJ_INLINE void prefetch(const void* from) const {
    if (present) prefetch_line(from);
  }

  template <class T>
  VJ_INLINE void load(Loaded<T>& pack, const T* from) const {
    pack = {};
    if (present) pack = Loaded<T>::load(from);
  }

  template <class T, class Index>
  VJ_INLINE void load(Pack<T>& pack, const T* from, Index stride) const {
    pack = {};
    if (present) lanes([&](int lane) { pack[lane] = from[lane * stride]; });
  }

  // A lane of a pack whose address is the same for all lanes, but known only among them.
  template <class T>
  static VJ_INLINE T gather(Loaded<T>& pack, int lane, const T* from) {
    if (lane == 0) pack = Loaded<T>::load(from);
    return pack[lane];
  }

  VJ_INLINE bool holds_pack() const { return present; }

  template <class T>
  VJ_INLINE void store(const Pack<T>& pack, T* to) const {
    if (present) Loaded<T>::store(pack, to);
  }

  template <class T, class Index>
  VJ_INLINE void store(const Pack<T>& pack, T* to, Index stride) const {
    if (present) lanes([&](int lane) { to[lane * stride] = pack[lane]; });
  }

 protected:
  bool present = true;  // the pack that t.packs is at

  // A missing pack is computed from zeros, and left out of stores and totals. Code without branches
  // compiles faster, and into fewer registers.
  template <class F, class Index>
  VJ_INLINE void visit(int k, bool exists, Index position, F& body, bool skips = How.guarded) {
    present = skips || exists;
    if (!skips || exists) body(k, How.parks && !present ? 0 : position);
  }
};
