// The indices of the first `kept` elements that a sort of each tile would give, from one read of
// it.
//
// A block holds the tile's keys, and narrows down the last kept one a digit at a time, from the
// highest. The result is not sorted, but equal elements stay in order.
#pragma once

#include "cuda/sort/cub.h"

template <class Arguments, int Threads, int Items>
struct Select : WarpStriped<Threads, Items> {
  using Args = Arguments;
  using Key = typename Args::Key;
  using Scan = BlockScan<u32, Threads>;
  using WarpScan = cub::WarpScan<u32>;
  static constexpr int kEach = kDigits / kWarp;  // counts that a thread looks through

  static VJ_INLINE void run(const Args& a) {
    alignas(16) __shared__ u32 counts[sizeof(Key)][kDigits];
    __shared__ typename Scan::TempStorage scan;
    constexpr WarpStriped<Threads, Items> t;
    const i64 row = blockIdx.x / static_cast<u32>(a.tiles), tile = blockIdx.x - row * a.tiles;
    const i64 first = a.start_of(tile);
    const auto length = static_cast<int>(a.start_of(tile + 1) - first);
    Key keys[Items];
    t.load_keys(a, keys, a.in + row * a.length + first, length);
    for (u32 d = threadIdx.x; d < sizeof(Key) * kDigits; d += Threads)
      counts[d / kDigits][d % kDigits] = 0;
    __syncthreads();

    // Keys from `low` to `low + reach` are open, and the first `ties` of them are to be kept.
    Key low = 0, reach = Args::kPadding >> (sizeof(Key) - a.passes) * kDigitBits;
    auto ties = static_cast<u32>(a.kept);
#pragma unroll 1
    for (auto pass = static_cast<int>(a.passes) - 1; pass >= 0; --pass) {
      const auto count = [&](int i) { atomicAdd(&counts[pass][digit_of(keys[i], pass)], 1U); };
      if (reach == Args::kPadding) {
        t.items(count);
      } else {
        t.items([&](int i) {
          if (keys[i] - low <= reach) count(i);
        });
      }
      __syncthreads();
      const u32 digit = find_digit(counts[pass], ties);
      low |= Key{digit} << pass * kDigitBits;
      reach >>= kDigitBits;
      if (counts[pass][digit] == ties) break;
    }

    // Counts of the keys below the open ones, and in the upper half of the open ones.
    constexpr u32 kOpen = 1U << 16;
    u32 own = 0;
    t.items([&](int i) { own += keys[i] < low ? 1 : keys[i] - low <= reach ? kOpen : 0; });
    Scan(scan).ExclusiveSum(own, own);
    const u32 before = shuffle_from<kWarp>(own, 0);  // in earlier warps
    const u32 lower_lanes = (1U << threadIdx.x % kWarp) - 1;
    const auto kept = static_cast<u32>(a.kept);
    u32 next_below = before % kOpen, next_open = kept - ties + before / kOpen;
    i64* out = a.out + i64{blockIdx.x} * kept;
    t.items([&](int i) {
      const bool is_kept = keys[i] <= low + reach, is_below = keys[i] < low;
      const u32 both = __ballot_sync(kWholeWarp, is_kept);
      if (both == 0) return;
      const u32 below = __ballot_sync(kWholeWarp, is_below), open = both & ~below;
      const u32 rank =
          (is_below ? next_below : next_open) + __popc((is_below ? below : open) & lower_lanes);
      if (is_kept && rank < kept) out[rank] = first + t.position(i);
      next_below += __popc(below);
      next_open += __popc(open);
    });
  }

  // The digit of the key with rank `rank`, counted from 1, which becomes its rank within that
  // digit. Every warp works it out, which saves a barrier.
  static VJ_INLINE u32 find_digit(const u32* counts, u32& rank) {
    struct alignas(16) Counts {
      u32 of[kEach];
    };
    __shared__ typename WarpScan::TempStorage scans[Threads / kWarp];
    const u32 lane = threadIdx.x % kWarp;
    const Counts mine = reinterpret_cast<const Counts*>(counts)[lane];
    u32 total = 0;
    VJ_UNROLL
    for (int i = 0; i < kEach; ++i) total += mine.of[i];
    u32 through;
    WarpScan(scans[threadIdx.x / kWarp]).ExclusiveSum(total, through);
    u32 passed = through, digit = lane * kEach;
    const int holder = __popc(__ballot_sync(kWholeWarp, passed < rank)) - 1;
    VJ_UNROLL
    for (int i = 0; i < kEach; ++i) {
      through += mine.of[i];
      if (through < rank) passed = through, ++digit;
    }
    rank -= shuffle_from<kWarp>(passed, holder);
    return shuffle_from<kWarp>(digit, holder);
  }
};
