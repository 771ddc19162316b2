// A warp's access to arrays that have an element for each pair, for 16 rows. A thread has two
// `rows`, as in cuda/stream/fragments.h.
#pragma once

#include "cuda/mma/boxes.h"
#include "cuda/stream/tiles.h"

constexpr int kQuad = 4;  // threads that share a row

// Each of four threads gives the others one of its words.
VJ_INLINE void transpose_in_quad(Words<16>& words) {
  VJ_UNROLL
  for (int distance = 1; distance < kQuad; distance *= 2) {
    const bool is_later = (threadIdx.x & distance) != 0;
    VJ_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if ((i & distance) != 0) continue;
      u32 &first = words.word[i], &second = words.word[i + distance];
      const u32 taken = shuffle_xor(is_later ? first : second, distance);
      first = is_later ? taken : first, second = is_later ? second : taken;
    }
  }
}

// A fragment's elements lie in eight cache lines, so loading them one by one would be slow. A tile
// is copied in whole pieces instead, while the products run, to memory that is the warp's own.
template <StreamConfig Config, class Functor>
struct FetchedPairs {
  using T = typename Functor::Fetched;
  static constexpr int kInPiece = 16 / sizeof(T);
  static constexpr int kPitch = fetched_pitch(Config.fetch, Config.columns, sizeof(T));
  const u8* memory;

  // The tile from column `left` on. There are so many rows from the warp's first on.
  VJ_INLINE void start(const typename Functor::Args& a, const typename Functor::Row (&rows)[2],
                       int left, int rows_left, int columns) const {
    __syncwarp();
    const auto lane = static_cast<int>(threadIdx.x % kWarp);
    const u32 to = shared_address(memory);
    if constexpr (Config.fetch == Fetch::AlongRows) {
      VJ_UNROLL
      for (int first = 0; first < Config.columns; first += 4 * kInPiece) {
        const int place = first + lane % 4 * kInPiece;
        VJ_UNROLL
        for (int h = 0; h < 2 && (Config.columns >= 4 * kInPiece || place < Config.columns); ++h) {
          copy_piece(to + (lane / 4 + 8 * h) * kPitch + place * sizeof(T),
                     rows[h].fetched(a, left + place), left + place < columns);
        }
      }
    } else {
      constexpr int kPieces = 16 / kInPiece;  // of a column
      const int row = lane % kPieces * kInPiece, own = lesser(lane / 4, rows_left - 1);
      VJ_UNROLL
      for (int first = 0; first < Config.columns; first += kWarp / kPieces) {
        const int place = first + lane / kPieces;
        copy_piece(to + place * kPitch + row * sizeof(T),
                   rows[0].fetched(a, left + place) + (row - own),
                   left + place < columns && row < rows_left);
      }
    }
    commit_copies();
  }

  static VJ_INLINE void await() {
    asm volatile("cp.async.wait_group 0;" ::: "memory");
    __syncwarp();
  }

  // Of the thread's row `h`, in column 8j + 2 (lane % 4) and the next.
  VJ_INLINE Vec<f32, 2> at(int h, int j) const {
    const u32 row = threadIdx.x % kWarp / 4 + 8 * h, column = 8 * j + threadIdx.x % 4 * 2;
    Packed<T, 2> two;
    if constexpr (Config.fetch == Fetch::DownColumns) {
      const T* const first = reinterpret_cast<const T*>(memory + column * kPitch) + row;
      return {{to<f32>(first[0]), to<f32>(first[kPitch / sizeof(T)])}};
    } else if constexpr (sizeof(T) == 2) {
      two = reinterpret_cast<const Packed<T, 2>*>(memory + row * kPitch)[column / 2];
    } else {  // the compiler would take the words apart, and meet each bank twice
      asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                   : "=r"(two.words.word[0]), "=r"(two.words.word[1])
                   : "r"(shared_address(memory) + row * kPitch + column * u32{sizeof(T)}));
    }
    return {{to<f32>(two[0]), to<f32>(two[1])}};
  }
};

// Stores value(i) for each number i of a thread's pairs, in the tile from column `left` on.
template <StreamConfig Config, class Functor, class F>
VJ_INLINE void keep_pairs(const typename Functor::Args& a, const typename Functor::Row (&rows)[2],
                          int left, int rows_left, int columns, F value) {
  using T = typename Functor::Kept;
  constexpr int kWidth = Config.columns < 32 && Config.kept_width > 2 ? 2 : Config.kept_width;
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  VJ_UNROLL
  for (int i = 0; i < Config.columns / 2; i += kWidth == 1 ? 1 : 2) {
    if (kWidth > 2 && i / 4 % kQuad != 0) continue;
    const int h = i / 2 % 2, column = left + i / 4 * 8 + lane % kQuad * greater(kWidth, 2) + i % 2;
    const bool exists = column < columns && lane / kQuad + 8 * h < rows_left;
    if constexpr (kWidth > 2) {
      Words<16> words;
      VJ_UNROLL
      for (int j = 0; j < kQuad; ++j)
        words.word[j] = rounded_pair<T>(value(i + 4 * j), value(i + 4 * j + 1));
      transpose_in_quad(words);
      store_words_if(exists, words, rows[h].kept(a, column));
    } else {
      Vec<T, kWidth> values;
      VJ_UNROLL
      for (int e = 0; e < kWidth; ++e) values[e] = to<T>(value(i + e));
      Packed<T, kWidth>::store_if(exists, values, rows[h].kept(a, column));
    }
  }
}
