// What the CPU tiles share. A team is one thread, and a pack is a strip of up to `Capacity`
// elements, long enough for the compiler to vectorise the loop over its lanes.
#pragma once

#include "cpu/kernel.h"

template <class Functor>
struct Fused {
  using Args = typename Functor::Args;

  static VJ_INLINE void run(const Args& args, i64 block) {
    typename Functor::Tile tile(args.geometry0, block);
    Functor::run(args, tile);
  }
};

// A strip that is read where it lies.
template <class T>
struct InPlace {
  const T* lane;

  VJ_INLINE T operator[](int i) const {
    // GCC does not vectorise a choice by a bool that comes straight from memory.
    if constexpr (is_same<T, bool>) return reinterpret_cast<const u8*>(lane)[i] != 0;
    return lane[i];
  }
};

template <int Capacity>
struct Strips {
  static constexpr int kPacks = 1;
  template <class T>
  using Pack = Lanes<T, Capacity>;
  template <class T>
  using Loaded = InPlace<T>;

  i64 position = 0;
  int width = 0;
  bool skips = false;  // the rest of this strip's work

  template <class F>
  VJ_INLINE void packs(F body) const {
    if (!skips) body(0, position);
  }

  template <class F>
  VJ_INLINE void lanes(F body) const {
    VJ_ROLLED
    for (int lane = 0; lane < width; ++lane) body(lane);
  }

  template <class T>
  static VJ_INLINE void load(Loaded<T>& pack, const T* from) {
    pack.lane = from;
  }

  template <class T>
  VJ_INLINE void load(Pack<T>& pack, const T* from, i64 stride) const {
    lanes([&](int lane) { pack[lane] = from[lane * stride]; });
  }

  template <class T>
  VJ_INLINE void store(const Pack<T>& pack, T* to) const {
    __builtin_memcpy(to, pack.lane, width * sizeof(T));
  }

  template <class T>
  VJ_INLINE void store(const Pack<T>& pack, T* to, i64 stride) const {
    lanes([&](int lane) { to[lane * stride] = pack[lane]; });
  }
};
