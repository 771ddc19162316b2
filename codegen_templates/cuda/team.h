// How the blocks that share a tile work together, always in an order that timing cannot change.
//
// `Tile` supplies tiles(f) and combine(total), which gives every member the total of the team. A
// thread has a part in `Width` tiles.
#pragma once

#include "cuda/tile.h"

// True in the one block that sees what all `blocks` have written. The counter wraps back to zero.
VJ_INLINE bool arrives_last(u32* counter, u32 blocks) {
  u32 before = blocks;
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(counter), "r"(blocks - 1)
                 : "memory");
  }
  return __syncthreads_or(before == blocks - 1) != 0;
}

// Values that other blocks wait for. Each 32 bits travel in a word with a flag, so no fence is
// needed. The words must start as zero: see cuda/clear.h.
template <class T, int Count>
struct Message {
  static constexpr int kWords = sizeof(T) * Count / 4;
  using Halves = Lanes<u32, kWords>;

  u64 word[kWords];

  static VJ_INLINE void send(const Lanes<T, Count>& values, volatile u64* to) {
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

  VJ_INLINE Lanes<T, Count> values() const {
    Halves halves;
    VJ_UNROLL
    for (int i = 0; i < kWords; ++i) halves[i] = static_cast<u32>(word[i]);
    return bit_cast<Lanes<T, Count>>(halves);
  }
};

template <class Tile, class Index, Tiling How, int Width>
struct Team : Registers<How> {
  static constexpr int kMembers = How.members;
  template <class T>
  using Outer = Lanes<T, Width>;
  template <class Monoid, class T>
  using Total = Running<Monoid, T, Width>;

  const Geometry& geometry;
  u64* scratch;  // that no total has used yet
  Index team, split = 0;
  Index outer = 0;  // the thread's first tile
  int member = 0;
  bool active = true;  // threads past the last tile still take part in barriers

  // Blocks start in the order of their numbers, which run through the teams or the splits first.
  VJ_INLINE Team(const Geometry& g, u32 block, bool teams_first)
      : geometry(g), scratch(g.scratch), team(static_cast<Index>(block)) {
    if constexpr (How.walk == Walk::Split || How.walk == Walk::Chain) {
      const auto period = static_cast<u32>(teams_first ? g.teams : g.splits);
      team = static_cast<Index>(teams_first ? block % period : block / period);
      split = static_cast<Index>(teams_first ? block / period : block % period);
    }
  }

  VJ_INLINE bool leads() const { return active && member == 0; }

  template <class... Totals>
  VJ_INLINE bool finish(Totals&... totals) {
    (self().combine(totals), ...);
    if constexpr (How.walk == Walk::Split) {
      int slot = 0;
      (publish(slot++, totals), ...);
      if (!arrives_last(geometry.counters + team, static_cast<u32>(geometry.splits))) return false;
      slot = 0;
      (collect(slot++, totals), ...);
    }
    return true;
  }

 protected:
  // body(start) for each chunk that this block takes. The blocks of a split tile take turns, so
  // that together they move through memory in order.
  template <class F>
  VJ_INLINE void chunks(int chunk, Index extent, F body) const {
    if constexpr (How.walk == Walk::Once || How.walk == Walk::Chain) {
      body(split * chunk);
    } else {
      using Unsigned = math::Ring<Index>;
      const auto step = static_cast<Unsigned>(How.walk == Walk::Loop ? 1 : geometry.splits) * chunk;
#pragma unroll 1
      for (Unsigned start = split * chunk; start < static_cast<Unsigned>(extent); start += step)
        body(static_cast<Index>(start));
    }
  }

  // The total of the chunks before this one, whose own is `own`.
  //
  // Totals are posted in a tree of radix 32: each chunk's, then each complete group's by its last
  // chunk, and so on. A prefix takes up to 31 entries from each level, as the digits of the chunk's
  // number say. No entry waits for a prefix, so there is no chain of waits, and the order of
  // additions is the same in every run.
  template <class Monoid, class T>
  VJ_INLINE Total<Monoid, T> look_back(Total<Monoid, T> own) {
    using Totals = Total<Monoid, T>;
    constexpr bool kOrdered = is_ordered<Monoid>;  // then each level is totalled before the next
    using Post = Message<typename Totals::Part, Width>;
    const i64 pitch = geometry.tiles * (Post::kWords / Width);
    u64* level = scratch + outer * (Post::kWords / Width);
    scratch += (geometry.splits + geometry.splits / (kRadix - 1) + 1) / 2 * 2 * pitch;

    Totals prefix;
    bool closes = true;  // this chunk is the last of its group at every level so far
    auto entries = static_cast<u32>(geometry.splits);
    u32 reader = member;  // rotates, so that different warps wait for different levels
#pragma unroll 1
    for (auto number = static_cast<u32>(split);; number /= kRadix) {
      if (closes && leads()) Post::send(own.part, level + number * pitch);
      if (number == 0) break;
      const u32 digit = number % kRadix;
      Totals part =
          await<Totals, Post, kOrdered>(level + (number - digit) * pitch, pitch, reader, digit);
      if (kOrdered && digit > 0) self().combine(part);
      self().tiles([&](int lane) { prefix.add_before(lane, part[lane]); });
      closes = closes && digit == kRadix - 1;
      if (closes) {
        if constexpr (!kOrdered) self().combine(part);
        self().tiles([&](int lane) { own.add_before(lane, part[lane]); });
      }
      level += entries * pitch;
      entries /= kRadix;
      if constexpr (!kOrdered) reader = (reader + kRadix) % kMembers;
    }
    if constexpr (!kOrdered) self().combine(prefix);
    return prefix;
  }

 private:
  static constexpr int kRadix = 32;

  VJ_INLINE Tile& self() { return static_cast<Tile&>(*this); }

  // This reader's share of the total of `count` entries: neighbours, if they are `Ordered`.
  template <class Totals, class Post, bool Ordered>
  VJ_INLINE Totals await(const u64* entries, i64 pitch, u32 reader, u32 count) {
    constexpr int kShare = (kRadix + kMembers - 1) / kMembers;
    Post posts[kShare];
    const auto each = [&](auto body) {
      VJ_UNROLL
      for (int i = 0; i < kShare; ++i) {
        const u32 entry = Ordered ? reader * kShare + i : reader + i * kMembers;
        if (entry < count) body(posts[i], entry);
      }
    };
    for (bool arrived = false; !arrived;) {
      arrived = true;
      each([&](Post& post, u32 entry) { post.peek(entries + entry * pitch); });
      each([&](const Post& post, u32) { arrived = arrived && post.has_arrived(); });
    }
    Totals total;
    each([&](const Post& post, u32) {
      self().tiles([&](int lane) { total.add(lane, post.values()[lane]); });
    });
    return total;
  }

  // The scratch of a split tile is [total][split][tile].
  template <class Part>
  VJ_INLINE Part* partials(int slot, Index from) const {
    auto* parts =
        reinterpret_cast<Part*>(scratch + kTotalWords * slot * geometry.splits * geometry.tiles);
    return parts + from * geometry.tiles + outer;
  }

  template <class Totals>
  VJ_INLINE void publish(int slot, const Totals& total) {
    using Part = typename Totals::Part;
    if (leads()) Packed<Part, Width>::store(total.part, partials<Part>(slot, split));
  }

  template <class Totals>
  VJ_INLINE void collect(int slot, Totals& total) {
    using Part = typename Totals::Part;
    total = Totals();
#pragma unroll 4
    for (Index from = member; from < static_cast<Index>(geometry.splits); from += kMembers) {
      const auto parts = Packed<Part, Width>::load(partials<Part>(slot, from));
      self().tiles([&](int lane) { total.add(lane, parts[lane]); });
    }
    self().combine(total);
  }
};
