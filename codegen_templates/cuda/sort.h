// Sorting rows. The length picks who holds one: part of a warp, a block, or many blocks.
#pragma once

#include "cuda/radix.h"

// A bitonic network over `Members` threads, each with `Items` neighbouring ranks. Places break
// ties.
template <class Arguments, int Threads, int Members, int Items>
struct ShortSort {
  using Args = Arguments;
  using Key = typename Args::Key;
  static constexpr int kThreads = Threads;

  struct Item {
    Key key;
    u32 place;

    VJ_INLINE bool precedes(const Item& other) const {
      if constexpr (!Args::kByPlace) return key < other.key;
      if constexpr (sizeof(Key) == 4)
        return (u64{key} << 32 | place) < (u64{other.key} << 32 | other.place);
      return key < other.key || (key == other.key && place < other.place);
    }
  };

  static VJ_INLINE void run(const Args& a) {
    const i64 row = thread_number(Threads) / Members;
    const u32 member = threadIdx.x % Members;
    const u32 length = row < a.rows ? a.length : 0;
    Item items[Items];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      const u32 place = i * Members + member;
      items[i] = {place < length ? a.key_of(a.in[row * length + place]) : Args::kPadding, place};
    }
    merge<2>(items, member);
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      if (length > 0) a.finish(row, member * Items + i, items[i].key, items[i].place);
    }
  }

  // Sorts each `Span` ranks, whose halves are sorted, and goes on to longer spans.
  template <int Span>
  static VJ_INLINE void merge(Item (&items)[Items], u32 member) {
    exchange<Span - 1, Span / 2>(items, member);
    if constexpr (Span < Members * Items) merge<2 * Span>(items, member);
  }

  // Orders each rank with the one that differs in the bits of `Mask`, of which `Top` is the
  // highest.
  template <int Mask, int Top>
  static VJ_INLINE void exchange(Item (&items)[Items], u32 member) {
    Item others[Items];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      others[i] = items[i ^ Mask % Items];
      if constexpr (Top >= Items) {
        others[i].key = shuffle_xor(others[i].key, Mask / Items);
        if constexpr (Args::kByPlace) others[i].place = shuffle_xor(others[i].place, Mask / Items);
      }
    }
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      const bool upper = ((member * Items + i) & Top) != 0;
      if (others[i].precedes(items[i]) != upper) items[i] = others[i];
    }
    if constexpr (Top > 1) exchange<Top / 2, Top / 2>(items, member);
  }
};

// A radix sort of a row that stays in one block.
template <class Arguments, int Threads, int Items>
struct HeldSort : Stretches<Threads, Items> {
  using Args = Arguments;
  using Key = typename Args::Key;
  static constexpr int kResident = 1024 / Threads;

  static VJ_INLINE void run(const Args& a) {
    __shared__ Key board[Threads * Items];
    Ranker<Threads, Items> t;
    Key keys[Items];
    u32 places[Items];
    t.load_keys(a, keys, a.in + blockIdx.x * a.length, a.length);
    t.items([&](int i) { places[i] = t.position(i); });
    const auto reorder = [&](auto& held) {
      t.items([&](int i) { board[t.ranks[i]] = held[i]; });
      __syncthreads();
      t.items([&](int i) { held[i] = board[t.position(i)]; });
    };
#pragma unroll 1
    for (int pass = 0; pass < a.passes; ++pass) {
      t.rank(keys, pass, [] {});
      if (!Args::kByPlace || pass + 1 < a.passes) reorder(keys);
      if constexpr (Args::kByPlace) {
        __syncthreads();
        reorder(places);
      }
    }
    t.items([&](int i) { a.finish(blockIdx.x, t.position(i), keys[i], places[i]); });
  }
};

// Long rows are read once to count the digits of every pass, and once more in each pass (Adinets
// and Merrill, "Onesweep", 2022). The counts are [row][pass][digit], and must start as zero.
template <class Arguments, int Threads, int Items>
struct CountDigits : Stretches<Threads, Items> {
  using Args = Arguments;
  using Key = typename Args::Key;

  static VJ_INLINE void run(const Args& a) {
    __shared__ u32 counts[sizeof(Key) * kDigits];
    constexpr Stretches<Threads, Items> t;
    const auto passes = static_cast<int>(a.passes);
    const i64 row = blockIdx.x / static_cast<u32>(a.tiles), tile = blockIdx.x - row * a.tiles;
    for (u32 d = threadIdx.x; d < sizeof(Key) * kDigits; d += Threads) counts[d] = 0;
    __syncthreads();
    for (i64 first = tile * t.kTile; first < a.length; first += a.tiles * t.kTile) {
      const auto count = static_cast<int>(math::minimum<i64>(a.length - first, t.kTile));
      Key keys[Items];
      t.load_keys(a, keys, a.in + row * a.length + first, count);
#pragma unroll 1
      for (int pass = 0; pass < passes; ++pass) {
        // Padding adds to the last digit, whose count no rank depends on.
        t.items([&](int i) { atomicAdd(&counts[pass * kDigits + digit_of(keys[i], pass)], 1U); });
      }
    }
    __syncthreads();
    for (int d = threadIdx.x; d < passes * kDigits; d += Threads) {
      if (counts[d] != 0)
        atomicAdd(&a.counts[row * passes * kDigits + d], typename Args::Count{counts[d]});
    }
  }
};

// A block takes a tile. It posts its count of each digit, and adds up those of the tiles before it
// until it meets one that has posted its end. As a chained scan does, it relies on blocks starting
// in order. The posts are [block][digit], and must start as zero.
template <class Arguments, int Threads, int Items>
struct SortPass : Stretches<Threads, Items> {
  using Args = Arguments;
  using Key = typename Args::Key;
  using Count = typename Args::Count;
  static constexpr int kResident = 1024 / Threads;
  static constexpr Count kEnd = Count{1} << (8 * sizeof(Count) - 1), kPosted = kEnd / 2;
  static constexpr int kPeeks = 4;  // posts that a thread asks for at once
  static_assert(Threads >= kDigits);

  static VJ_INLINE void run(const Args& a) {
    __shared__ If<(sizeof(Count) > sizeof(Key)), Count, Key> board[Threads * Items];
    __shared__ Count shifts[kDigits];  // from a rank in the tile to that in the row
    Ranker<Threads, Items> t;
    const auto pass = static_cast<int>(a.pass);
    const i64 row = blockIdx.x / static_cast<u32>(a.tiles), tile = blockIdx.x - row * a.tiles;
    const i64 first = tile * t.kTile, origin = row * a.length;
    const auto count = static_cast<int>(math::minimum<i64>(a.length - first, t.kTile));
    const bool owns_digit = threadIdx.x < kDigits;
    volatile Count* post = a.posts + i64{blockIdx.x} * kDigits + threadIdx.x;

    Key keys[Items];
    if (pass == 0) {
      t.load_keys(a, keys, a.in + origin + first, count);
    } else {
      t.items([&](int i) { keys[i] = Args::kPadding; });
      t.load(keys, a.keys_in + origin + first, count);
    }
    t.rank(keys, pass, [&] {
      if (owns_digit && tile > 0) *post = t.count | kPosted;
    });
    t.items([&](int i) { board[t.ranks[i]] = keys[i]; });

    Count places[Items];
    if constexpr (Args::kByPlace) {
      t.items([&](int i) { places[i] = first + t.position(i); });
      if (pass > 0) t.load(places, a.places_in + origin + first, count);
    }
    Count start = 0;
    if (tile == 0) {
      start = block_sum_before<kDigits / kWarp>(
          owns_digit ? a.counts[(row * a.passes + pass) * kDigits + threadIdx.x] : 0);
    }
    if (owns_digit) {
      if (tile > 0) start = look_back(post, tile);
      *post = (start + t.count) | kEnd;
      shifts[threadIdx.x] = start - t.start;
    }
    __syncthreads();

    // Neighbouring threads now have neighbouring ranks, so each digit's run is written whole.
    Lanes<u8, Items> digits;
    const auto each_sorted = [&](auto body) {
      t.items([&](int i) {
        if (const int at = i * Threads + threadIdx.x; at < count) body(i, at);
      });
    };
    each_sorted([&](int i, int at) {
      const auto key = static_cast<Key>(board[at]);
      digits[i] = digit_of(key, pass);
      const Count rank = shifts[digits[i]] + at;
      if (!a.is_last()) {
        (a.keys_out + origin)[rank] = key;
      } else if constexpr (!Args::kByPlace) {
        a.finish(row, rank, key, 0);
      }
    });
    if constexpr (Args::kByPlace) {
      __syncthreads();
      t.items([&](int i) { board[t.ranks[i]] = places[i]; });
      __syncthreads();
      each_sorted([&](int i, int at) {
        const Count rank = shifts[digits[i]] + at;
        if (a.is_last()) return a.finish(row, rank, 0, board[at]);
        (a.places_out + origin)[rank] = board[at];
      });
    }
  }

  // The first rank of this thread's digit, after the `tiles` tiles before.
  static VJ_INLINE Count look_back(const volatile Count* post, i64 tiles) {
    Count start = 0;
    while (true) {
      Count seen[kPeeks];
      VJ_UNROLL
      for (int i = 0; i < kPeeks; ++i) seen[i] = i < tiles ? post[-(i + 1) * kDigits] : 0;
      VJ_UNROLL
      for (int i = 0; i < kPeeks && seen[i] != 0; ++i) {
        start += seen[i] % kPosted;
        if (seen[i] >= kEnd) return start;
        post -= kDigits;
        --tiles;
      }
    }
  }
};
