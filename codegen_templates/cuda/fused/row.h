// Kernels whose rows are contiguous in memory: RMSNorm, softmax, sums and scans along rows.
//
// A thread group is part of a block (several rows to one), a block, or a cluster of blocks. Its
// threads are interleaved vector by vector, so that accesses coalesce. In a scan each warp holds
// one unbroken stretch of the chunk, so that the scan crosses warps only once.
//
// Rows that start or end between aligned addresses are peeled. Their vectors are aligned as they
// would be in a dense array of such rows, which leaves a few elements over at each end. These edges
// count as the first and last of a thread's kVectors, and have one element: the first and last
// threads of the group each take one. An operand that is aligned differently is loaded as a Shifted
// vector, which t.align completes.
#pragma once

#include "cuda/fused/cluster.h"
#include "cuda/fused/shifted.h"
#include "cuda/fused/thread_group.h"

template <class Index, TileConfig Config>
struct RowTile : ThreadGroup<RowTile<Index, Config>, Index, Config, 1> {
  using Base = RegisterTile<Config>;
  static constexpr int kVectorWidth = Config.vector_width, kVectors = Base::kVectors,
                       kThreadsPerRow = Config.threads_per_row;
  static constexpr int kInWarp = kThreadsPerRow < kWarp ? kThreadsPerRow : kWarp;
  static constexpr int kInBlock = kThreadsPerRow < Config.threads ? kThreadsPerRow : Config.threads;
  static constexpr int kWarps = kInBlock / kInWarp, kBlocks = kThreadsPerRow / kInBlock;
  static constexpr int kRows = Config.threads / kInBlock;  // of a block
  static_assert(!Config.peeled || kThreadsPerRow >= kVectorWidth);
  template <class T>
  using Shifted = ShiftedVector<T, kVectorWidth>;

  VJ_INLINE RowTile(const Geometry& g, u32 block)
      : RowTile::ThreadGroup(g, block / kBlocks, Config.order != Order::Any) {
    this->rank = static_cast<int>(block % kBlocks * kInBlock + threadIdx.x % kInBlock);
    passed = this->split * kChunk;
    enter(this->row_tile);
  }

  static VJ_INLINE void start() { Cluster<kBlocks>::start(); }

  template <class F>
  VJ_INLINE void each_chunk(F body) {
    this->visit_chunks(kChunk, Config.strategy == Strategy::Split ? length() : extent,
                       [&](Index start) {
                         passed = start;
                         body();
                       });
  }

  template <class F>
  VJ_INLINE void each_vector(F body) {
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      at_edge = is_edge(k);
      this->visit(k, holds(k), position(k), body, Config.tail == Tail::Skipped || at_edge);
    }
  }

  template <class F>
  VJ_INLINE void each_element(F body) const {
    Base::each_element([&](int e) {
      if (e == 0 || !at_edge) body(e);
    });
  }

  VJ_INLINE void prefetch(const void* from) const {
    if (!at_edge) Base::prefetch(from);
  }

  using Base::load;

  template <class T>
  VJ_INLINE void load(Packed<T, kVectorWidth>& vector, const T* from) const {
    if (!at_edge) return Base::load(vector, from);
    vector.words = bit_cast<decltype(vector.words)>(Vec<T, kVectorWidth>{*from});
  }

  template <class T>
  VJ_INLINE void load(Shifted<T>& vector, const T* from) const {
    if (at_edge) return load(static_cast<Packed<T, kVectorWidth>&>(vector), from);
    vector.fetch(from, this->present);
  }

  template <class T>
  VJ_INLINE void align(Shifted<T>& vector) const {
    if (!at_edge) vector.align();
  }

  template <class T, class... Stride>
  VJ_INLINE void store(const Vec<T, kVectorWidth>& vector, T* to, Stride... stride) const {
    if (!at_edge) return Base::store(vector, to, stride...);
    if (this->active) *to = vector[0];
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate(Accumulator<Monoid, T, 1>& total, Vec<T, kVectorWidth> vector) const {
    VJ_UNROLL
    for (int half = at_edge ? 0 : kVectorWidth / 2; half > 0; half /= 2) {
      VJ_UNROLL
      for (int e = 0; e < half; ++e) vector[e] = Monoid{}(vector[e], vector[e + half]);
    }
    total.add(0, this->present ? vector[0] : total.identity());
  }

  template <class... Totals>
  VJ_INLINE void combine(Totals&... totals) {
    (reduce<kInWarp>(totals), ...);
    if constexpr (kWarps > 1) {
      together([&](auto all) { return exchange(all); }, totals...);
      if (threadIdx.x % kWarpSlots >= kWarps) ((totals = Totals()), ...);
      (reduce<kWarpSlots>(totals), ...);
    }
    if constexpr (kBlocks > 1) {
      together([&](auto all) { return cluster.exchange(all); }, totals...);
      (reduce<kBlocks>(totals), ...);
    }
  }

  // A persistent row may also be scanned `Against` its order.
  template <bool Exclusive, bool Against = false, class Monoid, class T>
  VJ_INLINE void scan(Accumulator<Monoid, T, 1>& carry, Vec<T, kVectorWidth> (&chunk)[kVectors]) {
    static_assert(kWarps == 1 || kRows == 1);
    const Monoid join;
    T before[kVectors];          // each vector, within this warp
    T total = carry.identity();  // of this warp so far, then of the block, then of the chunk
    VJ_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int k = Against ? kVectors - 1 - i : i;
      constexpr bool kBackward = Against != (Config.order == Order::Backward);
      T x = scan_vector<Exclusive, kBackward, Monoid>(chunk[k], is_edge(k) ? 1 : kVectorWidth);
      before[k] = total;
      if (kWarps > 1 && is_edge(k) && __any_sync(kWholeWarp, holds(k)) == 0) continue;
      if (!holds(k)) x = carry.identity();
      const int place = Against ? kInWarp - 1 - lane() : lane();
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
    // Each thread has the total of one of `Count` warps or blocks. Sets `total` to that of them
    // all, and returns the total of those before `own`.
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
    if constexpr (Config.strategy == Strategy::LookBack)
      prefix = join(this->look_back(carry)[0], prefix);
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      const T start = join(prefix, before[k]);
      at_edge = is_edge(k);
      each_element([&](int e) { chunk[k][e] = join(start, chunk[k][e]); });
    }
  }

 protected:
  bool at_edge = false;  // whether t.each_vector is at an edge
  int head = 0;          // elements before the row's aligned vectors

  // Moves to this thread's row among those of a row tile.
  VJ_INLINE void enter(Index row_tile) {
    const auto rows = static_cast<Index>(this->geometry.rows);
    const Index row =
        row_tile * kRows + static_cast<Index>(kRows == 1 ? 0 : threadIdx.x / kInBlock);
    this->active = kRows == 1 || row < rows;
    this->first_row = this->active ? row : rows - 1;
    place(Config.peeled ? static_cast<int>(-this->first_row * length() & (kVectorWidth - 1)) : 0);
  }

  VJ_INLINE void place(int peeled_elements) {
    head = peeled_elements;
    extent = Config.peeled ? (length() - head) & -kVectorWidth : length();
  }

  VJ_INLINE Index length() const { return static_cast<Index>(this->geometry.length); }

 private:
  static constexpr int kChunk = kThreadsPerRow * Config.vectors * kVectorWidth;
  // Threads whose vectors are interleaved.
  static constexpr int kInterleaved = Config.order == Order::Any ? kThreadsPerRow : kInWarp;
  static constexpr int kWarpSlots = [] {  // the next power of two, which kWarps is in a scan
    int slots = 1;
    while (slots < kWarps) slots *= 2;
    return slots;
  }();
  static constexpr int kFirstAligned = Config.peeled ? 1 : 0;
  // A persistent row is given no more vectors than it needs. If they are interleaved throughout,
  // only a thread's last can be missing, and the others need no test.
  static constexpr bool kOnlyLastMayBeMissing =
      Config.strategy == Strategy::Persistent && kInterleaved == kThreadsPerRow;

  Index passed = 0;  // elements in the chunks before this one
  Index extent = 0;  // of the row's aligned vectors
  Cluster<kBlocks> cluster;
  int phase = 0;

  VJ_INLINE int lane() const { return static_cast<int>(threadIdx.x % kInWarp); }
  static VJ_INLINE bool is_edge(int k) { return Config.peeled && (k == 0 || k == kVectors - 1); }

  // How far along the row a vector is, in the order of visiting. The first edge comes before 0, and
  // the last after `extent`.
  VJ_INLINE Index offset_of(int k) const {
    if (is_edge(k))
      return k == 0 ? this->rank - kVectorWidth
                    : extent + this->rank - (kThreadsPerRow - kVectorWidth);
    const auto rank = static_cast<u32>(this->rank);
    const u32 first = rank / kInterleaved * kInterleaved * Config.vectors + rank % kInterleaved;
    return passed + static_cast<int>(first) * kVectorWidth +
           (k - kFirstAligned) * kInterleaved * kVectorWidth;
  }

  VJ_INLINE Index position(int k) const {
    const int width = is_edge(k) ? 1 : kVectorWidth;
    return head + (Config.order == Order::Backward ? extent - width - offset_of(k) : offset_of(k));
  }

  VJ_INLINE bool holds(int k) const {
    if (!is_edge(k))
      return (kOnlyLastMayBeMissing && k - kFirstAligned < Config.vectors - 1) ||
             offset_of(k) < extent;
    const bool in_chunk = k == 0 ? passed == 0 : passed < extent && extent <= passed + kChunk;
    const bool outside = k == 0 ? offset_of(k) < 0 : offset_of(k) >= extent;
    return (Config.strategy == Strategy::Persistent || in_chunk) && outside && position(k) >= 0 &&
           position(k) < length();
  }

  template <int Width, class Monoid, class T>
  static VJ_INLINE void reduce(Accumulator<Monoid, T, 1>& total) {
    total.part[0] = warp_reduce<Monoid, Width>(total[0]);
  }

  // Passes all the totals through `move` as one value, so that they share its barrier.
  template <class F, class... Totals>
  static VJ_INLINE void together(F move, Totals&... totals) {
    Vec<u32, (sizeof(Totals) + ...) / 4> words;
    u32* word = words.data;
    ((memcpy(word, &totals, sizeof totals), word += sizeof totals / 4), ...);
    words = move(words);
    word = words.data;
    ((memcpy(&totals, word, sizeof totals), word += sizeof totals / 4), ...);
  }

  // `x` must be the same throughout a warp. Returns that of the row's warp threadIdx.x %
  // kWarpSlots, or any if there is no such warp. Two buffers alternate, so one barrier is enough.
  template <class T>
  VJ_INLINE T exchange(T x) {
    __shared__ Words<sizeof(T)> buffers[2][kRows * kWarps];
    phase ^= 1;
    if (lane() == 0) buffers[phase][threadIdx.x / kWarp] = bit_cast<Words<sizeof(T)>>(x);
    __syncthreads();
    const u32 first = kRows == 1 ? 0 : threadIdx.x / kInBlock * kWarps;
    const Words<sizeof(T)> theirs = buffers[phase][first + threadIdx.x % kWarpSlots % kWarps];
    return bit_cast<T>(theirs);
  }

  // Returns the vector's total.
  template <bool Exclusive, bool Backward, class Monoid, class T>
  static VJ_INLINE T scan_vector(Vec<T, kVectorWidth>& vector, int width) {
    T total = Monoid::template identity<T>();
    VJ_UNROLL
    for (int i = 0; i < kVectorWidth && i < width; ++i) {
      T& x = vector[Backward ? width - 1 - i : i];
      const T next = i == 0 ? x : Monoid{}(total, x);
      x = Exclusive ? total : next;
      total = next;
    }
    return total;
  }
};
