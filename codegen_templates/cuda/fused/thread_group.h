// How the threads and blocks that share a row work together, always in an order that timing cannot
// change.
//
// `Tile` supplies each_row(f) and combine(totals...), which gives every thread its group's totals.
// A thread has a part in `Rows` rows.
#pragma once

#include "cuda/fused/tile.h"

// Of the block's first `Threads`, or with 0 of all.
template <int Threads>
VJ_INLINE void sync_threads() {
  if constexpr (Threads == 0) {
    __syncthreads();
  } else {
    asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
  }
}

// Likewise, and tells whether it `holds` in any of them.
template <int Threads>
VJ_INLINE bool sync_any(bool holds) {
  if constexpr (Threads == 0) {
    return __syncthreads_or(holds) != 0;
  } else {
    u32 any = holds;
    asm volatile(
        "{\n\t.reg .pred p;\n\tsetp.ne.u32 p, %0, 0;\n\tbar.red.or.pred p, 1, %1, p;\n\t"
        "selp.u32 %0, 1, 0, p;\n\t}"
        : "+r"(any)
        : "n"(Threads)
        : "memory");
    return any != 0;
  }
}

// True in the one block that sees what all `blocks` have written. The counter wraps back to zero.
template <int Threads = 0>
VJ_INLINE bool arrives_last(u32* counter, u32 blocks) {
  u32 before = blocks;
  sync_threads<Threads>();
  if (threadIdx.x == 0) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(counter), "r"(blocks - 1)
                 : "memory");
  }
  return sync_any<Threads>(before == blocks - 1);
}

// Values that other blocks wait for. Each 32 bits travel in a word with a flag, so no fence is
// needed. The words must start as zero: see common/clear.h.
template <class T, int Count>
struct FlaggedValue {
  static constexpr int kWords = sizeof(T) * Count / kFlaggedBytes;
  using Halves = Vec<u32, kWords>;

  u64 word[kWords];

  static VJ_INLINE void send(const Vec<T, Count>& values, volatile u64* to) {
    const auto halves = bit_cast<Halves>(values);
    VJ_UNROLL
    for (int i = 0; i < kWords; ++i) to[i] = u64{1} << 32 | halves[i];
  }

  VJ_INLINE void peek(const u64* from) {
    if constexpr (kWords % 2 != 0) {
      VJ_UNROLL
      for (int i = 0; i < kWords; ++i)
        asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];"
                     : "=l"(word[i])
                     : "l"(from + i)
                     : "memory");
    } else {
      VJ_UNROLL
      for (int i = 0; i < kWords; i += 2) {
        asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];"
                     : "=l"(word[i]), "=l"(word[i + 1])
                     : "l"(from + i)
                     : "memory");
      }
    }
  }

  VJ_INLINE bool has_arrived() const {
    u64 all = word[0];
    VJ_UNROLL
    for (int i = 1; i < kWords; ++i) all &= word[i];
    return all >> 32 != 0;
  }

  VJ_INLINE Vec<T, Count> values() const {
    Halves halves;
    VJ_UNROLL
    for (int i = 0; i < kWords; ++i) halves[i] = static_cast<u32>(word[i]);
    return bit_cast<Vec<T, Count>>(halves);
  }
};

template <class Tile, class Index, TileConfig Config, int Rows>
struct ThreadGroup : RegisterTile<Config> {
  static constexpr int kThreadsPerRow = Config.threads_per_row;
  template <class T>
  using PerRow = Vec<T, Rows>;
  template <class Monoid, class T>
  using Total = Accumulator<Monoid, T, Rows>;

  const Geometry& geometry;
  u64* scratch;  // the part that no total has used yet
  Index row_tile, split = 0;
  Index first_row = 0;  // of the thread
  int rank = 0;

  // Blocks start in the order of their numbers, which run through the row tiles or the splits
  // first.
  VJ_INLINE ThreadGroup(const Geometry& g, u32 block, bool row_tiles_first)
      : geometry(g), scratch(g.scratch), row_tile(static_cast<Index>(block)) {
    if constexpr (Config.strategy == Strategy::Split || Config.strategy == Strategy::LookBack) {
      const auto period = static_cast<u32>(row_tiles_first ? g.row_tiles : g.splits);
      row_tile = static_cast<Index>(row_tiles_first ? block % period : block / period);
      split = static_cast<Index>(row_tiles_first ? block / period : block % period);
    }
  }

  VJ_INLINE bool leads() const { return this->active && rank == 0; }

  template <class... Totals>
  VJ_INLINE bool finish(Totals&... totals) {
    self().combine(totals...);
    if constexpr (Config.strategy == Strategy::Split) {
      int slot = 0;
      (publish(slot++, totals), ...);
      if (!arrives_last<Config.synced_threads()>(geometry.counters + row_tile,
                                                 static_cast<u32>(geometry.splits)))
        return false;
      collect(totals...);
    }
    return true;
  }

 protected:
  // body(start) for each of this block's chunks. The blocks of a split row take turns, so that
  // together they move through memory in order.
  template <class F>
  VJ_INLINE void visit_chunks(int chunk, Index end, F body) const {
    const Index first = split * chunk;
    if constexpr (Config.strategy == Strategy::Persistent ||
                  Config.strategy == Strategy::LookBack) {
      body(first);
    } else {
      using Unsigned = math::Ring<Index>;
      constexpr bool kIsSplit = Config.strategy == Strategy::Split;
      const Index step = (kIsSplit ? static_cast<Index>(geometry.splits) : 1) * chunk;
#pragma unroll 1
      for (Unsigned start = first; start < static_cast<Unsigned>(end); start += step)
        body(mirrored(static_cast<Index>(start), kIsSplit ? geometry.last_chunk : 0));
    }
  }

  // The total of the chunks before this one, whose own is `own`.
  //
  // Totals are published in a tree with kLookBackRadix branches. Each chunk publishes its own, and
  // the last chunk of a full subtree publishes that of the subtree. A prefix reads some nodes from
  // each level, as many as that digit of the chunk's number says. No node waits for a prefix, so
  // there is no chain of waits, and the order of additions is the same in every run.
  template <class Monoid, class T>
  VJ_INLINE Total<Monoid, T> look_back(Total<Monoid, T> own) {
    using Totals = Total<Monoid, T>;
    constexpr bool kOrdered = is_ordered<Monoid>;  // then each level is totalled before the next
    using Flagged = FlaggedValue<typename Totals::Part, Rows>;
    const i64 pitch = geometry.rows * (Flagged::kWords / Rows);
    u64* level = scratch + first_row * (Flagged::kWords / Rows);
    scratch += look_back_nodes(geometry.splits) * pitch;

    Totals prefix;
    bool closes = true;  // this chunk is the last of its subtree at every level so far
    auto entries = static_cast<u32>(geometry.splits);
    u32 reader = rank;  // rotates, so that different warps wait for different levels
#pragma unroll 1
    for (auto number = static_cast<u32>(split);; number /= kLookBackRadix) {
      if (closes && leads()) Flagged::send(own.part, level + number * pitch);
      if (number == 0) break;
      const u32 digit = number % kLookBackRadix;
      Totals part =
          await<Totals, Flagged, kOrdered>(level + (number - digit) * pitch, pitch, reader, digit);
      if (kOrdered && digit > 0) self().combine(part);
      self().each_row([&](int e) { prefix.add_before(e, part[e]); });
      closes = closes && digit == kLookBackRadix - 1;
      if (closes) {
        if constexpr (!kOrdered) self().combine(part);
        self().each_row([&](int e) { own.add_before(e, part[e]); });
      }
      level += entries * pitch;
      entries /= kLookBackRadix;
      if constexpr (!kOrdered) reader = (reader + kLookBackRadix) % kThreadsPerRow;
    }
    if constexpr (!kOrdered) self().combine(prefix);
    return prefix;
  }

 private:
  VJ_INLINE Tile& self() { return static_cast<Tile&>(*this); }

  // This reader's share of the total of `count` entries: neighbours, if they are `Ordered`.
  template <class Totals, class Flagged, bool Ordered>
  VJ_INLINE Totals await(const u64* entries, i64 pitch, u32 reader, u32 count) {
    constexpr int kShare = (kLookBackRadix + kThreadsPerRow - 1) / kThreadsPerRow;
    Flagged polled[kShare];
    const auto each = [&](auto body) {
      VJ_UNROLL
      for (int i = 0; i < kShare; ++i) {
        const u32 entry = Ordered ? reader * kShare + i : reader + i * kThreadsPerRow;
        if (entry < count) body(polled[i], entry);
      }
    };
    for (bool arrived = false; !arrived;) {
      arrived = true;
      each([&](Flagged& flagged, u32 entry) { flagged.peek(entries + entry * pitch); });
      each([&](const Flagged& flagged, u32) { arrived = arrived && flagged.has_arrived(); });
    }
    Totals total;
    each([&](const Flagged& flagged, u32) {
      self().each_row([&](int e) { total.add(e, flagged.values()[e]); });
    });
    return total;
  }

  // The scratch of a split row is [total][split][row].
  template <class Part>
  VJ_INLINE Part* partials(int slot, Index from) const {
    auto* parts =
        reinterpret_cast<Part*>(scratch + kTotalWords * slot * geometry.splits * geometry.rows);
    return parts + from * geometry.rows + first_row;
  }

  template <class Totals>
  VJ_INLINE void publish(int slot, const Totals& total) {
    using Part = typename Totals::Part;
    if (leads()) Packed<Part, Rows>::store(total.part, partials<Part>(slot, split));
  }

  template <class Totals>
  VJ_INLINE void add_published(int slot, Index from, Totals& total) {
    using Part = typename Totals::Part;
    const auto parts = Packed<Part, Rows>::load(partials<Part>(slot, from));
    self().each_row([&](int e) { total.add(e, parts[e]); });
  }

  // The rest of the device is idle by now, so the loads of all the totals are in flight together.
  template <class... Totals>
  VJ_INLINE void collect(Totals&... totals) {
    ((totals = Totals()), ...);
    constexpr int kTogether = (sizeof(Totals) + ...) <= kCollectedBytes ? 4 : 1;
#pragma unroll kTogether
    for (Index from = rank; from < static_cast<Index>(geometry.splits); from += kThreadsPerRow) {
      int slot = 0;
      (add_published(slot++, from, totals), ...);
    }
    self().combine(totals...);
  }
};
