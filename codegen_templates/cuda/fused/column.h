// Kernels whose rows are strided in memory: sums and scans down the columns of a matrix, with no
// transpose.
//
// Vectors and neighbouring threads lie across the rows, so accesses coalesce. The threads of one
// row are `kAcross` apart in the block, and take its elements in turn; in a scan, `kVectors` at a
// time. Those within a warp combine their totals by shuffles, and warps combine theirs in shared
// memory.
#pragma once

#include "cuda/fused/thread_group.h"

template <class Index, TileConfig Config>
struct ColumnTile : ThreadGroup<ColumnTile<Index, Config>, Index, Config, Config.vector_width> {
  static constexpr int kVectorWidth = Config.vector_width, kVectors = Config.vectors,
                       kThreadsPerRow = Config.threads_per_row;
  static constexpr int kAcross = Config.threads / kThreadsPerRow;
  static constexpr int kInWarp = kAcross < kWarp ? kWarp / kAcross : 1;
  static constexpr int kWarps = kThreadsPerRow / kInWarp;
  // From one thread's first vector to the next one's, and from each of its vectors to its next.
  static constexpr int kApart = Config.order == Order::Any ? 1 : kVectors;
  static constexpr int kStep = Config.order == Order::Any ? kThreadsPerRow : 1;
  // A persistent row with no scan is given no more vectors than it needs.
  static constexpr bool kOnlyLastMayBeMissing =
      Config.strategy == Strategy::Persistent && Config.order == Order::Any;

  Index first;  // the position of this thread's first vector in the current chunk

  VJ_INLINE ColumnTile(const Geometry& g, u32 block) : ColumnTile::ThreadGroup(g, block, true) {
    const auto rows = static_cast<Index>(g.rows);
    const Index column =
        (this->row_tile * kAcross + static_cast<Index>(threadIdx.x % kAcross)) * kVectorWidth;
    this->rank = static_cast<int>(threadIdx.x / kAcross);
    this->active = column < rows;
    this->first_row = this->active ? column : rows - kVectorWidth;
    first = this->split * kThreadsPerRow * kVectors + this->rank * kApart;
  }

  template <class F>
  VJ_INLINE void each_row(F body) const {
    this->each_element(body);
  }

  template <class F>
  VJ_INLINE void each_chunk(F body) {
    this->visit_chunks(kThreadsPerRow * kVectors, static_cast<Index>(this->geometry.length),
                       [&](Index start) {
                         first = start + this->rank * kApart;
                         body();
                       });
  }

  template <class F>
  VJ_INLINE void each_vector(F body) {
    const auto last = static_cast<Index>(this->geometry.length) - 1;
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      const Index offset = first + k * kStep;
      const bool is_sure = kOnlyLastMayBeMissing && k < kVectors - 1;
      this->visit(k, is_sure || offset <= last,
                  Config.order == Order::Backward ? last - offset : offset, body);
    }
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate(Accumulator<Monoid, T, kVectorWidth>& total,
                            const Vec<T, kVectorWidth>& vector) const {
    if (this->present) add(total, vector);
  }

  template <class... Totals>
  VJ_INLINE void combine(Totals&... totals) const {
    (combine_one(totals), ...);
  }

  // Missing vectors come after all others, so what they add to a total reaches no result.
  template <bool Exclusive, class Monoid, class T>
  VJ_INLINE void scan(Accumulator<Monoid, T, kVectorWidth>& carry,
                      Vec<T, kVectorWidth> (&chunk)[kVectors]) {
    // Of this thread, then of its warp so far, then of the chunk.
    Accumulator<Monoid, T, kVectorWidth> total;
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      each_row([&](int e) {
        const T before = total[e];
        total.add(e, chunk[k][e]);
        chunk[k][e] = Exclusive ? before : total[e];
      });
    }
    Accumulator<Monoid, T, kVectorWidth> prefix;
    if constexpr (kInWarp > 1) {
      const int place = this->rank % kInWarp;
      each_row([&](int e) {
        VJ_UNROLL
        for (int distance = 1; distance < kInWarp; distance *= 2) {
          const T earlier = shuffle_by<kWarp>(total[e], distance * kAcross);
          if (place >= distance) total.add_before(e, earlier);
        }
        const T previous = shuffle_by<kWarp>(total[e], kAcross);
        if (place > 0) prefix.part[e] = previous;
      });
    }
    cross_warps(total, prefix);
    if constexpr (Config.strategy == Strategy::LookBack) carry = this->look_back(total);
    add_before(prefix, carry);
    add(carry, total.part);
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      each_row([&](int e) { chunk[k][e] = Monoid{}(prefix[e], chunk[k][e]); });
    }
  }

 private:
  template <class Monoid, class T>
  VJ_INLINE void add(Accumulator<Monoid, T, kVectorWidth>& total,
                     const Vec<T, kVectorWidth>& vector) const {
    each_row([&](int e) { total.add(e, vector[e]); });
  }

  template <class Totals>
  VJ_INLINE void add_before(Totals& total, const Totals& earlier) const {
    each_row([&](int e) { total.add_before(e, earlier[e]); });
  }

  static constexpr int kColumns = kAcross * kVectorWidth;  // of a block

  // A part of each of the block's columns for each warp, and then their totals. Types of one size
  // share it.
  template <int Bytes>
  static VJ_INLINE Words<16>* buffer() {
    __shared__ Words<16> words[((kWarps + 1) * kColumns * Bytes + 15) / 16];
    return words;
  }

  // One thread adds up the warps' parts of each column.
  template <class Monoid, class T>
  VJ_INLINE void combine_one(Accumulator<Monoid, T, kVectorWidth>& total) const {
    each_row([&](int e) { total.part[e] = warp_reduce<Monoid, kInWarp, kAcross>(total[e]); });
    if constexpr (kWarps > 1) {
      using Partial = Words<sizeof(T) * kVectorWidth>;
      T* parts = reinterpret_cast<T*>(buffer<sizeof(T)>());
      Partial* own = reinterpret_cast<Partial*>(parts) + threadIdx.x % kAcross;
      if (this->rank % kInWarp == 0)
        own[this->rank / kInWarp * kAcross] = bit_cast<Partial>(total.part);
      sync_threads<Config.synced_threads()>();
#pragma unroll 1
      for (u32 column = threadIdx.x; column < kColumns; column += Config.threads) {
        T sum = parts[column];
#pragma unroll 8
        for (int warp = 1; warp < kWarps; ++warp)
          sum = Monoid{}(sum, parts[warp * kColumns + column]);
        parts[kWarps * kColumns + column] = sum;
      }
      sync_threads<Config.synced_threads()>();
      const Partial words = own[kWarps * kAcross];
      total.part = bit_cast<Vec<T, kVectorWidth>>(words);
    }
  }

  // In each warp, the last thread of a row has the warp's `total`. Makes that the total of all
  // warps, and puts the totals of the earlier warps in front of `prefix`.
  template <class Monoid, class T>
  VJ_INLINE void cross_warps(Accumulator<Monoid, T, kVectorWidth>& total,
                             Accumulator<Monoid, T, kVectorWidth>& prefix) const {
    if constexpr (kThreadsPerRow > 1) {
      using Partial = Words<sizeof(T) * kVectorWidth>;
      Partial* partials = reinterpret_cast<Partial*>(buffer<sizeof(T)>()) + threadIdx.x % kAcross;
      const int own = this->rank / kInWarp;
      if (this->rank % kInWarp == kInWarp - 1)
        partials[own * kAcross] = bit_cast<Partial>(total.part);
      sync_threads<Config.synced_threads()>();
      Accumulator<Monoid, T, kVectorWidth> before;
      total = {};
      VJ_UNROLL
      for (int warp = 0; warp < kWarps; ++warp) {
        if (warp == own) before = total;
        const Partial words = partials[warp * kAcross];
        add(total, bit_cast<Vec<T, kVectorWidth>>(words));
      }
      add_before(prefix, before);
      sync_threads<Config.synced_threads()>();
    }
  }
};
