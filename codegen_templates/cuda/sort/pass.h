// One pass of a radix sort of long rows (Adinets and Merrill, "Onesweep", 2022).
//
// A block ranks a tile by one digit, and publishes its count of each digit. It then looks back,
// adding up the counts of earlier tiles until it meets one that has published its inclusive prefix.
// CUDA may start blocks in any order, so tiles are handed out by an atomic ticket: a block then
// waits only for blocks that are already running.
//
// The statuses are [tile][digit], and the tickets [pass]. Both must start as zero.
#pragma once

#include "cuda/sort/cub.h"

template <class Arguments, int Threads, int Items>
struct SortPass : WarpStriped<Threads, Items> {
  using Args = Arguments;
  using Key = typename Args::Key;
  using Offset = typename Args::Offset;
  // It counts the digits before it ranks the keys, so later tiles can be told sooner.
  using Rank = cub::BlockRadixRankMatchEarlyCounts<Threads, kDigitBits, /*descending=*/false>;
  using Scan = BlockScan<Offset, Threads>;
  static constexpr int kResident = 1024 / Threads;
  // A status is a count of the tile alone, or one that includes all earlier tiles.
  static constexpr Offset kPartial = Offset{1} << (8 * sizeof(Offset) - kStatusBits);
  static constexpr Offset kInclusive = 2 * kPartial;
  static constexpr int kWindow = 4;  // statuses that a thread loads at once
  static_assert(Threads >= kDigits, "each digit has a thread");

  static VJ_INLINE void run(const Args& a) {
    constexpr WarpStriped<Threads, Items> t;
    __shared__ union {
      typename Rank::TempStorage rank;
      If<(sizeof(Offset) > sizeof(Key)), Offset, Key> ranked[Threads * Items];
    } shared;
    __shared__ typename Scan::TempStorage scan;
    __shared__ Offset shifts[kDigits];  // from a rank in the tile to that in the row
    __shared__ u32 ticket;

    const auto pass = static_cast<int>(a.pass);
    if (threadIdx.x == 0) ticket = atomicAdd(a.tickets + pass, 1U);
    __syncthreads();
    const i64 row = ticket / static_cast<u32>(a.tiles), tile = ticket - row * a.tiles;
    const i64 first = tile * t.kTile, origin = row * a.length;
    const int size = t.size(a.length - first);
    const bool owns_digit = threadIdx.x < kDigits;
    volatile Offset* status = a.statuses + i64{ticket} * kDigits + threadIdx.x;

    Key keys[Items];
    if (pass == 0) {
      t.load_keys(a, keys, a.in + origin + first, size);
    } else {
      t.items([&](int i) { keys[i] = Args::kPadding; });
      t.load(keys, a.keys_in + origin + first, size);
    }
    int ranks[Items];
    int count, first_rank[1];  // of this thread's digit, in the tile
    Rank(shared.rank).RankKeys(keys, ranks, DigitOfPass{pass}, first_rank, [&](int(&counts)[1]) {
      if (!owns_digit) return;
      count = counts[0];
      if (tile > 0) *status = count | kPartial;
    });
    __syncthreads();
    t.items([&](int i) { shared.ranked[ranks[i]] = keys[i]; });

    Offset indices[Items];
    if constexpr (Args::kByIndex) {
      t.items([&](int i) { indices[i] = first + t.position(i); });
      if (pass > 0) t.load(indices, a.indices_in + origin + first, size);
    }
    Offset start = 0;
    if (tile == 0) {
      if (owns_digit) start = a.counts[(row * a.passes + pass) * kDigits + threadIdx.x];
      Scan(scan).ExclusiveSum(start, start);
    }
    if (owns_digit) {
      if (tile > 0) start = look_back(status, tile);
      *status = (start + count) | kInclusive;
      shifts[threadIdx.x] = start - first_rank[0];
    }
    __syncthreads();

    // Neighbouring threads now have neighbouring ranks, so each digit's run is written whole.
    u8 digits[Items];
    const auto each_ranked = [&](auto body) {
      t.items([&](int i) {
        if (const int at = i * Threads + threadIdx.x; at < size) body(i, at);
      });
    };
    each_ranked([&](int i, int at) {
      const auto key = static_cast<Key>(shared.ranked[at]);
      digits[i] = digit_of(key, pass);
      const Offset rank = shifts[digits[i]] + at;
      if (!a.is_last()) {
        (a.keys_out + origin)[rank] = key;
      } else if constexpr (!Args::kByIndex) {
        a.finish(row, rank, key, 0);
      }
    });
    if constexpr (Args::kByIndex) {
      __syncthreads();
      t.items([&](int i) { shared.ranked[ranks[i]] = indices[i]; });
      __syncthreads();
      each_ranked([&](int i, int at) {
        const Offset rank = shifts[digits[i]] + at;
        if (a.is_last()) return a.finish(row, rank, 0, shared.ranked[at]);
        (a.indices_out + origin)[rank] = shared.ranked[at];
      });
    }
  }

  // The first rank of this thread's digit, after the `tiles` tiles before.
  static VJ_INLINE Offset look_back(const volatile Offset* status, i64 tiles) {
    Offset start = 0;
    while (true) {
      Offset seen[kWindow];
      VJ_UNROLL
      for (int i = 0; i < kWindow; ++i) seen[i] = i < tiles ? status[-(i + 1) * kDigits] : 0;
      VJ_UNROLL
      for (int i = 0; i < kWindow && seen[i] != 0; ++i) {
        start += seen[i] % kPartial;
        if (seen[i] >= kInclusive) return start;
        status -= kDigits;
        --tiles;
      }
    }
  }
};
