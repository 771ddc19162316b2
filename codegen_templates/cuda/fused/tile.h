// What the GPU's tiles share: their compile-time shape, and vectors in registers.
#pragma once

#include "common/fused/tile.h"
#include "cuda/fused/window.h"

// The fields of the host's Schedule (src/schedule/schedule.h) that are compiled in.
struct TileConfig {
  int vector_width, vectors, threads;
  int threads_per_row = 1;
  Strategy strategy = Strategy::Persistent;
  Order order = Order::Any;
  Tail tail = Tail::Masked;
  bool peeled = false;
  int resident_blocks = 0;
  int staged_bytes = 0;       // of the longest interleaved store that goes through shared memory
  bool shares_block = false;  // with later warps, which do other work

  constexpr int synced_threads() const { return shares_block ? threads : 0; }
};

// `i`, counted from `last` unless that is 0.
template <class Index>
VJ_INLINE Index mirrored(Index i, i64 last) {
  return last == 0 ? i : static_cast<Index>(last) - i;
}

template <class Functor>
struct Fused {
  using Args = typename Functor::Args;
  static constexpr int kThreads = Functor::Tile::kThreads, kResident = Functor::Tile::kResident;

  // Each block asks for the arrays of a later one, so memory stays busy while blocks wait at
  // barriers. The first blocks ask for their own too, while the previous kernel drains.
  static VJ_INLINE void prefetch(const Args& args) requires requires {
    &Functor::prefetch;
  } &&(!Functor::Tile::kTakesTurns) {
    const auto prefetch_distance = static_cast<u32>(args.geometry0.prefetch_distance);
    const u32 last = math::minimum(blockIdx.x + prefetch_distance, gridDim.x - 1);
#pragma unroll 1
    for (u32 block = blockIdx.x + (blockIdx.x < prefetch_distance ? 0 : prefetch_distance);
         block <= last; block += prefetch_distance) {
      typename Functor::Tile later(args.geometry0, mirrored(block, args.geometry0.last_block));
      Functor::prefetch(args, later);
    }
  }

  static VJ_INLINE void run(const Args& args, u32 block = blockIdx.x) {
    typename Functor::Tile tile(args.geometry0, mirrored(block, args.geometry0.last_block));
    tile.start();
    Functor::run(args, tile);
  }
};

template <TileConfig Config>
struct RegisterTile : TileDefaults {
  static constexpr int kVectorWidth = Config.vector_width, kThreads = Config.threads;
  static constexpr int kVectors = Config.vectors + (Config.peeled ? 2 : 0);  // see cuda/fused/row.h
  static constexpr int kResident = Config.resident_blocks;
  static constexpr bool kTakesTurns = false;  // at many rows, and so prefetches for itself
  template <class T>
  using Vector = Vec<T, kVectorWidth>;
  template <class T>
  using Loaded = Packed<T, kVectorWidth>;
  template <class T>
  using PerRow = Single<T>;

  template <class T, int Step>
  using Interleaved = Vec<T, kVectorWidth * Step>;

  static VJ_INLINE void start() {}

  template <class F>
  static VJ_INLINE void each_element(F body) {
    VJ_UNROLL
    for (int e = 0; e < kVectorWidth; ++e) body(e);
  }

  VJ_INLINE void prefetch(const void* from) const {
    if (present) prefetch_line(from);
  }

  template <class T, int Width>
  VJ_INLINE void load(Packed<T, Width>& vector, const T* from) const {
    vector = Packed<T, Width>::load_if(present, from);
  }

  template <class T, class Index>
  VJ_INLINE void load(Vector<T>& vector, const T* from, Index stride) const {
    each_element([&](int e) { vector[e] = Packed<T, 1>::load_if(present, from + e * stride)[0]; });
  }

  // An element of a gathered vector. The address is computed in the loop over elements, so the load
  // is issued there, by the first of them.
  template <class T>
  static VJ_INLINE T gather(Loaded<T>& vector, int e, const T* from, bool wanted = true) {
    if (e == 0) vector = Loaded<T>::load_if(wanted, from);
    return vector[e];
  }

  // The window must lie in the array if it is `wanted`.
  template <class W, class T, class Index>
  VJ_INLINE void load_window(W& window, const T* array, Index first, bool wanted = true) const {
    window.load(array, first, [&](Index) { return present & wanted; });
  }

  // Of an array of `size` elements, which the window may reach beyond.
  template <class W, class T, class Index>
  VJ_INLINE void load_window(W& window, const T* array, Index first, bool wanted,
                             Index size) const {
    window.load(array, first, [&](Index i) { return present & wanted & math::is_within(i, size); });
  }

  template <int Step, int Unit, class T, class Index>
  VJ_INLINE void store_interleaved(const Interleaved<T, Step>& elements, T* array,
                                   Index first) const {
    using Moved = Words<Unit * sizeof(T)>;
    constexpr int kCount = kVectorWidth * Step / Unit;
    const auto units = bit_cast<Vec<Moved, kCount>>(elements);
    if constexpr (kCount > 1 && Config.staged_bytes > 0) {
      store_through(static_cast<Moved*>(staging()), units, array, holds_vector() ? first : -1);
    } else {
      VJ_UNROLL
      for (int u = 0; u < kCount; ++u)
        store_words_if(holds_vector(), units[u], array + first + u * Unit);
    }
  }

  VJ_INLINE bool holds_vector() const { return present & active & !repeats; }

  template <class T>
  VJ_INLINE void store(const Vector<T>& vector, T* to) const {
    Loaded<T>::store_if(holds_vector(), vector, to);
  }

  template <class T, class Index>
  VJ_INLINE void store(const Vector<T>& vector, T* to, Index stride) const {
    each_element(
        [&](int e) { Packed<T, 1>::store_if(holds_vector(), {vector[e]}, to + e * stride); });
  }

 protected:
  bool present = true;   // whether the vector that t.each_vector is at exists
  bool active = true;    // a thread past the last row repeats it, and stores nothing
  bool repeats = false;  // likewise for a vector

  static VJ_INLINE void* staging() {
    __shared__ Words<16> words[kThreads / kWarp][kWarp * (Config.staged_bytes + 16) / 16];
    return words[threadIdx.x / kWarp];
  }

  // See Tail. Code without branches compiles faster, and into fewer registers. `first` is a
  // position that is sure to exist.
  template <class F, class Position>
  VJ_INLINE void visit(int k, bool exists, Position position, F& body,
                       bool skips = Config.tail == Tail::Skipped, Position first = {}) {
    constexpr bool kRepeats = Config.tail == Tail::Repeated;
    present = kRepeats || skips || exists;
    repeats = kRepeats && !exists;
    if (!skips || exists)
      body(k, !exists && (kRepeats || Config.tail == Tail::Clamped) ? first : position);
  }
};
